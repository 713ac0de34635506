"""Stand-ins for Slurm's commands. A job ends in the next state of states.json, or really runs."""

import json
import subprocess
import sys
from pathlib import Path

command, *arguments = sys.argv[1:]
jobs = Path("slurm.json")
known = json.loads(jobs.read_text()) if jobs.exists() else []

if command == "sinfo":
    print("PARTITION GRES TIMELIMIT PRIO_TIER CPUS MEMORY\nnormal* (null) infinite 1 2 4000")
elif command == "sbatch":
    id = 9001 + len(known)
    state = [*json.loads(Path("states.json").read_text())[len(known) :], "COMPLETED"][0]
    if state == "COMPLETED":
        exported = next(a for a in arguments if a.startswith("--export="))[len("--export=") :]
        variables = [pair for pair in exported.split(",") if "=" in pair]
        script = arguments[-1].removeprefix("--wrap=")
        subprocess.run(["env", *variables, "sh", "-c", script], stdout=sys.stderr, check=True)
    else:
        stderr = arguments[arguments.index("-e") + 1].replace("%j", str(id))
        Path(stderr).write_text(f"slurmstepd: job {id} ended as {state}\n")
    jobs.write_text(json.dumps([*known, {"id": id, "state": state, "flags": arguments}]))
    print(f"Submitted batch job {id}")
elif command == "scontrol":
    for job in known:
        print(f"JobId={job['id']} JobName=toil\n   JobState={job['state']} ExitCode=0:0\n")
