import pytest

from lifecycle import LifecycleError
from lifecycle.core.policy import Policy
from lifecycle.systems.slurm.runner import read_batch_script

POLICY = Policy(
    defaults={"memory": "2GiB"},
    destinations={
        "usual": {"runner": "slurm", "params": {"partition": "batch"}},
        "small": {"runner": "slurm", "params": {"partition": "debug"}, "max": {"memory": "1GiB"}},
    },
)


@pytest.fixture
def read(site):
    def reading(content, **given):
        (site.home / "job.sh").write_bytes(content.encode() if type(content) is str else content)
        return read_batch_script(
            ["job.sh", "x"],
            site.home,
            POLICY,
            given=given,
            job_of={"7": "trim", "7_2": "trim_2"}.get,
        )

    return reading


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ("--mem=4G -t 1:30:00 -c4", "--mem=4096M --time=90 --cpus-per-task=4"),
        ("--mem 512  --time 1-12  # half a day more", "--mem=512M --time=2160"),
        ("--mem=0 -t UNLIMITED --exclusive -N1", "--mem=0 --time=UNLIMITED --exclusive --nodes=1"),
        ("-n 64 -c 2 --mem-per-cpu=3GB", "--ntasks=64 --cpus-per-task=2 --mem-per-cpu=3072M"),
        ("-n 8", "--ntasks=8 --mem-per-cpu=2048M"),
        ("--gres=gpu:a100:2 --mem-per-gpu=8G", "--gres=gpu:a100:2 --mem-per-gpu=8192M"),
        ("--gres=gpu --mem=1", "--gres=gpu --mem=1M"),
        ("-N 2 --gpus=8 --mem=1", "--nodes=2 --gpus=8 --mem=1M"),
        ("--comment='{a}$x' -A lab --requeue --mem=1", "--comment={a}$x --account=lab --mem=1M"),
        ("--mail-type=BEGIN --mem=1\n#SBATCH --mail-type END", "--mail-type=BEGIN,END --mem=1M"),
        (
            "-p debug,batch --mem=1 -d singleton",
            "--partition=debug,batch --mem=1M --dependency=singleton",
        ),
        ("--mem=1 --ignore-pbs\n#PBS -l mem=9gb", "--mem=1M --ignore-pbs"),
        ("-Hs --mem=1\n#SBATCH --mem=2", "--hold --oversubscribe --mem=2M"),
        ("--mem=1\n\n##SBATCH -t 1\n# SBATCH -t 2\necho\n#SBATCH -t 3", "--mem=1M"),
    ],
)
def test_the_first_request_is_the_scripts_own(site, read, options, flags):
    assert first_flags(site, read(f"#!/bin/bash\n#SBATCH {options}\n")) == set(flags.split())


def first_flags(site, script):
    site.submit(policy=POLICY, command=script.command, **script.request)
    sent = site.slurm.arguments("sbatch")
    ours = ("--job-name", "--chdir", "--input", "--output", "--error", "--open", "--export")
    ours += ("--no-requeue", "--parsable")
    sent = set(sent) - {"--partition=batch"}
    return {flag for flag in sent if not flag.startswith(ours)}


@pytest.mark.parametrize(
    ("variable", "options", "flags"),
    [
        ("SBATCH_PARTITION=debug", "-p batch --mem=1", "--partition=debug --mem=1M"),
        ("SBATCH_TIMELIMIT=1:00:00", "-t 5 --mem=1", "--time=60 --mem=1M"),
        ("SBATCH_MEM_PER_NODE=3G", "--mem=1", "--mem=3072M"),
        ("SBATCH_MEM_PER_NODE=3G", "--mem-per-cpu=1", "--mem-per-cpu=1M"),
        ("SBATCH_OVERCOMMIT=no", "-O --mem=1", "--mem=1M"),
        ("SBATCH_EXCLUSIVE=", "--mem=1", "--exclusive --mem=1M"),
    ],
)
def test_a_variable_beats_the_script(site, read, monkeypatch, variable, options, flags):
    with monkeypatch.context() as shell:
        shell.setenv(*variable.split("="))
        script = read(f"#!/bin/bash\n#SBATCH {options}\n")
    assert first_flags(site, script) == set(flags.split())


