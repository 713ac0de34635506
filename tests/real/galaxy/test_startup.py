"""What a handler checks as it starts, against Galaxy's classes and with no server."""

import inspect
import logging
from types import SimpleNamespace

import pytest
from galaxy.jobs import JobWrapper
from galaxy.jobs.job_destination import JobDestination
from galaxy.jobs.runners import AsynchronousJobRunner
from galaxy.jobs.runners.chronos import ChronosJobRunner
from galaxy.jobs.runners.condor import CondorJobRunner
from galaxy.jobs.runners.pulsar import PulsarKubernetesJobRunner, PulsarMQJobRunner
from galaxy.jobs.runners.tasks import TaskedJobRunner

from lifecycle import LifecycleError, PolicyError
from lifecycle.integrations.galaxy import LifecycleMixin, destinations, escalated, internals
from lifecycle.integrations.galaxy.settings import read_settings
from lifecycle.integrations.galaxy.site import Site
from tests.real.galaxy.server import documented

JOB_CONF = "runners: {cli: {load: cli}}\nexecution: {environments: {only: {runner: cli}}}\n"
RULE = {"rules_module": "lifecycle.integrations.galaxy", "function": "by_policy"}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "job_conf.yml").write_text(JOB_CONF)
    (tmp_path / "policy.toml").write_text(documented("policy.toml"))

    def make(**keys):
        return SimpleNamespace(
            config_dict=keys,
            config_dir=str(tmp_path),
            config_file=str(tmp_path / "galaxy.yml"),
            data_dir="/data",
            job_config_file=str(tmp_path / "job_conf.yml"),
            default_job_resubmission_condition="unknown_error",
            job_handler_monitor_sleep=1,
            track_jobs_in_database=True,
        )

    return make


def app_with(config, runners=("cli", "slurm"), **environments):
    return SimpleNamespace(
        config=config,
        job_config=SimpleNamespace(
            destinations={
                name: [JobDestination(id=name, runner="dynamic", params=params)]
                for name, params in environments.items()
            },
            runner_plugins=[{"id": name} for name in runners],
        ),
        job_manager=SimpleNamespace(
            job_handler=SimpleNamespace(
                dispatcher=SimpleNamespace(job_runners={}),
                job_queue=SimpleNamespace(job_wrapper=None),
            )
        ),
    )


def test_with_no_settings_it_observes_into_the_data_directory(config):
    settings = read_settings(config())
    assert (settings.store, settings.policy) == ("/data/lifecycle.db", None)


@pytest.mark.parametrize(
    ("given", "store"),
    [
        ("/srv/jobs.db", "/srv/jobs.db"),
        ("logs/jobs:1.db", "/data/logs/jobs:1.db"),
        ("postgresql://db/lifecycle", "postgresql://db/lifecycle"),
        ("postgresql+psycopg2:///galaxy?host=/run", "postgresql+psycopg2:///galaxy?host=/run"),
    ],
)
def test_a_store_is_a_url_or_is_under_the_data_directory(config, given, store):
    assert read_settings(config(lifecycle_store=given)).store == store


def test_the_job_conf_governs_with_galaxys_default_condition(config):
    [only] = read_settings(config(lifecycle_mode=" Govern ")).policy.destinations
    assert "node_lost" in only.rules[0].cause


def test_a_job_conf_inside_galaxy_yml_governs(config, tmp_path):
    inline = "".join(f"    {line}\n" for line in JOB_CONF.replace("only", "inline").splitlines())
    (tmp_path / "galaxy.yml").write_text(f"galaxy:\n  job_config:\n{inline}")
    policy = read_settings(config(lifecycle_mode="govern", job_config={})).policy
    assert [destination.id for destination in policy.destinations] == ["inline"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"lifecycle_mode": "goven"}, 'lifecycle_mode: "goven" is no mode. Did you mean "govern"?'),
        ({"lifecycle_mode": True}, "lifecycle_mode: True is not text"),
        ({"lifecycle_polcy": "x"}, 'no such key. Did you mean "lifecycle_policy"?'),
        ({"lifecycle": {"mode": "govern"}}, "lifecycle: there is no such key"),
        ({"lifecycle_store": "memory:"}, "forgets at a restart"),
        ({"lifecycle_store": "mysql://db/galaxy"}, "lifecycle_store: give a file's path, or"),
        ({"lifecycle_mode": "govern", "lifecycle_policy": "absent.toml"}, "absent.toml"),
    ],
)
def test_a_mistake_in_galaxy_yml_is_named(config, keys, words):
    with pytest.raises(PolicyError) as raised:
        read_settings(config(**keys))
    assert words in str(raised.value)


