"""Writes a policy as TOML that people can read, and that loads as the same policy."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lifecycle.core.escaping import escaped
from lifecycle.core.policy import Policy
from lifecycle.core.spelling import spelled

_WIDTH = 100


def policy_to_toml(policy: Policy) -> str:
    """TOML has no null, so one in params is left out, and a comment says so."""
    table = spelled(policy)
    _shorten(table)
    blocks = [
        *(_blocks(("defaults",), table["defaults"]) if "defaults" in table else ()),
        *_blocks(("limits",), {"attempts": policy.limits.attempts} | table.get("limits", {})),
    ]
    for destination in table.get("destinations", ()):
        blocks += _blocks(("destinations", destination.pop("id")), destination)
    for tool in table.get("tools", ()):
        pattern, request = tool.pop("pattern"), tool.pop("request", {})
        blocks += _blocks(("tools", pattern), request | tool)
    for name in ("classify", "rules"):
        for item in table.get(name, ()):
            blocks += _blocks((name,), item, is_item=True)
    for name in ("staging", "cleanup"):
        if name in table:
            blocks += _blocks((name,), table[name])
    return "\n".join(blocks)


def _shorten(table: dict[str, Any]) -> None:
    """Put a list of one cause, delay or exit code as that item, as people write it."""
    owners = [table, *table.get("destinations", ()), *table.get("tools", ())]
    rules = [rule for owner in owners for rule in owner.get("rules", ())]
    for item in (*rules, *table.get("classify", ()), *table.get("staging", {}).values()):
        for key in ("cause", "delay", "exit_code"):
            if isinstance(item.get(key), list) and len(item[key]) == 1:
                [item[key]] = item[key]


def _blocks(
    keys: tuple[str, ...], table: Mapping[str, Any], *, is_item: bool = False
) -> Iterator[str]:
    """Yield a table, and after it those of its own tables that are too long for one line."""
    path = ".".join(map(_key, keys))
    lines = [f"[[{path}]]" if is_item else f"[{path}]"]
    later: list[str] = []
    for key, value in table.items():
        line = f"{_key(key)} = {_inline(value)}"
        if value is None:
            lines.append(f"# {_key(key)} is null, which TOML cannot say")
        elif isinstance(value, Mapping) and (len(line) > _WIDTH or _has_null(value)):
            later += _blocks((*keys, key), value)
        elif isinstance(value, list) and (len(line) > _WIDTH or _has_null(value)):
            lines += [f"{_key(key)} = [", *(_item(item) for item in value), "]"]
        else:
            lines.append(line)
    yield "\n".join(lines) + "\n"
    yield from later


def _item(item: object) -> str:
    text = "" if item is None else f"{_inline(item)},"
    return f"  {text}" + ("  # without a null, which TOML cannot say" if _has_null(item) else "")


def _has_null(value: object) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(_has_null, value.values() if isinstance(value, Mapping) else value))
    return value is None


def _inline(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = [f"{_key(k)} = {_inline(item)}" for k, item in value.items() if item is not None]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(_inline(item) for item in value if item is not None)}]"
    return _string(value) if isinstance(value, str) else json.dumps(value)


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _string(key)


def _string(text: str) -> str:
    if text.isprintable() and "'" not in text and re.search(r'["\\]', text):
        return f"'{text}'"
    # JSON's escapes are TOML's too. What else cannot be shown is escaped for the terminal's sake.
    return escaped(json.dumps(text, ensure_ascii=False), lambda char: f"\\U{ord(char):08x}")
