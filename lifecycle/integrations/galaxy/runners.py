"""Galaxy's own runners, with the mixin. Each has its original's name and settings."""

import logging
import shlex
import subprocess
import time
from functools import partial
from typing import Any

from galaxy.jobs.runners import cli, local, pulsar, slurm

from lifecycle.core.events import Ending, Stopped
from lifecycle.core.vocabulary import Cause
from lifecycle.integrations.galaxy import internals, sbatch
from lifecycle.integrations.galaxy.attempt import WatchedAttempt
from lifecycle.integrations.galaxy.governor import Governor, Refused
from lifecycle.integrations.galaxy.mixin import LifecycleMixin

log = logging.getLogger("lifecycle.galaxy")

_ASK_SECONDS = 60


class LocalJobRunner(LifecycleMixin, local.LocalJobRunner):
    pass


class SlurmJobRunner(LifecycleMixin, slurm.SlurmJobRunner):
    """Slurm through DRMAA."""

    def lifecycle_ending(self, job_wrapper: Any, run: WatchedAttempt) -> Ending | None:
        galaxys = super().lifecycle_ending(job_wrapper, run)
        accounted = _accounted(_ask_here, run)
        # This runner cancels a job itself when it gives up on it.
        return (
            galaxys if isinstance(accounted, Stopped) else sbatch.better_ending(galaxys, accounted)
        )


class PulsarRESTJobRunner(LifecycleMixin, pulsar.PulsarRESTJobRunner):
    pass


class PulsarMQJobRunner(LifecycleMixin, pulsar.PulsarMQJobRunner):
    pass


class PulsarEmbeddedJobRunner(LifecycleMixin, pulsar.PulsarEmbeddedJobRunner):
    pass


class ShellJobRunner(LifecycleMixin, cli.ShellJobRunner):
    """The CLI runner. With its Slurm plugin, a governed attempt cannot run twice."""

    def get_job_file(self, job_wrapper: Any, **kwds: Any) -> str:
        if token := self._token(job_wrapper):
            kwds["headers"] = sbatch.guarded(kwds["headers"], job_wrapper.working_directory, token)
        return str(super().get_job_file(job_wrapper, **kwds))

    def submit(
        self,
        shell: Any,
        job_interface: Any,
        job_file: str,
        galaxy_id_tag: str,
        retry: int = cli.MAX_SUBMIT_RETRY,
        timeout: float = 10,
    ) -> tuple[int, str]:
        """Try as often as Galaxy does, but look first: an sbatch that failed may have submitted."""
        wrapper = self._submitting.get(galaxy_id_tag)
        if not (token := wrapper and self._token(wrapper)):
            status, printed = super().submit(
                shell, job_interface, job_file, galaxy_id_tag, retry, timeout
            )
            return status, printed
        for left in range(retry, -1, -1):
            result = shell.execute(job_interface.submit(job_file))
            if result.returncode == 0 and result.stdout.strip():
                return 0, result.stdout
            # Galaxy's local shell loses the status of a command that ends quickly.
            last = left == 0 or result.returncode == 0
            if not last:
                time.sleep(timeout)
            if found := self._find(wrapper, token, withdraw=last):
                return 0, found
            if last:
                break
        raise Refused(result.stderr.strip() or "sbatch printed no job id")

    def finish_job(self, job_state: Any) -> None:
        wrapper = job_state.job_wrapper
        run = self._governed_on_slurm(wrapper)
        if (
            run
            and wrapper.get_state() not in internals.UNWANTED
            and sbatch.was_cut_short(
                job_state.exit_code_file, partial(_accounted, partial(self._ask, wrapper), run)
            )
        ):
            job_state.stop_job = False
            self.fail_job(job_state)
        else:
            super().finish_job(job_state)

    def lifecycle_find(self, job_wrapper: Any, token: str) -> str | None:
        return self._find(job_wrapper, token, withdraw=True) if _is_slurm(job_wrapper) else None

    def lifecycle_ending(self, job_wrapper: Any, run: WatchedAttempt) -> Ending | None:
        galaxys = super().lifecycle_ending(job_wrapper, run)
        if not _is_slurm(job_wrapper) or run.cause is Cause.REJECTED:
            return galaxys
        return sbatch.better_ending(galaxys, _accounted(partial(self._ask, job_wrapper), run))

    def _governed_on_slurm(self, wrapper: Any) -> WatchedAttempt | None:
        governed = isinstance(self._mode, Governor) and _is_slurm(wrapper)
        return self._mode.watched(wrapper) if governed else None

    def _token(self, wrapper: Any) -> str | None:
        run = self._governed_on_slurm(wrapper)
        return run.token if run else None

    def _find(self, wrapper: Any, token: str, *, withdraw: bool) -> str | None:
        ask = partial(self._ask, wrapper)
        if not wrapper.working_directory_exists():  # and so the token can no longer be claimed
            return sbatch.listed(ask, token)
        return sbatch.find(ask, wrapper.working_directory, token, withdraw=withdraw)

    def _ask(self, wrapper: Any, command: list[str]) -> str:
        try:
            params = self.parse_destination_params(wrapper.job_destination.params)
            return str(self.get_cli_plugins(*params)[0].execute(shlex.join(command)).stdout)
        except Exception:
            log.exception("(%s) Could not run %s", wrapper.job_id, command[0])
            return ""


def _ask_here(command: list[str]) -> str:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_ASK_SECONDS
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        log.error("Could not run %s: %s", command[0], error)
        return ""


def _accounted(ask: sbatch.Ask, run: WatchedAttempt) -> Ending | None:
    if run.external_id is None:
        return None
    return sbatch.accounted_ending(ask, run.external_id, run.attempt, run.job_stderr)


def _is_slurm(wrapper: Any) -> bool:
    return bool(wrapper.job_destination.params.get("job_plugin") == "Slurm")
