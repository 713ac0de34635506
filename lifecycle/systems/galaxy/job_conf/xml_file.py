"""Reads Galaxy's XML and expands its macros, within a budget."""

import os.path
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import ParseError

from attrs import define, field
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from lifecycle.config.source import MAX_BYTES, MAX_DEPTH, Source
from lifecycle.core.errors import PolicyError, quoted, suggestion

MAX_IMPORTS = 100
MAX_TOKENS = 1000
_ELEMENT_BYTES = 32  # what an element costs beyond its text, so that empty ones cannot multiply


@define
class Element:
    tag: str
    attributes: dict[str, str]
    line: int | None  # None in an imported file, until the line of its <expand> stands in
    text: str | None = None
    children: list["Element"] = field(factory=list)

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def first(self, tag: str) -> "Element":
        """Return the first such child, or an empty one."""
        return next(iter(self.all(tag)), Element(tag, {}, self.line))


def read_xml(source: Source) -> Element:
    root = _Builder(source, imported=False).parse()
    return _Macros(source, root.first("macros")).expand(root)


class _Builder:
    def __init__(self, source: Source, *, imported: bool) -> None:
        self._source = source
        self._imported = imported
        self._open = [Element("", {}, None)]
        self._text: list[str] = []
        self._parser = DefusedXMLParser(target=self)
        self._expat = self._parser.parser
        # Galaxy would not start with these blank lines, but they change no meaning.
        self._blank_lines = source.text[: source.text.find("<")].count("\n")

    def parse(self) -> Element:
        try:
            self._parser.feed(self._source.text.lstrip())
            self._parser.close()
        except DefusedXmlException:
            problem = "declares an XML entity, which is not read. Use a macro or a token."
            raise self._source.error(problem, line=self._line()) from None
        except ParseError as error:
            problem = str(error).partition(": line")[0]
            hint = ' Write "<" as "&lt;" and "&" as "&amp;".' if "invalid token" in problem else ""
            line = error.position[0] + self._blank_lines
            raise self._source.error(f"is not valid XML: {problem}.{hint}", line=line) from None
        return self._open[0].children[0]

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) > MAX_DEPTH:
            raise self._source.too_deep(self._line())
        self._keep_text()
        element = Element(tag, attributes, None if self._imported else self._line())
        self._open[-1].children.append(element)
        self._open.append(element)

    def data(self, text: str) -> None:
        self._text.append(text)

    def end(self, tag: str) -> None:
        self._keep_text()
        self._open.pop()

    def _keep_text(self) -> None:
        if not self._open[-1].children:
            self._open[-1].text = "".join(self._text) or None
        self._text.clear()

    def _line(self) -> int:
        return int(self._expat.CurrentLineNumber) + self._blank_lines


