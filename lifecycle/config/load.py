"""Recognises a file by its content and makes a policy of it. Parsers are imported when needed."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from lifecycle.config.source import Lines, Source, in_file_order, spell
from lifecycle.config.toml_file import read_toml, toml_lines
from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.policy import Policy
from lifecycle.core.values import build, derived
from lifecycle.systems import offering

_log = logging.getLogger("lifecycle")

_FIRST_LINE = re.compile(r"^[^\S\n]*+([^\s#].{0,200})", re.MULTILINE)
_TOML_START = re.compile(r"""\[|[\w."' -]+=""")
_YAML_START = re.compile(r"""---|%YAML|\{|- |[\w"' -]+:""")


@frozen(slots=False)
class Located:
    """A policy, with what is known of the file that it came from."""

    policy: Policy
    path: Path  # the file that has the lines: another, if the given one only names it
    warnings: tuple[str, ...]
    omitted: tuple[str, ...]  # what another system's file holds and a policy cannot
    _lines: Callable[[], Lines]

    def line_of(self, key_path: str) -> int | None:
        """Return the line of a path like rules[0].memory, or of the nearest table around it."""
        return _line_of(self._spelt, key_path)

    @derived
    def _spelt(self) -> dict[str, int]:
        return _spelt(self._lines())


def load_policy(path: str | os.PathLike[str]) -> Policy:
    located = load_located(path)
    for warning in located.warnings:
        _log.warning("%s", warning)
    for omission in located.omitted:
        _log.info("%s", omission)
    return located.policy


def load_located(path: str | os.PathLike[str], *, default_condition: str | None = None) -> Located:
    """*default_condition* is for the rules of another system's file that state none."""
    source = Source.read(Path(path))
    syntax, file = _syntax(source), None
    if syntax == "toml":
        return _located(source, read_toml(source), lambda: toml_lines(source.text))
    systems = offering("config_reader")
    if syntax == "yaml":
        from lifecycle.config.yaml_file import YamlFile

        file = YamlFile(source)
        systems = [system for system in systems if file.top_keys() & set(system.config_keys)]
        if not systems:
            table, lines = file.read()
            for system in offering("lookalike_check"):
                system.load("lookalike_check")(source, table, lines)
            return _located(source, table, lambda: lines)
    table, findings = systems[0].load("config_reader")(source, file, default_condition)
    omitted = in_file_order(findings.omitted)
    return _located(findings.source, table, lambda: findings.policy_lines, omitted)


def _syntax(source: Source) -> str:
    first = match[1] if (match := _FIRST_LINE.search(source.text)) else ""
    if first.startswith("<"):
        return "xml"
    if _TOML_START.match(first):
        return "toml"
    if _YAML_START.match(first) or source.path.suffix.lower() in (".yml", ".yaml"):
        return "yaml"
    return "toml"


def _located(
    source: Source, table: Any, lines: Callable[[], Lines], omitted: tuple[str, ...] = ()
) -> Located:
    if not isinstance(table, dict):
        raise source.error(f"is not a policy: it holds {quoted(table)}, and no keys.")
    if not table:
        for system in offering("config_reader"):
            if system.config_name in source.path.name or source.path.suffix == ".xml":
                raise source.error(f"is empty, and a {system.config_name} needs a destination.")
        source.warn("is empty, so no job is retried.")
    try:
        policy = build(Policy, table)
    except PolicyError as error:
        raise source.error(str(error), line=_line_of(_spelt(lines()), error.path)) from None
    return Located(policy, source.path, in_file_order(source.warnings), omitted, lines)


def _spelt(lines: Lines) -> dict[str, int]:
    return {spell(keys): line for keys, line in lines.items()}


def _line_of(lines: Mapping[str, int], path: str) -> int | None:
    ends = [step.start() for step in re.finditer(r"[.\[]|$", path)]
    return next((lines[path[:end]] for end in reversed(ends) if path[:end] in lines), None)
