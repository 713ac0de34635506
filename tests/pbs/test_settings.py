"""The site's file, and the page that describes it."""

import re
from pathlib import Path

import pytest
from attrs import fields

from lifecycle import PolicyError
from lifecycle.hooks.settings import Pair, Settings, load_settings
from tests.pbs.complex import REJECT
from tests.pbs.site import invoke

PAGE = (Path(__file__).parents[2] / "docs/systems/pbs.md").read_text()
EXAMPLE = re.search(r"(?s)```toml\n(.*?)```", PAGE)[1]


def loaded(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "hooks.toml"
    path.write_bytes(text.encode(encoding))
    return load_settings(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    text = f"{EXAMPLE}at = 'EXECJOB_Launch'\n".replace("\n", "\r\n")
    assert loaded(tmp_path, text, encoding) == loaded(tmp_path, f"{EXAMPLE}at = 'launch'")


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("set_up", "setup", 'pairs.scratch.setup: there is no such key. Did you mean "set_up"?'),
        ("clean_up", "# clean_up", 'pairs.scratch: the key "clean_up" is missing. (line 3)'),
        ("[pairs.scratch]", "[[pairs]]", "give each pair a name"),
        ("set_up", "at = 'end'\nset_up", "Choose from begin, prologue, launch. (line 4)"),
        ("store", "grace = 60\nstore", "grace: 60 has no unit"),
        ("store", "spool = 'spool'\nstore", "is not a full path"),
        ("store", "rerun_if = ' '\nstore", "is not a command"),
        ("postgresql://lifecycle@db/hooks", "jobs.db", "or the full path of a file. (line 1)"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, says):
    with pytest.raises(PolicyError, match=r"hooks\.toml: ") as error:
        loaded(tmp_path, EXAMPLE.replace(old, new, 1))
    assert says in str(error.value)


def test_the_script_is_made_on_a_server_that_has_no_such_file(tmp_path):
    result = invoke("script", "--config", tmp_path / "hooks.toml")
    assert (result.exit_code, f"--config={tmp_path}/hooks.toml" in result.stdout) == (0, True)
    assert "was not checked" in result.stderr


def test_the_page_has_every_key():
    keys = {field.name for field in (*fields(Settings), *fields(Pair))} - {"pairs"}
    assert [key for key in keys if not re.search(rf"(?m)^\| [^|]*`{key}`", PAGE)] == []


def test_the_qmgr_lines_install_every_event_that_the_script_serves(site):
    installed = ",".join(re.findall(r'event = "(.*)"', PAGE)).split(",")
    assert sorted(installed) == sorted(
        re.findall(r'(?m)^    "(exec(?:job|host)_\w+)",', site.script)
    )


def test_the_pages_pair_makes_and_removes_a_directory(site, job, tmp_path):
    pair = loaded(tmp_path, EXAMPLE.replace("/scratch/", f"{tmp_path}/")).pairs["scratch"]
    site.declare(scratch={"set_up": pair.set_up, "clean_up": pair.clean_up})
    job.attributes["euser"] = tmp_path.owner()
    site.pbs.start(job)
    assert (tmp_path / job.id).is_dir()
    site.pbs.finish(job)
    assert not (tmp_path / job.id).exists()


def test_the_pages_headlines_are_real(site, job):
    site.pbs.start(job, unreachable=["n3"])
    assert f"\n{site.headline()}\n" in PAGE
    job.id, job.run_version = "8.server", 0
    site.pbs.other_hooks["n1", "launch"] = REJECT
    site.pbs.start(job)
    assert f"\n{site.headline(job.id).replace('8.', '7.')}\n" in PAGE
