"""Files that are too large, too deep or that expand are refused before they cost anything."""

import time

import pytest

MIB = 2**20
DEEP = "nested more than 32 deep"
EXPANDS = "expand past the 4 MiB"


def levels(line, count=30):
    return "".join(line.format(n=n, m=n - 1) for n in range(1, count))


def job_conf(macros, body):
    return f"<job_conf><macros>{macros}</macros><destinations>{body}</destinations></job_conf>"


FILES = {
    "large TOML": ("a = 1\n" * MIB, "larger than the 4 MiB"),
    "large XML": ("<job_conf>" + "<a/>" * MIB, "larger than the 4 MiB"),
    "TOML arrays": ("a = " + "[" * MIB, DEEP),
    "TOML tables": ("a = " + "{a = " * 100_000, DEEP),
    "TOML dotted key": ("a." * 90 + "b = 1\n" + "a." * MIB + "a = 1", DEEP),
    "TOML header": ("[" + "a." * MIB + "a]", DEEP),
    "TOML number": ("a = " + "9" * MIB, "more than 300 digits"),
    "YAML flow": ("a: " + "[" * MIB, DEEP),
    "YAML block": ("- " * MIB, DEEP),
    "YAML aliases": ("a0: &a0 [x]\n" + levels("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n"), EXPANDS),
    "YAML merges": ("a0: &a0 {}\n" + levels("a{n}: &a{n} {{<<: [*a{m}, *a{m}]}}\n"), EXPANDS),
    "YAML alias chain": ("a0: &a0 []\n" + levels("a{n}: &a{n} [*a{m}]\n", 500), DEEP),
    "YAML cycle": ("a: &a [*a]", EXPANDS),
    "XML elements": ("<a>" * MIB, DEEP),
    "XML entities": (
        '<!DOCTYPE a [<!ENTITY e0 "x">'
        + levels('<!ENTITY e{n} "&e{m};&e{m};">')
        + "]><a>&e29;</a>",
        "declares an XML entity",
    ),
    "XML external entity": (
        '<!DOCTYPE a [<!ENTITY e SYSTEM "policy.toml">]><a>&e;</a>',
        "declares an XML entity",
    ),
    "XML tokens": (
        job_conf(levels('<token name="@{n}@">@{m}@@{m}@@{m}@</token>'), "@29@"),
        EXPANDS,
    ),
    "XML macros": (
        job_conf(
            '<xml name="0"><a/></xml>'
            + levels('<xml name="{n}"><expand macro="{m}"/><expand macro="{m}"/></xml>', 25),
            '<expand macro="24"/>',
        ),
        EXPANDS,
    ),
    "XML yields": (
        job_conf(
            '<xml name="m"><yield/><yield/></xml>', '<expand macro="m">' * 28 + "</expand>" * 28
        ),
        EXPANDS,
    ),
    "XML macro cycle": (
        job_conf('<xml name="m"><expand macro="m"/></xml>', '<expand macro="m"/>'),
        "Does a macro expand itself?",
    ),
    "XML import cycle": ("<a><macros><import>loop.xml</import></macros></a>", "import itself?"),
}


@pytest.mark.parametrize("name", FILES)
def test_excess_is_refused_at_once(refusal, tmp_path, name):
    (tmp_path / "loop.xml").write_text("<macros><import>loop.xml</import></macros>")
    text, words = FILES[name]
    began = time.process_time()
    message = refusal(text)
    assert words in message
    assert len(message) < 200
    assert time.process_time() - began < 5


def test_a_large_job_conf_below_the_limit_loads(load):
    macro = """<xml name="m" tokens="id,next"><destination id="@ID@" runner="local">
        <resubmit condition="memory_limit_reached" destination="@NEXT@"/></destination></xml>"""
    rungs = levels('<expand macro="m" id="d{n}" next="d{m}"/>', 1500)
    text = job_conf(macro, f'<destination id="d0" runner="local"/>{rungs}')
    policy = load(text.replace("<destinations>", '<destinations default="d1499">')).policy
    assert (len(policy.destinations), policy.limits.attempts) == (1500, 1000)
