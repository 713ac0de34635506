"""Stands in for the module that OpenPBS gives a hook on an execution host. Runs on Python 3.6.

It offers what tests/pbs/captures/ shows of the real one, and get_pbs_conf() as its source has it.
"""

import time
import types

EXECJOB_BEGIN = 0x40
EXECJOB_PROLOGUE = 0x80
EXECJOB_EPILOGUE = 0x100
EXECJOB_END = 0x200
EXECJOB_PRETERM = 0x400
EXECJOB_LAUNCH = 0x800
EXECHOST_PERIODIC = 0x1000
EXECHOST_STARTUP = 0x2000
EXECJOB_ABORT = 0x40000
EVENT_ERROR = 0x1

_given = {}
_result = {}


class _Job:
    def __init__(self, id, primary, attributes):
        self.id = id
        self._primary = primary
        self._attributes = attributes

    def __getattr__(self, name):
        return None if name == "Rerunable" else self._attributes.get(name)

    def in_ms_mom(self):
        return "True" if self._primary else False

    def rerun(self):
        _result["rerun"] = True

    def delete(self):
        _result["delete"] = True


class _Event:
    """Has a job only in a job's events, and a job_list only in a periodic one."""

    def __init__(self):
        self.type = globals()[_given["event"].upper()]
        self.hook_name = "lifecycle"
        if "job" in _given:
            self.job = _Job(**_given["job"])
        if "job_list" in _given:
            self.job_list = dict.fromkeys(_given["job_list"])

    def accept(self):
        raise SystemExit

    def reject(self, message):
        _result["rejected"] = message
        raise SystemExit


class _Server:
    def job(self, id):
        time.sleep(_given.get("server_delay", 0))
        attributes = _given["server"].get(id)
        return attributes and types.SimpleNamespace(**attributes)


def server():
    return None if _given.get("server") is None else _Server()


def get_pbs_conf():
    return {"PBS_HOME": _given["home"], "PBS_MOM_HOME": ""}


def event():
    return _Event()


def get_local_nodename():
    return _given["node"]


def logmsg(level, text):
    _result["log"].append(text)


def run_hook(text, given, **names):
    """Run a script as pbs_python does, and return what it asked for."""
    _given.clear()
    _given.update(given)
    _result.clear()
    _result["log"] = []
    try:
        exec(compile(text, "hook", "exec", optimize=2), {"__name__": "builtins", **names})
    except SystemExit:
        return dict(_result)
    raise AssertionError("the hook neither accepted nor rejected")
