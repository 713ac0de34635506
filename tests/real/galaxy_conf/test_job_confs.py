"""A job_conf means here what it means to Galaxy's JobConfiguration and resubmit handler."""

from importlib.resources import files
from random import Random

import pytest
from galaxy.jobs.runners.util.env import env_to_statement
from galaxy.util import xml_macros

from lifecycle.config import load_located, policy_to_toml
from lifecycle.config.source import Source
from lifecycle.systems.galaxy.job_conf.policy import galaxy_env
from lifecycle.systems.galaxy.job_conf.xml_file import read_xml
from tests.config.walk import JOB_CONFS, walk
from tests.real.galaxy_conf import generate, stock

SAMPLES = files("galaxy.config") / "sample"


def assert_same_destinations(policy, config):
    """Compare what a job would be given, so that templates and escapes are undone."""
    theirs = {each.id: each for named in config.destinations.values() for each in named}
    assert sorted(each.id for each in policy.destinations) == sorted(theirs)
    for declared in policy.destinations:
        expected = theirs[declared.id]
        assert declared.runner == expected.runner
        assert list(declared.tags) == [tag for tag in expected.tags or () if tag]
        assert declared.mapper == (declared.id if expected.runner == "dynamic" else None)
        if declared.mapper:
            continue
        (placed,) = walk(policy, [], start=declared.id).destinations
        params = dict(placed.params)
        params.pop("env", None)
        assert params.pop("shell", None) == expected.shell
        assert params == expected.params, declared.id
        statements = [env_to_statement(entry) for entry in galaxy_env(placed)]
        assert statements == [env_to_statement(entry) for entry in expected.env]


def compare_walks(policy, config, random, tools, count):
    """Return the lengths of the paths."""
    lengths = []
    for _ in range(count):
        causes = random.sample(sorted(stock.STATES), random.choice([1, 1, 2, 7]))
        failures = [f"{random.choice(causes)}:{random.choice([5, 90])}" for _ in range(60)]
        tool = random.choice(tools)
        path, delays, failed = stock.walk(config, failures, tool)
        ours, limit = walk(policy, failures, tool=tool), policy.limits.attempts
        assert ours.path == path[:limit], (tool, failures)
        assert ours.delays == pytest.approx(delays[:limit]), (tool, failures)
        assert ours.failed
        if len(path) > limit:
            assert len(set(path)) < len(path), "only a cycle may be cut short"
        else:
            assert failed
        lengths.append(len(path))
    return lengths


@pytest.mark.parametrize("spelling", ["yml", "xml"])
@pytest.mark.parametrize("seed", range(10))
def test_generated_job_confs_give_galaxys_paths_and_delays(tmp_path, seed, spelling):
    random, lengths = Random(f"{seed}{spelling}"), []
    file, converted = tmp_path / f"job_conf.{spelling}", tmp_path / "policy.toml"
    for _ in range(25):
        spell = generate.as_xml if spelling == "xml" else generate.as_yaml
        file.write_text(spell(generate.job_conf(random), random))
        default = generate.condition(random) if random.random() < 0.3 else None
        policy = load_located(file, default_condition=default).policy
        config = stock.configuration(file, default)
        assert_same_destinations(policy, config)
        lengths += compare_walks(policy, config, random, generate.TOOLS, 10)
        converted.write_text(policy_to_toml(policy))
        assert load_located(converted).policy == policy
    assert {1, 2, 3, 4, 61} <= set(lengths)


@pytest.mark.parametrize("name", ["slurm_ladder7.yml", "univa_walltime.xml"])
def test_site_job_confs_give_galaxys_paths_and_delays(name):
    policy, config = load_located(JOB_CONFS / name).policy, stock.configuration(JOB_CONFS / name)
    lengths = compare_walks(policy, config, Random(0), ["hog", "aligner", "assembler"], 100)
    assert max(lengths) > 2


@pytest.mark.parametrize(
    "file",
    [
        *(SAMPLES / f"job_conf.{end}" for end in ("xml.sample_basic", "xml.sample_advanced")),
        SAMPLES / "job_conf.sample.yml",
        *(JOB_CONFS / name for name in ("pbs_tags.xml", "lsf_dynamic.yml", "tpv_job_conf.yml")),
    ],
    ids=lambda file: file.name,
)
def test_destinations_are_galaxys(file):
    assert_same_destinations(load_located(file).policy, stock.configuration(file))


MACROS = {
    "nested tokens": """<macros><token name="@A@">a@B@</token><token name="@B@">b@C@</token>
        <token name="@C@">c</token></macros><x y="@A@">@B@<!-- note --> more</x>""",
    "named yields": """<macros><xml name="m"><a><yield name="n"/></a><b><yield/></b></xml></macros>
        <expand macro="m"><token name="n"><one/></token><two/><three/></expand>""",
    "an unfilled named yield": """<macros><xml name="m"><a><yield name="n"/></a></xml></macros>
        <expand macro="m"><two/></expand>""",
    "nested macros": """<macros><macro name="outer" token_size="1"><o><expand macro="inner"
        v="@SIZE@"><yield/></expand></o></macro><xml name="inner" tokens="v"><i v="@V@"><yield/></i>
        </xml></macros><expand macro="outer"><p s="@SIZE@"/></expand>
        <expand macro="outer" size="2"/>""",
    "another quote": """<macros><xml name="m" token_quote="__" tokens="v"><a __V__="__V__"/></xml>
        </macros><expand macro="m" v="w"/>""",
    "a later definition": """<macros><token name="@MEMORY@">late</token>
        <import>imported.xml</import></macros><a>@MEMORY@ @TIME@</a>""",
}


@pytest.mark.parametrize("name", MACROS)
def test_macros_expand_as_in_galaxy(tmp_path, name):
    tokens = '<token name="@MEMORY@">1G</token><token name="@TIME@">1h</token>'
    (tmp_path / "imported.xml").write_text(f"<macros>{tokens}</macros>")
    file = tmp_path / "job_conf.xml"
    file.write_text(f"<job_conf>{MACROS[name]}</job_conf>")

    def galaxys(element):
        children = [galaxys(child) for child in element if child.tag != "macros"]
        return element.tag, dict(element.attrib), element.text, children

    def ours(element):
        return element.tag, element.attributes, element.text, list(map(ours, element.children))

    assert ours(read_xml(Source.read(file))) == galaxys(xml_macros.load(file).getroot())
