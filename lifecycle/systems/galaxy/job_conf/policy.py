"""Turns Galaxy's job configuration into the table of a policy, keeping Galaxy's meaning."""

import glob
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lifecycle.config.source import Keys, Source
from lifecycle.core.errors import quoted
from lifecycle.core.policy import Destination
from lifecycle.core.templates import escape
from lifecycle.systems.galaxy.job_conf.findings import Findings
from lifecycle.systems.galaxy.job_conf.native import read_resources
from lifecycle.systems.galaxy.job_conf.resubmit import Resubmit, Routes, read_resubmits

_Table = Mapping[str, Any]

_SECTIONS = ("runners", "dynamic", "handling", "execution", "resources", "tools", "limits")
_NOT_PARAMS = ("id", "tags", "runner", "shell", "env", "resubmit", "params")
_ENVIRONMENTS = ("execution", "environments")
_DYNAMIC = ("dynamic", "dynamic_tpv")


def policy_table(conf: _Table, findings: Findings, default_condition: object) -> dict[str, Any]:
    return _JobConf(conf, findings, default_condition).table()


def environment_params(conf: _Table, findings: Findings) -> dict[str, _Table]:
    """Return the params of each environment, under its id and under its tags."""
    return _JobConf(conf, findings, None).params_by_name()


def galaxy_destination(
    *,
    id: str,
    runner: str | None,
    params: _Table | None = None,
    env: Sequence[_Table] | None = None,
    resubmit: Sequence[_Table] | None = None,
    tags: Sequence[str] | None = None,
) -> Destination:
    """Translate what a dynamic rule returned. Its text is not escaped: it is no template."""
    findings = Findings(Source(Path(f"destination {quoted(id)}"), ""))
    variables, order = _env(env, ("env",), findings)
    resubmits = list(read_resubmits(findings.tables(resubmit, ("resubmit",)), None, findings))
    findings.raise_mistakes()
    return Destination(
        id=id,
        runner=runner,
        resources=read_resources(params or {}).resources,
        params={**(params or {}), **({"env": order} if order else {})},
        env=variables,
        rules=[entry.rule for entry in resubmits],
        tags=tags or (),
    )


def galaxy_env(destination: Destination) -> list[dict[str, Any]]:
    """Return a placed destination's env as Galaxy's list."""
    left = dict(destination.env)
    entries = [dict(entry) for entry in destination.params.get("env", ())]
    for entry in entries:
        if entry.get("name") in left and "value" not in entry:
            entry["value"] = left.pop(entry["name"])
    return entries + [{"name": name, "value": value} for name, value in left.items()]


def _env(
    value: object, keys: Keys, findings: Findings
) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """Return the variables; and the whole list in order, if a table of them cannot say it all."""
    variables: dict[str, str] = {}
    order: list[dict[str, Any]] = []
    latest: dict[str, dict[str, Any]] = {}
    for place, entry in findings.tables(value, keys):
        findings.known_keys(entry, place, ("name", "value", "file", "execute", "raw"))
        raw = {"raw": True} if entry.get("raw") else {}
        if kind := next((kind for kind in ("file", "execute") if entry.get(kind)), None):
            order.append({kind: str(entry[kind]), **raw})
        elif not entry.get("name"):
            findings.mistake(place, "this names no variable, no file and no command.")
        else:
            name, text = str(entry["name"]), entry.get("value")
            if not isinstance(text, str) and (text is None or not raw):
                hint = "Give it one." if text is None else f'Write "{text}", in quotes.'
                findings.warn(place, f"Galaxy fails on a value that is not text. {hint}")
            if name in latest:
                latest[name]["value"] = variables.pop(name)
            latest[name] = {"name": name, **raw}
            order.append(latest[name])
            variables[name] = "" if text is None else str(text)
    return variables, order if any(entry.keys() != {"name"} for entry in order) else []


def as_templates(table: _Table) -> dict[str, Any]:
    return {key: escape(item) if isinstance(item, str) else item for key, item in table.items()}


