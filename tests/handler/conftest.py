import pytest

from lifecycle.testing import check_invariants
from tests.handler.shell import Shell
from tests.handler.site import Site


@pytest.fixture
def site():
    site = Site()
    yield site
    for _, (_, entries) in zip(
        range(5), site.journal.recorder.logs.scan(lambda _: None), strict=False
    ):
        check_invariants(entries)


@pytest.fixture
def sh(tmp_path):
    yield (shell := Shell(tmp_path))
    shell.close()
