import time
from itertools import count

import pytest

from lifecycle.importers import times
from tests.importers.records import Read


def reread_zone():
    time.tzset()
    times.moment.cache_clear()
    times._offset.cache_clear()


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    """Read times in UTC, as the captures were made, unless a test names another zone."""

    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        reread_zone()

    set_zone("UTC")
    yield set_zone
    monkeypatch.undo()
    reread_zone()


@pytest.fixture
def saved(tmp_path):
    serial = count(1)

    def save(content):
        path = tmp_path / f"records{next(serial)}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda *contents, **options: Read(*map(saved, contents), **options)
