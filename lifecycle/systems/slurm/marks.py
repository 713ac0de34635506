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
    return f"lifecycle-job={job_key}"


def job_key_in(submit_line: str) -> str:
    """Return what is the same for all attempts of one of our jobs, or nothing."""
    found = _ARGUMENT.search(submit_line.strip())
    return found[1] if found else ""
