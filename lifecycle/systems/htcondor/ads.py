"""Job ads as text: the long form of condor_history and of the history files, and JSON.

Both have an attribute on each line, so both are read by the line and a bad one costs no other.
"""

import json
import re
from collections.abc import Iterable, Iterator

from lifecycle.core.errors import quoted
from lifecycle.importers.remarks import Remarks

# The text of each value, by its name in lower case.
Ad = dict[str, str]

_MAX_ATTRIBUTES = 100_000
_LONG = re.compile(r"([A-Za-z_][\w.]*+)\s*+=\s*+(.*)")
_JSON = re.compile(r'"([\w.]++)"\s*+:\s*+(.*)')
_NAMES_A_JOB = re.compile(r'(?i)^\s*ClusterId\s*=\s*[0-9]|"ClusterId"\s*:')
_OF_TRANSFERS = re.compile(r"\*\*\* (?!EPOCH)[A-Z]{4,} ")  # a banner after an ad of no run


def has_ads(lines: list[str]) -> bool:
    return any(_NAMES_A_JOB.search(line) for line in lines)


def is_json(lines: list[str]) -> bool:
    return any('"clusterid"' in line.lower() for line in lines)


def long_ads(lines: Iterable[tuple[int, str]], remarks: Remarks) -> Iterator[tuple[int, Ad]]:
    """Yield each ad with its first line. Two ads share a name, and two parts of one do not."""
    first, ad = 0, Ad()
    for number, part, banner in _parts(lines, remarks):
        if not ad.keys().isdisjoint(part) or len(ad) > _MAX_ATTRIBUTES:
            yield first, ad
            ad = {}
        first = first if ad else number
        ad |= part
        if banner:
            if ad and not _OF_TRANSFERS.match(banner):
                yield first, ad | ({"epoch": "true"} if banner.startswith("*** EPOCH") else {})
            ad = {}
    if ad:
        yield first, ad


def _parts(lines: Iterable[tuple[int, str]], remarks: Remarks) -> Iterator[tuple[int, Ad, str]]:
    """Yield each paragraph of attributes, with the banner that ends it if there is one."""
    first, part = 0, Ad()
    blanks, spacing = 0, None  # a file that was pasted may have a blank line after every line
    for number, line in lines:
        if not (line := line.strip()):
            blanks += 1
            continue
        if part and spacing is None:
            spacing = blanks
        if line.startswith("***"):
            yield first, part, line
            part = {}
        elif pair := _LONG.fullmatch(line):
            name = pair[1].lower()
            if part and (blanks > (spacing or 0) or name in part or len(part) > _MAX_ATTRIBUTES):
                yield first, part, ""
                part = {}
            first = first if part else number
            part[name] = pair[2]
        else:
            remarks.pass_over(number, f"{quoted(line)} is not like Name = value")
        blanks = 0
    yield first, part, ""


def json_ads(lines: Iterable[tuple[int, str]], remarks: Remarks) -> Iterator[tuple[int, Ad]]:
    """Yield each ad with its first line. As from -jsonl or jq, a line may hold whole ads."""
    first, ad, nesting = 0, Ad(), 0
    for number, line in lines:
        line = line.strip().strip(",")
        if nesting:
            nesting += line.endswith(("{", "[")) - line.startswith(("}", "]"))
        elif pair := _JSON.fullmatch(line):
            nesting = int(pair[2] in ("{", "["))
            if pair[1].lower() in ad or len(ad) > _MAX_ATTRIBUTES:  # its closing brace is lost
                yield first, ad
                ad = {}
            first = first if ad else number
            ad[pair[1].lower()] = pair[2]
        elif not line.strip("[]{}, "):
            if ad and "}" in line:
                yield first, ad
                ad = {}
        else:
            yield from ((number, whole) for whole in _whole_ads(number, line, remarks))
    if ad:
        remarks.pass_over(first, "the ad that begins here is cut short")


def _whole_ads(number: int, line: str, remarks: Remarks) -> list[Ad]:
    try:
        ads = json.loads(f"[{line.removeprefix('[').removesuffix(']')}]")
        return [{name.lower(): json.dumps(value) for name, value in ad.items()} for ad in ads]
    except (ValueError, AttributeError, RecursionError):
        remarks.pass_over(number, f"{quoted(line)} is neither an attribute nor an ad in JSON")
        return []
