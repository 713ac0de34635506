import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifecycle.core.errors import PolicyError
from lifecycle.core.templates import check_template, escape, literal, render, resolve_env

VARIABLES = {"memory_mib": 6144, "cores": 4, "tool": "{cores}", "walltime_minutes": None}
BRACED = st.lists(st.sampled_from([*"{}$'\"\\a \n", "cores", "${", "env:"])).map("".join)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("-Xmx{round(memory_mib * 0.9)}m", "-Xmx5530m"),
        ("{memory_mib / 1024}G {memory_mib / 4096}G", "6G 1.5G"),
        ("{{{cores}}}", "{4}"),
        ("${TMPDIR:-${HOME}/{cores}}/{cores}", "${TMPDIR:-${HOME}/{cores}}/4"),
        ("${env:TOKEN}", "${env:TOKEN}"),
        ("{'}' * cores}", "}}}}"),
        ("{tool}", "{cores}"),
    ],
)
def test_rendering(template, text):
    check_template(template)
    assert render(template, VARIABLES) == text


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{memory_mb}", 'Did you mean "memory_mib"'),
        ("{exit_code}", "not known when a job is placed"),
        ("{cores", 'unmatched "{"'),
        ("cores}", 'unmatched "}"'),
        ("awk '{print $1}'", "for literal braces"),
        ("{cores}" * 101, "more than 100 expressions"),
    ],
    ids=lambda value: value[:20],
)
def test_refused_at_load(template, message):
    with pytest.raises(PolicyError, match=message):
        check_template(template)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{walltime_minutes}", "walltime_minutes is unset"),
        ("{walltime_minutes * 60}", "walltime_minutes is unset"),
        ("{1e308 * cores}", "gives inf"),
        ("{chr(0xD800)}", "cannot be passed to a job"),
    ],
)
def test_a_template_with_no_value_says_why(template, message):
    with pytest.raises(PolicyError, match=message):
        render(template, VARIABLES)


def test_the_environment_is_read_once_and_only_where_asked():
    environ = {"A": "${env:B}", "B": "b"}
    assert resolve_env("${env:A} ${B} ${X:-${env:B}}", environ) == "${env:B} ${B} ${X:-b}"
    with pytest.raises(PolicyError, match='"TOKEN" is not set'):
        resolve_env("${env:TOKEN}", environ)


@given(BRACED | st.text())
def test_escaped_text_renders_as_itself(text):
    assert render(escape(text), {}) == text


@given(BRACED)
def test_what_the_check_refuses_does_not_render(text):
    try:
        check_template(text)
    except PolicyError:
        with pytest.raises(PolicyError):
            render(text, VARIABLES)
    else:
        try:
            assert isinstance(render(text, VARIABLES), str)
        except PolicyError as error:
            assert "cannot be" in str(error)


@given(st.lists(st.sampled_from(["${env:", "A", "$", "{", "}", "${", "'", "{cores}"])).map("".join))
def test_a_literal_reaches_the_tool_as_it_is(text):
    assert resolve_env(render(literal(text), {}), {"A": "secret"}) == text
