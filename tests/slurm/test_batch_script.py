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
    def reading(content):
        (site.home / "job.sh").write_bytes(content.encode() if type(content) is str else content)
        return read_batch_script(["job.sh", "x"], site.home, POLICY)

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
        ("-Hs --mem=1\n#SBATCH --mem=2", "--hold --oversubscribe --mem=2M"),
        ("--mem=1\n\n##SBATCH -t 1\n# SBATCH -t 2\necho\n#SBATCH -t 3", "--mem=1M"),
    ],
)
def test_the_first_request_is_the_scripts_own(site, read, options, flags):
    script = read(f"#!/bin/bash\n#SBATCH {options}\n")
    site.submit(policy=POLICY, command=script.command, **script.request)
    sent = site.slurm.arguments("sbatch")
    ours = ("--job-name", "--chdir", "--output", "--error", "--open", "--export", "--no-", "--par")
    assert {flag for flag in sent if not flag.startswith(ours)} == set(flags.split())


def test_the_script_need_not_be_executable(site, read):
    script = read("#!/usr/bin/env sh\n#SBATCH -J align\necho $1 $SLURM_JOB_NAME\n")
    site.submit(policy=POLICY, command=script.command, **script.request)
    assert site.job.tool == "align"
    assert site.slurm.run_job(7) == (0, "x align\n")


def test_a_partition_names_its_destination_and_cuts_the_defaults(read):
    request = read("#!/bin/sh\n#SBATCH -p debug\n").request
    assert (request["destination"], request["memory"].mib) == ("small", 1024)


def test_gpus_of_a_model_can_grow(read):
    request = read("#!/bin/sh\n#SBATCH --gres=ssd:2,gpu:a100:2\n").request
    assert (request["gpus"], request["params"]["gres"]) == (2, "ssd:2,gpu:a100:{gpus}")


@pytest.mark.parametrize("content", ["", "#!/bin/sh\ntrue\n#SBATCH -t 1\n", b"\x7fELF\0\xff"])
def test_anything_else_is_a_plain_command(read, content):
    assert read(content) is None


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("#!/bin/sh\n\n#SBATCH --array=1-9\n", r"line 3: .*lifecycle submit --slurm"),
        ("#!/bin/sh\n#SBATCH -a 1-9\n", "submit one job for each"),
        ("#!/bin/sh\n#SBATCH hetjob\n", "several parts"),
        ("#!/bin/sh\n#SBATCH -t 1h\n", r'"1h" is no value for --time\. Write --time=1:30:00'),
        ("#!/bin/sh\n#SBATCH --mem=$MEM\n", "no value for --mem"),
        ("#!/bin/sh\n#SBATCH --mem = 4G\n", "is not an option"),
        ("#!/bin/sh\n#SBATCH \N{EN DASH}mem=4G\n", "is not an option"),
        ("#!/bin/sh\n#SBATCH -J 'a\n", "no closing quotation"),
        ("#!/bin/sh\n#SBATCH -p bacth\n", 'Did you mean "batch"'),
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
