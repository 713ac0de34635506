"""A stand-in for a PBS server and its MoMs, which fire hooks in OpenPBS 23.06's order.

It knows nothing of lifecycle. It runs a hook script, then the site's other hooks, and does with
the job what their answers call for. test_hook_order.py holds it to the table that it follows.
"""

from collections import defaultdict

from attrs import Factory, define

REJECT = {"rejected": "by another hook"}
DELETE = REJECT | {"delete": True}
RERUN = REJECT | {"rerun": True}
RAISE = REJECT | {"raised": True}

_RETRIED = (-3, -16, -22, -30)
_RERUN = (-4, -11, -14, -20)


@define
class Job:
    id: str = "7.server"
    nodes: tuple[str, ...] = ("n1", "n2", "n3")
    attributes: dict = Factory(dict)
    rerunnable: bool = True
    discarded: bool = False
    run_version: int = 0
    state: str = "queued"  # or running, or over
    status: int | None = None

    @property
    def primary(self):
        return self.nodes[0]

    @property
    def sisters(self):
        return self.nodes[1:]


class Complex:
    def __init__(self, run_hook, home):
        self._run_hook = run_hook
        self._home = home
        self.set_alarm(600)  # tests must not depend on the machine's speed
        self.reachable = True  # whether the server answers a hook
        self.other_hooks = {}  # the next answer of a later hook, by node and event
        self.fired = defaultdict(list)
        self.log = defaultdict(list)
        self.listed = defaultdict(set)

    def set_alarm(self, seconds):
        hooks = self._home / "mom_priv/hooks"
        hooks.mkdir(parents=True, exist_ok=True)
        (hooks / "lifecycle.HK").write_text(f"hook_name=lifecycle\nalarm={seconds}\n")

    def run_hook(self, given):
        return self._run_hook({"home": str(self._home), **given})

    def fire(self, node, event, job, status=None, run_version=None):
        attributes = {
            "run_version": run_version or job.run_version,
            "run_count": 99,  # it can be edited
            "Job_Name": "wrf",
            "euser": "alice",
            "queue": "workq",
            "exec_host2": "+".join(f"{name}:15002/0*4" for name in job.nodes),
            "Exit_status": status,
            "Resource_List": {"mem": "6gb", "walltime": "01:00:00", "ncpus": 12},
            **job.attributes,
        }
        self.fired[node].append(event)
        described = {"id": job.id, "primary": node == job.primary, "attributes": attributes}
        answer = self._run(node, f"execjob_{event}", job=described, server=self._known(job))
        return answer if "rejected" in answer else self.other_hooks.pop((node, event), answer)

    def periodic(self, *nodes):
        for node in nodes:
            self._run(node, "exechost_periodic", job_list=sorted(self.listed[node]))

    def start_up(self, node):
        self._run(node, "exechost_startup")

    def start(self, job, *, unreachable=(), broken=(), tasks=1):
        """Send the job to its nodes. A *broken* one fails at something of its own after begin."""
        assert job.state == "queued"
        job.run_version += 1
        job.status, job.discarded = None, False
        self.fired.clear()
        if "rejected" in (answer := self._begin(job.primary, job)):
            job.state = "over" if answer.get("delete") else "queued"
            return None
        answers = {node: self._begin(node, job) for node in job.sisters if node not in unreachable}
        if refusal := next((it for it in answers.values() if "rejected" in it), None):
            return self._abort(job, _status(refusal, otherwise=-3))
        if unreachable or broken:
            return self._abort(job, -30 if unreachable else -3)
        if "rejected" in (answer := self.fire(job.primary, "prologue", job)):
            return self._abort(job, _status(answer, otherwise=-22 if "raised" in answer else -16))
        for node in job.sisters:
            if "rejected" in (answer := self.fire(node, "prologue", job)):
                return self._abort(job, _status(answer, otherwise=-3))
        if "rejected" in (answer := self.fire(job.primary, "launch", job)):
            return self._abort(job, _status(answer, otherwise=-17))
        for node in job.sisters * tasks:
            self.fire(node, "launch", job)
        job.state = "running"
        return None

    def finish(self, job, status=0, *, end=True):
        """End the job on the nodes that are up. Without *end*, the server rejects the report."""
        sisters = self._sisters_with(job)
        for node in sisters:
            self.fire(node, "preterm", job)
            self.fire(node, "epilogue", job, 0)
        answer = self.fire(job.primary, "epilogue", job, status)
        for node in sisters:
            self._leave(node, "end", job, 0)
        if end:
            self.fire(job.primary, "end", job, status)
        self.listed[job.primary].discard(job.id)
        self._decide(job, status)
        if "rejected" in answer:
            job.state = "queued" if answer.get("rerun") and not answer.get("delete") else "over"

    def qdel(self, job):
        if "rejected" not in self.fire(job.primary, "preterm", job):
            self.finish(job, 271)

    def qrerun(self, job):
        self.finish(job, -11)

    def lose(self, job, node):
        self.listed[node].discard(job.id)
        if node != job.primary:
            return self.finish(job, -14)
        for sister in self._sisters_with(job):
            self._leave(sister, "end", job, 0)
        return self._decide(job, -20)

    def restart_mom(self, job):
        self.start_up(job.primary)
        self.fire(job.primary, "epilogue", job, -4)
        for node in job.sisters:
            self._leave(node, "end", job, 0)
        self._leave(job.primary, "end", job, -4)
        self._decide(job, -4)

    def discard(self, job, then, hooks):
        """The server gives the job up, and only then reaches the primary, which fires *hooks*."""
        job.state, job.discarded = then, True
        for event, status in hooks:
            self.fire(job.primary, event, job, status)
        self.listed[job.primary].discard(job.id)

    def _known(self, job):
        known = {"Rerunable": int(job.rerunnable), "run_version": job.run_version}
        known["exec_host"] = None if job.discarded else f"{job.primary}/0*4"
        return ({} if job.state == "over" else {job.id: known}) if self.reachable else None

    def _run(self, node, event, **more):
        answer = self.run_hook({"node": node, "event": event, **more})
        self.log[node] += answer["log"]
        return answer

    def _begin(self, node, job):
        if "rejected" not in (answer := self.fire(node, "begin", job)):
            self.listed[node].add(job.id)
        return answer

    def _abort(self, job, status):
        for node in self._sisters_with(job):
            self._leave(node, "abort", job)
        self.fire(job.primary, "abort", job)
        self.finish(job, status)

    def _leave(self, node, event, job, status=None):
        self.fire(node, event, job, status)
        self.listed[node].discard(job.id)

    def _sisters_with(self, job):
        return [node for node in job.sisters if job.id in self.listed[node]]

    def _decide(self, job, status):
        again = status in _RETRIED or (status in _RERUN and job.rerunnable)
        job.state = "queued" if again else "over"
        job.status = status


def _status(answer, otherwise):
    return -17 if answer.get("delete") else -16 if answer.get("rerun") else otherwise
