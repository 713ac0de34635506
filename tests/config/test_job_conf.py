"""The paths here are Galaxy's own. tests/real/galaxy_conf compares many more with its code."""

import pytest

from lifecycle import PolicyError, load_policy
from lifecycle.config import load_located, policy_to_toml
from lifecycle.systems.galaxy.job_conf.policy import galaxy_destination, galaxy_env
from tests.config.walk import JOB_CONFS, walk

LADDER, UNIVA, PBS = "slurm_ladder7.yml", "univa_walltime.xml", "pbs_tags.xml"


def yml(environments, rest=""):
    head = "runners: {r: {load: local}}\nexecution:\n  default: a\n  environments:\n"
    return head + "".join(f"    {line}\n" for line in environments.splitlines()) + rest


def xml(inside, rest=""):
    return f"""<job_conf><plugins><plugin id="r" type="runner" load="local"/></plugins>
<destinations><destination id="a" runner="r">{inside}</destination></destinations>
{rest}</job_conf>"""


@pytest.mark.parametrize(
    ("name", "tool", "failures", "path"),
    [
        (LADDER, "hog", "oom " * 7, "m2 m4 m8 m16 m32 m64 m128"),
        (LADDER, "hog", "oom oom oom unknown node_lost aborted", "m2 m4 m8 m16 m16 m16"),
        (LADDER, "assembler", "preempted oom walltime", "m16 m16 m32"),
        (LADDER, "hog", "tool_error", "m2"),
        (UNIVA, "hog", "walltime " * 3, "t10min t1day t1week"),
        (UNIVA, "aligner", "walltime oom oom", "t1day t1week t1week_big"),
        (UNIVA, "hog", "unknown:5 " * 3, "t10min t10min t10min"),
        (UNIVA, "hog", "unknown:120", "t10min"),
        (PBS, "hog", "tool_error tool_error", "east west"),
        (PBS, "hog", "oom tool_error oom", "east roomy_a last_resort"),
        (PBS, "hog", "rejected", "east"),
    ],
)
def test_a_job_takes_galaxys_path(name, tool, failures, path):
    walked = walk(load_policy(JOB_CONFS / name), failures.split(), tool=tool)
    assert (walked.path, walked.failed) == (path.split(), True)


@pytest.mark.parametrize("name", [LADDER, UNIVA, PBS, "lsf_dynamic.yml", "tpv_job_conf.yml"])
def test_a_converted_job_conf_is_the_same_policy(load, name):
    policy = load_policy(JOB_CONFS / name)
    assert load(policy_to_toml(policy)).policy == policy


def test_a_delay_that_begins_like_a_duration_survives_conversion(load):
    policy = load(yml("a: {runner: r, resubmit: [{delay: 0x10 * attempt}]}")).policy
    assert walk(load(policy_to_toml(policy)).policy, ["oom"] * 2).delays == [0, 16, 32]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", [LADDER, PBS])
def test_a_job_conf_saved_on_windows_reads_the_same(load, name, encoding):
    saved = ("\n" + (JOB_CONFS / name).read_text()).replace("\n", "\r\n").encode(encoding)
    assert load(saved, name).policy == load_policy(JOB_CONFS / name)


def test_no_param_or_delay_leaks_into_a_later_attempt(load):
    text = yml("""a: {runner: r, account: vip, resubmit: [{environment: b, delay: 600}]}
b: {runner: r, resubmit: [{environment: c}]}
c: {runner: r}""")
    walked = walk(load(text).policy, ["oom"] * 3)
    assert [each.params for each in walked.destinations] == [{"account": "vip"}, {}, {}]
    assert walked.delays == [0, 600, 0]


@pytest.mark.parametrize(("condition", "attempts"), [("any_failure", 10), ("attempt <= 25", 26)])
def test_a_cycle_ends_but_a_stated_count_is_not_cut_short(load, condition, attempts):
    policy = load(yml(f"a: {{runner: r, resubmit: [{{condition: {condition}}}]}}")).policy
    assert walk(policy, ["oom"] * 30).path == ["a"] * attempts


def test_the_default_condition_serves_destinations_with_no_entries():
    default = "unknown_error and attempt <= 2"
    policy = load_located(JOB_CONFS / LADDER, default_condition=default).policy
    assert walk(policy, ["unknown"] * 3, start="m128").path == ["m128"] * 3
    assert walk(policy, ["unknown"], start="m2").path == ["m2"]


def test_a_bad_default_condition_is_reported_once(refusal):
    message = refusal(yml("a: {runner: r}\nb: {runner: r}"), default_condition="any_failur")
    assert message.count("default_job_resubmission_condition") == 1


