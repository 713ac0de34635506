import pytest

from lifecycle.testing import check_invariants
from tests.handler.site import Site


@pytest.fixture
def site():
    site = Site()
    yield site
    for _, (_, entries) in zip(
        range(5), site.journal.recorder.logs.scan(lambda _: None), strict=False
    ):
        check_invariants(entries)
