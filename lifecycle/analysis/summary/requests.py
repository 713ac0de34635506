"""What each tool's jobs first ask for: its usual request, and the requests far off that."""

from collections.abc import Iterator
from typing import NamedTuple

MIN_JOBS_FOR_USUAL = 5
FAR_OFF = 10

_MAX_TOOLS = 10_000
_EXAMPLES = 3


class Example(NamedTuple):
    job: str
    tool: str
    memory_bytes: int


class SimilarRequests:
    """Jobs of one tool whose first requests are within an eighth of each other."""

    __slots__ = ("count", "examples")

    def __init__(self) -> None:
        self.count = 0
        self.examples: list[Example] = []


class FirstRequests:
    def __init__(self) -> None:
        self._by_tool: dict[str, dict[int, SimilarRequests]] = {}

    def add(self, tool: str, job: str, name: str, memory_bytes: int) -> None:
        if (requests := self._by_tool.get(tool)) is None:
            if len(self._by_tool) >= _MAX_TOOLS:
                return
            requests = self._by_tool[tool] = {}
        shift = memory_bytes.bit_length() - 4
        rounded = memory_bytes >> shift << shift if shift > 0 else memory_bytes
        if (similar := requests.get(rounded)) is None:
            similar = requests[rounded] = SimilarRequests()
        similar.count += 1
        if similar.count <= _EXAMPLES:
            similar.examples.append(Example(job, name, memory_bytes))

    def usual(self, tool: str) -> int | None:
        """Return a request that is within an eighth of the tool's median."""
        requests = self._by_tool.get(tool, {})
        total, seen = sum(similar.count for similar in requests.values()), 0
        for rounded in sorted(requests):
            if (seen := seen + requests[rounded].count) * 2 >= total:
                return requests[rounded].examples[0].memory_bytes
        return None

    def far_off(self) -> Iterator[tuple[int, SimilarRequests]]:
        """Yield the requests that are far off their tool's usual one, each with that."""
        for tool, requests in self._by_tool.items():
            jobs = sum(similar.count for similar in requests.values())
            if tool and jobs >= MIN_JOBS_FOR_USUAL and (usual := self.usual(tool)):
                for similar in requests.values():
                    if not 1 / FAR_OFF < similar.examples[0].memory_bytes / usual < FAR_OFF:
                        yield usual, similar