def test_a_variable_counts_for_a_plain_command_and_an_option_beats_it(read, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "debug")
    assert read("").request["destination"] == "small"
    assert read("", destination="usual").request["destination"] == "usual"
    monkeypatch.setenv("SBATCH_TIMELIMIT", "1h")
    with pytest.raises(LifecycleError, match=r'^SBATCH_TIMELIMIT: "1h" is no value for --time'):
        read("")


def has_defaults(site, config, partition=""):
    site.slurm.answers("scontrol-config", config.replace("=", " = ", 1))
    site.slurm.answers("scontrol-partition", f"PartitionName=batch Default=YES {partition}")
    site.slurm.answers("sinfo", "batch*|up|idle|64|256000|gpu:4|n1")


@pytest.mark.parametrize(
    ("config", "partition", "options", "mebibytes", "flags"),
    [
        ("DefMemPerCPU=4000", "", "-c 40", 160_000, "--cpus-per-task=40 --mem-per-cpu=4000M"),
        ("DefMemPerCPU=100", "", "-J a", 2048, "--mem=2048M"),
        ("DefMemPerCPU=100", "", "-n 64", 100, "--ntasks=64 --mem-per-cpu=100M"),
        ("DefMemPerCPU=100", "", "--exclusive", 100, "--exclusive --mem-per-cpu=100M"),
        ("DefMemPerCPU=100", "DefMemPerNode=9000", "-n 2", 9000, "--ntasks=2 --mem=9000M"),
        ("DefMemPerNode=UNLIMITED", "", "-J a", 256_000, "--mem=0"),
        ("JobDefaults=DefMemPerGPU=9000", "", "-G 2", 18_000, "--gpus=2 --mem-per-gpu=9000M"),
    ],
)
def test_unsaid_memory_is_no_less_than_slurms(
    site, read, config, partition, options, mebibytes, flags
):
    has_defaults(site, config, partition)
    script = read(f"#!/bin/sh\n#SBATCH -t 1 {options}\n")
    assert first_flags(site, script) == {"--time=1", *flags.split()}
    assert site.attempt.resources.memory.mib == mebibytes


@pytest.mark.parametrize(
    ("partition", "time"),
    [("MaxTime=7-00:00:00", 10_080), ("MaxTime=7-0 DefaultTime=02:00:00", 120), ("", "UNLIMITED")],
)
def test_unsaid_time_is_no_less_than_slurms(site, read, partition, time):
    has_defaults(site, "DefMemPerCPU=100", partition)
    assert first_flags(site, read("#!/bin/sh\n#SBATCH --mem=1")) == {"--mem=1M", f"--time={time}"}


@pytest.mark.parametrize("content", ["", "#!/bin/sh\n#SBATCH -c 2"])
def test_the_cores_of_the_command_line_bring_their_memory(site, read, content):
    has_defaults(site, "DefMemPerCPU=4000")
    assert read(content, cores=40).request["memory"].mib == 160_000


def test_a_script_that_needs_the_defaults_of_a_silent_cluster_is_refused(site, read):
    site.slurm.fails("scontrol", "Unable to contact slurm controller (connect failure)")
    assert read("#!/bin/sh\n#SBATCH -t 1 --mem=1")
    with pytest.raises(LifecycleError, match="give --memory and --walltime"):
        read("#!/bin/sh\n#SBATCH -t 1")


def test_the_script_need_not_be_executable(site, read):
    script = read("#!/usr/bin/env sh\n#SBATCH -J align\necho $1 $SLURM_JOB_NAME\n")
    site.submit(policy=POLICY, command=script.command, **script.request)
    assert site.job.tool == "align"
    assert site.slurm.run_job(7) == (0, "x align\n")


