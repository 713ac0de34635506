import os
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=5_000, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# A shell starts "(make test &)" with SIGINT ignored, and nohup SIGHUP. Children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _no_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _no_skip((yield))


def _no_skip(report):
    """A real system's target is there to test that system, so a skip there is a failure."""
    if report.skipped and report.nodeid.startswith("tests/real/"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which a test of a real system may not be: {report.longrepr}"
    return report


@pytest.fixture
def cli(tmp_path):
    """Run the command line as a user does: in a process of its own, in an empty directory."""

    def run(*arguments, env=(), **options):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("LIFECYCLE_")}
        return subprocess.run(
            [sys.executable, "-m", "lifecycle", *map(str, arguments)],
            **{"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120, **options},
            env=inherited | dict(env),
        )

    return run
