"""Reads TOML. tomllib gives the values; a token scan gives the lines, which tomllib does not."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lifecycle.config.source import MAX_DEPTH, Keys, Lines, Source
from lifecycle.core.errors import PolicyError, quoted

# Closing quotes are optional, so that an unclosed string is scanned once.
_STRING = (
    r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'[^'\n]*+'?"
)
_TOKEN = re.compile(rf"""{_STRING}|#[^\n]*|[\[\]{{}}=,.\n]|[^\s\[\]{{}}=,.#"']+""")
_MAX_DIGITS = 300
_REPEATS = ("Cannot overwrite", "Cannot declare", "Duplicate", "Cannot redefine", "Cannot mutate")


def read_toml(source: Source) -> dict[str, Any]:
    _refuse_excess(source)
    try:
        return tomllib.loads(source.text + "\n")  # so that an error in the last line has a number
    except tomllib.TOMLDecodeError as error:
        raise _explain(source, str(error)) from None


def toml_lines(text: str) -> Lines:
    lines: dict[Keys, int] = {}
    for keys, line in _places(text):
        for length in range(len(keys), 0, -1):
            lines.setdefault(keys[:length], line)
    return lines


def _refuse_excess(source: Source) -> None:
    """tomllib recurses into brackets, and takes quadratic time and memory over a dotted key."""
    depth = dots = 0
    for match in _TOKEN.finditer(source.text):
        token = match[0]
        depth += (token in "[{") - (token in "]}")
        dots = 0 if token in "=,\n" else dots + (token == ".")
        too_long = len(token) > _MAX_DIGITS and token[0] in "+-0123456789"
        if too_long or max(depth, dots) > MAX_DEPTH:
            line = source.text.count("\n", 0, match.start()) + 1
            if too_long:
                raise source.error(f"a number has more than {_MAX_DIGITS} digits.", line=line)
            raise source.too_deep(line)


def _explain(source: Source, message: str) -> PolicyError:
    if not (match := re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", message, re.DOTALL)):
        return source.error(f"is not valid TOML: {message[:200]}.")
    problem, number = match[1][:200], int(match[2])
    lines = source.text.split("\n")[:number]
    seen: set[Keys] = set()
    keys: Keys = ()
    for place, line in _places("\n".join(lines)):
        if place in seen and problem.startswith(_REPEATS):
            return source.error("is given twice. Keep one.", place, line)
        seen.add(place)
        keys = place if line == number else ()
    hint = ""
    if re.search("[\u201c\u201d\u2018\u2019\xa0]", lines[-1]):
        hint = " Retype its curly quotes or no-break spaces as plain ones."
    elif re.search(r"""=\s*[^\s"'\[{]""", lines[-1]):
        hint = ' Text goes in quotes, like "6GiB", and true and false in lower case.'
    return source.error(
        f"{quoted(lines[-1].strip())} is not valid TOML: {problem}.{hint}", keys, number
    )


def _places(text: str) -> Iterator[tuple[Keys, int]]:
    """Yield every table, key and array item, with its line."""
    tables: Counter[Keys] = Counter()  # how many of each [[table]] there have been
    table: Keys = ()
    inside: list[tuple[Keys, int | None]] = []  # open values; an array's has its next index
    words: list[str] = []
    value_of: Keys | None = None  # whose value the next token begins
    line, brackets, in_value = 1, 0, False
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n" and not inside:
            words, value_of, brackets, in_value = [], None, 0, False
        elif token in ".\n" or token[0] == "#":
            pass
        elif inside and token in "]}":
            inside.pop()
            value_of, in_value = None, True
        elif inside and token == ",":
            owner, index = inside[-1]
            words, in_value = [], False
            if index is not None:
                inside[-1], value_of = (owner, index + 1), (*owner, index + 1)
        elif value_of is not None:
            if isinstance(value_of[-1], int):
                yield value_of, line
            if token in "[{":
                inside.append((value_of, 0 if token == "[" else None))
            value_of, in_value = (*value_of, 0) if token == "[" else None, token not in "[{"
        elif in_value:
            pass
        elif token == "=" and words:
            value_of, words = (*(inside[-1][0] if inside else table), *words), []
            yield value_of, line
        elif token == "[":
            brackets += 1
        elif token == "]":
            table, in_value = _table(words, tables, is_array=brackets == 2), True
            yield table, line
        else:
            words.append(_unquoted(token))
        line += token.count("\n")


def _table(words: list[str], tables: Counter[Keys], *, is_array: bool) -> Keys:
    keys: Keys = ()
    for number, word in enumerate(words, 1):
        keys += (word,)
        if is_array and number == len(words):
            tables[keys] += 1
        if tables[keys]:
            keys += (tables[keys] - 1,)
    return keys


def _unquoted(token: str) -> str:
    try:
        return str(tomllib.loads(f"key = {token}")["key"]) if token[0] in "\"'" else token
    except tomllib.TOMLDecodeError:
        return token
