import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lifecycle.store.durable import whole_file


def write(path, **options):
    with whole_file(path, **options) as file:
        file.write(b"new")


def test_a_file_is_replaced_only_by_a_whole_one_and_keeps_its_mode_and_links(tmp_path):
    (target := tmp_path / ("n" * 255)).write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    with pytest.raises(KeyboardInterrupt), whole_file(link) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (target.read_text(), len(os.listdir(tmp_path))) == ("old", 2)
    write(link)
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_name_that_is_taken_meanwhile_is_not_overwritten(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(FileExistsError), whole_file(path, replace=False):
        path.write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(pipe.read_text)
        write(pipe)
    assert reading.result() == "new"
