# Pairs each set-up on a node with its clean-up. "lifecycle hook script" wrote this file.
#
# It only describes the event to the lifecycle command, and obeys the answer. PBS runs it in an
# embedded Python that may be 3.6, with no site-packages, no __file__ and no "__main__".
import json
import os
import signal
import subprocess
import time

import pbs

COMMAND = ["lifecycle", "hook", "pbs"]

# PBS's PYTHONHOME would break another Python, and a job's variables must not reach root's commands.
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "PYTHONUTF8": "1"}

DEFAULT_ALARM = 30
SERVER_SECONDS = 5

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
    "Account_Name",
    "exec_host",
    "exec_host2",
    "tolerate_node_failures",
    "Exit_status",
    "Resource_List.mem",
    "Resource_List.walltime",
    "Resource_List.cput",
    "Resource_List.pcput",
    "Resource_List.ncpus",
    "Resource_List.ngpus",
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


def read_alarm(event: "pbs.event") -> int:
    # A MoM's event has no alarm, but the MoM keeps each hook's settings in a file.
    conf = pbs.get_pbs_conf()
    hooks = os.path.join(conf["PBS_MOM_HOME"] or conf["PBS_HOME"], "mom_priv", "hooks")
    try:
        with open(os.path.join(hooks, event.hook_name + ".HK"), "rb") as file:
            return next(int(line[6:]) for line in file if line.startswith(b"alarm="))
    except (OSError, StopIteration):
        return DEFAULT_ALARM


def ask_server(id: str, seconds: int) -> "dict[str, str | None]":
    # A MoM is not told whether a job is rerunnable, or that the server has given it up. The call
    # has no time limit of its own, so it is made in a child that has one.
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(seconds)
            job = pbs.server().job(id)  # server() is None if it is away, and job() if it has ended
            answer = {
                "Rerunable": attribute(job, "Rerunable"),
                "server.has_job": str(job is not None),
                "server.run_version": attribute(job, "run_version"),
                "server.exec_host": attribute(job, "exec_host"),
            }
            os.write(writing, json.dumps(answer).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    os.waitpid(child, 0)
    return dict(json.loads(text or "{}"))


def describe(event: "pbs.event", name: str, alarm: int) -> "dict[str, object]":
    # An older command refuses a new key here, and passes over a new attribute.
    deadline = time.monotonic() + alarm * 0.75
    described = {"event": name, "node": pbs.get_local_nodename(), "deadline": deadline}
    if name == "exechost_periodic":
        described["jobs"] = [str(id) for id in event.job_list]
    elif name != "exechost_startup":
        id, primary = str(event.job.id), bool(event.job.in_ms_mom())
        attributes = {key: attribute(event.job, key) for key in ATTRIBUTES}
        if primary and name in ("execjob_begin", "execjob_epilogue"):
            attributes.update(ask_server(id, min(max(alarm // 6, 1), SERVER_SECONDS)))
        described.update(job=id, primary=primary, attributes=attributes)
    return described


def ask(event: "pbs.event", name: str) -> "dict[str, str]":
    # PBS takes its alarm for a rejection. The command aims to end well before, or is killed.
    alarm = read_alarm(event)
    give_up_at = time.monotonic() + alarm * 0.9
    described = json.dumps(describe(event, name, alarm)).encode()
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        COMMAND, stdin=pipe, stdout=pipe, stderr=pipe, env=ENVIRONMENT, cwd="/"
    )
    try:
        output, errors = process.communicate(described, timeout=give_up_at - time.monotonic())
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
