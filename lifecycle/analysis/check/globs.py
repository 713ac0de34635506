"""Finds an id that several globs all match."""

import re
import string
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

_TOKEN = re.compile(r"(?s)\*+|\[!?+\]?+[^\]]*+\]|.")

_Places = tuple[int, ...]  # how many tokens of each glob are behind us


class Glob(NamedTuple):
    """A token is "*", or else stands for one character. Letter case is ignored."""

    tokens: tuple[str, ...]
    head: str  # what every match starts with
    tail: str  # what it ends with, backwards

    @classmethod
    def parse(cls, pattern: str) -> "Glob":
        tokens = tuple("*" if t[0] == "*" else t for t in _TOKEN.findall(pattern.lower()))
        head, tail = ("".join(takewhile(_is_plain, each)) for each in (tokens, tokens[::-1]))
        return cls(tokens, head, tail)

    @property
    def is_literal(self) -> bool:
        return len(self.head) == len(self.tokens)


class Starts:
    """Finds which of many texts start with a given one, or are a start of it."""

    def __init__(self, texts: dict[int, str]) -> None:
        self._sorted = sorted((text, key) for key, text in texts.items())
        self._lengths = sorted({len(text) for text in texts.values()})

    def spans(self, text: str) -> list[range]:
        shorter = (text[:length] for length in self._lengths if length < len(text))
        bounds = [*((start, start + "\0") for start in shorter), (text, text + "\U0010ffff")]
        return [range(*(bisect_left(self._sorted, (end,)) for end in ends)) for ends in bounds]

    def keys(self, spans: list[range]) -> Iterator[int]:
        return (self._sorted[index][1] for span in spans for index in span)


def common_id(globs: Sequence[Glob], max_steps: int) -> tuple[str | None, int]:
    """Return an id that all match, or None, and the steps taken.

    The globs are read side by side, depth first. Where all are at a star, the id has one too, so
    that few other globs will match it.
    """
    pending: list[tuple[_Places, str]] = [((0,) * len(globs), "")]
    seen: set[_Places] = set()
    while pending and len(seen) < max_steps:
        places, text = pending.pop()
        if places in seen:
            continue
        seen.add(places)
        ahead = ["".join(glob.tokens[n : n + 1]) for glob, n in zip(globs, places, strict=True)]
        if not any(ahead):
            return text, len(seen)
        wanted = [token for token in ahead if token != "*"]
        if not wanted:
            text += "*"
        for index, token in enumerate(ahead):
            if token == "*":
                pending.append(((*places[:index], places[index] + 1, *places[index + 1 :]), text))
        if wanted and all(wanted) and (char := _common_char(wanted)):
            after = (n + (token != "*") for n, token in zip(places, ahead, strict=True))
            pending.append((tuple(after), text + char))
    return None, len(seen)


def _common_char(tokens: Sequence[str]) -> str | None:
    if all(map(_is_plain, tokens)):
        return tokens[0] if len(set(tokens)) == 1 else None
    choices = ("".join(token.strip("[]") for token in tokens) + string.printable).lower()
    return next((c for c in choices if all(fnmatchcase(c, token) for token in tokens)), None)


def _is_plain(token: str) -> bool:
    return len(token) == 1 and token not in "*?"