class _JobConf:
    def __init__(self, conf: _Table, findings: Findings, default_condition: object) -> None:
        self._conf = conf
        self._findings = findings
        self._default_condition = default_condition
        self._runners = findings.table(conf.get("runners"), ("runners",))
        self._destinations: dict[str, dict[str, Any]] = {}
        self._resubmits: dict[str, list[Resubmit]] = {}
        self._unusable: dict[str, str] = {}  # why, by name
        self._first_member: dict[str, str] = {}
        self._members: Counter[str] = Counter()  # of each tag, until its first use has been noted

    def table(self) -> dict[str, Any]:
        findings = self._findings
        findings.known_keys(self._conf, (), _SECTIONS)
        execution = findings.table(self._conf.get("execution"), ("execution",))
        findings.known_keys(execution, ("execution",), ("default", "environments"))
        for name, keys, environment in self._environments(execution.get("environments")):
            self._add(name, keys, environment)
        self._index_names()
        for entries in self._resubmits.values():
            for entry in entries:
                self._check_name(entry.rule["to"], (*entry.keys, "environment"))
        routes = Routes(self._resubmits, self._first_member)
        routes.warn_of_cycles(findings)
        resources = {name: each.get("resources", {}) for name, each in self._destinations.items()}
        routes.warn_of_downhill(resources, findings)
        default = self._default(execution.get("default"))
        self._list_what_stays_with_galaxy()
        return {
            "defaults": {"destination": default},
            "limits": {"attempts": routes.attempts()},
            "destinations": self._destinations,
            "tools": self._tools(default),
        }

    def params_by_name(self) -> dict[str, _Table]:
        execution = self._findings.table(self._conf.get("execution"), ("execution",))
        return {
            name: self._params(environment, keys)
            for id, keys, environment in self._environments(execution.get("environments"))
            for name in (id, *self._tags(environment.get("tags"), keys))
        }

    def _environments(self, listed: object) -> Iterator[tuple[str, Keys, _Table]]:
        findings = self._findings
        if not isinstance(listed, list):
            for name, each in findings.table(listed, _ENVIRONMENTS).items():
                yield name, (*_ENVIRONMENTS, name), findings.table(each, (*_ENVIRONMENTS, name))
            return
        for keys, each in findings.tables(listed, _ENVIRONMENTS):
            if each.get("id") is None:
                findings.mistake(keys, 'the key "id" is missing.')
            else:
                name = str(each["id"])
                yield name, (*_ENVIRONMENTS, name) if findings.is_xml else keys, each

    def _add(self, name: str, keys: Keys, environment: _Table) -> None:
        findings = self._findings
        params = self._params(environment, keys)
        if not findings.boolean(params.pop("enabled", True), (*keys, "enabled")):
            self._unusable[name] = "is disabled. Enable it, or name another."
            return
        if environment.get("runner") is None:
            names = (name, *self._tags(environment.get("tags"), (*keys, "tags")))
            self._unusable |= dict.fromkeys(names, 'has no "runner", so no job can run there.')
            findings.omit(keys, f"{quoted(name)}, which has no runner and only carries tags")
            return
        if name in self._destinations:
            findings.warn(keys, f"{quoted(name)} is defined twice. The last definition is used.")
        findings.became(keys, "destinations", name)
        self._resubmits[name] = []
        read = self._dynamic if environment.get("runner") in _DYNAMIC else self._static
        self._destinations[name] = {
            **read(name, keys, environment, params),
            "tags": self._tags(environment.get("tags"), (*keys, "tags")),
            "reserved": True,
        }

    def _dynamic(self, name: str, keys: Keys, environment: _Table, params: _Table) -> _Table:
        """Its params configure the rule. In a policy they would become those of every answer."""
        for key in "env", "resubmit":
            if environment.get(key):
                problem = "Galaxy ignores these: it uses those of the destination that is returned."
                self._findings.warn((*keys, key), problem)
        rule = f"the rule {quoted(params['function'])}" if params.get("function") else "the rule"
        self._findings.omit(keys, f"{rule}, which the host runs as the mapper {quoted(name)}")
        return {"runner": "dynamic", "mapper": name}

    def _static(self, name: str, keys: Keys, environment: _Table, params: _Table) -> _Table:
        findings = self._findings
        runner = environment.get("runner")
        variables, order = _env(environment.get("env"), (*keys, "env"), findings)
        reading = read_resources(params, self._runner_class(runner, keys))
        for flag in reading.unread:
            findings.warn(keys, f"{flag} is no amount that we can read. It is passed on as it is.")
        entries = findings.tables(environment.get("resubmit"), (*keys, "resubmit"))
        if not entries and self._default_condition:
            place = ("default_job_resubmission_condition",)
            entries = [(place, {"condition": self._default_condition})]
        resubmits = self._resubmits[name] = list(read_resubmits(entries, name, findings))
        for number, entry in enumerate(resubmits):
            findings.became(entry.keys, "destinations", name, "rules", number)
        return {
            "runner": str(runner),
            "resources": reading.resources,
            "params": as_templates(params) | ({"env": order} if order else {}),
            "env": as_templates(variables),
            "rules": [entry.rule for entry in resubmits],
        }

    def _params(self, environment: _Table, keys: Keys) -> dict[str, Any]:
        findings = self._findings
        params = {key: item for key, item in environment.items() if key not in _NOT_PARAMS}
        if params.get("metrics") is not None:
            findings.omit((*keys, "metrics"), "its job metrics")
        if environment.get("params") is not None:
            for key in params.keys() - {"metrics"}:
                findings.warn((*keys, key), 'Galaxy ignores this key. Move it under "params".')
            keys = (*keys, "params")
            params = dict(findings.table(environment["params"], keys))
            if params.pop("env", None) is not None:
                findings.warn((*keys, "env"), 'Galaxy ignores this key. Move it out of "params".')
        for key in params.keys() & {"resubmits", "resubmission", "tag", "envs", "resubmit", "tags"}:
            findings.warn((*keys, key), "Galaxy takes this for a param, and does nothing with it.")
        for key, item in params.items():
            if isinstance(item, str) and "\xa0" in item:
                problem = "this has a no-break space, which separates no flags. Retype it."
                findings.warn((*keys, key), problem)
        if environment.get("shell"):
            params["shell"] = environment["shell"]
        return params

    def _runner_class(self, runner: object, keys: Keys) -> str:
        if str(runner) in self._runners:
            settings = self._runners[str(runner)]
            return str(settings.get("load", "")) if isinstance(settings, Mapping) else ""
        if runner != "tasks":
            hint = self._findings.hint(runner, self._runners)
            self._findings.warn((*keys, "runner"), f"there is no runner {quoted(runner)}. {hint}")
        return ""

    def _tags(self, value: object, keys: Keys) -> list[str]:
        if isinstance(value, list):
            return list(dict.fromkeys(map(str, value)))
        if value:
            self._findings.warn(keys, f"Galaxy takes each letter for a tag. Write [{value}].")
        return list(dict.fromkeys(str(value or "")))

    def _index_names(self) -> None:
        self._first_member = {name: name for name in self._destinations}
        for name, destination in self._destinations.items():
            for tag in destination["tags"]:
                if tag != name and tag in self._destinations:
                    problem = f"{quoted(tag)} is also an id, and now means that destination alone."
                    self._findings.warn((*_ENVIRONMENTS, name, "tags"), problem)
                self._first_member.setdefault(tag, name)
                self._members[tag] += 1

    def _check_name(self, name: str, keys: Keys) -> None:
        if name in self._first_member:
            if self._members.pop(name, 0) > 1 and name not in self._destinations:
                first = quoted(self._first_member[name])
                what = f"the random choice within {quoted(name)}; {first} is tried first"
                self._findings.omit(keys, what)
            return
        if name in self._unusable:
            self._findings.mistake(keys, f"{quoted(name)} {self._unusable[name]}")
        else:
            hint = self._findings.hint(name, self._first_member)
            problem = f"{quoted(name)} is neither a destination nor a tag."
            self._findings.mistake(keys, f"{problem} {hint}")

    def _default(self, value: object) -> str:
        keys = ("execution", "default")
        self._findings.became(keys, "defaults")
        if value is not None:
            self._check_name(str(value), keys)
            return str(value)
        if not self._first_member:
            self._findings.mistake(("execution",), "there is no destination.")
        elif len(self._first_member) > 1:
            self._findings.mistake(keys, "this is missing. Name a destination or a tag.")
        return next(iter(self._first_member), "")

    def _tools(self, default: str) -> dict[str, dict[str, str]]:
        findings = self._findings
        by_id: dict[str, list[tuple[Keys, _Table]]] = {}
        for keys, entry in findings.tables(self._conf.get("tools"), ("tools",)):
            if entry.get("id") is not None:
                by_id.setdefault(str(entry["id"]).lower().rstrip("/"), []).append((keys, entry))
            elif entry.get("class"):
                findings.omit(keys, f"the mapping of the tool class {quoted(entry['class'])}")
            else:
                findings.mistake(keys, 'the key "id" is missing.')
        tools = {}
        # Galaxy prefers the longest form of an id, and in a policy the last match wins.
        for tool in sorted(by_id, key=lambda tool: tool.count("/")):
            keys, entry = self._entry_in_use(by_id[tool])
            target = entry.get("environment", entry.get("destination"))
            if target is not None:
                self._check_name(str(target), (*keys, "environment"))
            if entry.get("handler"):
                findings.omit((*keys, "handler"), "the tool's handler")
            for pattern in _patterns(tool):
                tools[pattern] = {"destination": default if target is None else str(target)}
                findings.became(keys, "tools", pattern)
        return tools

    def _entry_in_use(self, entries: list[tuple[Keys, _Table]]) -> tuple[Keys, _Table]:
        known = ("id", "environment", "handler", "resources")

        def has_params(entry: _Table) -> bool:
            return bool(entry["params"] if "params" in entry else entry.keys() - known)

        used = next((each for each in entries if not has_params(each[1])), entries[0])
        for keys, entry in entries:
            if keys != used[0]:
                self._findings.warn(keys, "Galaxy ignores this: it uses the tool's other entry.")
            elif len(entries) == 1:
                rest = {key: None for key in entry if key not in ("destination", "params")}
                self._findings.known_keys(rest, keys, known)
        return used

    def _list_what_stays_with_galaxy(self) -> None:
        findings = self._findings
        for keys, limit in findings.tables(self._conf.get("limits"), ("limits",)):
            findings.omit(keys, f"the limit {quoted(limit.get('type'))}, which Galaxy enforces")
        for key, what in ("handling", "the handlers"), ("resources", "the users' resource forms"):
            if self._conf.get(key):
                findings.omit((key,), what)


def _patterns(tool: str) -> list[str]:
    """Return globs for the tools that Galaxy finds under this id.

    A Tool Shed tool, HOST/repos/OWNER/REPOSITORY/NAME/VERSION, is also found without its version,
    and by its NAME alone.
    """
    literal = glob.escape(tool)
    if "/" not in tool:
        return [literal, f"*/repos/*/*/{literal}/*"]
    lacks_version = tool.partition("/repos/")[2].count("/") == 2
    return [f"{literal}/*" if lacks_version else literal]
