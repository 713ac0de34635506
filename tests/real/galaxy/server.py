"""A real Galaxy in a folder, configured from docs/systems/galaxy.md, with a stand-in for Slurm.

As at a real site, the job handler is a process of its own. It is also much the quicker to start.
"""

import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import yaml

from lifecycle import Journal, UnknownJob

HERE = Path(__file__).parent
DOC = (HERE.parents[2] / "docs/systems/galaxy.md").read_text()
KEY = "for-tests-only"
PORT = 8080
READY = "Galaxy app startup finished"
PATIENCE_SECONDS = 600
SLURM_COMMANDS = ("sbatch", "squeue", "sacct", "scancel", "scontrol")

# Nothing that would call out, and short waits.
QUIET = {
    "bootstrap_admin_api_key": KEY,
    "id_secret": KEY,
    "conda_auto_init": False,
    "dependency_resolvers": [],
    "enable_mulled_containers": False,
    "involucro_auto_init": False,
    "enable_celery_tasks": False,
    "enable_old_display_applications": False,
    "edam_panel_views": "",
    "job_handler_monitor_sleep": 0.3,
    "job_runner_monitor_sleep": 0.5,
    "monitor_thread_join_timeout": 2,
}


def documented(title):
    """Return the block of the page whose first line is this comment."""
    return re.search(rf"(?s)```\w+\n(# {re.escape(title)}\n.*?)```", DOC)[1]


def merged(first, *others):
    for other in others:
        both = (key for key in other if isinstance(first.get(key), dict))
        first = first | other | {key: merged(first[key], other[key]) for key in both}
    return first


def outcomes(job):
    return [(attempt.destination.id, attempt.outcome) for attempt in job.attempts]


