"""Turns an attempt's params and resources into qsub's options."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence

from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.request import Resources
from lifecycle.core.templates import resolve_env
from lifecycle.core.units import MIB

# By their names in a policy. An option that takes no value has the empty text.
Params = dict[str, str]

RESOURCE = "l_"  # l_arch = "x" stands for -l arch=x

# The options that go to qsub as they are, each with one value.
PASSED_ON = (
    *("a", "A", "ac", "ar", "c", "ckpt", "dl", "hold_jid", "js", "jsv", "m", "M", "masterq"),
    *("p", "P", "q", "R", "w"),
)
_SWITCHES = ("h", "notify")
_OF_SEVERAL_WORDS = ("binding", "soft")
_FOR_THE_WRAPPER = ("N", "wd", "i", "o", "e", "j")
_SETTINGS = ("memory_resource", "gpu_resource", "pe", "cores_pe")
_KNOWN = (*PASSED_ON, *_SWITCHES, *_OF_SEVERAL_WORDS, *_FOR_THE_WRAPPER, *_SETTINGS)


def params_in(params: Mapping[str, object], environ: Mapping[str, str]) -> Params:
    """Raises PolicyError."""
    found = {}
    for key, value in params.items():
        if key not in _KNOWN and not re.fullmatch(rf"{RESOURCE}[\w.-]+", key):
            hint = suggestion(key, _KNOWN)
            raise PolicyError(f"the param {quoted(key)} is no option of qsub that we send. {hint}")
        if value is None or value is False or value == "":
            continue
        items = value if isinstance(value, list) else [value]
        found[key] = "" if value is True else resolve_env(",".join(map(str, items)), environ)
        if re.search(r"[\0\n]", found[key]) or isinstance(value, dict):
            raise PolicyError(f"the param {quoted(key)} must be one line of text, or a list.")
    return found


def arguments(params: Params, given: Resources, avoid: Sequence[str]) -> list[str]:
    """Raises PolicyError."""
    words = _slots(params, given.cores or 1)
    resources = _resources(params, given)
    if resources:
        words += ["-l", ",".join(f"{name}={value}" for name, value in resources.items())]
    # Without -w e, a job that no queue can take waits for ever. But that check knows only the
    # limits of queues, and would refuse a request for what hosts measure, such as mem_free.
    if "w" not in params and all(name.startswith(("h_", "s_")) for name in resources):
        words += ["-w", "e"]
    for name, value in params.items():
        if name in PASSED_ON:
            words += [f"-{name}", value or "y"]
        elif name in _SWITCHES:
            words.append(f"-{name}")
    soft = _split(params, "soft")
    if avoid:
        soft += ["-l", "hostname=" + "&".join(f"!{node}" for node in avoid)]
    words += ["-binding", *_split(params, "binding")] if "binding" in params else []
    return [*words, "-soft", *soft, "-hard"] if soft else words


def _split(params: Params, name: str) -> list[str]:
    try:
        return shlex.split(params.get(name, ""))
    except ValueError as error:
        raise PolicyError(f"the param {quoted(name)}: {str(error).lower()}.") from None


def _slots(params: Params, cores: int) -> list[str]:
    """*pe* is the job's own choice, perhaps with a range of slots, and *cores_pe* the queue's."""
    if words := params.get("pe", "").split():
        return ["-pe", words[0], words[1] if words[1:] else str(cores)]
    if cores == 1:
        return []
    if not params.get("cores_pe"):
        raise PolicyError(f'{cores} cores need a parallel environment. Set the param "cores_pe".')
    return ["-pe", params["cores_pe"], str(cores)]


def _resources(params: Params, given: Resources) -> dict[str, str]:
    """Memory is asked for each slot. A soft limit may be a share of the hard one, and so grow."""
    asked = {
        k.removeprefix(RESOURCE): v or "true" for k, v in params.items() if k.startswith(RESOURCE)
    }
    mebibytes = given.memory and math.ceil(given.memory.bytes / (given.cores or 1) / MIB)
    seconds = given.walltime and math.ceil(given.walltime.total_seconds())
    ours: dict[str, str] = {}
    if mebibytes:
        ours |= dict.fromkeys(params.get("memory_resource", "h_vmem").split(","), f"{mebibytes}M")
    if seconds and asked.get("s_rt") != "100%":
        ours["h_rt"] = str(seconds)
    if fixed := sorted(ours.keys() & asked.keys()):
        raise PolicyError(
            f"the param {RESOURCE}{fixed[0]} would defeat the attempt's own amount. Leave it out, "
            "and set the amount as a resource, which rules can grow."
        )
    for name, whole, unit in (("s_vmem", mebibytes, "M"), ("s_rt", seconds, "")):
        if share := re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]+)?)%", asked.get(name, "")):
            del asked[name]
            ours |= {name: f"{max(round(whole * float(share[1]) / 100), 1)}{unit}"} if whole else {}
    if given.gpus:
        ours[params.get("gpu_resource", "gpu")] = str(given.gpus)
    return asked | ours
