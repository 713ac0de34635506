"""The mutants of a module, by mutmut's operators.

mutmut's own walk leaves out properties, decorators, class bodies and constants, which hold much of
what core/ decides. This one takes them in.
"""

import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import libcst as cst
import libcst.matchers as m
from libcst.metadata import MetadataWrapper, PositionProvider
from mutmut.mutation.mutators import mutation_operators


class Mutant(NamedTuple):
    path: Path
    name: str  # the same from run to run, if the lines around it move
    line: int
    lines: range  # of its statement
    function: str | None  # the outermost one whose body holds it
    span: slice
    replacement: str

    def source(self):
        text = self.path.read_text()
        return text[: self.span.start] + self.replacement + text[self.span.stop :]


def mutants_of(path):
    walk = _Walk(path)
    MetadataWrapper(walk.module, unsafe_skip_copy=True).visit(walk)
    return walk.mutants


def _one_line(text):
    return " ".join(text.split())


class _Walk(cst.CSTVisitor):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, path):
        self.path, self.text = path, path.read_text()
        self.module = cst.parse_module(self.text)
        self.starts = [None, 0, *(newline.end() for newline in re.finditer("\n", self.text))]
        self.ancestors, self.mutants, self.seen = [], [], Counter()

    def on_visit(self, node):
        self.ancestors.append(node)
        if self._is_left_out(node):
            return False
        for kind, _, operator in mutation_operators:
            if isinstance(node, kind):
                for mutated in operator(node):
                    self._add(node, mutated)
        return True

    def on_leave(self, node):
        self.ancestors.pop()

    def _is_left_out(self, node):
        if isinstance(node, cst.Call):  # as in mutmut: these would only raise a TypeError
            return m.matches(node.func, m.Name("len") | m.Name("isinstance"))
        if isinstance(node, cst.IndentedBlock):
            return m.matches(self.ancestors[-2], m.If(test=m.Name("TYPE_CHECKING"))) and (
                self.ancestors[-2].body is node
            )
        return isinstance(node, cst.Annotation)

    def _add(self, node, mutated):
        at = self.get_metadata(PositionProvider, node)
        start, stop = (self.starts[end.line] + end.column for end in (at.start, at.end))
        code = self.module.code_for_node(mutated)
        change = f"{_one_line(self.text[start:stop])} -> {_one_line(code)}"
        if isinstance(node, cst.Match):
            code = textwrap.indent(code, " " * at.start.column).strip()
            [dropped] = [case for case in node.cases if case not in mutated.cases]
            change = f"no case {_one_line(self.module.code_for_node(dropped.pattern))}"
        scope = [a for a in self.ancestors if isinstance(a, cst.ClassDef | cst.FunctionDef)]
        names = [definition.name.value for definition in scope]
        change = f"{'.'.join(names)}: {change}"
        self.seen[change] += 1
        name = f"{self.path.stem}.{change} #{self.seen[change]}"
        function = next(
            (
                ".".join(names[: depth + 1])
                for depth, definition in enumerate(scope)
                if isinstance(definition, cst.FunctionDef) and definition.body in self.ancestors
            ),
            None,
        )
        lines = self._statement_lines(at)
        self.mutants.append(
            Mutant(self.path, name, at.start.line, lines, function, slice(start, stop), code)
        )

    def _statement_lines(self, at):
        statement = next(a for a in reversed(self.ancestors) if isinstance(a, cst.BaseStatement))
        first = self.get_metadata(PositionProvider, statement).start.line
        return range(first, at.end.line + 1)
