"""A real Pulsar in its own process, and a loopback stand-in for Galaxy's job files API."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qs, urlencode, urlparse
from urllib.request import Request, urlopen

import yaml

from lifecycle import Journal, UnknownJob, events
from tests.real.hosts import BIN, documented, replay, wait_for

KEY = "5ec2e7c0ffee1234"
INPUT = b"ACGT" * 100

# Beside the manager that docs/systems/pulsar.md shows: retries and seconds between them.
BUDGETS = {"brief": (3, 0.02), "patient": (0, 0.1), "slow": (3, 1.5)}


class Galaxy(ThreadingHTTPServer):
    """Answers a file with the statuses in `answers[name]`; the last one repeats."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Files, bind_and_activate=False)
        self.server_bind()  # connections are refused until `up`
        self.url = f"http://127.0.0.1:{self.server_port}/api/jobs/1/files?job_key={KEY}"
        self.answers, self.hits, self.received = {}, Counter(), {}
        self.is_up = False

    def up(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        self.is_up = True
        return self

    def close(self):
        if self.is_up:
            self.shutdown()
        self.server_close()


class _Files(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        name, status = self._status()
        if status == 200:
            form = message_from_bytes(
                f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body
            )
            self.server.received[name] = form.get_payload(0).get_payload()
        self._answer(status, b"")

    def do_GET(self):
        _, status = self._status()
        start = int(re.sub(r"\D", "", self.headers.get("Range", "0")))
        if status != 200:
            self._answer(status, b"error page")
        elif start:
            whole = len(INPUT)
            self._answer(
                206, INPUT[start:], {"Content-Range": f"bytes {start}-{whole - 1}/{whole}"}
            )
        else:
            self._answer(200, INPUT)

    def do_HEAD(self):
        self._answer(200, b"", {"Content-Length": len(INPUT)})

    def _status(self):
        name = os.path.basename(parse_qs(urlparse(self.path).query)["path"][0])
        statuses = self.server.answers.get(name, [200])
        self.server.hits[name] += 1
        return name, statuses.pop(0) if len(statuses) > 1 else statuses[0]

    def _answer(self, status, body, headers=()):
        self.send_response(status, f"about {KEY}")
        for header in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Pulsar:
    def __init__(self, root, *, stock=False, curl=False):
        self.root, self.stock, self.curl = root, stock, curl
        self.store = root / "state/lifecycle.db"
        self.ids = map(str, count(1))
        self.process = None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        config = yaml.safe_load(documented("systems/pulsar.md", "yaml"))
        for name, (retries, seconds) in BUDGETS.items():
            waits = {"max_retries": retries, "interval_start": seconds, "interval_step": 0}
            config["managers"][name] = {
                "lifecycle_missing_retries": 2,
                "lifecycle_missing_delay": "1s",
                **{
                    f"{way}process_action_{k}": v
                    for way in ("pre", "post")
                    for k, v in waits.items()
                },
            }
        config |= {"tool_dependency_dir": "none", "conda_auto_init": False}
        (root / "app.yml").write_text(yaml.safe_dump(config))
        (root / "server.ini").write_text(_SERVER_INI.format(port=self.port))

    def start(self, script="serve"):
        command = [BIN / f"pulsar-{script}"] if self.stock else [BIN / "lifecycle-pulsar", script]
        command += ["server.ini"] if script == "serve" else ["--app_conf_path", "app.yml"]
        env = {k: v for k, v in os.environ.items() if not k.startswith("LIFECYCLE_")}
        env["HOME"] = str(self.root)
        env["PYTHONPATH"] = os.pathsep.join(
            [str(self.root), *([str(BIN.parent / "with-pycurl")] if self.curl else [])]
        )
        # pulsar-serve sets no logging up, and the tests read what Pulsar publishes from its log.
        (self.root / "sitecustomize.py").write_text("import logging; logging.basicConfig(level=20)")
        with (self.root / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.root, env=env, stdout=log, stderr=log, start_new_session=True
            )
        if script == "serve":
            wait_for(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log
        with suppress(OSError):
            return self.call("GET", "_default_", "0/status")

    def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    @property
    def log(self):
        return (self.root / "log").read_text()

    def call(self, method, manager, path, **query):
        url = f"http://127.0.0.1:{self.port}/managers/{manager}/jobs/{path}?{urlencode(query)}"
        with urlopen(Request(url, method=method), timeout=60) as response:
            return response.read()

    def submit(self, galaxy, command, outputs=(), inputs=(), manager="_default_", id=None):
        """An output is a name in the working directory, or that and a name in Galaxy."""
        id = id or next(self.ids)
        pairs = [(each, each) if isinstance(each, str) else each for each in outputs]
        fetch = {"action_type": "remote_transfer"}
        staging = {
            "setup": [
                {
                    "name": name,
                    "type": "input",
                    "action": fetch | {"path": f"/g/{name}", "url": f"{galaxy.url}&path=/g/{name}"},
                }
                for name in inputs
            ],
            "action_mapper": {"default_action": "remote_transfer", "files_endpoint": galaxy.url},
            "client_outputs": {
                "working_directory": "/g/wd",
                "output_files": [f"/g/{there}" for _, there in pairs],
                "work_dir_outputs": [[f"/g/wd/{here}", f"/g/{there}"] for here, there in pairs],
            },
        }
        run = Run(self, manager, id)
        self.call(
            "POST",
            manager,
            f"{id}/submit",
            command_line=f"({command})",
            setup_params=json.dumps({"job_id": id, "tool_id": "fold"}),
            remote_staging=json.dumps(staging),
        )
        return run


class Run:
    def __init__(self, pulsar, manager, id):
        self.pulsar, self.manager, self.id = pulsar, manager, id
        self.directory = pulsar.root / "staging" / id
        self._log_start = len(pulsar.log)

    def poll(self):
        """Nothing moves on a Pulsar with no message queue until Galaxy asks."""
        return json.loads(self.pulsar.call("GET", self.manager, f"{self.id}/status"))["status"]

    def until(self, condition):
        wait_for(lambda: self.poll() and condition())

    @property
    def log(self):
        return self.pulsar.log[self._log_start :]

    def published(self):
        """Return the last word that a message queue would carry, if it has been said."""
        said = re.search(rf"job \[{self.id}\] changed to \[(complete|failed)\]", self.log)
        return said and said[1]

    def finish(self):
        self.until(self.published)
        return self.published()

    def cancel(self):
        self.pulsar.call("PUT", self.manager, f"{self.id}/cancel")

    def clean(self):
        self.pulsar.call("DELETE", self.manager, self.id)

    @property
    def job(self):
        with Journal.open(self.pulsar.store) as journal:
            return journal.get(self.id)

    def entries(self, kind):
        with Journal.open(self.pulsar.store) as journal, suppress(UnknownJob):
            return [entry for entry in journal.history(self.id) if isinstance(entry.event, kind)]
        return []

    def staged(self):
        return sorted(os.path.basename(entry.event.file) for entry in self.entries(events.Staged))

    def failures(self):
        return Counter(os.path.basename(e.event.file) for e in self.entries(events.StageFailed))

    def replay(self):
        return replay(self.pulsar.store, self.id)


_SERVER_INI = """\
[server:main]
host = 127.0.0.1
port = {port}

[app:main]
app_config = app.yml
"""
