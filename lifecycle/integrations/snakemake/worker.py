"""Runs one attempt: ``python -m WORKER PLAN -m snakemake ARGUMENTS``.

Snakemake's own worker exits with 1 whatever the tool did, and echoes the failed command to stderr,
where ``classify`` would find signs in it. This one exits as the tool did. Its stderr is the
tool's, and then the end of the rule's log.
"""

import json
import logging
import math
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from snakemake.cli import main as snakemake
from snakemake.logging import logger

# A rule sees the last 4 KiB of stderr, and the tool's own last words must fit too.
_LOG_BYTES = 3000


class _Failure(logging.Filter):
    """Sends Snakemake's messages to stdout, and keeps the first error that it logs."""

    error: BaseException | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        for handler in logger.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                handler.setStream(sys.stdout)
        if record.levelno >= logging.ERROR:
            self.error = self.error or sys.exception()
        return True


def main(plan_file: str, arguments: list[str]) -> int:
    plan = json.loads(Path(plan_file).read_text())
    arguments += ["--attempt", os.environ["LIFECYCLE_ATTEMPT"]]
    arguments += ["--cores", os.environ["LIFECYCLE_CORES"]]
    if resources := list(_resources(plan, os.environ)):
        # A second --set-resources would replace the user's.
        if "--set-resources" not in arguments:
            arguments.append("--set-resources")
        start = arguments.index("--set-resources") + 1
        flags = (i for i in range(start, len(arguments)) if arguments[i].startswith("--"))
        end = next(flags, len(arguments))
        arguments[end:end] = resources
    for output, backup in plan["backups"].items():
        _restore(backup, output)
    earlier = {path: _stamp(path) for path in plan["logs"]}
    logger.addFilter(failure := _Failure())
    try:
        snakemake(arguments)
    except SystemExit as exit:
        if not exit.code:
            return 0
    status = _report(failure.error)
    _quote([path for path in earlier if _stamp(path) not in (None, earlier[path])])
    return status


def _resources(plan: Mapping[str, Any], environ: Mapping[str, str]) -> Iterator[str]:
    """Give each rule its share of what this attempt has."""
    if mib := environ.get("LIFECYCLE_MEMORY_MIB"):
        for rule, share in plan["mem_mb"].items():
            yield f"{rule}:mem_mb={max(math.floor((int(mib) << 20) / 10**6 * share), 1)}"
    if seconds := environ.get("LIFECYCLE_WALLTIME_SECONDS"):
        for rule, share in plan["runtime"].items():
            yield f"{rule}:runtime={max(round(int(seconds) / 60 * share), 1)}"


def _restore(backup: str, output: str) -> None:
    if os.path.isdir(backup):
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(backup, output)
    else:
        shutil.copy(backup, output)


def _report(error: BaseException | None) -> int:
    """Return the tool's status; or else print what Python code raised, without its source."""
    while error and not isinstance(error, CalledProcessError) and _origin(error):
        error = _origin(error)
    if isinstance(error, CalledProcessError):
        return error.returncode if error.returncode > 0 else 128 - error.returncode
    if error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    return 1


def _origin(error: BaseException) -> BaseException | None:
    """Look only through Snakemake's wrappers: what a rule's own code raised is the error."""
    wraps = type(error).__name__ in ("RuleException", "SpawnedJobError")
    return error.__context__ if wraps else None


def _stamp(path: str) -> tuple[int, int] | None:
    """An earlier attempt's log may still be there, and says nothing of this one."""
    if not os.path.isfile(path) or not (status := os.stat(path)).st_size:
        return None
    return status.st_mtime_ns, status.st_size


def _quote(logs: Sequence[str]) -> None:
    for path in logs:
        with open(path, "rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES // len(logs), 0))
            sys.stderr.buffer.write(log.read().rstrip() + b"\n")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[4:]))
