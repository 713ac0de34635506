import pytest

from lifecycle import PolicyError
from lifecycle.config import load_located


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Save a text or bytes in the current directory, and load it."""
    monkeypatch.chdir(tmp_path)

    def save_and_load(content, name="policy.toml", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_located(name, **options)

    return save_and_load


@pytest.fixture
def refusal(load):
    """Return the message with which a file is refused."""

    def message(*arguments, **options):
        with pytest.raises(PolicyError) as caught:
            load(*arguments, **options)
        return str(caught.value)

    return message
