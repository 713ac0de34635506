"""The one list of outside systems. Each has a folder here, which is loaded only when needed.

A line names the parts that its folder offers, each as ``module:name`` within the folder.
"""

from importlib import import_module
from typing import Any, NamedTuple


class System(NamedTuple):
    name: str  # of its folder. A scheduler's runner and command-line flag are called so too.
    title: str
    importer: str | None = None  # a lifecycle.importers.reading.Importer
    format: str | None = None  # what --format calls its records, if not by the system's name
    records: str = ""  # what a message calls them
    names_jobs_at_start: bool = False  # its records of a waiting job lack the name and owner
    scheduler: str | None = None  # a lifecycle.runners.scheduler.Scheduler
    submit_command: str | None = None  # where this is on PATH, the scheduler can be used
    hooks: str | None = None  # its commands under "lifecycle hook", as a list
    config_reader: str | None = None  # makes a policy's table of its own configuration
    config_name: str = ""  # what its configuration is called, and so its files
    config_keys: tuple[str, ...] = ()  # YAML with one of these at its top is the system's
    lookalike_check: str | None = None  # raises for YAML of its own that passes for a policy
    rule_checker: str | None = None  # checks its files of rules by running the code in them
    peaks: str = ""  # the column of its records that has peak memory
    sizing_writer: str | None = None  # spells tune's proposals as its configuration
    sizing_format: str = ""  # what tune --as calls that

    def load(self, part: str) -> Any:
        module, _, name = getattr(self, part).partition(":")
        return getattr(import_module(f"{__name__}.{self.name}.{module}"), name)


# Files are offered to the importers in this order: a log may quote a table, and a table without
# a header is the least sure.
SYSTEMS = (
    System(
        "galaxy",
        "Galaxy",
        importer="logs:Galaxy",
        records="a Galaxy log",
        config_reader="job_conf.files:read_galaxy_file",
        config_name="job_conf",
        config_keys=("execution", "runners", "galaxy"),
        lookalike_check="tpv.recognition:refuse_tpv_file",
        rule_checker="tpv.check:check_files",
        sizing_writer="tpv.entries:to_entries",
        sizing_format="tpv",
    ),
    System(
        "pbs",
        "PBS",
        importer="accounting:Pbs",
        records="a PBS accounting log",
        peaks="resources_used.mem",
        names_jobs_at_start=True,
        hooks="hooks.commands:COMMANDS",
    ),
    System("htcondor", "HTCondor", importer="importer:HTCondor", records="HTCondor's records"),
    System(
        "gridengine",
        "Grid Engine",
        importer="importer:GridEngine",
        records="Grid Engine's accounting",
        scheduler="runner:SCHEDULER",
        submit_command="qconf",  # PBS has a qsub too
    ),
    System(
        "nextflow",
        "Nextflow",
        importer="trace:Nextflow",
        records="a Nextflow trace",
        peaks="peak_rss in trace.fields",
        sizing_writer="config:to_config",
        sizing_format="nextflow",
    ),
    System(
        "slurm",
        "Slurm",
        importer="sacct:Sacct",
        format="sacct",
        records="sacct's output",
        peaks="MaxRSS, without -X",
        scheduler="runner:SCHEDULER",
        submit_command="sbatch",
        hooks="prolog:COMMANDS",
    ),
)


def offering(part: str) -> list[System]:
    return [system for system in SYSTEMS if getattr(system, part)]
