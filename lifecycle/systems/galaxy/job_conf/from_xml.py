"""Turns a job_conf.xml into the shape of a job_conf.yml, as Galaxy does."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from lifecycle.config.source import Keys
from lifecycle.systems.galaxy.job_conf.findings import Findings
from lifecycle.systems.galaxy.job_conf.xml_file import Element

_SECTIONS = ("plugins", "handlers", "destinations", "resources", "tools", "limits")
_RESUBMIT = {
    "condition": "condition",
    "destination": "environment",
    "handler": "handler",
    "delay": "delay",
}


class XmlJobConf:
    def __init__(self, findings: Findings, settings: Mapping[str, Any]) -> None:
        self._findings = findings
        self._settings = settings

    def read(self, root: Element) -> dict[str, Any]:
        self._check(root, (), children=_SECTIONS)
        for tag in _SECTIONS:
            for repeat in root.all(tag)[1:]:
                self._findings.warn((), f"Galaxy ignores a second <{tag}>.", repeat.line)
        conf: dict[str, Any] = {
            "runners": {
                plugin.attributes["id"]: plugin.attributes
                for plugin in self._having(root.first("plugins"), "plugin", "id")
            },
            "execution": self._execution(root.first("destinations")),
            "tools": [
                self._tool(each, n) for n, each in enumerate(root.first("tools").all("tool"))
            ],
            "limits": [limit.attributes for limit in root.first("limits").all("limit")],
        }
        for number, limit in enumerate(root.first("limits").all("limit")):
            self._locate(("limits", number), limit)
        for key, tag in ("handling", "handlers"), ("resources", "resources"):
            if root.first(tag).children:
                conf[key] = True
                self._locate((key,), root.first(tag))
        return conf

    def _locate(self, keys: Keys, element: Element) -> None:
        if element.line:
            self._findings.lines[keys] = element.line

    def _check(
        self,
        element: Element,
        keys: Keys,
        attributes: tuple[str, ...] | None = None,
        children: tuple[str, ...] = (),
    ) -> None:
        for name in element.attributes:
            if attributes is not None and name not in attributes:
                swapped = name == "environment" and "destination" in attributes
                hint = (
                    'In XML, write "destination".'
                    if swapped
                    else self._findings.hint(name, attributes)
                )
                self._findings.warn(keys, f"Galaxy ignores {name}=. {hint}", element.line)
        for child in element.children:
            if child.tag not in children:
                hint = self._findings.hint(child.tag, children) if children else ""
                self._findings.warn(
                    keys, f"Galaxy ignores <{child.tag}>. {hint}".strip(), child.line
                )

    def _having(self, parent: Element, tag: str, *required: str) -> Iterator[Element]:
        for element in parent.all(tag):
            if missing := [name for name in required if name not in element.attributes]:
                problem = f"Galaxy ignores a <{tag}> with no {missing[0]}=."
                self._findings.warn((), problem, element.line)
            else:
                yield element

    def _execution(self, destinations: Element) -> dict[str, Any]:
        self._locate(("execution",), destinations)
        self._check(destinations, ("execution",), children=("destination",))
        attributes = destinations.attributes
        default = attributes.get("default")
        if "default_from_environ" in attributes:
            default = os.environ.get(attributes["default_from_environ"], default)
        elif "default_from_config" in attributes:
            default = self._settings.get(attributes["default_from_config"], default)
        listed = self._having(destinations, "destination", "id", "runner")
        return {
            "default": default or None,
            "environments": [self._destination(each) for each in listed],
        }

    def _destination(self, element: Element) -> dict[str, Any]:
        attributes = element.attributes
        keys = ("execution", "environments", attributes["id"])
        self._locate(keys, element)
        children = ("param", "env", "resubmit", "job_metrics")
        self._check(element, keys, ("id", "runner", "tags", "metrics"), children)
        if "metrics" in attributes or element.all("job_metrics"):
            self._findings.omit(keys, "its job metrics")
        params = self._params(element, keys)
        params.setdefault("docker_sudo", "true")
        return {
            "id": attributes["id"],
            "runner": attributes["runner"],
            "tags": [tag.strip() for tag in attributes.get("tags", "").split(",") if tag.strip()],
            "params": params,
            "env": [self._env(e, (*keys, "env", n)) for n, e in enumerate(element.all("env"))],
            "resubmit": [
                self._resubmit(each, (*keys, "resubmit", n))
                for n, each in enumerate(element.all("resubmit"))
            ],
        }

    def _params(self, parent: Element, keys: Keys) -> dict[str, Any]:
        params: dict[str, Any] = {}
        for param in self._having(parent, "param", "id"):
            name = param.attributes["id"]
            place = (*keys, "params", name)
            self._locate(place, param)
            if name in params:
                self._findings.warn(place, "is given twice, and Galaxy ignores the first.")
            params[name] = self._param(param, place)
        return params

    def _param(self, param: Element, keys: Keys) -> object:
        value: object = param.text
        if param.attributes["id"] in ("container", "container_override"):
            value = [_container(each) for each in param.all("container")]
        if (variable := param.attributes.get("from_environ")) is not None:
            if param.attributes["id"] == "enabled":
                return os.environ.get(variable, value)
            if variable in os.environ:
                return f"${{env:{variable}}}"  # it may be a secret, so its value is not stored
            self._findings.warn(keys, f"${variable} is not set here, so the default is used.")
        elif (setting := param.attributes.get("from_config")) is not None:
            if not self._settings:
                self._findings.omit(keys, f"its value from {setting} in galaxy.yml")
            return self._settings.get(setting, value)
        return value

    def _env(self, element: Element, keys: Keys) -> dict[str, Any]:
        self._locate(keys, element)
        self._check(element, keys, ("id", "file", "exec", "raw"))
        attributes = element.attributes
        return {
            "name": attributes.get("id"),
            "file": attributes.get("file"),
            "execute": attributes.get("exec"),
            "value": element.text,
            "raw": self._findings.boolean(attributes.get("raw", False), (*keys, "raw")),
        }

    def _resubmit(self, element: Element, keys: Keys) -> dict[str, Any]:
        self._locate(keys, element)
        self._check(element, keys, tuple(_RESUBMIT))
        return {key: element.attributes.get(name) for name, key in _RESUBMIT.items()}

    def _tool(self, element: Element, number: int) -> dict[str, Any]:
        keys = ("tools", number)
        self._locate(keys, element)
        names = ("id", "class", "destination", "handler", "resources")
        self._check(element, keys, names, ("param",))
        given = {name: value for name in names if (value := element.attributes.get(name))}
        return {**given, "params": self._params(element, keys)}


def _container(element: Element) -> dict[str, object]:
    attributes = element.attributes
    resolve = attributes.get("resolve_dependencies", "").lower()
    return {
        "identifier": (element.text or "").strip(),
        "type": attributes.get("type", "docker"),
        "resolve_dependencies": resolve in ("true", "yes", "on", "y", "t", "1"),
        "shell": attributes.get("shell", "/bin/sh"),
    }
