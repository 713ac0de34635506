"""`lifecycle check --tpv`: every tool's ladders, through the installed TPV."""

import logging
import os.path
import random
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from attrs import evolve

from lifecycle.analysis.check.results import Behaviour, Check, Finding, Ladder
from lifecycle.config.source import Source, spell
from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.units import Size
from lifecycle.systems.galaxy.job_conf.files import read_environments

_SEVERITIES = ("error", "warning", "note")


def check_files(
    files: Sequence[str], *, tool: str | None = None, input_size: Size | None = None
) -> Check:
    """*files* are TPV's, in the order in which it loads them, or else one job_conf."""
    with _quietly():
        return _check(files, tool, input_size)


@contextmanager
def _quietly() -> Iterator[None]:
    """Galaxy warns as it is imported, TPV logs what we report, and a rule may print."""
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _check(files: Sequence[str], tool: str | None, input_size: Size | None) -> Check:
    sources, environments = _sources(files)
    try:
        from lifecycle.systems.galaxy.tpv.ladders import follow_entry
        from lifecycle.systems.galaxy.tpv.mapper import Mapper
    except ImportError as error:
        raise PolicyError(
            f"TPV and Galaxy cannot be imported: {error}. Run this in Galaxy's virtualenv."
        ) from None
    mapper = Mapper(sources, input_size)
    if all(each.abstract for each in mapper.destinations.values()):
        raise PolicyError(
            f"{', '.join(files)}: TPV has no destination. Name all its files, in order."
        )
    random.seed(0)  # a site may rank its destinations by chance
    alike: dict[tuple[Ladder, ...], list[str]] = {}
    faults: dict[Finding, list[str]] = {}
    for entry in mapper.entries() if tool is None else [tool]:
        ladders, findings = follow_entry(mapper, environments, entry)
        if ladders:
            alike.setdefault(ladders, []).append(entry)
        for finding in findings:
            faults.setdefault(finding, []).append(entry)
    located = []
    for finding, tools in faults.items():
        key = tools[0] or mapper.default_inherits
        file, line = mapper.places.get(key, (None, None))
        path = spell(("tools", key)) if file else ""
        located.append(evolve(finding, path=path, file=file, line=line, tools=tuple(tools)))
    return Check(
        tuple(Behaviour(tuple(tools), ladders, None, None) for ladders, tools in alike.items()),
        tuple(sorted(located, key=lambda finding: _SEVERITIES.index(finding.severity))),
        complete=True,
    )


def _sources(files: Sequence[str]) -> tuple[Sequence[Any], dict[str, Any] | None]:
    """Return what TPV is to load; and, of a job_conf, the environments that lead to it."""
    listed = read_environments(Source.read(Path(files[0]))) if "://" not in files[0] else None
    if listed is None:
        return files, None
    if files[1:]:
        raise PolicyError(f"{files[0]}: a job_conf names its TPV files itself, so give it alone.")
    configs = {name: _configs(params) for name, params in listed.items()}
    if not (name := next((name for name in configs if configs[name]), None)):
        raise PolicyError(f"{files[0]}: no environment has tpv_config_files or tpv_configs.")
    for other in configs:
        if configs[other] not in ([], configs[name]):
            raise PolicyError(
                f"{files[0]}: {quoted(name)} and {quoted(other)} give TPV different files. "
                "Check each list, in place of the job_conf."
            )
    folder = os.path.dirname(files[0])
    sources = [_found(each, folder) if isinstance(each, str) else each for each in configs[name]]
    return sources, {name: params if configs[name] else None for name, params in listed.items()}


def _configs(params: Mapping[str, Any]) -> list[Any]:
    given = params.get("tpv_configs") or params.get("tpv_config_files") or []
    if isinstance(given, str):
        return [each.strip() for each in given.split(",")]
    return given if isinstance(given, list) else [given]


def _found(path: str, folder: str) -> str:
    """A path is relative to where Galaxy runs: here, the job_conf's folder or the one above."""
    paths = (
        os.path.normpath(os.path.join(base, path)) for base in ("", folder, f"{folder or '.'}/..")
    )
    return next((each for each in paths if os.path.isfile(each)), path)