class _Macros:
    """Galaxy's order is kept: yields, a macro's own tokens, nested macros, then global tokens."""

    def __init__(self, source: Source, macros: Element) -> None:
        self._source = source
        self._budget = 8 * MAX_BYTES  # of work: each level of macros copies what it holds
        self._imports = 0
        self._imported_bytes = 0
        self._fragments: dict[str, Element] = {}
        self._tokens: dict[str, str] = {}
        self._collect(macros)
        self._resolve_nested_tokens()

    def expand(self, root: Element) -> Element:
        root.children = [child for child in root.children if child.tag != "macros"]
        if self._fragments:
            self._budget = min(self._budget, MAX_BYTES + 4 * len(self._source.text))
        root.children = list(self._expanded(root.children, 0))
        return self._copy(root, self._tokens, None, 0) if self._tokens else root

    def _error(self, message: str, element: Element) -> PolicyError:
        return self._source.error(message, line=element.line)

    def _spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise self._source.error("its macros expand past the 4 MiB allowed.")

    def _collect(self, macros: Element) -> None:
        for reference in macros.all("import"):
            self._collect(self._import(reference))
        for macro in [*macros.all("macro"), *macros.all("xml"), *macros.all("token")]:
            kind = macro.attributes.get("type", "xml") if macro.tag == "macro" else macro.tag
            if not (name := macro.attributes.get("name")):
                raise self._error(f"a <{macro.tag}> in <macros> has no name.", macro)
            if kind == "token":
                self._tokens[name] = macro.text or ""
            elif kind == "xml":
                self._fragments[name] = macro

    def _import(self, reference: Element) -> Element:
        name = (reference.text or "").strip()
        self._imports += 1
        if self._imports > MAX_IMPORTS:
            problem = f"more than {MAX_IMPORTS} imports. Does {quoted(name)} import itself?"
            raise self._error(f"has {problem}", reference)
        path = self._source.path.parent / name
        if not os.path.isfile(path):
            raise self._error(f"imports {quoted(name)}, but {path} is not a file.", reference)
        imported = Source.read(path)
        self._source.warnings += imported.warnings
        self._imported_bytes += len(imported.text)
        if self._imported_bytes > MAX_BYTES:
            raise self._error("imports more than the 4 MiB allowed.", reference)
        return _Builder(imported, imported=True).parse()

    def _resolve_nested_tokens(self) -> None:
        if len(self._tokens) > MAX_TOKENS:
            raise self._source.error(f"has more than {MAX_TOKENS} tokens.")
        for name in self._tokens:
            if name in self._tokens[name]:
                raise self._source.error(f"the token {quoted(name)} contains itself.")
            for other in [other for other, text in self._tokens.items() if name in text]:
                self._tokens[other] = self._replaced(self._tokens[other], self._tokens, only=name)

    def _replaced(self, text: str, tokens: Mapping[str, str], only: str | None = None) -> str:
        for name in [only] if only else tokens:
            if name in text:
                self._spend(text.count(name) * len(tokens[name]))
                text = text.replace(name, tokens[name])
        return text

    def _copy(
        self, element: Element, tokens: Mapping[str, str], line: int | None, depth: int
    ) -> Element:
        if depth > MAX_DEPTH:
            raise self._source.too_deep(element.line or line)
        texts = [element.text or "", *element.attributes, *element.attributes.values()]
        self._spend(_ELEMENT_BYTES + sum(map(len, texts)) + len(texts) * len(tokens) // 64)
        return Element(
            element.tag,
            {
                self._replaced(name, tokens): self._replaced(value, tokens)
                for name, value in element.attributes.items()
            },
            element.line or line,
            element.text and self._replaced(element.text, tokens),
            [self._copy(child, tokens, line, depth + 1) for child in element.children],
        )

    def _expanded(self, elements: list[Element], depth: int) -> Iterator[Element]:
        for element in elements:
            if depth > MAX_DEPTH:
                problem = f"is nested more than {MAX_DEPTH} deep. Does a macro expand itself?"
                raise self._error(problem, element)
            if element.tag == "expand":
                yield from self._expanded(self._body(element), depth + 1)
            else:
                element.children = list(self._expanded(element.children, depth + 1))
                yield element

    def _body(self, call: Element) -> list[Element]:
        name = call.attributes.get("macro", "")
        if name not in self._fragments:
            hint = suggestion(name, self._fragments)
            raise self._error(f"there is no macro {quoted(name)}. {hint}", call)
        body = self._copy(self._fragments[name], {}, call.line, 0)
        for token in call.all("token"):
            self._fill(body, token.attributes.get("name", ""), token.children, 0)
        self._fill(body, None, [child for child in call.children if child.tag != "token"], 0)
        return self._copy(body, self._arguments(body, call), None, 0).children

    def _fill(self, parent: Element, name: str | None, content: list[Element], depth: int) -> None:
        """Put *content* in place of each <yield> of that name, or of any name if it is None."""
        children = []
        for child in parent.children:
            self._spend(1)
            if child.tag == "yield" and name in (None, child.attributes.get("name")):
                children += [self._copy(each, {}, None, depth) for each in content]
            else:
                self._fill(child, name, content, depth + 1)
                children.append(child)
        parent.children = children

    def _arguments(self, macro: Element, call: Element) -> dict[str, str]:
        defaults: dict[str, str | None] = {}
        for key, value in macro.attributes.items():
            if key == "tokens":
                defaults |= dict.fromkeys(value.split(","))
            elif key.startswith("token_"):
                defaults[key.removeprefix("token_")] = value
        quote = macro.attributes.get("token_quote", "@")
        arguments = {}
        for key, default in defaults.items():
            if (given := call.attributes.get(key, default)) is None:
                raise self._error(f"this <expand> lacks the attribute {quoted(key)}.", call)
            arguments[f"{quote}{key.upper()}{quote}"] = given
        return arguments
