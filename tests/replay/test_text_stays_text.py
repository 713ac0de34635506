import csv
import io
import time
from pathlib import Path

import pytest

from lifecycle import Policy, events
from lifecycle.analysis.secrets import looks_secret, masked
from tests.replay.site import HOSTILE, SECRET, broken, hostile

VIEWS = [
    "replay lifecycle.db JOB",
    "replay lifecycle.db JOB --json",
    "replay lifecycle.db JOB --html page.html",
    "replay",
    "replay --list",
    "replay --json",
    "replay --csv",
    "replay --summary --json",
    "replay --html page.html",
    "replay --by node --by tool",
    "replay --by node --csv",
    "status",
    "status JOB",
    "status --json",
]
WITHOUT_MESSAGES = [
    "replay --summary --json",
    "replay --by node --by tool",
    "replay --by node --csv",
]


def shown(run, view, job, *more):
    ran = run(*(job if word == "JOB" else word for word in view.split()), *more)
    return ran.out + ran.err + (Path("page.html").read_text() if "--html" in view else "")


@pytest.mark.parametrize("view", [*VIEWS, "cancel JOB", "waive --all"])
def test_no_control_character_gets_through(run, site, view):
    hostile(site)
    output = shown(run, view, HOSTILE)
    assert output.replace("\n", "").isprintable()
    assert "[bold]" in output
    assert "--html" not in view or "<script" not in output


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", "\r=1"])
def test_no_cell_is_a_formula(run, site, name):
    site.journal.observe(name, tool=name)
    output = run("replay", "--csv").out
    for separator in ",;":
        cells = [
            cell for row in csv.reader(io.StringIO(output), delimiter=separator) for cell in row
        ]
        assert not [cell for cell in cells if cell.strip().startswith(("=", "+", "-", "@"))]


def test_json_keeps_a_name_exactly(run, site):
    hostile(site)
    assert run("replay", "--json").objects[0]["job"] == HOSTILE


@pytest.mark.parametrize("view", VIEWS)
def test_secrets_are_masked_unless_asked_for(run, site, view):
    site.create("a", Policy(), env={"API_KEY": SECRET})
    site.start("a")
    site.journal.record(
        "a",
        events.Acquired(attempt=1, resource="mount"),
        events.Aborted(attempt=1, message=f"{SECRET} was refused"),
        events.ReleaseFailed(attempt=1, resource="mount", message=f"{SECRET} has expired"),
    )
    assert SECRET in shown(run, view, "a", "--show-secrets") or view in WITHOUT_MESSAGES
    assert SECRET not in shown(run, view, "a")


def test_a_command_and_its_stderr_are_masked(run, site):
    broken(site)
    (job,) = run("replay", "--json").objects
    assert job["command"] == ["fold", "--token", "***", "--db=postgresql://app:***@db/x"]
    assert job["attempts"][0]["stderr"] == "login with *** failed"
    assert job["attempts"][0]["env"] == {"_JAVA_OPTIONS": "-Xmx5530m", "API_KEY": "***"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"private_token": "abc"}, {"private_token": "***"}),
        ({"auth": {"user": "me", "pin": 1}}, {"auth": "***"}),
        ({"s3": {"secretKey": "abc", "bucket": "b"}}, {"s3": {"secretKey": "***", "bucket": "b"}}),
        ({"e": [{"name": "TOKEN", "value": "abc"}]}, {"e": [{"name": "TOKEN", "value": "***"}]}),
        ({"extra": "-e DB_PASS=abc --rm"}, {"extra": "-e DB_PASS=*** --rm"}),
        ({"extra": "--export=ALL,TOKEN=abc"}, {"extra": "--export=ALL,TOKEN=***"}),
        ({"extra": "--password 'a b' -v"}, {"extra": "--password *** -v"}),
        ({"url": "https://h/x?job_key=abc&id=7"}, {"url": "https://h/x?job_key=***&id=7"}),
        ({"url": "amqp://me:p@ss@broker//"}, {"url": "amqp://me:***@broker//"}),
        ({"header": "Authorization: Bearer abc"}, {"header": "Authorization: ***"}),
        ({"token": "${env:TOKEN}", "use_token": True, "token_file": "/t"}, None),
        ({"native": "--mem=6144 --partition=long", "url": "http://h:80/a@b"}, None),
    ],
)
def test_what_is_masked_in_params(site, given, expected):
    site.create("a", Policy(), params=given)
    site.journal.map("a")
    assert masked(site.log("a")).job.destination.params == (expected or given)


def test_what_looks_like_a_secret():
    secret = "AWS_SECRET_ACCESS_KEY HF_TOKEN PGPASSWORD apiKey --api-key MYSQL_PWD db.pass"
    innocent = "PWD TOKENIZERS_PARALLELISM max_tokens monkey author bypass keyword PASSWORD_FILE"
    assert [key for key in secret.split() if not looks_secret(key)] == []
    assert [key for key in innocent.split() if looks_secret(key)] == []


@pytest.mark.parametrize("piece", ["a=", "a", "://a:", "--a ", 'a="', "a: ", "token="])
def test_masking_costs_no_more_than_reading(site, piece):
    site.create("a")
    site.attempt("a", events.Exited, exit_code=1, stderr=piece * (200_000 // len(piece)))
    log, began = site.log("a"), time.process_time()
    masked(log)
    assert time.process_time() - began < 3  # a quadratic search takes minutes
