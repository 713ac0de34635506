"""Reading several job names as one tool: ``star_s1`` to ``star_s6`` as ``star_s*``."""

import glob
import re
from collections.abc import Sequence
from functools import lru_cache

from lifecycle.core.filters import any_match

AUTO = "auto"

_NUMBER = re.compile(r"[0-9]+(?:[-_.:][0-9]+)*")
_MAX_REMEMBERED = 100_000


@lru_cache(maxsize=4_096)
def without_numbers(name: str) -> str:
    return _NUMBER.sub("*", name)


class Names:
    """Ask for each job's ``key`` while reading, and for a key's ``title`` or ``glob`` afterwards.

    A name's key is the first of *patterns* that it matches. With "auto" among them, any other
    name's key is the name with a ``*`` for each number.
    """

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._globs = [pattern for pattern in patterns if pattern != AUTO]
        self._auto = AUTO in patterns
        self._only_name: dict[str, str | None] = {}  # None once a key has had two names

    def __bool__(self) -> bool:
        return self._auto or bool(self._globs)

    def key(self, name: str) -> str:
        for pattern in self._globs:
            if any_match([name], [pattern]):
                return pattern
        if not self._auto:
            return name
        key = without_numbers(name)
        if key in self._only_name or len(self._only_name) < _MAX_REMEMBERED:
            self._only_name[key] = name if self._only_name.get(key, name) == name else None
        return key

    def title(self, key: str) -> str:
        """Return what to call the group. A name that stood alone, like bowtie2, is kept."""
        return self._only_name.get(key) or key

    def glob(self, key: str) -> str:
        """Return a pattern for a policy's ``tools`` that matches the group's names."""
        if key in self._globs:
            return key
        if not self._auto or self._only_name.get(key):
            return glob.escape(self.title(key))
        return "[0-9]*".join(map(glob.escape, key.split("*")))
