"""Any bytes give jobs that can be stored, or one of our errors, in bounded time and memory.

Set LIFECYCLE_FUZZ_RUNS for a longer run. A failure names its seed.
"""

import json
import os
import random
import re
import time
import tracemalloc

import pytest

from lifecycle import Journal, LifecycleError
from lifecycle.analysis.summary import Summary
from lifecycle.importers import FORMATS, read_records
from lifecycle.importers.storing import store_records
from tests.importers.records import ONE_OF_EACH, Read, short

RUNS = int(os.environ.get("LIFECYCLE_FUZZ_RUNS", "20"))
ODD = [
    *(b"", b"-", b"0", b"-1", b"1e999", b"nan", b"9" * 12, b"9" * 19, b"9" * 5_000, b"99999P"),
    *(b"\0", b"\xff", b"\xed\xa0\x80", "²٣".encode(), b"\x1b[2J", b"\n", b"\r", b" ", b"+"),
    *(b"|", b"\t", b";", b",", b'"', b"[", b"]", b"{", b"=", b"null", b"[]", b"{}", b'"\\ud800"'),
    *(b"0001-01-01T00:00:00", b"9999-12-31T23:59:59", b"999999-99:99:99", b"99999999:59:59"),
    *(b"n[1-999999999]", b"4294967294", b"36500d", b"FAILED", b"REQUEUED", b"E", b"R", b"D"),
]


ODD_JSON = [
    None,
    True,
    -1,
    0,
    1.5,
    2**32 - 2,
    2**62,
    2**70,
    "",
    "x\0\ud800",
    [],
    [1],
    {},
    {"set": 1},
]


def mutated_json(value, chance):
    if chance.random() < 0.01:
        return chance.choice(ODD_JSON)
    if isinstance(value, dict):
        return {key: mutated_json(item, chance) for key, item in value.items()}
    return [mutated_json(item, chance) for item in value[:4]] if isinstance(value, list) else value


def mutated(content, chance):
    if content.startswith(b"{") and chance.random() < 0.7:
        return json.dumps(mutated_json(json.loads(content), chance)).encode()
    lines = content.splitlines(keepends=True)
    window = 400 if b"ClusterId" in content else 40  # an ad has over 100 lines
    if not content.startswith(b"{") and len(lines) > window:
        start = chance.randrange(len(lines) - window + 10)
        lines = lines[:2] + lines[start : start + window]
    for _ in range(chance.choice((1, 2, 5, 30))):
        n, other = (chance.randrange(len(lines)) for _ in "ab")
        words = re.split(rb"([^\w.:-]+)", lines[n])
        match chance.randrange(8):
            case 0:
                lines.insert(other, lines[n])
            case 1:
                lines[n], lines[other] = lines[other], lines[n]
            case 2:
                lines[n] = lines[n][: chance.randrange(len(lines[n]) + 1)]
            case 3:
                words[chance.randrange(len(words))] = chance.randbytes(chance.randrange(4))
                lines[n] = b"".join(words)
            case _:
                words[chance.randrange(0, len(words), 2)] = chance.choice(ODD)
                lines[n] = b"".join(words)
    return b"".join(lines)


@pytest.mark.parametrize("path", ONE_OF_EACH, ids=short)
def test_a_damaged_file(path, tmp_path):
    content, file, readable = path.read_bytes(), tmp_path / "damaged", 0
    for seed in range(RUNS):
        file.write_bytes(mutated(content, random.Random(seed)))
        try:
            try:
                found = Read(file)
            except LifecycleError:
                continue
            readable += 1
            summary, logs = Summary(), Journal.open("memory:").recorder.logs
            for log in found.logs:
                summary.add(log)
            store_records(logs, read_records([file]).found())
            assert {job.id: job for job, _ in logs.scan(pytest.fail)} == found.jobs
            assert store_records(logs, read_records([file]).found()).unchanged == len(found.jobs)
        except Exception as error:
            error.add_note(f"the seed was {seed}")
            raise
    assert readable > RUNS / 10


PBS = "01/01/2026 03:00:00;E;1.pbs;"
GALAXY = "galaxy.jobs DEBUG 2026-01-05 10:00:00,000 [p] "
QACCT = "qname q\njobnumber 1\nfailed 0\nexit_status 0\ncategory "
EVENT = "004 (001.000.000) 2026-01-05 10:00:00 Job was evicted.\n\t"
# What comes first, what is repeated, and what comes last.
HOSTILE = [
    *(("JobID|JobName|Comment|State\n1|", piece, "|x\n") for piece in ("|", '"', "a\n", "[")),
    *(("JobID,NodeList,State\n1,", piece, ",FAILED\n") for piece in ("[1,", "a=1,", "n[1-9]")),
    ("JobID|State|NodeList\n1|FAILED|", "n[1-9999],", "\n"),
    ("JobID|State\n", "1|FAILED\n", ""),
    ("JobID|State|Partition\n", "1+|FAILED|p\n", ""),
    ("JobID State\n", "- ", "\n1 x\n"),
    ("1|FAILED", "|1700000000|00:00:00", "\n"),
    *(('{"slurm": 1, "jobs": [', piece, "]}") for piece in ("[", '"', "1", "{},", " ")),
    ("name\tstatus\texit\n", "A\tFAILED\t1\n", ""),
    ("name\tstatus\trealtime\nA\tFAILED\t", "1s ", "\n"),
    *((PBS, piece, "\n") for piece in ('a="', "a=' ", "a", "jobname= a", " ", "a.")),
    (PBS + "exec_host=", "n/0+", "\n"),
    (PBS + "Resource_List.select=", "9:mem=9gb+", "1\n"),
    *((GALAXY, piece, "\n") for piece in ("[", "[] ", "a.", "(Job[id=1,tool_id=")),
    (GALAXY + "(1) Job will be resubmitted to 'a' because ", "b at the '", "\n"),
    (GALAXY + "(1) state change: from a to ", "a", "\n"),
    (GALAXY + "(1) native specification is: ", "-l a ", "\n"),
    (GALAXY + "Caught exception in runner state handler\n", "a.Error ", "\n"),
    *((QACCT, piece, "\n") for piece in (" -l a", " ", ":", "0", ",")),
    (QACCT + "\n", "qname q\njobnumber 1\nfailed 25\nexit_status 0\n", ""),
    *((EVENT, piece, "\n") for piece in ("a ", "1", " ", "Memory : ", "\tx\n", "<")),
    ("", EVENT.replace("004", "000") + "\n", ""),
    ("", EVENT.replace("004", "001") + "\n", ""),
    *(("ClusterId = 1\nA = ", piece, "\n") for piece in (" ", "a", "b = 1\n\n")),
    *(('[{"ClusterId": ', piece, "\n") for piece in ("[", "{\n", '"a": {\n')),
]


def cost(path, format):
    began = time.process_time()
    try:
        for _ in read_records([path], format=format):
            pass
    except LifecycleError:
        pass
    return time.process_time() - began


@pytest.mark.parametrize(("first", "piece", "last"), HOSTILE, ids=range(len(HOSTILE)))
def test_cost_grows_no_faster_than_the_input(saved, first, piece, last):
    repeats = 500 if piece.endswith("\n") else 10_000
    small, large = (cost(saved(first + piece * n + last), None) for n in (repeats, 4 * repeats))
    assert large < 10 * small + 0.2


@pytest.mark.parametrize("format", FORMATS)
def test_noise_is_not_kept(saved, format):
    path = saved(random.Random(1).randbytes(2**16) * 2)
    tracemalloc.start()
    try:
        with pytest.raises(LifecycleError):
            Read(path, format=format)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()
