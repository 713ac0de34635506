"""What we raise. Nothing has been written when one of these is raised."""

from collections.abc import Iterable, Mapping

from lifecycle.core.escaping import escaped


class LifecycleError(Exception):
    """The base of our errors. The message names the place, the value and the way out."""


class PolicyError(LifecycleError, ValueError):
    """A policy, a request or a value in one makes no sense."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(problem, path)
        self.problem = problem
        self.path = path  # like rules[0].memory

    def within(self, key: str) -> "PolicyError":
        """Return the same error as seen from the value that holds *key*."""
        dot = "." if self.path and not self.path.startswith("[") else ""
        return PolicyError(self.problem, f"{key}{dot}{self.path}")

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" if self.path else self.problem


class UnknownJob(LifecycleError):
    """The store has no job with that id."""


class InvalidFact(LifecycleError, ValueError):
    """What was reported cannot be true of this job, or cannot be stored."""


class NotDue(InvalidFact):
    """The submission is not due, perhaps because another caller has claimed it."""


class JobExists(InvalidFact):
    """The id is taken by a job with other details. Each difference is (stored, given)."""

    def __init__(self, job: str, differences: Mapping[str, tuple[object, object]]) -> None:
        super().__init__(job, differences)
        self.job = job
        self.differences = differences

    def __str__(self) -> str:
        names = " and ".join(self.differences)
        return f"job {quoted(self.job)} already exists, and differs in its {names}"


class StoreError(LifecycleError):
    """The store cannot be opened, read or written."""


class DamagedLog(StoreError):
    """One job's log cannot be read. Other jobs are not affected."""

    def __init__(self, job: str, problem: str) -> None:
        super().__init__(job, problem)
        self.job = job
        self.problem = problem

    def __str__(self) -> str:
        return f"the log of job {quoted(self.job)} cannot be read: {self.problem}"


class DamagedPolicy(DamagedLog):
    """The records are sound, but not the policy that they name. Storing it again mends them."""


def quoted(value: object, most: int = 80) -> str:
    """Show a user's value in a message: short, on one line, with control characters escaped."""
    text = value if isinstance(value, str) else repr(value)
    if len(text) > most:
        text = text[: most - 3] + "..."
    return f'"{escaped(text)}"' if isinstance(value, str) else escaped(text)


def suggestion(wrong: object, valid: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid name, or else the valid names."""
    from difflib import get_close_matches

    names = [str(name) for name in valid]
    if near := get_close_matches(str(wrong)[:80].lower(), names, n=1):
        return f"Did you mean {quoted(near[0])}?"
    if not names:
        return "There are none."
    return f"Choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
