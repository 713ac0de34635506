# Pairs each set-up on a node with its clean-up. "lifecycle hook script" wrote this file.
#
# It only describes the event to the lifecycle command, and obeys the answer. PBS runs it in an
# embedded Python that may be 3.6, with no site-packages, no __file__ and no "__main__".
import json
import subprocess
import time

import pbs

COMMAND = ["lifecycle", "hook", "pbs"]

# PBS's PYTHONHOME would break another Python, and a job's variables must not reach root's commands.
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "PYTHONUTF8": "1"}

EVENTS = (
    "execjob_begin",
    "execjob_prologue",
    "execjob_launch",
    "execjob_preterm",
    "execjob_epilogue",
    "execjob_end",
    "execjob_abort",
    "exechost_periodic",
    "exechost_startup",
)
ATTRIBUTES = (
    "run_version",
    "run_count",
    "Job_Name",
    "euser",
    "egroup",
    "queue",
    "exec_host",
    "Rerunable",
    "tolerate_node_failures",
    "Exit_status",
    "Resource_List.mem",
    "Resource_List.walltime",
    "Resource_List.ncpus",
    "resources_used.mem",
    "resources_used.walltime",
    "resources_used.cput",
)


def attribute(job: "pbs.job", name: str) -> "str | None":
    name, _, resource = name.partition(".")
    try:
        value = getattr(job, name)
        if resource:
            value = value[resource]
        return None if value is None else str(value).encode("utf-8", "replace").decode("utf-8")
    except Exception:  # what a node is told varies with the release, and with the event
        return None


def describe(event: "pbs.event", name: str) -> "dict[str, object]":
    told = {"event": name, "node": pbs.get_local_nodename()}
    if name == "exechost_periodic":
        told["jobs"] = [str(id) for id in event.job_list]
    elif name != "exechost_startup":
        told["job"] = str(event.job.id)
        told["primary"] = bool(event.job.in_ms_mom())
        told["attributes"] = {key: attribute(event.job, key) for key in ATTRIBUTES}
    return told


def ask(event: "pbs.event", name: str) -> "dict[str, str]":
    # PBS takes its alarm for a rejection. The command aims to end well before, or is killed.
    alarm = int(getattr(event, "alarm", None) or 30)
    told = dict(describe(event, name), deadline=time.monotonic() + alarm * 0.75)
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        COMMAND, stdin=pipe, stdout=pipe, stderr=pipe, env=ENVIRONMENT, cwd="/"
    )
    try:
        output, errors = process.communicate(json.dumps(told).encode(), timeout=alarm * 0.9)
    except subprocess.TimeoutExpired:
        process.kill()
        raise RuntimeError("the command did not answer before the hook's alarm") from None
    words = errors.decode("ascii", "backslashreplace").strip()
    if process.returncode:
        raise RuntimeError(words[-500:] or f"the command ended with status {process.returncode}")
    for line in words.splitlines():
        pbs.logmsg(pbs.EVENT_ERROR, "lifecycle: " + line)
    return dict(json.loads(output.decode()))


def main() -> None:
    event = pbs.event()
    name = next((name for name in EVENTS if event.type == getattr(pbs, name.upper(), None)), None)
    try:
        answer = ask(event, name) if name else {}
    except Exception as error:
        why = str(error)
        pbs.logmsg(pbs.EVENT_ERROR, "lifecycle: " + why)
        # A job must not start without its set-up. Later on, a rejection could only do harm.
        answer = {"then": "requeue", "why": why} if name in EVENTS[:3] else {}
    if not answer:
        event.accept()
    if answer["then"] == "delete":
        event.job.delete()
    elif name in ("execjob_launch", "execjob_epilogue"):  # where a bare rejection deletes the job
        event.job.rerun()
    event.reject("lifecycle: " + answer["why"])


main()
