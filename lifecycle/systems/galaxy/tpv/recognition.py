"""Tells a TPV file from a policy, which has `tools` and `destinations` too."""

import re
from typing import Any

from lifecycle.config.source import Lines, Source

_SECTIONS = ("global", "users", "roles", "pools")
_ENTRY_KEY = re.compile(
    r"abstract|inherits|scheduling|resubmit|context|rank|(min|max)_(accepted_)?(mem|cores|gpus)"
)
_SIZE = re.compile(r"[\d.]+ ?[a-zA-Z]+")


def refuse_tpv_file(source: Source, table: Any, lines: Lines) -> None:
    for keys, line in lines.items():
        match keys:
            case (str(section),):
                is_tpvs = section in _SECTIONS
            case ("tools" | "destinations" as section, str(name), "mem"):
                # With a unit, it is a slip for a policy's "memory".
                is_tpvs = not _SIZE.fullmatch(str(table[section][name]["mem"]))
            case ("tools" | "destinations", _, str(key)):
                is_tpvs = bool(_ENTRY_KEY.fullmatch(key))
            case ("tools" | "destinations", _, "rules", _, "if"):
                is_tpvs = True
            case _:
                is_tpvs = False
        if is_tpvs:
            raise source.error(
                "this is a key of TPV's, so the file is not a policy. To follow its ladders, which "
                'runs the code in it, give "lifecycle check --tpv" all of your TPV files in order, '
                "in Galaxy's virtualenv.",
                keys,
                line,
            )
