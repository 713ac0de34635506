"""The local runner under cgroup v2 and systemd, in a virtual machine that boots once."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
KERNEL = HERE.parents[2] / ".real/kernel"

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def said():
    command = [HERE / "boot.sh", KERNEL, sys.prefix, HERE / "guest.sh"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace").stdout
    print(output)
    _, *parts = re.split(r"(?m)^== (\w+)\n", output)
    assert "end" in parts
    return dict(zip(parts[::2], parts[1::2], strict=True))


def events(said, job, tag):
    lines = map(json.loads, said["export"].splitlines())
    return [it["fields"] for it in lines if (it.get("job"), it.get("event")) == (job, tag)]


def cgroups_logged(said, job):
    resources = (it["resource"] for it in events(said, job, "acquired"))
    return [it.removeprefix("cgroup:/sys/fs/cgroup") for it in resources if "cgroup:" in it]


@pytest.mark.parametrize(
    ("job", "below"),
    [("login", ".scope"), ("named", "/jobs"), ("delegated", ".scope"), ("root", "/jobs")],
)
def test_the_kernel_limits_the_tool_in_the_cgroup_that_the_log_names(said, job, below):
    was_in = re.findall(r"the tool is in 0::(\S+)", said[job])
    assert was_in == cgroups_logged(said, job)
    assert [str(Path(it).parent).endswith(below) for it in was_in] == [True, True]
    (oom,) = events(said, job, "oom")
    assert "the kernel killed" in oom["message"]
    assert said[job].endswith("succeeded after 2 attempts\nstatus 0\n")


def test_a_cgroup_that_the_kernel_keeps_us_out_of_is_told_of_and_not_logged(said):
    assert "the kernel does not let us move a process there" in said["refused"]
    assert cgroups_logged(said, "refused") == []
    (oom,) = events(said, "refused", "oom")
    assert "watchdog" in oom["message"]


def test_a_kill_under_a_containers_limit_is_an_inferred_oom(said):
    assert events(said, "box", "oom")[0]["inferred"]
    assert events(said, "box", "retry_scheduled")


def test_no_cgroup_is_left(said):
    assert said["left"] == ""
