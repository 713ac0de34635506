from textwrap import dedent

import pytest

from lifecycle.analysis.check import check_policy


@pytest.fixture
def checked(tmp_path):
    """Save a policy and check it."""

    def save_and_check(text, name="policy.toml", **options):
        (tmp_path / name).write_text(dedent(text))
        return check_policy(tmp_path / name, **options)

    return save_and_check
