"""How far up its ladders a job is: all that rules and placement know of it."""

from datetime import timedelta

from lifecycle.core.by_input import input_mib
from lifecycle.core.events import Mapped, RetryScheduled
from lifecycle.core.policy import Destination
from lifecycle.core.request import NOTHING, Request, Resources
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY, FrozenMap, immutable, replace


@immutable(kw_only=True)
class Standing:
    tool: str
    request: Request
    input_size: Size | None = None
    attempt: int = 0  # the number of the last attempt
    used: int = 0  # attempts since the job was last reopened
    spent: FrozenMap[int] = EMPTY  # retries granted since then, by rule
    last: Destination | None = None
    by_host: bool = False  # the host chose *last*
    retry: int = 0  # how often the rule that granted the last retry had applied
    elsewhere: bool = False  # the next attempt shuns *last*
    just_outgrown: Resources = NOTHING  # what the next attempt must have more of
    # What has proved too little. It keeps the job from sliding back to a destination that fixes
    # such an amount, until a rule sends it somewhere by name.
    outgrown: Resources = NOTHING

    def after_mapping(self, mapped: Mapped) -> "Standing":
        return replace(
            self,
            attempt=mapped.attempt,
            used=self.used + 1,
            last=mapped.destination,
            by_host=mapped.by_host,
            elsewhere=False,
            just_outgrown=NOTHING,
        )

    def after_retry(self, retry: RetryScheduled) -> "Standing":
        rule = retry.rule or ""
        times = self.spent.get(rule, 0) + 1
        return replace(
            self,
            request=retry.request or self.request,
            spent=FrozenMap(self.spent | {rule: times}),
            retry=times,
            elsewhere=retry.elsewhere,
            just_outgrown=retry.outgrown,
            outgrown=retry.outgrown if retry.to else self.outgrown.under(retry.outgrown),
        )

    def after_reopening(self, resized: Resources) -> "Standing":
        """An operator's amount stands, even one that has proved too little."""
        amounts = dict(resized.amounts())
        forgotten = dict.fromkeys(amounts)
        return replace(
            self,
            request=replace(self.request, **amounts),
            used=0,
            spent=EMPTY,
            retry=0,
            just_outgrown=replace(self.just_outgrown, **forgotten),
            outgrown=replace(self.outgrown, **forgotten),
        )


def placement_variables(
    tool: str, attempt: int, destination: Destination, input_size: Size | None = None
) -> dict[str, object]:
    """Return what an expression may know of an attempt once it is placed."""
    given = destination.resources
    return {
        "tool": tool,
        "attempt": attempt,
        "destination": destination.id,
        "memory_mib": given.memory and given.memory.mib,
        "walltime_minutes": given.walltime and -(-given.walltime // timedelta(minutes=1)),
        "cores": given.cores,
        "gpus": given.gpus,
        "input_mib": input_mib(input_size),
    }
