"""What lies beyond Galaxy's Pulsar runners: a real Pulsar, and RabbitMQ. Both are on loopback."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import yaml

BIN = Path(__file__).parents[3] / ".real/pulsar/bin"
RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"
PULSAR_PORT, BROKER_PORT = 8913, 5672


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Remote:
    """Each server has a folder, and its log, under *root*."""

    def __init__(self, root, path):
        self.root, self._path = root, path
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in reversed(self._processes):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def start_broker(self):
        # Erlang would otherwise start its name server as a daemon, which would outlive us.
        self._spawn("epmd", "epmd", "-address", "127.0.0.1")
        folder = self.root / "broker"
        self._spawn(
            "broker",
            RABBITMQ,
            RABBITMQ_NODENAME="rabbit@localhost",
            RABBITMQ_NODE_IP_ADDRESS="127.0.0.1",
            RABBITMQ_MNESIA_BASE=folder,
            RABBITMQ_LOG_BASE=folder,
            RABBITMQ_ENABLED_PLUGINS_FILE=folder / "plugins",
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+S 1 +sbwt none -start_epmd false",
        )

    def start_polled(self, **manager):
        """An unmodified Pulsar, whose files are under polled/."""
        folder = self._configure("polled", managers={"_default_": manager})
        server = f"[server:main]\nhost = 127.0.0.1\nport = {PULSAR_PORT}\n"
        (folder / "server.ini").write_text(f"{server}[app:main]\napp_config = app.yml\n")
        self._spawn("polled", BIN / "pulsar-serve", "server.ini")

    def start_queued(self, url, managers):
        """A Pulsar under our launcher, whose files are under queued/."""
        self._configure("queued", message_queue_url=url, managers=managers)
        self._spawn("queued", BIN / "lifecycle-pulsar", "main", "--app_conf_path", "app.yml")

    def _configure(self, name, **config):
        (folder := self.root / name).mkdir(parents=True)
        config |= {"tool_dependency_dir": "none", "conda_auto_init": False}
        config |= {"staging_directory": str(folder / "staging"), "persistence_directory": "state"}
        (folder / "app.yml").write_text(yaml.safe_dump(config))
        return folder

    def _spawn(self, name, *command, **more):
        (folder := self.root / name).mkdir(parents=True, exist_ok=True)
        slurm = {key: value for key, value in os.environ.items() if key == "SLURM_CONF"}
        env = {"LANG": "C.UTF-8", "HOME": folder, "PATH": self._path, **slurm, **more}
        with (folder / "log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._processes.append(
                subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **streams)
            )
