from tests.handler.machine import until

TWICE = "echo out $LIFECYCLE_ATTEMPT; echo err $LIFECYCLE_ATTEMPT >&2; touch began"
TWICE += f"; test $LIFECYCLE_ATTEMPT = 2 || {{ {until('go')}; sleep 0.2; kill -9 $PPID; }}"


def test_logs_follows_a_job_through_its_retries_and_shows_any_attempt_afterwards(sh):
    sh(f"lifecycle submit --job a -- sh -c '{TWICE}'")
    assert sh("lifecycle logs a").stderr == "lifecycle: job a has had no attempt: it is new\n"
    following = sh.start("lifecycle logs a --follow")
    first_only = sh.start("lifecycle logs a --follow --attempt 1")
    sh.start("lifecycle handler --until-idle --work elsewhere")
    assert following.stdout.readline() == "out 1\n"
    sh.touch("go")
    assert following.communicate(timeout=60)[0] == "out 2\n"
    assert first_only.communicate(timeout=60) == ("out 1\n", "err 1\n")
    for option, number in (("", 2), ("--attempt 1", 1)):
        done = sh(f"lifecycle logs a {option}")
        assert (done.returncode, done.stdout, done.stderr) == (
            0,
            f"out {number}\n",
            f"err {number}\n",
        )
    assert "has no attempt 3: it has had 2 attempts" in sh("lifecycle logs a --attempt 3").stderr
    assert "is no longer in" in sh("rm -r elsewhere; lifecycle logs a").stderr
