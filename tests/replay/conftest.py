import json
import shutil
import sys
import time
from typing import NamedTuple

import pytest

from lifecycle.cli.main import main
from lifecycle.store.logs import Logs
from tests.replay.site import Site, populate


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        """The output with its wrapping and alignment undone."""
        return " ".join(self.out.split())

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def plain_surroundings(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("TZ", "UTC")
        patch.setenv("COLUMNS", "80")
        for name in ("FORCE_COLOR", "NO_COLOR", "LIFECYCLE_STORE", "LIFECYCLE_JOB"):
            patch.delenv(name, raising=False)
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command line in this process, which is a hundred times cheaper than in a new one."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["lifecycle", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        ran = Ran(exit.value.code, *capsys.readouterr())
        assert ran.status == status, ran.err
        return ran

    return run


@pytest.fixture(scope="session")
def populated(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "lifecycle.db"
    populate(path)
    return path


@pytest.fixture
def store(populated, tmp_path):
    """The default store, with a job of each kind."""
    shutil.copy(populated, tmp_path)
    return "lifecycle.db"


@pytest.fixture
def site(tmp_path):
    """The default store, empty."""
    site = Site(tmp_path / "lifecycle.db")
    site.log = Logs(site.store).read
    yield site
    site.store.close()
