"""The file in which a site declares its pairs of commands."""

import re
from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from functools import partial
from pathlib import Path

from attrs import field, frozen

from lifecycle.config.source import Source, spell
from lifecycle.config.toml_file import read_toml, toml_lines
from lifecycle.core import values as v
from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.units import parse_duration


class SetUpEvent(StrEnum):
    BEGIN = "begin"
    PROLOGUE = "prologue"
    LAUNCH = "launch"


class OnFailure(StrEnum):
    REQUEUE = "requeue"
    DELETE = "delete"
    IGNORE = "ignore"


def _command(value: str) -> str:
    if not v.text(value).strip() or "\0" in value:
        raise PolicyError(f"{quoted(value)} is not a command. Write a line of shell.")
    return value


def _optional_command(value: str | None) -> str | None:
    return None if value is None else _command(value)


def _directory(value: Path | str) -> Path:
    if isinstance(value, Path):
        return value
    if not v.text(value).startswith("/") or "\0" in value:
        raise PolicyError(f'{quoted(value)} is not a full path. Begin it with "/".')
    return Path(value)


def _store(value: str) -> str:
    # The value is not shown, since it may hold a password.
    if not re.match(r"/|(?i:postgres(ql)?(\+\w+)?://|sqlite:////)", v.text(value)):
        raise PolicyError('give a "postgresql://" URL, or the full path of a file.')
    return value


def _set_up_event(value: str) -> SetUpEvent:
    return v.member(SetUpEvent, v.text(value).lower().removeprefix("execjob_"))


def _on_failure(value: str) -> OnFailure:
    return v.member(OnFailure, value)


@frozen(kw_only=True, field_transformer=v.naming_errors)
class Pair:
    set_up: str = field(converter=_command)
    clean_up: str = field(converter=_command)
    at: SetUpEvent = field(default=SetUpEvent.BEGIN, converter=_set_up_event)
    on_failure: OnFailure = field(default=OnFailure.REQUEUE, converter=_on_failure)


def _pairs(value: object) -> Mapping[str, Pair]:
    if isinstance(value, list):
        raise PolicyError("give each pair a name, as in [pairs.scratch].")
    pair = partial(v.build, Pair)
    return {name: v.at(v.key_path(name), pair, table) for name, table in v.table(value).items()}


@frozen(kw_only=True, field_transformer=v.naming_errors)
class Settings:
    store: str = field(converter=_store)
    spool: Path = field(default=Path("/var/spool/lifecycle"), converter=_directory)
    grace: timedelta = field(default=timedelta(minutes=2), converter=parse_duration)
    rerun_if: str | None = field(default=None, converter=_optional_command)
    pairs: Mapping[str, Pair] = field(factory=dict, converter=_pairs)


def load_settings(path: Path) -> Settings:
    source = Source.read(path)
    table = read_toml(source)
    try:
        return v.build(Settings, table)
    except PolicyError as error:
        lines = {spell(keys): line for keys, line in toml_lines(source.text).items()}
        raise source.error(str(error), line=lines.get(error.path)) from None
