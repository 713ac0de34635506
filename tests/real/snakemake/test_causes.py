"""What the policy sees of a failure, and what the next attempt sees of the policy."""

import pytest


def test_classify_sees_the_tool_and_its_log_and_not_its_command(snakemake):
    snakemake.use_the_pages_policy()
    (snakemake.home / "sign").write_text("java.lang.OutOfMemoryError\n")
    snakemake.write("""
        AGAIN = NOTE + "touch {output}; [ $LIFECYCLE_ATTEMPT = 2 ] || "

        rule all:
            input: "status", "logged", "mentions", "python", "broken"

        rule status:
            output: "status"
            resources: mem="300MB", extra=1
            shell: "echo {resources.extra} >>extra; " + AGAIN + "exit 104"

        rule logged:
            output: "logged"
            log: "jvm.log"
            resources: mem_mb=300
            shell: AGAIN + "(cat sign; exit 1) >{log} 2>&1"

        rule mentions:
            output: "mentions"
            resources: mem_mb=lambda wildcards, attempt: 300 * attempt
            shell: AGAIN + "grep -q java.lang.OutOfMemoryError /dev/null"

        rule python:
            output: "python"
            run:
                if os.environ["LIFECYCLE_ATTEMPT"] == "1":
                    raise ValueError("no reads")  # java.lang.OutOfMemoryError
                shell("touch {output}")

        rule broken:
            output: "broken"
            shell: NOTE + "exit 3"
    """)
    overrides = ["--set-resources", "status:extra=7", "status:mem=250MB"]
    assert snakemake.run("--keep-going", "--retries=2", *overrides) == 1
    assert snakemake.seen("status") == ["1:250", "2:500"]
    assert snakemake.read("extra") == "7\n7\n"
    assert snakemake.seen("logged") == ["1:300", "2:600"]
    assert snakemake.seen("mentions") == ["1:300", "2:300"]
    assert snakemake.outcomes("python") == [["tool_error", "succeeded"]]
    assert snakemake.jobs("python")[0].attempts[0].ending.stderr == "ValueError: no reads\n"
    # It has the policy's memory, and the policy's one retry.
    assert snakemake.seen("broken") == ["1:1073", "2:1073"]
    assert "the tool exited with status 3" in snakemake.log
    assert snakemake.log.count("Snakemake's retries are ignored") == 1


def test_a_group_grows_as_a_whole_and_an_updated_file_is_updated_once(snakemake):
    snakemake.use_the_pages_policy()
    (snakemake.home / "table").write_text("first\n")
    snakemake.write("""
        rule second:
            input: "between"
            output: "out"
            group: "both"
            resources: mem_mb=400
            shell: NOTE + "touch {output}; [ $LIFECYCLE_ATTEMPT = 2 ] || exit 104"

        rule first:
            output: temp("between")
            group: "both"
            resources: mem_mb=200
            shell: NOTE + "touch {output}"

        rule append:
            output: update("table")
            resources: mem_mb=250
            shell: "echo more >>{output}; [ $LIFECYCLE_ATTEMPT = 2 ] || (" + hog(280) + ")"
    """)
    assert snakemake.run("--force", "out", "table") == 0
    assert (
        snakemake.outcomes("first+second") == snakemake.outcomes("append") == [["oom", "succeeded"]]
    )
    assert (snakemake.seen("first"), snakemake.seen("second")) == (
        *(["1:200", "2:400"], ["1:400", "2:800"]),
    )
    assert snakemake.read("table") == "first\nmore\n"


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("--lifecycle-policy=absent.toml", "absent.toml"),
        ("--lifecycle-store=Snakefile", "Snakefile: this file is not a lifecycle store"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(snakemake, option, says):
    snakemake.write('rule a:\n    output: "a"\n    shell: "touch a"')
    assert snakemake.run(option) == 1
    assert says in snakemake.log
    assert 'File "' not in snakemake.log
