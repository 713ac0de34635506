"""What reading a job_conf finds. All of it is gathered, so that one load shows every mistake."""

from collections.abc import Iterable, Mapping
from typing import Any

from attrs import define, field

from lifecycle.config.source import Keys, Source, in_file_order, nearest_line
from lifecycle.core.errors import PolicyError, quoted, suggestion

_MAX_SHOWN = 50
_TRUE = ("true", "yes", "on", "y", "t", "1")
_FALSE = ("false", "no", "off", "n", "f", "0")


@define
class Findings:
    source: Source
    lines: dict[Keys, int] = field(factory=dict)  # by the keys of a job_conf.yml
    is_xml: bool = False
    policy_lines: dict[Keys, int] = field(factory=dict)
    omitted: list[str] = field(factory=list)
    _mistakes: set[str] = field(factory=set)
    _hints: int = 0

    def mistake(self, keys: Keys, message: str) -> None:
        """Galaxy would not start, or would fail a job that came here."""
        self._mistakes.add(self._say(keys, message))
        if len(self._mistakes) == _MAX_SHOWN:
            self.raise_mistakes()

    def warn(self, keys: Keys, message: str, line: int | None = None) -> None:
        """Galaxy does what the author cannot have meant, and so do we."""
        self.source.warnings.append(self._say(keys, message, line))

    def omit(self, keys: Keys, what: str) -> None:
        self.omitted.append(self._say(keys, f"not carried over: {what}."))

    def raise_mistakes(self) -> None:
        if self._mistakes:
            warnings = in_file_order(self.source.warnings)[:_MAX_SHOWN]
            said = [*in_file_order(self._mistakes), *(f"warning: {each}" for each in warnings)]
            raise PolicyError("\n".join(said))

    def hint(self, wrong: object, valid: Iterable[str]) -> str:
        """Name the nearest valid name. That is slow, so a flood of warnings goes without."""
        self._hints += 1
        return suggestion(wrong, valid) if self._hints <= _MAX_SHOWN else ""

    def became(self, keys: Keys, *policy_keys: str | int) -> None:
        if line := nearest_line(self.lines, keys):
            self.policy_lines[policy_keys] = line

    def table(self, value: object, keys: Keys) -> Mapping[str, Any]:
        if value and not isinstance(value, Mapping):
            self.mistake(keys, f"{quoted(value)} is not a table of keys and values.")
        return value if isinstance(value, Mapping) else {}

    def tables(self, value: object, keys: Keys) -> list[tuple[Keys, Mapping[str, Any]]]:
        if value and not isinstance(value, list | tuple):
            self.mistake(keys, 'this is not a list. Begin each entry with "- ".')
        items = enumerate(value if isinstance(value, list | tuple) else ())
        return [((*keys, n), self.table(item, (*keys, n))) for n, item in items]

    def known_keys(self, table: Mapping[str, Any], keys: Keys, known: tuple[str, ...]) -> None:
        for key in table:
            if key not in known:
                swapped = key == "destination" and "environment" in known
                hint = 'In YAML, write "environment".' if swapped else self.hint(key, known)
                self.warn((*keys, key), f"Galaxy ignores this key. {hint}")

    def boolean(self, value: object, keys: Keys) -> bool:
        if not isinstance(value, str):
            return bool(value)
        if value.strip().lower() not in _TRUE + _FALSE:
            self.mistake(keys, f"{quoted(value)} is neither true nor false.")
        return value.strip().lower() not in _FALSE

    def _say(self, keys: Keys, message: str, line: int | None = None) -> str:
        line = line or nearest_line(self.lines, keys)
        if self.is_xml:
            if keys[:1] == ("execution",):
                keys = ("destinations", *keys[2 if keys[1:2] == ("environments",) else 1 :])
            if keys == ("handling",):
                keys = ("handlers",)
            if keys[-1:] == ("environment",):
                keys = (*keys[:-1], "destination")
        return self.source.say(message.strip(), keys, line)
