"""Sends the first attempts of an array's jobs as one Slurm array.

Each keeps its own wrapper and token, which the Slurm array reaches through links:

    WORK/arrays/LABEL/N           the attempt's directory, where Slurm opens task N's output
    WORK/arrays/LABEL/N.sh        its wrapper
    WORK/JOB/ATTEMPT/TOKEN.task   WORK/arrays/LABEL/N, by which a handler knows the task as its own

LABEL has the form of a token, and names the Slurm array's script.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from attrs import evolve

from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch.wrapper import word
from lifecycle.systems.slurm.runner.sbatch import Submission, file_pattern
from lifecycle.systems.slurm.runner.script import array_key, arrays_folder


def shared_part(submission: Submission) -> object:
    """Return what must be equal for two attempts to go in one call."""
    flags = [item for item in submission.flags.items() if item[0] not in ("output", "error")]
    return tuple(flags), submission.exported, tuple(submission.variables.items())


def link(tasks: Mapping[int, Submission], offset: int) -> Submission:
    """Return the submission for these tasks, which are numbered *offset* below their jobs."""
    label, first = f"lc-{os.urandom(12).hex()}", next(iter(tasks.values()))
    (folder := arrays_folder(first.files) / label).mkdir()
    for number, task in tasks.items():
        (folder / str(number)).symlink_to(task.files.directory)
        (folder / f"{number}.sh").symlink_to(task.script)
        _task_link(task.files, task.token).symlink_to(folder / str(number))
    script = first.files.directory / f"{label}.sh"
    script.write_text(f'#!/bin/bash -p\n. {word(str(folder))}/"$SLURM_ARRAY_TASK_ID".sh\n')
    outputs = {
        "output": f"{file_pattern(folder)}/%a/stdout",
        "error": f"{file_pattern(folder)}/%a/stderr",
    }
    key = f"{array_key(first.files.job)}_%a+{offset}"
    return evolve(first, flags=first.flags | outputs, script=script, job_key=key)


def of_tasks(array: Submission, numbers: Sequence[int]) -> Submission:
    return evolve(array, flags=array.flags | {"array": _as_range(numbers)})


def by_array(ids: Sequence[str]) -> list[str]:
    """Join 7_1, 7_2 and 7_3 as 7_[1-3], which is one request to the controller."""
    plain, tasks = [], defaultdict(list)
    for id in ids:
        array, _, number = id.partition("_")
        if number.isdecimal():
            tasks[array].append(int(number))
        else:
            plain.append(id)
    return [*plain, *(f"{array}_[{_as_range(numbers)}]" for array, numbers in tasks.items())]


def task_label(files: AttemptFiles, token: str) -> str | None:
    """Return LABEL_N, if the token went out in a Slurm array."""
    try:
        task = _task_link(files, token).readlink()
    except FileNotFoundError:
        return None
    return f"{task.parent.name}_{task.name}"


def unlink(files: AttemptFiles) -> None:
    """Take an ended attempt out of its Slurm arrays. The last one removes the folder."""
    for task in map(Path.readlink, files.directory.glob("*.task")):
        task.unlink(missing_ok=True)
        task.with_suffix(".sh").unlink(missing_ok=True)
        with suppress(OSError):
            task.parent.rmdir()


def _as_range(numbers: Sequence[int]) -> str:
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _task_link(files: AttemptFiles, token: str) -> Path:
    return files.directory / f"{token}.task"
