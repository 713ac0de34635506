"""Masking secrets. It is done to the log itself, so that no view of a job can forget to."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import attrs

from lifecycle.core.events import BY_TAG, Event
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log
from lifecycle.core.policy import Destination
from lifecycle.core.reasons import Reason
from lifecycle.core.request import Request
from lifecycle.core.values import FrozenMap, replace

MASK = "***"

_SECRET_KEY = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(api|access|private)_?key|token(?![a-z])"
    r"|(?<![a-z])(key|pass|auth|authorization|cookie|jwt)$|_pwd$"
)
# These say where a secret is kept, and are none themselves.
_PLACE_OF_SECRET = re.compile(r"[_.](file|path|dir)$")
_REFERENCE = re.compile(r"\$\{[^{}]*\}")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/]{1,500})(?=@)")
_LOGIN = re.compile(r"((?:^|\s)(?:-u ?|--user[ =])[\"']?[^\s:]{1,200}:)(?!\d+\b)([^\s\"']{1,500})")
_KEY = re.compile(r"""(?<![\w.-])(?:(--[\w.-]{1,80}) (?!-)|([\w.-]{1,80})["']?(?:=|: ))""")
_VALUE = re.compile(r"""(?i:bearer |basic )?(?:"[^"\n]{1,500}"|'[^'\n]{1,500}'|[^\s&;,"']+)""")
# A shorter value would be found in innocent text.
_MIN_SOUGHT = 6
_MAX_SOUGHT = 200

# The fields that hold others' words. No part of a fact's identity is among them.
_WORDS = frozenset({"message", "stderr", "reason", "why", "reasons", "passed_over"})
_SETTINGS = frozenset({"command", "labels", "asked", "request", "destination"})


@lru_cache(maxsize=4_096)
def looks_secret(key: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key[-200:]).lower()
    return bool(_SECRET_KEY.search(words) or key == "pwd") and not _PLACE_OF_SECRET.search(words)


def masked(log: Log) -> Log:
    """Return the log without the values of secret keys, also where a tool has echoed them."""
    masker = _Masker()
    events = [entry.event for entry in log.entries]
    events = [masker.event(event, _SETTINGS) for event in events]
    events = [masker.event(event, _WORDS) for event in events]
    if masker.found:  # one setting may repeat the secret of a later one
        events = [masker.event(event, _SETTINGS) for event in events]
    if all(event is entry.event for event, entry in zip(events, log.entries, strict=True)):
        return log
    entries = [e._replace(event=event) for event, e in zip(events, log.entries, strict=True)]
    return Log(fold(entries), entries)


def masked_label(key: str, value: str) -> str:
    return str(_Masker().table({key: value})[key])


@cache
def _fields_among(tag: str, names: frozenset[str]) -> tuple[str, ...]:
    cls: Any = BY_TAG[tag]
    return tuple(field.name for field in attrs.fields(cls) if field.name in names)


class _Masker:
    def __init__(self) -> None:
        self.found: set[str] = set()

    def event(self, event: Any, names: frozenset[str]) -> Event:
        for name in _fields_among(event.tag, names):
            if (value := getattr(event, name)) and (new := self._value(value)) != value:
                event = attrs.evolve(event, **{name: new})
        return event  # type: ignore[no-any-return]

    def _value(self, value: Any) -> Any:
        if isinstance(value, Reason):  # it keeps its kind
            return Reason(value.kind, {key: self._text(it) for key, it in value.details.items()})
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, Destination | Request):
            if not (value.params or value.env):
                return value
            return replace(value, params=self.table(value.params), env=self.table(value.env))
        if isinstance(value, Mapping):
            return self.table(value)
        return type(value)(self._words(value)) if isinstance(value, list | tuple) else value

    def table(self, table: Mapping[str, Any]) -> FrozenMap[Any]:
        # Galaxy spells a variable as {name: ..., value: ...}.
        named = {"value": str(table["name"])} if "name" in table else {}
        return FrozenMap(
            (key, self._hidden(item) if looks_secret(named.get(key, key)) else self._value(item))
            for key, item in table.items()
        )

    def _words(self, words: Sequence[Any]) -> list[Any]:
        """Mask a command line, where a key may be the word before its value."""
        shown = []
        for before, word in zip(("", *words), words, strict=False):
            key, equals, value = str(word).partition("=")
            if re.fullmatch(r"--?[\w.-]+", str(before)) and looks_secret(before):
                shown.append(self._value(word) if key.startswith("--") else self._hidden(word))
            elif before in ("-u", "--user"):
                shown.append(self._text(f"-u {word}")[3:])
            elif equals and re.fullmatch(r"-[\w.-]+", key) and looks_secret(key):
                shown.append(f"{key}={self._hidden(value)}")
            else:
                shown.append(self._value(word))
        return shown

    def _hidden(self, value: Any) -> Any:
        if value in ("", None, MASK) or type(value) is bool or _REFERENCE.fullmatch(str(value)):
            return value
        if len(str(value)) >= _MIN_SOUGHT and len(self.found) < _MAX_SOUGHT:
            self.found.add(str(value))
        return MASK

    def _text(self, text: str) -> str:
        for secret in sorted(self.found, key=len, reverse=True):
            text = text.replace(secret, MASK)
        if "://" in text:
            text = _URL_PASSWORD.sub(lambda url: url[1] + self._hidden(url[2]), text)
        text = _LOGIN.sub(lambda login: login[1] + self._hidden(login[2]), text)
        pieces, done = [], 0
        for key in _KEY.finditer(text):
            is_secret = key.start() >= done and looks_secret(key[1] or key[2])
            if is_secret and (value := _VALUE.match(text, key.end())):
                # In prose, what follows "password: " is often no password. It is hidden only here.
                hidden = MASK if key[0].endswith(": ") else self._hidden(value[0].strip("\"'"))
                pieces += [text[done : key.end()], hidden]
                done = value.end()
        return "".join(pieces) + text[done:] if pieces else text
