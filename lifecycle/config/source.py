"""A configuration file as text, and the places in it that messages name."""

import codecs
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from attrs import define, field

from lifecycle.core.errors import PolicyError
from lifecycle.core.escaping import escaped
from lifecycle.core.values import key_path

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32

Keys = tuple[str | int, ...]
Lines = Mapping[Keys, int]

# UTF-32 first, since its little-endian mark begins with that of UTF-16.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


@define
class Source:
    path: Path
    text: str
    warnings: list[str] = field(factory=list)

    @classmethod
    def read(cls, path: Path) -> "Source":
        source = cls(path, "")
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise source.error(f"cannot be read: {reason}.") from None
        if len(data) > MAX_BYTES:
            raise source.error("is larger than the 4 MiB allowed for a policy.")
        source.text = re.sub(r"\r\n?", "\n", source._decode(data)).lstrip("\ufeff")
        return source

    def _decode(self, data: bytes) -> str:
        encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
        if encoding == "utf-8" and b"\0" in data:
            raise self.error("is not a text file in UTF-8. Write TOML, YAML or a Galaxy job_conf.")
        try:
            return data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
        declared = re.match(rb"""<\?xml[^>]{0,99}encoding=["']([\w-]{1,20})["']""", data)
        guess = declared[1].decode() if declared else "cp1252"
        try:
            text = data.decode(guess if encoding == "utf-8" else encoding)
        except (LookupError, ValueError):
            raise self.error("cannot be decoded. Save the file as UTF-8.", line=line) from None
        if not declared:
            self.warn("is not UTF-8, so the file was read as Windows-1252.", line=line)
        return text

    def say(self, message: str, keys: Keys = (), line: int | None = None) -> str:
        """Put the file, the key path and the line around a message."""
        place = f"{self.path}: {spell(keys)}" if keys else str(self.path)
        return escaped(f"{place}: {message}" + (f" (line {line})" if line else ""))

    def error(self, message: str, keys: Keys = (), line: int | None = None) -> PolicyError:
        return PolicyError(self.say(message, keys, line))

    def warn(self, message: str, keys: Keys = (), line: int | None = None) -> None:
        self.warnings.append(self.say(message, keys, line))

    def too_deep(self, line: int | None = None) -> PolicyError:
        return self.error(f"is nested more than {MAX_DEPTH} deep.", line=line)


def in_file_order(messages: Iterable[str]) -> tuple[str, ...]:
    """Sort what `Source.say` has said by its line, and drop repeats."""

    def place(message: str) -> tuple[int, str]:
        line = re.search(r" \(line ([0-9]{1,9})\)$", message)
        return int(line[1]) if line else 0, message

    return tuple(sorted(set(messages), key=place))


def spell(keys: Keys) -> str:
    """Spell keys as messages do: rules[0].memory, tools."trinity*"."""
    steps = (f"[{key}]" if isinstance(key, int) else f".{key_path(key)}" for key in keys)
    return "".join(steps).removeprefix(".")


def nearest_line(lines: Lines, keys: Keys) -> int | None:
    """Return the line of *keys*, or else of the nearest table around them."""
    around = (keys[:length] for length in range(len(keys), 0, -1))
    return next((lines[each] for each in around if each in lines), None)
