"""Runs a function on a real, small filesystem, mounted where only that process can see it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lifecycle import Journal, StoreError
from tests.store.writers import check_acknowledged, write_job


def on_small_disk(function, folder, size):
    """Call function(folder) in a new process, with *size* of tmpfs on the folder."""
    enter, leave = ["unshare", "--mount"], []
    if os.geteuid() != 0:  # only root may mount, and PostgreSQL will not run as root
        enter.append("--map-root-user")
        leave = ["unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    mounted = [*enter, "sh", "-c", script, folder, *leave]
    if sys.platform != "linux" or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("this machine does not let us mount a filesystem")
    name = function.__name__
    call = f"import sys, {function.__module__} as tests; tests.{name}(tests.Path(sys.argv[1]))"
    root = Path(__file__).parents[2]
    subprocess.run([*mounted, sys.executable, "-c", call, folder], cwd=root, check=True)


def take_up_room(folder, but):
    """Return a file that leaves only so many bytes free."""
    disk, ballast = os.statvfs(folder), folder / "ballast"
    with ballast.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, disk.f_bavail * disk.f_frsize - but)
    return ballast


def fill_and_recover(url, folder, make_room):
    """Write until the disk is full, and go on in the same journal. Return the message."""
    notes = []
    with Journal.open(url) as journal:
        ballast = take_up_room(folder, but=300_000)
        with pytest.raises(StoreError) as refusal:
            for count in range(100_000):
                write_job(journal, str(count), "shared", lambda *note: notes.append(note))
        make_room(ballast)
        write_job(journal, "afterwards", "shared", lambda *note: notes.append(note))
    check_acknowledged(url, notes)
    print(f"\n{len(notes):,} calls acknowledged, 0 lost: {refusal.value}")
    return str(refusal.value)
