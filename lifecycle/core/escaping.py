"""Others' text, with the characters that a terminal would obey spelled out."""

from collections.abc import Callable


def escaped(text: str, spell: Callable[[str], str] = lambda char: repr(char)[1:-1]) -> str:
    """Replace each character that cannot be printed: as Python would, or by what *spell* gives."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else spell(char) for char in text)
