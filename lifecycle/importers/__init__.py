"""Others' records, read as the logs of observed jobs."""

from lifecycle.importers.inputs import Input, Progress, UnreadableInput, open_input
from lifecycle.importers.reading import FORMATS, Reading, read_records, recognise

__all__ = [
    "FORMATS",
    "Input",
    "Progress",
    "Reading",
    "UnreadableInput",
    "open_input",
    "read_records",
    "recognise",
]