@pytest.mark.parametrize(
    "where",
    [
        "job_config_file: jobs.xml",
        "job_config_file: config/jobs.xml",
        "brand: Ours",
        "job_config: {}",
    ],
)
def test_a_galaxy_yml_brings_its_job_conf_and_default_condition(load, tmp_path, where):
    (tmp_path / "jobs.xml").write_text(xml(""))
    (tmp_path / "job_conf.yml").write_text(yml("a: {runner: r}"))
    where = where.replace("{}", "{execution: {environments: {a: {runner: r}}}}")
    text = f"galaxy:\n  default_job_resubmission_condition: attempt < 2\n  {where}\n"
    assert walk(load(text, "galaxy.yml").policy, ["oom"] * 3).path == ["a", "a"]


@pytest.mark.parametrize(
    ("tool", "destination"),
    [
        ("BWA", "b"),
        ("bwa_mem", "a"),
        ("shed/repos/iuc/old/bwa/1", "b"),
        ("shed/repos/iuc/bwa/other/1", "a"),
        ("shed/repos/iuc/bwa/bwa/1", "c"),
        ("shed/repos/iuc/bwa/bwa/2", "d"),
    ],
)
def test_the_longest_form_of_a_tools_id_wins(load, tool, destination):
    tools = """tools:
- {id: shed/repos/iuc/bwa/bwa/2, environment: d}
- {id: shed/repos/iuc/bwa/bwa, environment: c}
- {id: bwa, environment: b}"""
    text = yml("\n".join(f"{name}: {{runner: r}}" for name in "abcd"), tools)
    assert walk(load(text).policy, [], tool=tool).path == [destination]


def test_env_keeps_its_order_and_braces_stay_text(load):
    env = """<env id="A">{1}</env><env file="/f"/><env id="A" raw="true">${A}}</env>
        <env exec="f() { :; }"/><param id="json">{"a": {"b": 1}}</param>"""
    (placed,) = walk(load(xml(env)).policy, []).destinations
    assert placed.params["json"] == '{"a": {"b": 1}}'
    assert galaxy_env(placed) == [
        {"name": "A", "value": "{1}"},
        {"file": "/f"},
        {"name": "A", "value": "${A}}", "raw": True},
        {"execute": "f() { :; }"},
    ]


def test_a_param_from_the_environment_is_not_stored(load, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    policy = load(xml('<param id="token" from_environ="TOKEN">none</param>')).policy
    assert policy.destination("a").params["token"] == "${env:TOKEN}"


def test_a_dynamic_destination_is_a_mapper_whose_answer_brings_its_rules():
    def sized(job):
        memory = 4000 * 3 ** len(job.attempts)
        again = [{"condition": "memory_limit_reached", "environment": "sized"}]
        return galaxy_destination(
            id=f"lsf_{memory}",
            runner="cli",
            params={"job_plugin": "LSF", "job_memory": memory},
            resubmit=again if memory < 36000 else [],
        )

    policy = load_policy(JOB_CONFS / "lsf_dynamic.yml")
    walked = walk(policy, ["oom"] * 5, mappers={"sized": sized})
    assert walked.path == ["lsf_4000", "lsf_12000", "lsf_36000"]
    assert walked.destinations[-1].resources.memory.mib == 36000
    assert walked.destinations[-1].params == {"job_plugin": "LSF", "job_memory": 36000}


def test_a_mistake_in_what_a_dynamic_rule_returned_is_named():
    with pytest.raises(PolicyError, match=r'destination "d": resubmit\[0\].condition: .*attempt'):
        galaxy_destination(id="d", runner="r", resubmit=[{"condition": "atempt < 3"}])


@pytest.mark.parametrize(
    ("destination", "is_warning", "words"),
    [
        ("typo", False, 'Did you mean "memory_limit_reached"? (line 14)'),
        ("dangling", False, 'Did you mean "large"?'),
        ("bare_true", False, "True is not text"),
        ("bad_delay", False, "Galaxy takes seconds, with no unit"),
        ("disabled_target", False, '"retired" is disabled'),
        ("wrong_key", True, 'In YAML, write "environment"'),
        ("bare_false", True, "always applies"),
        ("shadowed", True, "never used"),
        ("ping", True, "stops after 10 attempts"),
        ("downhill", True, 'at 16 GiB goes to "small", which gives it 4 GiB'),
    ],
)
def test_one_load_reports_every_pitfall(refusal, destination, is_warning, words):
    lines = refusal((JOB_CONFS / "pitfalls.yml").read_text(), "job_conf.yml").splitlines()
    (line,) = (line for line in lines if f".{destination}." in line and words in line)
    assert line.startswith("warning: ") is is_warning


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (yml("a: {runner: r, params: {}, queue: q}"), 'Move it under "params"'),
        (yml("a: {runner: r, resubmits: []}"), "takes this for a param"),
        (yml("a: {runner: r, tags: big}"), "each letter for a tag"),
        (yml("a: {runner: r, job_time: 2:00:00}"), "as the number 7200"),
        (yml("a: {runner: r, env: [{name: N, value: 1}]}"), 'Write "1", in quotes'),
        (yml("a: {runner: r}\na: {runner: r}"), "Galaxy ignores the first"),
        (yml("a: {runner: slurm}"), 'there is no runner "slurm"'),
        (yml("a: {runner: dynamic, resubmit: [{}]}"), "uses those of the destination that is"),
        (yml("a: {runner: r, resubmit: [{condition: not any_failure}]}"), "never true"),
        (yml("a: {runner: r, nativeSpecification: --mem=lots}"), '"lots" is no amount'),
        (xml('<param id="nativeSpecification">-q\xa0long</param>'), "no-break space"),
        (yml("a: {runner: r}", "tool: []"), 'Did you mean "tools"?'),
        (yml("a: {runner: r}", "tools: [{id: t}, {id: T}]"), "the tool's other entry"),
        (xml('<resubmit condition="attempt == 1" environment="a"/>'), 'write "destination"'),
        (xml("<resubmits/>"), 'Did you mean "resubmit"?'),
        (xml("", "<destinations/>"), "ignores a second <destinations>"),
        (xml('<param id="p" from_environ="NOT_SET_ANYWHERE">1</param>'), "the default is used"),
    ],
)
def test_what_galaxy_passes_over_in_silence_is_a_warning(load, text, words):
    (warning,) = load(text).warnings
    assert words in warning
    assert "(line " in warning


