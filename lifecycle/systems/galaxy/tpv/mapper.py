"""Asks the installed TPV where a job goes, with a job that has nothing but its earlier attempts.

This runs the code in TPV's files, and imports Galaxy.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from tpv.core.loader import TPVConfigLoader
from tpv.core.mapper import EntityToDestinationMapper
from tpv.core.util import load_yaml_from_url_or_path

from lifecycle.core.errors import PolicyError
from lifecycle.core.escaping import escaped
from lifecycle.core.units import Size

_DEFAULT_TOOL = "a tool that no entry matches"
_compiled = cache(re.compile)  # a site has more patterns than `re` keeps
_STATES = ("queued", "running", "resubmitted")


class MissingData(Exception):
    """A rule has asked for what only a running Galaxy knows."""


class RuleRefused(Exception):
    """A rule has failed the job on purpose, in these words."""


class TpvMapping(NamedTuple):
    destination: Any  # Galaxy's JobDestination; None if no destination takes the job
    memory_gb: float | None
    cores: float | None


class _Partial(SimpleNamespace):
    """Stands for one of Galaxy's objects, of which only the given attributes are known."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        is_input = name == "input_datasets"
        raise MissingData(
            "the job's inputs (try --input-size)" if is_input else f"{self._name}.{name}"
        )


class Mapper(EntityToDestinationMapper):  # type: ignore[misc]
    """Keeps TPV's amounts, which the destination that it returns need not show."""

    def __init__(
        self, sources: Sequence[str | Mapping[str, Any]], input_size: Size | None = None
    ) -> None:
        """Each of *sources* is a path, a URL or a table, and overrides those before it."""
        self.places: dict[str, tuple[str, int]] = {}  # the file and the line of each tool's entry
        self._inputs = {} if input_size is None else {"input_datasets": [_input(input_size)]}
        loader = None
        for source in sources:
            loader = self._load(source, loader)
        assert loader is not None
        # Pools count the jobs of a live site, in a server of their own.
        loader.config.pools, loader.config.global_config.resource_pool_store = {}, None
        super().__init__(loader)
        self.lookup_tool_regex = self._pattern
        self._entry = ""
        self._unmatched: Mapping[str, Any] | None = None  # the variables of a job that fits nowhere
        self._chosen: Any = None

    def _load(self, source: str | Mapping[str, Any], parent: Any) -> Any:
        name = source if isinstance(source, str) else "tpv_configs"
        try:
            table = load_yaml_from_url_or_path(source) if isinstance(source, str) else dict(source)
            if not isinstance(table, dict):
                raise ValueError("it holds no keys")
            if isinstance(source, str) and (tools := table.get("tools")):
                self.places |= {key: (source, at[0] + 1) for key, at in tools.lc.data.items()}
            return TPVConfigLoader(table, parent=parent)
        except Exception as error:
            why = getattr(error, "strerror", None) or " ".join(str(error).split())
            code = (
                f": {error.text.strip()}" if isinstance(error, SyntaxError) and error.text else ""
            )
            raise PolicyError(escaped(f"{name}: TPV cannot load it: {why}{code}")) from None

    def entries(self) -> list[str]:
        """Return the patterns of the tools, after "" for the defaults."""
        return ["", *(key for key, tool in self.config.tools.items() if not tool.abstract)]

    def ask(
        self, entry: str, attempt: int, via: str | None, params: Mapping[str, Any]
    ) -> TpvMapping:
        """Map a tool's job as Galaxy does once it has sent it back *via* a dynamic environment."""
        self._entry, self._unmatched = entry, None
        id = entry.replace("\\", "") or _DEFAULT_TOOL
        tool = _Partial(
            _name="tool",
            id=id,
            old_id=id.split("/")[-2] if "/repos/" in id else id,
            tool_type="default",
            dynamic_tool=None,
            resource_requirements=[],
        )
        job = _Partial(
            _name="job",
            id=1,
            tool_id=id,
            user=None,
            state="new" if attempt == 1 else "resubmitted",
            state_history=[
                _Partial(_name="state", state=s) for s in ("new", *_STATES * (attempt - 1))
            ],
            destination_id=via,
            destination_params=dict(params) if attempt > 1 else None,
            **self._inputs,
        )
        app, wrapper = _Partial(_name="app"), _Partial(_name="job_wrapper")
        try:
            destination = self.map_to_destination(app, tool, None, job, wrapper, {})
        except JobNotReadyException:
            raise MissingData("something that they make the job wait for") from None
        except AttributeError as error:
            if error.obj is None and error.name:
                raise MissingData(f"the {error.name} of a user or a workflow") from None
            raise
        except JobMappingException as error:
            if self._unmatched is None:
                raise RuleRefused(error.failure_message) from None
            return TpvMapping(
                None, *(_number(self._unmatched.get(name)) for name in ("mem", "cores"))
            )
        return TpvMapping(destination, _number(self._chosen.mem), _number(self._chosen.cores))

    def _pattern(self, key: str) -> Any:
        """Let an entry's pattern match the tool that is named after it, whatever its syntax."""
        return _compiled("" if key == self._entry else key)

    def match_and_rank_destinations(self, entity: Any, destinations: Any, context: Any) -> Any:
        ranked = super().match_and_rank_destinations(entity, destinations, context)
        self._unmatched = None if ranked else context
        return ranked

    def to_galaxy_destination(self, destination: Any) -> Any:
        self._chosen = destination
        return super().to_galaxy_destination(destination)


def _input(size: Size) -> Any:
    """A job's link to a dataset in a history, and that one's to the file."""
    file = _Partial(_name="dataset", id=1, file_size=size.bytes, get_size=lambda **_: size.bytes)
    return _Partial(_name="input", dataset=_Partial(_name="input", dataset=file))


def _number(amount: Any) -> float | None:
    return None if amount is None else float(amount)
