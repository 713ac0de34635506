"""`lifecycle check`: prove a policy before it is deployed."""

import re
from collections.abc import Iterator

import click
from attrs import evolve

from lifecycle import systems
from lifecycle.analysis.check import check_policy
from lifecycle.analysis.check.results import DOWN, Check, Kind
from lifecycle.analysis.check.walk import walk
from lifecycle.cli.options import SIZE, json_option, parsed_by
from lifecycle.config import load_located
from lifecycle.config.schema import schema_text
from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.units import Size
from lifecycle.core.values import member
from lifecycle.report.as_json import job_to_json
from lifecycle.report.check import show_behaviours, show_findings, show_walk
from lifecycle.report.check_json import check_to_json
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import json_line


def _ignorable(word: str) -> Kind:
    if (kind := member(Kind, word)).severity == "error":
        raise PolicyError(f"{quoted(word)} is an error. Only warnings and notes can be ignored.")
    return kind


@click.command()
@click.argument("policies", metavar="POLICY...", nargs=-1)
@click.option("--tool", metavar="ID", help="Check only the tool with this id.")
@click.option("--input-size", type=SIZE, metavar="SIZE", help="Check only inputs of this size.")
@click.option(
    "--fail",
    metavar="CAUSE,...",
    help="Walk one history: these failures, then a success. Also exit:STATUS, down:DESTINATION "
    "and none.",
)
@click.option(
    "--tpv",
    is_flag=True,
    help="The files are TPV's, in order, or a job_conf that names them. Follow each tool's "
    "resubmissions through the installed TPV. This runs the code in the files.",
)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--ignore",
    metavar="KIND",
    multiple=True,
    type=parsed_by(_ignorable),
    help="Leave out a kind of warning or note, such as unreached. May be repeated.",
)
@click.option("--quiet", "-q", is_flag=True, help="Print only the findings.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of a policy, for editors.")
@json_option
@click.pass_context
def check(
    ctx: click.Context,
    policies: tuple[str, ...],
    tool: str | None,
    input_size: Size | None,
    fail: str | None,
    tpv: bool,
    strict: bool,
    ignore: tuple[Kind, ...],
    quiet: bool,
    schema: bool,
    as_json: bool,
) -> None:
    """Explore every history that a policy, or a Galaxy job_conf, allows.

    Prints each tool's ladders and worst case, and then each fault with its line and the shortest
    history that shows it. The exit status is 1 if there is an error.

    \b
    Example:
      lifecycle check policy.toml --strict
      lifecycle check policy.toml --tool bwa --fail oom,oom,walltime
      lifecycle check --tpv tools.yml destinations.yml
    """
    if schema:
        if policies:
            ctx.fail("--schema takes no POLICY: the schema is the same for all.")
        click.echo(schema_text(), nl=False)
        return
    if not policies:
        ctx.fail("Name the POLICY to check. `lifecycle init` writes one.")
    out, failed = Terminal(), False
    if fail is not None:
        if tpv:
            ctx.fail("--fail walks a policy. With --tpv, --tool shows one tool's ladders.")
        for file in policies:
            _walk(out, file, tool or "", input_size, fail, as_json)
        return
    for file, result in _checked(policies, tool, input_size, tpv):
        result = evolve(result, findings=tuple(f for f in result.findings if f.kind not in ignore))
        passed = not (result.errors or (strict and result.warnings))
        failed |= not passed
        if as_json:
            click.echo(json_line(check_to_json(result, file, passed=passed)), nl=False)
            continue
        if not quiet:
            show_behaviours(out, result)
        show_findings(out, result, file)
    ctx.exit(int(failed))


def _checked(
    files: tuple[str, ...], tool: str | None, input_size: Size | None, tpv: bool
) -> Iterator[tuple[str, Check]]:
    if tpv:
        [system] = systems.offering("rule_checker")
        yield ", ".join(files), system.load("rule_checker")(files, tool=tool, input_size=input_size)
    else:
        yield from ((file, check_policy(file, tool=tool, input_size=input_size)) for file in files)


def _walk(
    out: Terminal, file: str, tool: str, input_size: Size | None, fail: str, as_json: bool
) -> None:
    policy = load_located(file).policy
    words = (word.strip() for word in re.split("[,\n]", fail))
    history = [word for word in words if word.lower() not in ("", "none")]
    try:
        log = walk(policy, tool, history, input_size)
    except PolicyError as error:
        raise click.BadParameter(str(error), param_hint="--fail") from None
    if as_json:
        click.echo(json_line(job_to_json(log)), nl=False)
    else:
        failures = sum(not word.lower().startswith(DOWN) for word in history)
        show_walk(out, log, unused=failures - len(log.job.attempts))
