"""How our own submissions are known in Slurm's records.

A job's name and comment are its user's. So the token is in the name of the script, which squeue
shows as Command and sacct in SubmitLine, and the script's argument says which job it belongs to.
Release 0.1 put the token at the end of the job's name.
"""

import re

_TOKEN = re.compile(r"\blc-\w+(?=\.sh\b|\||$)")
_TOKEN_IN_NAME = re.compile(r"\.lc-[0-9a-f]{24}$")
_ARGUMENT = re.compile(r"/lc-\w+\.sh lifecycle-job=(\S+)$")


def token_in(name_and_command: str) -> str:
    return next(reversed(_TOKEN.findall(name_and_command)), "")


def without_token(name: str) -> str:
    return _TOKEN_IN_NAME.sub("", name) if ".lc-" in name else name


def argument(job_key: str) -> str:
    """In the key of a Slurm array's jobs, "%a+1000" stands for a task's id plus 1000."""
    return f"lifecycle-job={job_key}"


def job_key_in(submit_line: str, id: str) -> str:
    """Return what is the same for all attempts of one of our jobs, or nothing."""
    if not (found := _ARGUMENT.search(submit_line.strip())):
        return ""
    key, is_array, offset = found[1].partition("%a+")
    if not is_array:
        return key
    task = id.partition("_")[2]
    return f"{key}{int(task) + int(offset)}" if task.isdecimal() and offset.isdecimal() else ""
