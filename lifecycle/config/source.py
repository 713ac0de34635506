"""A configuration file as text, and the places in it that messages name."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from attrs import define, field

from lifecycle.core.errors import PolicyError
from lifecycle.core.escaping import escaped
from lifecycle.core.values import key_path

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
# Any other encoding is the guess of a statistical detector, which garbles text.
_READ = ("utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be", "windows-1252")

Keys = tuple[str | int, ...]
Lines = Mapping[Keys, int]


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
        if data:
            source.text = re.sub(r"\r\n?", "\n", source._decode(data)).lstrip("\ufeff")
        return source

    def _decode(self, data: bytes) -> str:
        from bs4.dammit import EncodingDetector, UnicodeDammit  # slow, and most jobs read no file

        declared = EncodingDetector.find_declared_encoding(data) or "utf-8"
        decoded = UnicodeDammit(data, user_encodings=["utf-8", declared, "windows-1252"])
        text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
        if "\0" in text:
            raise self.error("is not a text file in UTF-8. Write TOML, YAML or XML.")
        line = next((n for n, each in enumerate(text.split("\n"), 1) if not each.isascii()), None)
        if encoding == "windows-1252" != declared:
            self.warn("is not UTF-8, so the file was read as Windows-1252.", line=line)
        if line and (decoded.contains_replacement_characters or encoding not in (declared, *_READ)):
            raise self.error("cannot be decoded. Save the file as UTF-8.", line=line)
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
