"""Reads YAML, without its traps: repeated keys, `10:00` as 600, `no` as false, alias bombs."""

import re
from typing import Any

import yaml

from lifecycle.config.source import MAX_BYTES, MAX_DEPTH, Keys, Lines, Source
from lifecycle.core.errors import PolicyError, quoted

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD = "tag:yaml.org,2002:"
_KINDS = {"bool", "float", "int", "map", "merge", "null", "seq", "str", "timestamp", "value"}
_FLAGS = ("elsewhere", "enabled", "preemptible", "reserved")
_LISTS = ("classify", "requires", "rules", "tags")
_TABLES = ("defaults", "destinations", "env", "limits", "params", "staging", "tools")
_NODE_BYTES = 8  # what a value costs beyond its text, so that empty ones cannot multiply either


class YamlFile:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._host = ""
        self._lines: dict[Keys, int] = {}
        try:
            self._refuse_bombs()
            documents = [
                node
                for node in yaml.compose_all(source.text, Loader=_Loader)
                if node.tag != _STANDARD + "null"
            ]
        except yaml.YAMLError as error:
            raise self._explain(error) from None
        if documents[1:]:
            raise source.error("holds a second YAML document. Keep one.", line=_line(documents[1]))
        self._root = documents[0] if documents else None

    def top_keys(self) -> set[str]:
        pairs = self._root.value if isinstance(self._root, yaml.MappingNode) else []
        return {key.value for key, _ in pairs if isinstance(key, yaml.ScalarNode)}

    def read(self, *, host: str = "") -> tuple[Any, Lines]:
        """Return the values and their lines; for a *host*, with warnings in place of repairs."""
        self._host = host
        return {} if self._root is None else self._value(self._root, (), 0), self._lines

    def _refuse_bombs(self) -> None:
        """Look at the events alone, since libyaml's composer overflows the C stack."""
        sizes: dict[str | None, int] = {}
        opened: list[tuple[str | None, int]] = []
        size = repeated = 0
        for event in yaml.parse(self._source.text, Loader=_Loader):
            if isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = _NODE_BYTES + len(event.value)
                size += sizes[event.anchor]
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, size))
                sizes[event.anchor] = MAX_BYTES + 1  # an alias from inside it would never end
                size += _NODE_BYTES
                if len(opened) > MAX_DEPTH:
                    raise self._source.too_deep(_line(event))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = size - before
            elif isinstance(event, yaml.AliasEvent):
                size += sizes.get(event.anchor, 0)
                if (repeated := repeated + sizes.get(event.anchor, 0)) > MAX_BYTES:
                    raise self._source.error(
                        "its aliases expand past the 4 MiB allowed.", line=_line(event)
                    )

    def _explain(self, error: yaml.YAMLError) -> PolicyError:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        if mark is None:
            return self._source.error(f"is not valid YAML: {problem}.")
        if "nesting depth" in problem:  # libyaml reads ahead, and so may reach its own limit first
            return self._source.too_deep(mark.line + 1)
        lines = self._source.text.split("\n")[: mark.line + 1]
        for number, text in enumerate(lines, 1):
            # Such a line is valid, as text, so the parser only stumbles over a later one.
            if re.match(r" *(- )?[\w-]+:\xa0", text):
                problem = "has a no-break space after its colon. Retype it as a plain one."
                return self._source.error(f"{quoted(text.strip())} {problem}", line=number)
        hint = " Indent with spaces." if re.match(r" *[\t\xa0]", text) else ""
        return self._source.error(
            f"{quoted(text.strip())} is not valid YAML: {problem}.{hint}", line=mark.line + 1
        )

    def _value(self, node: yaml.Node, keys: Keys, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._source.too_deep(_line(node))
        if node.tag.removeprefix(_STANDARD) not in _KINDS:
            raise self._source.error(f"the tag {quoted(node.tag)} is not read.", keys, _line(node))
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, keys)
        if isinstance(node, yaml.SequenceNode):
            self._lines.update({(*keys, n): _line(item) for n, item in enumerate(node.value)})
            return [self._value(item, (*keys, n), depth + 1) for n, item in enumerate(node.value)]
        pairs = self._pairs(node, keys, depth)
        self._lines.update({(*keys, name): _line(key) for name, (key, _) in pairs.items()})
        return {
            name: self._value(value, (*keys, name), depth + 1) for name, (_, value) in pairs.items()
        }

    def _pairs(
        self, node: yaml.Node, keys: Keys, depth: int
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Return a mapping's entries by key as it was typed, with those that `<<` merges in."""
        if depth > MAX_DEPTH:
            raise self._source.too_deep(_line(node))
        if not isinstance(node, yaml.MappingNode):
            raise self._source.error('"<<" can only merge mappings.', keys, _line(node))
        merged, own = {}, {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                hint = "Put a value that begins with a brace in quotes."
                raise self._source.error(f"a key must be text. {hint}", keys, _line(key))
            if key.tag == _STANDARD + "merge":
                parents = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for parent in reversed(parents):
                    merged.update(self._pairs(parent, keys, depth + 1))
                continue
            if key.value in own:
                place = (*keys, key.value), _line(key)
                if not self._host:
                    raise self._source.error("is given twice. Keep one.", *place)
                self._source.warn(f"is given twice, and {self._host} ignores the first.", *place)
            own[key.value] = key, value
        return merged | own

    def _scalar(self, node: yaml.ScalarNode, keys: Keys) -> object:
        text, kind = node.value, node.tag.removeprefix(_STANDARD)
        table = None if self._host else _users_table(keys)
        if table == "env":
            return text
        if not self._host and table is None:
            if kind == "null":
                return _nothing(keys)
            if kind == "bool" and keys[-1:] and keys[-1] in _FLAGS:
                return text.lower() in ("true", "yes", "on")
        if kind == "null":
            return None
        if kind not in ("bool", "float", "int") or len(text) > 100:
            return text
        try:
            value = yaml.constructor.SafeConstructor().construct_object(node)
        except (LookupError, ValueError):
            return text
        if str(value).lower() == text.lower():
            return value
        if not self._host:
            return text
        if kind != "bool" and re.match(r"0[0-9]|.*:", text):
            self._source.warn(
                f'{self._host} reads {text} as the number {value}. Write "{text}", in quotes.',
                keys,
                _line(node),
            )
        return value


def _users_table(keys: Keys) -> str | None:
    """Tell whether a policy's value lies in "params" or "env", whose keys are the user's own."""
    depth = 1 if keys[:1] == ("defaults",) else 2
    return str(keys[depth]) if keys[depth:-1][:1] in [("params",), ("env",)] else None


def _nothing(keys: Keys) -> object:
    """Return what a policy's key with no value holds, as when its entries are commented out."""
    if keys[-1] in _TABLES or keys[:-1] in [("destinations",), ("tools",)]:
        return {}
    return [] if keys[-1] in _LISTS else None


def _line(item: yaml.Node | yaml.Event) -> int:
    return item.start_mark.line + 1 if item.start_mark else 0
