"""``lifecycle record``. Hooks run it once for every fact, so it imports little."""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import click

from lifecycle.cli.options import json_option, open_existing, store_option
from lifecycle.core import events
from lifecycle.core.errors import InvalidFact, PolicyError, quoted, suggestion
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import RESOURCES, Request, Resources
from lifecycle.core.values import FrozenMap
from lifecycle.journal import Journal
from lifecycle.store import open_store
from lifecycle.store.plain import Plain, field_types

_TAGS = {cls.__name__.lower(): tag for tag, cls in events.BY_TAG.items()} | {
    tag.replace("_", ""): tag for tag in events.BY_TAG
}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TABLES = (Destination, Request, Resources, FrozenMap)
_OBSERVED = ("tool", *RESOURCES, "labels")


@click.command()
@click.argument("job")
@click.argument("tag")
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@store_option
@json_option
def record(job: str, tag: str, pairs: Sequence[str], store: str, as_json: bool) -> None:
    """Report a fact from a shell script.

    The fact is durable when the command returns, and repeating it changes nothing. It prints
    nothing but errors; with --json, the job as it now stands. The tag "created" begins an
    observed job.

    \b
    Example:
      lifecycle record 42 started attempt=1 nodes=n1,n2
      lifecycle record 42 oom attempt=1 peak_memory=6GiB

    \b
    Facts:
      submitted not_submitted pending started exited oom walltime aborted
      stopped staged stage_failed acquired released release_failed
    """
    tag = _tag(tag)
    # With no process id, so that a replay does not take each call for a restarted handler.
    writer = f"record@{os.uname().nodename.partition('.')[0]}"
    if tag == events.Created.tag:
        details = _observed_details(pairs)
        journal = Journal(open_store(store), writer=writer)
    else:
        event = _event(job, tag, pairs)
        journal = Journal(open_existing(store).recorder.store, writer=writer)
    with journal:
        if tag == events.Created.tag:
            journal.observe(job, **details)
        else:
            journal.record(job, event)
        if as_json:
            from lifecycle.report.as_json import job_to_json
            from lifecycle.report.text import json_line

            sys.stdout.write(json_line(job_to_json(journal.recorder.logs.read(job))))


def _tag(word: str) -> str:
    if (tag := _TAGS.get(re.sub("[-_]", "", word.lower()))) is None:
        raise InvalidFact(f"{quoted(word)} is not an event. {suggestion(word, events.BY_TAG)}")
    if tag == events.PolicyChanged.tag:
        raise InvalidFact("To change a job's policy, run: lifecycle set-policy JOB POLICY")
    return tag


def _event(job: str, tag: str, pairs: Sequence[str]) -> events.Event:
    cls = events.BY_TAG[tag]
    fields = _fields(tag, field_types(cls), pairs)
    if issubclass(cls, events.Fact) and "attempt" not in fields:
        # Never the latest attempt by default: late news would end one that it is not about.
        if os.environ.get("LIFECYCLE_JOB") != job or "LIFECYCLE_ATTEMPT" not in os.environ:
            raise InvalidFact(f"{tag}: say which attempt it is about, as in attempt=1.")
        fields["attempt"] = _value(int, os.environ["LIFECYCLE_ATTEMPT"])
    return Plain(readable=True, digest_of=str, policy_of=_no_policy).event(tag, fields)


def _no_policy(digest: str) -> Policy:
    raise PolicyError("a fact names no policy.")


def _observed_details(pairs: Sequence[str]) -> dict[str, Any]:
    types = dict.fromkeys(_OBSERVED, str) | {"cores": int, "gpus": int, "labels": FrozenMap}
    details = _fields(events.Created.tag, types, pairs)
    # A mistake is refused before a store is made for it.
    with Journal.open("memory:") as trial:
        trial.observe("trial", **details)
    return details


def _fields(tag: str, types: dict[str, Any], pairs: Sequence[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = os.fsencode(pair).decode(errors="replace").partition("=")
        name, _, inner = key.partition(".")
        name = name.lower().replace("-", "_")
        if not equals:
            raise InvalidFact(f"{tag}: {quoted(pair)} is not KEY=VALUE. Keys: {', '.join(types)}.")
        if name not in types:
            raise InvalidFact(
                f"{tag}: {quoted(name)} is not one of its fields. {suggestion(name, types)}"
            )
        if not text:  # an unset shell variable says nothing
            continue
        kind = types[name]
        if kind is tuple:
            # A file's name may hold a comma, so files are given one to a pair.
            items = re.findall(r"[^,\s]+", text) if name == "nodes" else [text]
            fields[name] = [*fields.get(name, ()), *items]
        elif kind in _TABLES:
            _put(fields.setdefault(name, {}), kind, inner, text, f"{tag}: {key}")
        elif inner or name in fields:
            problem = "has no parts" if inner else "is given twice"
            raise InvalidFact(f"{tag}: {name} {problem}. Write {name}=VALUE once.")
        else:
            fields[name] = _value(kind, text)
    return fields


def _put(table: dict[str, Any], kind: type, inner: str, text: str, place: str) -> None:
    """Fill a table from KEY.PART=VALUE or from JSON. A destination may be just its id."""
    if not inner and kind is Destination and not text.startswith("{"):
        inner = "id"
    part, _, key = inner.partition(".")
    if not inner:
        try:
            table.update(json.loads(text).items())
        except (ValueError, AttributeError, RecursionError):
            raise InvalidFact(f"{place}: give a JSON object, or each part as .NAME=VALUE") from None
    elif kind is FrozenMap:
        table[inner] = text
    elif kind is Destination and inner in RESOURCES:
        _put(table, kind, f"resources.{inner}", text, place)
    elif key and isinstance(table.setdefault(part, {}), dict):
        _put(table[part], Resources if part == "resources" else FrozenMap, key, text, place)
    else:
        is_flag = kind is Destination and inner == "preemptible"
        table[inner] = _value(int if inner in ("cores", "gpus") else bool if is_flag else str, text)


def _value(kind: type, text: str) -> object:
    """Convert what can be. The rest is left for the event's own check to name."""
    if kind is int and re.fullmatch(r"\s*[-+]?[0-9]{1,30}\s*", text):
        return int(text)
    return _TRUTH.get(text.strip().lower(), text) if kind is bool else text
