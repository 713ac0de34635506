"""A file, a gzip or standard input, as lines of text however it was saved."""

import codecs
import gzip
import io
import json
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, Self

from lifecycle.core.errors import LifecycleError

# Called now and then with what is being done, how much is done, and the total if it is known.
Progress = Callable[[str, int, int | None], object]

UNDECODED = "\ufffd"  # stands for each byte that does not decode
HEAD_BYTES = 256 * 2**10
MAX_LINE_CHARACTERS = 16 * 2**20
_CHUNK = 2**20

_PACKED = {
    b"BZh9": "bzcat",
    b"\xfd7zXZ\0": "xzcat",
    b"\x28\xb5\x2f\xfd": "zstdcat",
    b"PK\3\4": "unzip -p",
}


class UnreadableInput(LifecycleError):
    """A file of records cannot be opened, or is not what it was taken for."""


class _Rewound(io.RawIOBase):
    """Reads a head ahead and then gives it again, since a pipe cannot seek."""

    def __init__(self, name: str, source: IO[bytes] | gzip.GzipFile) -> None:
        self._name = name
        self._source = source
        self.position = 0
        self.head = self._take(HEAD_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        end = self.position + len(buffer)
        data = self.head[self.position : end] or self._take(len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def _take(self, count: int) -> bytes:
        try:
            return self._source.read(count)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UnreadableInput(
                f"{self._name}: the gzip is damaged or cut short ({error}). "
                "Copy it again, or pipe what zcat can save of it."
            ) from None
        except OSError as error:
            raise UnreadableInput(f"{self._name}: {error.strerror or error}") from None


class Input:
    """An open source. *stream* gives all its bytes, unpacked, and *head* is the first of them."""

    def __init__(self, name: str, file: IO[bytes], size: int | None = None) -> None:
        self.name = name
        self.size = size  # as stored, which is what *position* counts
        self.on_read: Callable[[], object] = lambda: None
        self.is_garbled = False
        self._file = file
        self._stored = content = _Rewound(name, file)
        if content.head.startswith(b"\x1f\x8b"):
            content = _Rewound(name, gzip.GzipFile(fileobj=io.BufferedReader(content)))
        self.head = content.head
        self.stream = io.BufferedReader(content, _CHUNK)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    @property
    def position(self) -> int:
        return self._stored.position

    def head_lines(self) -> list[str]:
        """Return the first lines, without using them up."""
        self._refuse_archives()
        return _without_debris(self._text(io.BytesIO(self.head)).read()).split("\n")

    def chunks(self) -> Iterator[str]:
        """Yield the text in pieces."""
        file = self._text(self.stream)
        while text := file.read(_CHUNK):
            self.on_read()
            self.is_garbled = self.is_garbled or UNDECODED in text
            yield _without_debris(text)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number."""
        number, rest = 1, ""
        for chunk in self.chunks():
            *lines, rest = (rest + chunk).split("\n")
            if len(lines[0] if lines else rest) > MAX_LINE_CHARACTERS:
                raise UnreadableInput(
                    f"{self.name}: line {number:,} is above a line's limit of 16 MiB. Remove it."
                )
            yield from enumerate(lines, number)
            number += len(lines)
        if rest:
            yield number, rest

    def _text(self, stream: IO[bytes]) -> IO[str]:
        """JSON's rule tells UTF-8, UTF-16 and UTF-32 apart in any text that begins with ASCII."""
        start = re.sub(rb"\A\0{4,}", b"", self.head)  # a log truncated under its writer
        return io.TextIOWrapper(stream, json.detect_encoding(start), "lifecycle-replace")

    def _refuse_archives(self) -> None:
        command = next((c for magic, c in _PACKED.items() if self.head.startswith(magic)), None)
        if self.head[257:262] == b"ustar":
            command = "tar -xOf"
        if command == "unzip -p" and b"[Content_Types].xml" in self.head:
            raise UnreadableInput(
                f"{self.name} is a workbook. Give the file that it was made from."
            )
        if command:
            raise UnreadableInput(
                f'{self.name} is packed, and not by gzip. Pipe it from "{command} FILE", '
                'and give "-" for its name.'
            )


def _without_debris(text: str) -> str:
    """Drop the byte order mark at each seam of joined files, and the NULs of a truncated log."""
    return text.replace("\ufeff", "").replace("\0", "")


def _replace_each_byte(error: Any) -> tuple[str, int]:
    """Unlike "replace", this keeps the count of bytes, by which columns are aligned."""
    return UNDECODED * (error.end - error.start), error.end


codecs.register_error("lifecycle-replace", _replace_each_byte)


def open_input(path: str | os.PathLike[str]) -> Input:
    """Open a path, or standard input for "-". A gzip is unpacked as it is read."""
    piped = os.fspath(path) == "-"
    name = "standard input" if piped else os.fspath(path)
    if piped and (sys.stdin is None or sys.stdin.isatty()):
        raise UnreadableInput("nothing is piped to standard input. Pipe records, or name a file.")
    try:
        file = open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped)  # noqa: SIM115
    except IsADirectoryError:
        raise UnreadableInput(
            f"{name} is a directory. Name the files in it: {os.path.join(name, '*')}"
        ) from None
    except OSError as error:
        raise UnreadableInput(f"{name}: {error.strerror}") from None
    status = os.fstat(file.fileno())
    try:
        return Input(name, file, status.st_size if stat.S_ISREG(status.st_mode) else None)
    except UnreadableInput:
        file.close()
        raise
