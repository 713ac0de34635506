import pytest

from lifecycle import Resources
from lifecycle.systems.galaxy.job_conf.native import read_resources


def amounts(memory=None, walltime=None, cores=None, gpus=None):
    return Resources(memory=memory, walltime=walltime, cores=cores, gpus=gpus)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--ntasks=1 --mem=2048 --time=04:00:00", amounts("2GiB", "4h", 1)),
        ("-p batch -c 2 --mem-per-cpu=4096 -t 480", amounts("8GiB", "8h", 2)),
        ("--mem 64G --time=2-00 --gres=gpu:a100:2", amounts("64GiB", "2days", gpus=2)),
        ("--nodes=2 --ntasks-per-node=4 -c2", amounts(cores=16)),
        ("--nodes=2 --ntasks=16 --mem-per-cpu=2G", amounts("32GiB", cores=16)),
        ("--nodes=2 --ntasks=16 --mem=24G", amounts("48GiB", cores=16)),
        ("--nodes=2 --mem-per-cpu=2G", amounts("4GiB")),
        ("--nodes=2 --gres=gpu:2 --mem-per-gpu=8G", amounts("32GiB", gpus=4)),
        ("--nodes=2 --gpus-per-node=2", amounts(gpus=4)),
        ("--nodes=2 --ntasks=6 --gpus-per-task=1", amounts(cores=6, gpus=6)),
        ("--nodes=2 --gpus=2 --mem-per-gpu=8G", amounts("16GiB", gpus=2)),
        ("-l walltime=2:01:00:00", amounts(walltime="49h")),
        ("--time=12:30", amounts(walltime="12h30min")),  # slurm-drmaa's reading, not sbatch's
        ("--mem=0 --time=UNLIMITED", amounts()),
        ("-l h_rt=168:00:00 -l h_vmem=6G -pe smp 4", amounts("24GiB", "1week", 4)),
        ("-q all.q -l h_rt=600,mem_free=2g", amounts("2000000000B", "10min")),
        ("-l select=2:ncpus=2:mem=8gb+1:ngpus=1 -l walltime=2:00:00", amounts("16GiB", "2h", 5, 1)),
        ("-q long -l nodes=1:ppn=8,pmem=8000mb,walltime=30:00", amounts("64000MiB", "30min", 8)),
        ('-n 4 -W 24:00 -M 16000 -R "rusage[mem=1] span[hosts=1]"', amounts("16000MiB", "1d", 4)),
        ('-W 90 -R "rusage[mem=2GB]" -gpu "num=2"', amounts("2GiB", "90min", gpus=2)),
        ("-P project -q short", amounts()),
    ],
)
def test_amounts_are_read_from_a_native_specification(flags, expected):
    reading = read_resources({"nativeSpecification": flags})
    assert (Resources(**reading.resources), reading.unread) == (expected, [])


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"job_plugin": "Slurm", "job_time": "12:30", "job_--mem": "1G"}, amounts("1G", "750s")),
        ({"job_plugin": "Slurm", "job_ncpus": 4, "job_partition": "p"}, amounts(cores=4)),
        ({"job_plugin": "LSF", "job_memory": 512, "job_-W": "1:30"}, amounts("512M", "90min")),
        ({"job_plugin": "Torque", "job_Resource_List": "nodes=1:ppn=16"}, amounts(cores=16)),
        ({"Resource_List": "mem=8gb,walltime=02:00:00"}, amounts("8GiB", "2h")),
        ({"native_specification": "--mem=1G"}, amounts("1GiB")),
        ({"local_slots": "4"}, amounts(cores=4)),
    ],
)
def test_amounts_are_read_from_a_runners_own_params(params, expected):
    assert Resources(**read_resources(params).resources) == expected


def test_a_value_that_is_no_amount_is_reported_and_costs_no_other():
    reading = read_resources({"nativeSpecification": "--mem=${MEM} --time=60"})
    assert Resources(**reading.resources) == amounts(walltime="1h")
    assert reading.unread == ['--mem "${MEM}"']