@pytest.mark.parametrize("keys", [{}, {"lifecycle_mode": "govern"}])
def test_our_rule_needs_a_policy(config, keys):
    with pytest.raises(
        PolicyError, match=r'"ours" leaves the choice .* set lifecycle_mode: govern'
    ):
        Site(app_with(config(**keys), ours=RULE))


def test_a_policy_must_name_the_job_confs_runners(config):
    settings = config(lifecycle_mode="govern", lifecycle_policy="policy.toml")
    with pytest.raises(PolicyError, match=r'"long" must name one of .* Did you mean "slurm_drmaa"'):
        Site(app_with(settings, runners=("cli", "slurm_drmaa")))


def test_a_name_that_galaxy_has_dropped_stops_the_start(config, monkeypatch):
    runner = SimpleNamespace(app=app_with(config()), runner_state_handlers={}, work_queue=None)
    internals.check(runner)
    monkeypatch.setattr(JobWrapper, "check_tool_output", lambda self, stderr, code: None)
    del runner.work_queue
    with pytest.raises(LifecycleError, match=r"lacks JobWrapper.check_tool_output.*work_queue"):
        internals.check(runner)


@pytest.mark.parametrize(
    ("base", "governed", "words"),
    [
        (ChronosJobRunner, False, "cannot be governed, and is only observed: it stores no id"),
        (PulsarKubernetesJobRunner, False, "cannot be governed"),
        (TaskedJobRunner, False, "cannot be governed"),
        (AsynchronousJobRunner, True, "is none of Galaxy's"),
        (CondorJobRunner, True, None),
        (PulsarMQJobRunner, True, None),
    ],
)
def test_the_start_names_a_runner_that_cannot_be_governed(config, caplog, base, governed, words):
    site = Site(app := app_with(config(lifecycle_mode="govern")))
    runner = object.__new__(type("Ours", (LifecycleMixin, base), {}))
    site.runners.append(runner)
    app.job_manager.job_handler.dispatcher.job_runners["ours"] = runner
    site.mode.connection.start = lambda *arguments: None
    caplog.clear()
    with caplog.at_level(logging.WARNING):
        site.start()
    assert (site.mode_for(runner) is site.mode) == governed
    assert f"The runner ours {words}" in caplog.text if words else not caplog.text


def test_the_documented_class_puts_the_mixin_first():
    module = {}
    exec(documented("site_runners.py"), module)
    assert module["Condor"].queue_job is LifecycleMixin.queue_job
    assert inspect.getmro(module["Condor"])[2] is CondorJobRunner


def test_a_mixin_that_would_do_nothing_is_refused():
    with pytest.raises(LifecycleError, match=r"class Late\(LifecycleMixin, CondorJobRunner\)"):
        type("Late", (CondorJobRunner, LifecycleMixin), {})


def test_a_destination_comes_back_from_the_log_as_galaxy_made_it():
    theirs = JobDestination(
        runner="cli",
        shell="/bin/zsh",
        params={"job_--mem": 1024, "mounts": [{"path": "/{scratch}"}], "unset": None},
        env=[{"file": "/etc/profile"}, {"name": "A", "value": "$B", "raw": True}],
    )
    back = destinations.to_galaxy(destinations.from_galaxy(theirs), {}, None)
    assert vars(back) == vars(theirs)


def test_a_computed_rule_with_a_mistake_does_not_keep_the_job_from_running(caplog):
    theirs = JobDestination(id="made", runner="cli", resubmit=[{"condition": "memory_reached"}])
    with caplog.at_level(logging.ERROR):
        assert destinations.from_galaxy(theirs).rules == ()
    assert "memory_reached" in caplog.text


def test_nothing_is_escalated_outside_a_retry():
    assert escalated(SimpleNamespace(id=1)) == (0, 0)