@pytest.mark.parametrize("name", [LADDER, UNIVA, PBS, "tpv_job_conf.yml"])
def test_a_sound_job_conf_draws_no_warning(name):
    assert load_located(JOB_CONFS / name).warnings == ()


def test_an_environment_with_no_runner_only_carries_tags(load):
    located = load(yml("a: {runner: r}\nremote: {tags: [five_each]}"))
    assert [each.id for each in located.policy.destinations] == ["a"]
    assert located.warnings == ()
    assert '"remote", which has no runner' in located.omitted[0]


@pytest.mark.parametrize(
    "text",
    [
        "global: {default_inherits: base}\ntools: {base: {cores: 1}}",
        "tools: {bwa: {cores: 8, mem: cores * 4}}",
        "tools: {bwa: {mem: 3.8}}",
        "tools: {bwa: {rules: [{if: input_size > 1, cores: 8}]}}",
        "destinations: {slurm: {runner: slurm, max_accepted_mem: 64}}",
        "users: {}",
    ],
)
def test_a_tpv_file_is_named_with_what_to_do(refusal, text):
    assert "a key of TPV's" in (message := refusal(text, "tools.yml"))
    assert "lifecycle check --tpv" in message


def test_a_policy_is_not_taken_for_a_tpv_file(load, refusal):
    assert 'Did you mean "memory"?' in refusal("tools: {bwa: {mem: 4GiB}}", "policy.yml")
    policy = load("destinations: {a: {runner: local, params: {mem: 4, context: x}}}").policy
    assert policy.destinations[0].params["context"] == "x"


def test_without_tpv_its_check_says_where_to_run(cli, tmp_path):
    (tmp_path / "tools.yml").write_text("tools: {}")
    result = cli("check", "--tpv", "tools.yml")
    assert (result.returncode, "in Galaxy's virtualenv" in result.stderr) == (2, True)


def test_what_a_policy_cannot_hold_is_listed():
    omitted = [each.split("over: ")[1] for each in load_located(JOB_CONFS / PBS).omitted]
    assert omitted == [
        "the handlers. (line 9)",
        'the random choice within "everyday"; "east" is tried first. (line 14)',
        'the random choice within "roomy"; "roomy_a" is tried first. (line 18)',
        "the change of handler. (line 28)",
        "the change of handler. (line 32)",
        'the limit "destination_user_concurrent_jobs", which Galaxy enforces. (line 41)',
        'the limit "walltime", which Galaxy enforces. (line 42)',
        'the limit "output_size", which Galaxy enforces. (line 43)',
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (xml('<resubmit condition="attempt < 3"/>'), 'Write "<" as "&lt;"'),
        (xml('<resubmit destination="b"/>'), "destinations.a.resubmit[0].destination: "),
        (xml('<expand macro="m"/>'), 'there is no macro "m"'),
        (xml("", "<macros><import>no.xml</import></macros>"), "no.xml is not a file"),
        ("", "is empty"),
        ("<tool/>", "is not a job_conf"),
        (yml("a: {}"), 'default: "a" has no "runner"'),
        (yml("a: {runner: r, resubmit: {delay: 1}}"), "this is not a list"),
        ("execution: {environments: {a: {runner: r}, b: {runner: r}}}", "default: this is missing"),
        ("galaxy: {job_config_file: no.yml}", 'there is no file "no.yml"'),
    ],
)
def test_a_mistake_is_reported_at_load(refusal, text, words):
    assert words in refusal(text, "job_conf")
