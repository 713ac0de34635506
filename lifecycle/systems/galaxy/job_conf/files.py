"""The files that hold Galaxy's job configuration: job_conf.xml, job_conf.yml and galaxy.yml."""

import os.path
from collections.abc import Mapping
from typing import Any

from lifecycle.config.source import Source
from lifecycle.config.yaml_file import YamlFile
from lifecycle.core.errors import quoted
from lifecycle.systems.galaxy.job_conf.findings import Findings
from lifecycle.systems.galaxy.job_conf.from_xml import XmlJobConf
from lifecycle.systems.galaxy.job_conf.policy import environment_params, policy_table
from lifecycle.systems.galaxy.job_conf.xml_file import read_xml


def read_galaxy_file(
    source: Source, file: YamlFile | None, default_condition: str | None
) -> tuple[dict[str, Any], Findings]:
    """Return the table of a policy. *file* is the parsed *source*, unless that is XML."""
    if file and "galaxy" in file.top_keys():
        conf, findings, settings = _galaxy_yml(source, file)
        default_condition = default_condition or settings.get("default_job_resubmission_condition")
    else:
        conf, findings = _job_conf(source, file, {})
    table = policy_table(findings.table(conf, ()), findings, default_condition)
    findings.raise_mistakes()
    return table, findings


def read_environments(source: Source) -> dict[str, Mapping[str, Any]] | None:
    """Return the params under each id and tag of a job_conf, or None for any other YAML."""
    file = _unless_xml(source)
    if file and "galaxy" in file.top_keys():
        conf, findings, _ = _galaxy_yml(source, file)
    elif file is None or "execution" in file.top_keys():
        conf, findings = _job_conf(source, file, {})
    else:
        return None
    return environment_params(findings.table(conf, ()), findings)


def _unless_xml(source: Source) -> YamlFile | None:
    return None if source.text.lstrip().startswith("<") else YamlFile(source)


def _job_conf(
    source: Source, file: YamlFile | None, settings: Mapping[str, Any]
) -> tuple[object, Findings]:
    if file:
        conf, lines = file.read(host="Galaxy")
        return conf, Findings(source, dict(lines))
    root = read_xml(source)
    if not root.all("destinations"):
        problem = f"is not a job_conf: its <{root.tag}> has no <destinations>."
        raise source.error(problem, line=root.line)
    findings = Findings(source, is_xml=True)
    return XmlJobConf(findings, settings).read(root), findings


def _galaxy_yml(source: Source, file: YamlFile) -> tuple[object, Findings, Mapping[str, Any]]:
    document, lines = file.read(host="Galaxy")
    settings = document["galaxy"] if isinstance(document["galaxy"], dict) else {}
    if "job_config" in settings:
        inline = {k[2:]: line for k, line in lines.items() if k[:2] == ("galaxy", "job_config")}
        return settings["job_config"], Findings(source, inline), settings
    named = settings.get("job_config_file")
    names = ["job_conf.yml", "job_conf.xml"]
    if named:  # Galaxy still takes the older spelling, from the folder above its configuration
        names = [str(named), str(named).removeprefix("config/")]
    folder = source.path.parent
    if (path := next((folder / n for n in names if os.path.isfile(folder / n)), None)) is None:
        keys = ("galaxy", "job_config_file")
        raise source.error(f"there is no file {quoted(names[0])}.", keys, lines.get(keys))
    job_conf = Source.read(path)
    return *_job_conf(job_conf, _unless_xml(job_conf), settings), settings
