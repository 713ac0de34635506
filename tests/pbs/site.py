"""A site that has installed the hook, with a directory for each node's scratch space."""

import builtins
import json
import subprocess
from types import SimpleNamespace

from click.testing import CliRunner

from lifecycle import Journal
from lifecycle.analysis.explain import headline
from lifecycle.cli.hook import hook
from lifecycle.core.errors import LifecycleError
from tests.pbs.complex import Complex
from tests.pbs.stand_in import pbs

NODES = ("n1", "n2", "n3")


class Site:
    def __init__(self, root):
        self.root = root
        self.config = root / "hooks.toml"
        self.store = root / "central" / "jobs.db"
        self.store.parent.mkdir()
        (root / "held").mkdir()
        self.declare(scratch={}, licence={"at": "prologue"}, socket={"at": "launch"})
        self.script = invoke("script", "--config", self.config).stdout
        self.pbs = Complex(self._run_hook, root / "pbs")

    def declare(self, settings=(), **pairs):
        """Write the site's file. Unless it says otherwise, a pair makes and removes a file."""
        top = {"store": str(self.store), "spool": str(self.root / "spool"), "grace": "0s"}
        lines = [f"{key} = {json.dumps(value)}" for key, value in (top | dict(settings)).items()]
        for name, given in pairs.items():
            pair = {"set_up": self.set_up(name), "clean_up": self.clean_up(name), **given}
            lines += [f"[pairs.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in pair.items())]
        self.config.write_text("\n".join(lines))

    def set_up(self, name):
        return f'echo "$LIFECYCLE_ATTEMPT" >{self._file(name)}; {self._note("+" + name)}'

    def clean_up(self, name):
        return f"rm -f {self._file(name)}; {self._note('-' + name)}"

    def held(self):
        """Return the attempt that set up each thing that exists, by node and name."""
        files = (self.root / "held").iterdir()
        return {tuple(file.name.split()[:2]): int(file.read_text()) for file in files}

    def ran(self, node):
        path = self.root / f"ran-{node}"
        return path.read_text().split() if path.exists() else []

    def spooled(self):
        return sorted(path.parent.name for path in self.root.glob("spool/*/*.json"))

    def job(self, id="7.server"):
        with Journal.open(self.store) as journal:
            return journal.get(id)

    def record(self, *facts):
        with Journal.open(self.store) as journal:
            journal.record("7.server", *facts)

    def owed(self):
        return sorted((debt.attempt, debt.node, debt.resource) for debt in self.job().cleanup_owed)

    def headline(self, id="7.server"):
        return headline(self.job(id))

    def _file(self, name):
        return f'"{self.root}/held/$LIFECYCLE_NODE {name} $LIFECYCLE_JOB"'

    def _note(self, word):
        return f'echo {word} >>"{self.root}/ran-$LIFECYCLE_NODE"'

    def _run_hook(self, given):
        """Run the script in this process, and the command too. test_processes.py uses real ones."""
        modules = {"pbs": pbs, "subprocess": SimpleNamespace(**vars(subprocess) | {"Popen": _Call})}

        def importing(name, *more):
            return modules.get(name) or __import__(name, *more)

        return pbs.run_hook(
            self.script, given, __builtins__=vars(builtins) | {"__import__": importing}
        )


def invoke(*arguments, **options):
    return CliRunner().invoke(hook, list(map(str, arguments)), catch_exceptions=False, **options)


class _Call:
    def __init__(self, command, **options):
        self._arguments = command[command.index("hook") + 1 :]

    def communicate(self, input, timeout):
        try:
            result = invoke(*self._arguments, input=input)
        except (LifecycleError, OSError) as error:
            self.returncode = 2
            return b"", str(error).encode()
        self.returncode = result.exit_code
        return result.stdout_bytes, result.stderr_bytes
