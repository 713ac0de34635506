"""Try each mutant of core/ in a fork, until a test fails. No source file is changed.

Example: python -m tests.mutation.run --results mutants.json place retry
"""

import argparse
import gc
import json
import os
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import ChainMap, Counter, defaultdict
from importlib import import_module
from importlib.machinery import SourceFileLoader
from itertools import product
from pathlib import Path
from types import CodeType, FunctionType

import pytest

from tests.mutation.mutants import mutants_of

CORE = Path("lifecycle/core").resolve()
TESTS = ["tests/core", "tests/unit"]
FLOOR = 0.9
CPU_SECONDS = 1  # for one test
MEMORY_BYTES = 2**30

SURVIVED, EXHAUSTED, ON_IMPORT = "survived", "out of time or memory", "on import"


def in_fork(work, *arguments):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
            with open(writer, "w") as pipe:
                json.dump(work(*arguments), pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        result = pipe.read()
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGPROF:
        return EXHAUSTED
    return json.loads(result)


def lines_run_by(call, *arguments):
    lines = set()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(str(CORE)):
            return None
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    sys.settrace(trace)
    try:
        call(*arguments)
    finally:
        sys.settrace(None)
    return lines


def run_test(test):
    """Call a test with each of its parameters. pytest would take many times as long to start."""
    module, _, name = test.partition("::")
    function = getattr(import_module(module), name)
    tables, warn = [], "ignore"
    for mark in getattr(function, "pytestmark", ()):
        if mark.name == "parametrize":
            names, rows = mark.args
            if isinstance(names, str):
                names, rows = [names], zip(rows)
            tables.append([dict(zip(names, row, strict=True)) for row in rows])
        elif mark.name == "filterwarnings":
            [warn] = mark.args
    with warnings.catch_warnings(action=warn):
        for parameters in product(*tables):
            function(**ChainMap(*parameters))


def first_failure(tests):
    for test in tests:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            run_test(test)
        except MemoryError:
            return EXHAUSTED
        except (Exception, pytest.fail.Exception):
            return test
    return SURVIVED


def measured_tests():
    """Return each test's time, and the lines that it runs. Those that generate input are slow."""
    measured = {}
    for module in test_modules():
        for name, function in vars(module).items():
            if name.startswith("test_") and not hasattr(function, "hypothesis"):
                test, start = f"{module.__name__}::{name}", time.process_time()
                lines = list(lines_run_by(run_test, test))
                measured[test] = time.process_time() - start, lines
    return measured


def test_modules():
    paths = sorted(path for folder in TESTS for path in Path(folder).glob("test_*.py"))
    return [import_module(".".join(path.with_suffix("").parts)) for path in paths]


class Trial:
    def __init__(self):
        modules = ["lifecycle", *(f"lifecycle.core.{path.stem}" for path in CORE.glob("[!_]*.py"))]
        self.on_import = lines_run_by(list, map(import_module, modules))
        test_modules()
        self.seconds = {}
        self.reaching = defaultdict(set)  # by file and line, the tests that run it
        for test, (seconds, lines) in in_fork(measured_tests).items():
            self.seconds[test] = seconds
            for file, line in lines:
                self.reaching[file, line].add(test)
        self.functions = defaultdict(list)
        for it in gc.get_objects():
            if isinstance(it, FunctionType):
                self.functions[it.__code__.co_filename, it.__code__.co_qualname].append(it)
        self.last_kill = Counter()

    def refuse_false_kills(self, mutants):
        same = [mutant._replace(span=slice(0, 0), replacement="") for mutant in mutants]
        swapped = [mutant for mutant in same if mutant.function][:1]
        for mutant in (*swapped, *(first._replace(function=None) for first in same[:1])):
            assert (fate := self.fate(mutant)) == SURVIVED, f"unchanged code fails: {fate}"
        self.last_kill.clear()

    def fate(self, mutant):
        file, fate = str(mutant.path), SURVIVED
        lines = [(file, line) for line in mutant.lines]
        code = compile(mutant.source(), file, "exec", dont_inherit=True)
        if mutant.function:
            tests = set().union(*(self.reaching[line] for line in lines))
            fate = in_fork(self._swapped, mutant, code, self._likeliest_first(mutant, tests))
        if fate == SURVIVED and (not mutant.function or self.on_import.intersection(lines)):
            fate = in_fork(
                self._imported, mutant, code, self._likeliest_first(mutant, self.seconds)
            )
        self.last_kill[fate] = time.monotonic()
        return fate

    def _likeliest_first(self, mutant, tests):
        own = f".test_{mutant.path.stem}::"
        return sorted(tests, key=lambda t: (-self.last_kill[t], own not in t, self.seconds[t]))

    def _swapped(self, mutant, code, tests):
        """Give the one function its mutated code, which is far quicker than importing again."""
        own = code
        for name in mutant.function.split("."):
            [own] = [c for c in own.co_consts if isinstance(c, CodeType) and c.co_name == name]
        for function in self.functions[str(mutant.path), mutant.function]:
            if function.__code__.co_freevars != own.co_freevars:  # it has lost its super()
                return self._imported(mutant, code, tests)
            function.__code__ = own
        return first_failure(tests)

    def _imported(self, mutant, code, tests):
        # Modules are listed as their imports end, so the earlier ones do not depend on this one.
        ours = [name for name in sys.modules if name.partition(".")[0] in ("lifecycle", "tests")]
        for name in ours[ours.index(f"lifecycle.core.{mutant.path.stem}") :]:
            package, _, child = name.rpartition(".")
            del sys.modules[name]
            if package in sys.modules:
                delattr(sys.modules[package], child)
        get_code, file = SourceFileLoader.get_code, str(mutant.path)
        SourceFileLoader.get_code = lambda it, name: code if it.path == file else get_code(it, name)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            import_module("lifecycle")
        except Exception:
            return ON_IMPORT
        return first_failure(tests)


def report(results):
    """Print the figures by module, and return the share that was killed."""
    fates = defaultdict(Counter)
    for name, fate in results.items():
        for row in (name.partition(".")[0], "~all"):
            fates[row].update(["mutants", fate])
    columns = ("mutants", ON_IMPORT, EXHAUSTED, SURVIVED)
    print(f"\n{'':12}", *columns, "killed", sep="  ")
    for row, counts in sorted(fates.items()):
        killed = 1 - counts[SURVIVED] / counts["mutants"]
        cells = (f"{counts[column]:{len(column)}}" for column in columns)
        print(f"{row.lstrip('~'):12}", *cells, f"{killed:6.1%}", sep="  ")
    return killed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help="of core/, like place; all if none is named")
    parser.add_argument("--results", type=Path, required=True, help="what killed each, as JSON")
    parser.add_argument("--survivors", action="store_true", help="skip what --results has killed")
    given = parser.parse_args()
    paths = [CORE / f"{name}.py" for name in given.modules] or sorted(CORE.glob("*.py"))
    if missing := [path.name for path in paths if not path.exists()]:
        parser.error(f"core/ has no {missing[0]}")
    earlier = json.loads(given.results.read_text()) if given.results.exists() else {}
    known, results, trial = earlier if given.survivors else {}, {}, Trial()
    gc.disable()  # a collection in a fork would copy every page
    for path in paths:
        mutants = mutants_of(path)
        trial.refuse_false_kills(mutants)
        for mutant in mutants:
            fate = known.get(mutant.name, SURVIVED)
            results[mutant.name] = fate = trial.fate(mutant) if fate == SURVIVED else fate
            if fate == SURVIVED:
                print(f"{mutant.line:4} {mutant.name}", flush=True)
        given.results.write_text(json.dumps(earlier | results, indent=0))
    sys.exit(report(results) < FLOOR)


if __name__ == "__main__":
    main()
