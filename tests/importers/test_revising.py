"""A job that was imported while it waited comes to read as if it had been imported whole."""

import json

import pytest

HEAD = "JobID|JobName|Partition|State|Submit|Start|End|Timelimit|ReqMem|AllocTRES\n"
AT = "2026-01-05T0{}:00:00".format
SACCT = (
    f"{HEAD}2|b|p,q|PENDING|{AT(1)}|Unknown|Unknown|02:00:00|8G|\n",
    f"{HEAD}2|b|q|OUT_OF_MEMORY|{AT(1)}|{AT(2)}|{AT(3)}|04:00:00|16G|cpu=32,mem=16G\n",
)
RAN = "7.s;user=a jobname=x queue=work ctime=1767574800 start=1767575400 Resource_List.mem=8gb"
PBS = (
    "01/05/2026 01:00:00;Q;7.s;queue=work\n",
    f"01/05/2026 01:10:00;S;{RAN}\n01/05/2026 02:10:00;E;{RAN} end=1767579000 Exit_status=0\n",
)


@pytest.mark.parametrize(("early", "late"), [SACCT, PBS], ids=["sacct", "pbs"])
def test_later_records_fill_in_and_earlier_ones_then_change_nothing(cli, tmp_path, early, late):
    (tmp_path / "early").write_text(early)
    (tmp_path / "late").write_text(late)
    *_, again = (cli("import", file) for file in ("early", "late", "early"))
    assert "0 jobs added, 0 extended, 1 already there" in again.stdout
    stored, read = (
        json.loads(cli("replay", *source, "--json").stdout)
        for source in (["lifecycle.db"], ["early", "late"])
    )
    assert (stored["tool"], stored["attempts"]) == (read["tool"], read["attempts"])
    assert read["attempts"][0]["queued_seconds"] >= 600
