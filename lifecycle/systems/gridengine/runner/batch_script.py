"""Makes a job's first request of a script's #$ lines."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.core.policy import Policy
from lifecycle.core.templates import escape
from lifecycle.core.values import EMPTY
from lifecycle.importers.remarks import NotUnderstood, bad
from lifecycle.runners.batch.scripts import head_of, interpreter_in, lines_in
from lifecycle.runners.scheduler import BatchScript
from lifecycle.systems.gridengine.amounts import (
    MEMORY_RESOURCES,
    parse_size,
    parse_time,
    resource_list,
)
from lifecycle.systems.gridengine.runner.options import PASSED_ON, RESOURCE, Params
from lifecycle.systems.gridengine.runner.policy import RUNNER

# How many words follow each option.
_WORDS = {
    **dict.fromkeys(("cwd", "V", "terse", "notify", "h", "hard", "soft"), 0),
    **dict.fromkeys((*PASSED_ON, "N", "wd", "i", "o", "e", "j", "l", "v", "S", "t", "tc"), 1),
    **dict.fromkeys(("hold_jid_ad", "binding", "r", "sync", "b", "shell", "now"), 1),
    "pe": 2,
}
# These concern the call of qsub or its own retries, or are what every job of ours has.
_DROPPED = ("cwd", "V", "terse", "r", "sync", "b", "shell", "now")
_LISTS = ("q", "m", "M", "ac", "v", "hold_jid", "hold_jid_ad")


def read_batch_script(
    command: Sequence[str],
    directory: str | os.PathLike[str],
    policy: Policy,
    *,
    given: Mapping[str, Any] = EMPTY,
    job_of: Callable[[str], str | None] = lambda id: None,
) -> BatchScript | None:
    """See ``runners.scheduler.ReadScript``."""
    name, *arguments = command
    if Path(name).name == "qsub":
        raise LifecycleError(
            "the job would only submit another. Leave out qsub, give the script itself, "
            "and move any options into its #$ lines."
        )
    path = Path(directory, name).absolute()
    head = head_of(path)
    lines = lines_in(head)
    if "\0" in lines[0]:  # a program, in which any bytes may stand
        return None
    directives = {n: line[2:] for n, line in enumerate(lines, 1) if re.match(r"#\$\s*-", line)}
    if not directives:
        return None
    params: Params = {}
    for number, text in directives.items():
        try:
            _add_line(params, text)
        except NotUnderstood as error:
            raise LifecycleError(f"{name}: line {number}: {error}.") from None
    shell = params.pop("S", "") or ("" if lines[0].startswith("#!") else "/bin/sh")
    interpreter = interpreter_in(name, head, lines, instead=shell)
    params.pop("is_soft", None)
    tool = given.get("tool") or params.get("N") or path.name
    try:
        request = _amounts(params, given.get("cores"), policy, tool) | _order(params, job_of)
    except NotUnderstood as error:
        raise LifecycleError(f"{name}: {error}.") from None
    variables = (item.partition("=") for item in params.pop("v", "").split(","))
    request["env"] = {key: escape(value) for key, equals, value in variables if equals}
    request |= {"tool": tool, **given}
    if "q" in params and "destination" not in given:
        _go_to_queue(request, params["q"], policy)
    request["params"] = {key: escape(value) or True for key, value in params.items()}
    return BatchScript((*interpreter, str(path), *arguments), request)


def _add_line(params: Params, text: str) -> None:
    for option, words in _options(text):
        value = " ".join(words)
        if option in ("hard", "soft"):
            params["is_soft"] = "y" if option == "soft" else ""
        elif option in ("l", "q") and params.get("is_soft"):
            params["soft"] = f"{params.get('soft', '')} -{option} {shlex.quote(value)}".strip()
        elif option == "l":
            params |= {f"{RESOURCE}{key}": it for key, it in resource_list(value).items()}
        elif option in _LISTS and option in params:
            params[option] += f",{value}"
        elif option not in _DROPPED:
            params[option] = value


def _options(text: str) -> Iterator[tuple[str, list[str]]]:
    try:
        words = shlex.split(text, comments=True)
    except ValueError as error:
        raise NotUnderstood(str(error).lower()) from None
    while words:
        flag, *words = words
        if (count := _WORDS.get(flag[1:])) is None or not flag.startswith("-"):
            raise bad("the word", flag, "an option of qsub that we can send")
        if flag == "-binding" and words[:1] in (["env"], ["pe"], ["set"]):
            count = 2
        if len(words) < count:
            raise NotUnderstood(f"{flag} lacks a value")
        while flag == "-l" and words[count:] and not words[count].startswith("-"):
            count += 1  # its list may have spaces
        yield flag[1:], words[:count]
        del words[:count]


def _amounts(params: Params, cores: int | None, policy: Policy, tool: str) -> dict[str, Any]:
    """Take out of *params* the amounts that rules can grow."""
    amounts: dict[str, Any] = {}
    if "pe" in params:
        environment, slots = params["pe"].split(" ", 1)
        if not (found := re.fullmatch(r"(?=.)([1-9][0-9]{0,5})?(-[0-9]{0,6})?", slots)):
            raise bad("-pe's", slots, "a number of slots, or a range")
        amounts["cores"] = int(found[1] or 1)
        if cores or not found[2]:
            params["pe"] = environment
    usual = policy.request_for(tool)
    slots_asked = cores or amounts.get("cores") or usual.cores or 1

    sizes = _taken(params, (*_memory_names(usual.params), "s_vmem"), parse_size)
    if sizes:
        first = next(iter(sizes.values()))
        amounts["memory"] = first * slots_asked
        params["memory_resource"] = ",".join(key for key, size in sizes.items() if size == first)
        for key, size in sizes.items():
            if size != first:
                share = f"{100 * size.bytes / first.bytes:.6g}%"
                params[f"{RESOURCE}{key}"] = share if key == "s_vmem" else str(size.bytes)
    elif usual.memory and slots_asked > 1:
        amounts["memory"] = usual.memory * slots_asked

    if times := _taken(params, ("h_rt", "s_rt"), parse_time):
        amounts["walltime"] = next(iter(times.values()))
        if "s_rt" in times:
            params[f"{RESOURCE}s_rt"] = f"{100 * (times['s_rt'] / amounts['walltime']):.8g}%"
    return amounts


def _memory_names(usual: Mapping[str, object]) -> list[str]:
    """Return the resources that may hold a script's memory, the site's own first."""
    own = usual.get("memory_resource") or []
    return list(
        dict.fromkeys([*(own.split(",") if isinstance(own, str) else []), *MEMORY_RESOURCES])
    )


def _taken(
    params: Params, names: Sequence[str], parse: Callable[[str, str], Any]
) -> dict[str, Any]:
    amounts = {name: parse(params.pop(f"{RESOURCE}{name}", ""), name) for name in names}
    return {name: amount for name, amount in amounts.items() if amount}


def _order(params: Params, job_of: Callable[[str], str | None]) -> dict[str, Any]:
    """Take out the array, and our own jobs, of which Grid Engine would await one attempt alone."""
    order: dict[str, Any] = {}
    throttle = params.pop("tc", "0")
    if "t" in params:
        order["array"] = params.pop("t") + ("" if throttle == "0" else f"%{throttle}")
    for option, key in (("hold_jid", "after_any"), ("hold_jid_ad", "after_each")):
        named = [it for it in params.pop(option, "").split(",") if it]
        ours = {it: job_of(it) if it.isdecimal() else it for it in named}
        if others := [it for it, job in ours.items() if not job]:
            if option == "hold_jid_ad":
                raise bad("-hold_jid_ad", others[0], "one of our arrays")
            params[option] = ",".join(others)
        if jobs := tuple(filter(None, ours.values())):
            order[key] = jobs
    return order


def _go_to_queue(request: dict[str, Any], queue: str, policy: Policy) -> None:
    """Choose the destination that is this queue, or else one that leaves the queue to the job."""
    usual = policy.request_for(request["tool"])
    own = [it for it in policy.destinations if it.runner == RUNNER and it.enabled]
    named = [it for name in queue.split(",") for it in own if it.params.get("q") == name]
    open_ones = [it for it in own if "q" not in it.params]
    for destination in (*named, *open_ones):
        most = dict(destination.max.amounts())
        too_few = request.get("cores", 1) < (destination.min.cores or 1)
        if not too_few and all(request[it] <= most[it] for it in most.keys() & request.keys()):
            break
    else:
        if not named:
            queues = ", ".join(str(it.params["q"]) for it in own if "q" in it.params)
            raise LifecycleError(
                f"no destination has the queue {quoted(queue)}. Choose from {queues}."
            )
        destination = named[0]  # where its refusal will be explained
    # A default that the script never asked for must not keep it out of its queue.
    limits = named[0].max if named and destination not in named else destination.max
    for name, limit in limits.amounts():
        if name not in request and (getattr(usual, name) or limit) > limit:
            request[name] = limit
    request["destination"] = destination.id
