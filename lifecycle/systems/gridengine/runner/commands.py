"""Calls Grid Engine's commands."""

import os
import pwd
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from lifecycle.core.errors import quoted
from lifecycle.runners.batch import commands


def call(name: str, *arguments: str) -> str:
    """Return what the command printed, in English, or raise a CommandError."""
    return commands.call(name, *arguments, env={**os.environ, "LC_ALL": "C"})


def call_for_xml(name: str, *arguments: str) -> Element:
    answer = call(name, *arguments, "-xml")
    try:
        root: Element = fromstring(answer)
    except (ParseError, ValueError):
        raise commands.CommandError(name, f"its answer is not XML: {quoted(answer)}") from None
    return root


def user() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name