class Galaxy:
    def __init__(self, root):
        self.root = root
        self.spool = root / "slurm"
        self.store = root / "data/lifecycle.db"
        self.ids = {}
        self._processes = {}
        self._account = None
        shutil.copytree(HERE / "site", root / "site")
        for folder in ("data", "home", "tmp", "slurm/switches"):
            (root / folder).mkdir(parents=True)
        for command in SLURM_COMMANDS:
            (root / "site/bin" / command).symlink_to("slurm")
        for name in ("policy.toml", "tpv.yml"):
            (root / name).write_text(documented(name))
        for name, text in {
            "tool_conf.xml": '<toolbox monitor="false"><tool file="hog.xml"/></toolbox>',
            "tables.xml": "<tables/>",
            "sheds.xml": "<tool_sheds/>",
        }.items():
            (root / name).write_text(text)

    # The server

    def configure(self, *titles, job_conf=(), **settings):
        blocks = {"job_conf.yml": [], "galaxy.yml": []}
        for title in ("job_conf.yml", *titles):
            blocks[title.partition(",")[0]].append(yaml.safe_load(documented(title)))
        site = yaml.safe_load((HERE / "site/job_conf.yml").read_text())
        conf = merged(site, *blocks["job_conf.yml"], dict(job_conf))
        conf["handling"] = dict(job_conf).get("handling", conf["handling"])
        (self.root / "job_conf.yml").write_text(yaml.safe_dump(conf))
        paths = {
            "data_dir": "data",
            "managed_config_dir": "data/config",
            "tool_data_path": "data/tool-data",
            "job_config_file": "job_conf.yml",
            "tool_config_file": "tool_conf.xml",
            "tool_path": "site",
            "tool_data_table_config_path": "tables.xml",
            "tool_sheds_config_file": "sheds.xml",
        }
        base = QUIET | {key: str(self.root / path) for key, path in paths.items()} | settings
        config = merged({"galaxy": base}, *blocks["galaxy.yml"])
        (self.root / "galaxy.yml").write_text(yaml.safe_dump(config))

    def open(self):
        """Start the web process, which only takes requests and lives through every test."""
        routes = Path("/proc/net/route").read_text().splitlines()[1:]
        assert not routes, "Galaxy's defaults call out. Run `make test-galaxy`, which isolates it."
        self.configure()
        factory = "galaxy.webapps.galaxy.fast_factory:factory"
        self._spawn("web", "-m", "uvicorn", "--factory", factory, f"--port={PORT}")
        self.wait("database", lambda: READY in self.log("web"))

    def start(self, *names):
        """Start the job handler, or those that are named."""
        before = {name: self.log(name).count(READY) for name in names or ["handler"]}
        main = Path(sys.prefix, "bin/galaxy-main")
        for name in before:
            self._spawn(name, main, "-c", self.root / "galaxy.yml", f"--server-name={name}")
        self.wait("handler", lambda: all(self.log(n).count(READY) > before[n] for n in before))

    def _spawn(self, name, *arguments):
        environment = {
            "LANG": "C.UTF-8",
            "HOME": self.root / "home",
            "TMPDIR": self.root / "tmp",
            "PATH": f"{self.root}/site/bin:/usr/bin:/bin",
            "VIRTUAL_ENV": self.root / "site",  # for its bin/python
            "PYTHONPATH": self.root / "site/lib",
            "GALAXY_CONFIG_FILE": self.root / "galaxy.yml",
            "SITE": self.root,
            "SLURM_CONF": os.environ.get("SLURM_CONF", ""),
        }
        with (self.root / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [sys.executable, "-u", *arguments],
                cwd=self.root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, name="handler", how=signal.SIGKILL):
        """What the handler has submitted runs on."""
        if process := self._processes.pop(name, None):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, how)
            return process.wait(PATIENCE_SECONDS)
        return None

    def close(self):
        for name in reversed([*self._processes]):
            self.kill(name)
        for file in self.spool.glob("*.pid"):
            subprocess.run([self.root / "site/bin/scancel", file.stem], check=False)
        shutil.rmtree(self.spool / "switches")

    def log(self, name="handler"):
        file = self.root / f"{name}.log"
        return file.read_text(errors="replace") if file.exists() else ""

    def tracebacks(self, name="handler"):
        """Return the log's records of a fault in our code, or of one that it has caused."""
        records = re.split(r"(?m)^(?=[\w.]+ [A-Z]+ \d{4}-)", self.log(name))
        signs = "Not recorded|in monitor_step|in runner state handler|Unhandled exception"
        ours = r'(?s)Traceback.*File "[^"]*/lifecycle/'
        return [record for record in records if re.search(f"{ours}|{signs}", record)]

    def wait(self, what, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            for name, process in self._processes.items():
                assert process.poll() is None, f"the {name} has died:\n{self.log(name)[-4000:]}"
            assert time.monotonic() < deadline, f"no {what}:\n{self.log()[-4000:]}"
            time.sleep(0.3)
        return result

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", PORT)) == 0

    def _api(self, method, path, body=None, key=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{PORT}/api/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"x-api-key": key or self._account[0], "content-type": "application/json"},
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=PATIENCE_SECONDS) as response:
            return json.load(response)

    # What a user does, with jobs known by name

    def submit(self, name, start, *switches, need=0, fates="", sources=()):
        assert name not in self.ids
        if self._account is None:
            self.wait("web server", self._answers)
            user = {"username": "tester", "email": "tester@example.org", "password": KEY}
            user_id = self._api("POST", "users", user, KEY)["id"]
            key = self._api("POST", f"users/{user_id}/api_key", {}, KEY)
            self._account = key, self._api("POST", "histories", {"name": "jobs"}, key)["id"]
        for switch in switches:
            self.switch(name, switch).touch()
        inputs = {"name": name, "start": start, "need": need, "fates": fates}
        inputs["sources"] = [{"src": "hda", "id": self.ids[each][2]} for each in sources] or None
        body = {"tool_id": "hog", "history_id": self._account[1], "inputs": inputs}
        answer = self._api("POST", "tools", body)
        number = self._query("SELECT max(id) AS id FROM job")["id"]
        self.ids[name] = str(number), answer["jobs"][0]["id"], answer["outputs"][0]["id"]

    def cancel(self, name):
        self._api("DELETE", f"jobs/{self.ids[name][1]}", {})

    def info(self, name):
        return self._api("GET", f"datasets/{self.ids[name][2]}")["misc_info"]

    def output(self, name):
        return self._api("GET", f"datasets/{self.ids[name][2]}/get_content_as_text")["item_data"]

    # What an admin sees

    def id(self, name):
        return self.ids[name][0]

    def row(self, name):
        return self._query("SELECT * FROM job WHERE id = ?", self.id(name))

    def _query(self, statement, *values):
        with closing(sqlite3.connect(self.root / "data/universe.sqlite", timeout=60)) as database:
            database.row_factory = sqlite3.Row
            return dict(database.execute(statement, values).fetchone())

    def reaches(self, name, *states):
        return self.wait(
            f"{name} in {states}", lambda: (state := self.row(name)["state"]) in states and state
        )

    def end(self, name):
        return self.reaches(name, "ok", "error", "deleted")

    def job(self, name):
        with Journal.open(self.store) as journal, suppress(UnknownJob):
            return journal.get(self.id(name))

    def events(self, name, tag):
        with Journal.open(self.store) as journal:
            return [each.event for each in journal.history(self.id(name)) if each.event.tag == tag]

    def settled(self, name):
        self.end(name)
        return self.wait(f"settled {name}", lambda: (job := self.job(name)) and job.settled and job)

    def replay(self, cli, name, *options):
        result = cli("replay", self.store, self.id(name), *options)
        assert result.returncode == 0, result.stderr
        return " ".join(result.stdout.split())

    def set_aside(self, name):
        return sorted(self.root.glob(f"data/**/_cleared_contents/*/{self.id(name)}/*"))

    @contextmanager
    def store_down(self):
        self._rename("records", "away")
        try:
            yield
        finally:
            self._rename("away", "records")

    def _rename(self, old, new):
        with closing(sqlite3.connect(self.store, timeout=60)) as database:
            database.execute(f"ALTER TABLE {old} RENAME TO {new}")

    # What the cluster saw

    def switch(self, name, switch):
        return self.spool / "switches" / f"{name}.{switch}"

    def release(self, name):
        for switch in self.spool.glob(f"switches/{name}.*"):
            switch.unlink()

    def runs(self, name):
        """Return the memory, LIFECYCLE_ATTEMPT and env that the tool had each time that it ran."""
        file = self.spool / f"{name}.runs"
        return (
            [tuple(line.split("|")) for line in file.read_text().splitlines()]
            if file.exists()
            else []
        )

    def memory(self, name):
        return [int(memory or 0) for memory, _, _ in self.runs(name)]

    def running(self, name, run):
        self.wait(f"run {run} of {name}", lambda: len(self.runs(name)) >= run)
        self.reaches(name, "running")

    def submissions(self, name):
        """Return the state of each Slurm job, by its id."""
        return {
            file.stem: file.read_text().strip()
            for file in sorted(self.spool.glob("*.state"))
            if file.with_suffix(".about").read_text().split()[0] == name
        }
