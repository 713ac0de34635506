import subprocess

import pytest
from pulsar.managers import stateful
from pulsar.managers.util import retry

from lifecycle import LifecycleError, PolicyError
from lifecycle.integrations.pulsar import host
from lifecycle.integrations.pulsar.options import staging_policy
from lifecycle.integrations.pulsar.redact import Redactor
from tests.real.hosts import BIN


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_retries": 100},
        {"max_retries": "7", "interval_start": "1", "interval_step": "10", "interval_max": "25"},
        {"max_retries": 5, "interval_start": 0.5, "interval_step": 0},
        {"max_retries": 40, "interval_start": 60, "interval_step": 7, "interval_max": 10},
    ],
)
def test_the_transfer_budget_is_the_one_that_pulsar_would_spend(monkeypatch, options):
    waits = []
    monkeypatch.setattr(retry, "sleep", waits.append)
    with pytest.raises(ZeroDivisionError):
        retry.RetryActionExecutor(**options).execute(lambda: 1 / 0)
    policy = staging_policy("m", {f"postprocess_action_{k}": v for k, v in options.items()})
    budget = policy.staging.transfer
    assert [budget.wait(n + 1).total_seconds() for n in range(budget.retries)] == waits
    assert policy.staging.transfer_in.retries == 0


@pytest.mark.parametrize(
    ("key", "value", "way_out"),
    [
        ("lifecycle_missing_retrys", 1, 'Did you mean "lifecycle_missing_retries"?'),
        ("lifecycle_missing_retries", -1, "Write a whole number"),
        ("lifecycle_missing_delay", 2, 'Write "2s"'),
        ("postprocess_action_max_retries", "many", "0 for no limit"),
        ("preprocess_action_interval_max", "1min", "number of seconds"),
    ],
)
def test_a_bad_option_is_named(key, value, way_out):
    with pytest.raises(PolicyError, match=f"^managers.gpu.{key}: ") as error:
        staging_policy("gpu", {key: value})
    assert way_out in str(error.value)


def test_the_launcher_ends_on_a_bad_option(tmp_path):
    (tmp_path / "app.yml").write_text("{conda_auto_init: false, manager: {lifecycle_stor: x}}")
    command = [BIN / "lifecycle-pulsar", "main", "--app_conf_path", "app.yml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert done.stderr.endswith('there is no such option. Did you mean "lifecycle_store"?\n')


def test_a_pulsar_that_has_changed_is_refused_with_the_supported_versions(monkeypatch):
    host.check()
    monkeypatch.setattr(stateful, "postprocess", lambda job_directory: True)
    with pytest.raises(LifecycleError, match=r"stateful\.postprocess\. Install pulsar-app 0\.16"):
        host.check()
    monkeypatch.delattr(stateful, "RetryActionExecutor")
    with pytest.raises(LifecycleError, match="RetryActionExecutor"):
        host.check()


@pytest.mark.parametrize(
    "text",
    [
        "Max retries exceeded with url: /api/jobs/1/files?job_key=SECRET&path=/a (Caused by x)",
        "for url: https://s3.example.org/b/k?X-Amz-Date=1&X-Amz-Signature=SECRET",
        "redirected to /login/%3Fjob_key%3DSECRET%26path",
        "https://pulsar:SECRET@galaxy.example.org/files",
    ],
)
def test_secrets_that_the_job_did_not_name_are_hidden_too(text):
    assert "SECRET" not in Redactor(None)(text)
    assert Redactor(None)(text)[:8] == text[:8]