def test_a_partition_names_its_destination_and_cuts_the_defaults(read):
    request = read("#!/bin/sh\n#SBATCH -p debug\n").request
    assert (request["destination"], request["memory"].mib) == ("small", 1024)


def test_an_array_is_left_to_the_caller(read):
    request = read("#!/bin/sh\n#SBATCH -a 1-30%6\n").request
    assert (request["array"], request["params"]) == ("1-30%6", {"job-name": "job.sh"})


@pytest.mark.parametrize(
    ("text", "order", "left"),
    [
        ("afterok:7", {"after": ("trim",)}, None),
        (
            "afterok:9:7_2,afterok:call,singleton",
            {"after": ("trim_2", "call")},
            "afterok:9,singleton",
        ),
        ("7,aftercorr:7", {"after_any": ("trim",), "after_each": ("trim",)}, None),
        ("afterok:8?afternotok:9", {}, "afterok:8?afternotok:9"),
        ("after:7", {}, "after:7"),
    ],
)
def test_a_dependency_on_our_own_submission_follows_the_job(read, text, order, left):
    request = read(f"#!/bin/sh\n#SBATCH --dependency={text}\n").request
    assert {key: names for key, names in request.items() if "after" in key} == order
    assert request["params"].get("dependency") == left


def test_gpus_of_a_model_can_grow(read):
    request = read("#!/bin/sh\n#SBATCH --gres=ssd:2,gpu:a100:2\n").request
    assert (request["gpus"], request["params"]["gres"]) == (2, "ssd:2,gpu:a100:{gpus}")


@pytest.mark.parametrize("content", ["", "#!/bin/sh\ntrue\n#SBATCH -t 1\n", b"\x7fELF\0\xff"])
def test_anything_else_is_a_plain_command(read, content):
    assert read(content) is None


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("#!/bin/sh\n\n#SBATCH --wrap=true\n", "line 3: .*give the command after --"),
        ("#!/bin/sh\n#SBATCH -d afternotok:7\n", 'cannot follow job "trim"'),
        ("#!/bin/sh\n#SBATCH -d afterok:7?afterok:9\n", 'cannot follow job "trim"'),
        ("#!/bin/sh\n#SBATCH hetjob\n", "several parts"),
        ("#!/bin/sh\n#SBATCH -t 1h\n", r'"1h" is no value for --time\. Write --time=1:30:00'),
        ("#!/bin/sh\n#SBATCH --mem=$MEM\n", "no value for --mem"),
        ("#!/bin/sh\n#SBATCH --mem = 4G\n", "is not an option"),
        ("#!/bin/sh\n#SBATCH \N{EN DASH}mem=4G\n", "is not an option"),
        ("#!/bin/sh\n#SBATCH -J 'a\n", "no closing quotation"),
        ("#!/bin/sh\n#SBATCH -p bacth\n", 'Did you mean "batch"'),
        ("#!/bin/sh\n#SBATCH -t 1\n#PBS -l mem=9gb\n", "would obey its #PBS lines"),
        ("#!/bin/sh\n#SBATCH --mem=1 --mem-per-cpu=1\n", "takes only one of"),
        ("#SBATCH -t 1\n", "name the interpreter"),
        ("#!/bin/sh\r\n#SBATCH -t 1\r\n", "dos2unix job.sh"),
        ("#!/bin/sh\r#SBATCH -t 1\r", "dos2unix job.sh"),
        ("#!/bin/sh\n#SBATCH -t 1\n".encode("utf-8-sig"), "dos2unix job.sh"),
        ("#!/bin/sh\n#SBATCH -t 1\n".encode("utf-16"), "dos2unix job.sh"),
    ],
)
def test_a_script_that_cannot_be_taken_is_refused_with_the_way_out(read, content, words):
    with pytest.raises(LifecycleError, match=f"^job.sh: .*{words}"):
        read(content)


def test_sbatch_itself_is_no_command(site):
    with pytest.raises(LifecycleError, match="Leave out sbatch"):
        read_batch_script(["sbatch", "job.sh"], site.home, POLICY)
