"""A file reads the same however it was saved or sent."""

import bz2
import csv
import gzip
import io
import json

import pytest

from lifecycle.importers import UnreadableInput, read_records
from tests.importers.records import ONE_OF_EACH, SAMPLES, SLURM, Read, short

SAVINGS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "truncated under its writer": lambda text: "\0" * 4_001 + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last newline": str.rstrip,
    "twice": lambda text: text + "\ufeff" + text,
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("path", ONE_OF_EACH, ids=short)
def test_another_saving(read, path, saving):
    found = read(SAVINGS[saving](path.read_text()))
    assert (found.jobs, found.not_understood) == (Read(path).jobs, 0)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("path", [SLURM / "sacct-wide.txt", SAMPLES / "trace.txt"], ids=short)
def test_a_table_that_went_through_a_spreadsheet(read, path, delimiter, quoting):
    header, *rows = path.read_text().splitlines()
    own = "|" if "|" in header else "\t"
    names, sheet = header.upper().split(own), io.StringIO()
    cells = [row.split(own, len(names) - 1) for row in rows]
    empty = [""] * len(names)
    table = [["Jobs of last week", *empty[1:]], empty, names, *cells, empty]
    csv.writer(sheet, delimiter=delimiter, quoting=quoting).writerows(table)
    found = read(sheet.getvalue())
    assert (found.jobs, found.not_understood) == (Read(path).jobs, 1)
    assert "line 1: " in found.remarks


@pytest.mark.parametrize(
    "table",
    [
        "JobID|JobName|State|ReqMem|ReqTRES|Elapsed\n1|lots|FAILED|lots|mem=2G|00:01:00\n",
        "JobID|JobName|State|ReqMem|ReqTRES|Elapsed\n1|lots|FAILED|2G|mem=x7|00:01:00\n",
        "JobID JobName  State ReqMem ReqTRES  Elapsed\n"
        "----- ------- ------ ------ ------- --------\n"
        "1        lots FAILED   lots  mem=2G 00:01:00\n",
    ],
)
def test_a_bad_cell_costs_that_cell(read, table):
    found = read(table)
    attempt = found["1"].attempts[0]
    assert (found["1"].tool, attempt.outcome, found.not_understood) == ("lots", "tool_error", 0)
    assert (str(attempt.resources.memory), attempt.time_run.seconds) == ("2 GiB", 60)
    assert "1 value was not understood, and left out:\n  line " in found.remarks


def test_a_row_cannot_do_without_its_id_or_state(read):
    found = read("JobID|State\n1|FAILED\nx|FAILED\n3|what?\n")
    assert (list(found.jobs), found.not_understood) == (["1"], 2)
    assert 'line 4: State "what?" is not' in found.remarks


def test_a_byte_that_does_not_decode_costs_that_character(read):
    found = read(b"JobID|JobName|State\n1|caf\xe9 noir|FAILED\n2|th\xc3\xa9|FAILED\n")
    assert [job.tool for job in found.jobs.values()] == ["caf\ufffd noir", "th\xe9"]
    assert "some bytes are not UTF-8" in found.remarks


def test_a_character_that_was_cut_to_fit_its_column_costs_no_more(read):
    found = read(b"JobID JobName  State\n----- ------- ------\n1     \xc3\xa9ab\xe2\x82+ FAILED\n")
    assert (found["1"].tool, found["1"].phase) == ("\xe9ab\ufffd\ufffd+", "failed")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "there is nothing in it"),
        (b"Dear colleagues,\n", r'(?s)it begins "Dear colleagues,".*sacct -a -P'),
        (gzip.compress(b"JobID|State\n" * 9)[:-9], "the gzip is damaged or cut short"),
        (bz2.compress(b"JobID|State\n"), 'Pipe it from "bzcat FILE"'),
        (gzip.compress(b"JobID|State\n" + b"1" * 2**25, 1), "line 2 is above a line's limit"),
    ],
    ids=["empty", "prose", "cut gzip", "bzip2", "endless line"],
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(UnreadableInput, match=message):
        read(content)


def test_paths_that_cannot_be_opened(tmp_path):
    with pytest.raises(UnreadableInput, match="absent: No such file"):
        Read(tmp_path / "absent")
    with pytest.raises(UnreadableInput, match="is a directory"):
        Read(tmp_path)


def test_a_format_may_be_named(read):
    text = "a long preamble\n" * 300 + "JobID|State\n1|TIMEOUT\n"
    with pytest.raises(UnreadableInput, match="give --format"):
        read(text)
    assert read(text, format="sacct").outcomes() == {"1": ["walltime"]}
    with pytest.raises(UnreadableInput, match="nothing could be read as pbs"):
        read(text, format="pbs")


def test_an_empty_file_among_others_is_only_pointed_out(read):
    found = read("", "JobID|State\n1|TIMEOUT\n")
    assert list(found.jobs) == ["1"]
    assert "it is empty" in found.remarks


def test_progress_runs_through_the_bytes_and_then_the_jobs():
    path, calls = SLURM / "sacct-wide.txt", []
    list(read_records([path], progress=lambda *call: calls.append(call)))
    size = path.stat().st_size
    assert calls[-2:] == [("reading", size, size), ("replaying", 0, 48)]


def test_replay_reads_a_gzip_from_standard_input(cli):
    packed = gzip.compress((SLURM / "sacct-wide.txt").read_bytes())
    done = cli("replay", "-", "1026", "--json", input=packed, text=False)
    attempts = json.loads(done.stdout)["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["preempted", "succeeded"]
