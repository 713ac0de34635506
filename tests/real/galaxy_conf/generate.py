"""Conditions and static job_confs, drawn from a seeded Random."""

import copy
from xml.etree import ElementTree

import yaml

FLAGS = [
    "memory_limit_reached",
    "walltime_reached",
    "unknown_error",
    "tool_detected_failure",
    "tool_timelimit_reached",
    "any_failure",
    "any_potential_job_failure",
]
NUMBERS = ["attempt", "seconds_running", "seconds_since_queued"]
SHED = "shed.example.org/repos/iuc/bwa"
TOOLS = ["cat1", "Sort1", "bwa_mem", f"{SHED}/bwa_mem/0.7", f"{SHED}/bwa_mem/0.8", f"{SHED}/aln/1"]

# {e} is any expression, {n} a number and {s} a text. Together they cover Galaxy's grammar.
_FORMS = {
    "n": [
        *(f"({{n}} {operator} {{n}})" for operator in "+-*/%&|^"),
        *(f"{function}({{n}})" for function in ("abs", "int", "float", "round", "complex")),
        *("{n} + {n} * {n}", "({n}) ** 2", "2 ** attempt", "({n} << 3)", "~{n}", "pow({n}, 3)"),
        *("min({n}, {n})", "max([{n}, {n}])", "sum([{n}, {n}])", "divmod({n}, {n})[1]"),
        *("len({s})", "ord({s}[0])", "{s}.count({s})", "{s}.find({s})", "round({n}, 1)"),
        *("sorted([{n}, {n}])[0]", "[{n}, {n}, {n}][{n}]", "sum(range(attempt))"),
        "[{n}, {n}].index({n})",
    ],
    "s": [
        *(f"{function}({{n}})" for function in ("str", "hex", "bin", "oct")),
        *(f"{{s}}.{method}()" for method in ("upper", "lower", "strip", "title", "swapcase")),
        *("({s} + {s})", "({s} * 2)", "('%s!' % {n})", "{s}.replace({s}, {s})", "{s}.zfill(4)"),
        *("{s}.split(',')[0]", "{s}.join([{s}, {s}])", "chr(96 + attempt)", "'{{}}'.format({n})"),
        "''.join(reversed({s}))",
    ],
    "e": [
        *(f"{{n}} {operator} {{n}}" for operator in ("<", "<=", "==", "!=", ">", ">=")),
        *("{e} and {e}", "{e} or {e}", "({e} or {e}) and {e}", "not {e}", "not ({e})") * 2,
        *("{n} < {n} <= {n}", "{n} in [{n}, {n}]", "{n} not in range(3)", "{s} in {s}"),
        *("({e}) is True", "({e}) is not None", "{s} == {s}", "{s}.startswith({s})", "{n}", "{s}"),
        *("all([{e}, {e}])", "any([{e}, {e}])", "type({n}) == type({n})", "{s}.isdigit()"),
    ],
}
_LEAVES = {
    "n": [*NUMBERS, "attempt", "attempt", "unknown_error", "0", "1", "2", "3", "60", "0.5", "1e2"],
    "s": ["'a'", '"Ab, c"', "''", "'2'", "' x '"],
    "e": [*FLAGS, "True", "False", "None"],
}


class _Hole:
    """Draws a new expression each time that it is formatted."""

    def __init__(self, random, kind, depth):
        self.arguments = random, kind, depth

    def __format__(self, _):
        return expression(*self.arguments)


def expression(random, kind="e", depth=4):
    if depth == 0 or (depth < 4 and random.random() < 0.3):
        return random.choice(_LEAVES[kind])
    holes = {each: _Hole(random, each, depth - 1) for each in _FORMS}
    return random.choice(_FORMS[kind]).format(**holes)


def condition(random, depth=2):
    """Draw a condition such as sites write, which cannot fail."""
    if depth and random.random() < 0.5:
        form = random.choice(["{} and {}", "{} or {}", "({}) and not ({})"])
        return form.format(condition(random, depth - 1), condition(random, depth - 1))
    counted = f"attempt {random.choice(['<', '<=', '==', '>'])} {random.randint(1, 14)}"
    timed = f"{random.choice(NUMBERS[1:])} {random.choice('<>')} 60"
    return random.choice([*FLAGS, *FLAGS[:3], counted, counted, timed, "attempt % 2", "1"])


def job_conf(random):
    names = [f"d{number}" for number in range(random.randint(1, 14))]
    tags = {name: random.sample(["fast", "big"], random.choice([0, 0, 1, 2])) for name in names}
    targets = [*names, *(tag for name in names for tag in tags[name])]
    environments = {
        name: _environment(random, tags[name], [*targets, *names[index + 1 : index + 2] * 12])
        for index, name in enumerate(names)
    }
    ids = random.sample([*TOOLS, f"{SHED}/bwa_mem", f"{SHED}/aln/", "aln"], random.randint(0, 4))
    return {
        "runners": {"drmaa": {"load": "galaxy.jobs.runners.drmaa:DRMAAJobRunner"}},
        "execution": {"default": random.choice(targets), "environments": environments},
        "tools": [_without_none(id=id, environment=random.choice([*targets, None])) for id in ids],
    }


def _environment(random, tags, targets):
    delays = [None, None, "30", "attempt * 20", "2 ** attempt", "0", "seconds_running / 2", "1.5"]
    params = {
        "nativeSpecification": f"--mem={random.randint(1, 64)}G -t {random.randint(1, 9)}:00:00",
        "volumes": "$defaults,${HOME}/{x}:ro",
        "json": '{"a": {"b": "<&>"}}',
    }
    env = [
        {"name": "PATH", "value": "/opt/bin:${PATH}"},
        {"name": "PATH", "value": "{$PATH}"},
        {"name": "RAW", "value": "'a b'", "raw": True},
        {"file": "/etc/profile.d/modules.sh"},
        {"execute": "f() { module load java; }; f"},
    ]
    resubmit = [
        _without_none(
            condition=condition(random) if random.random() < 0.9 else None,
            environment=random.choice(targets) if random.random() < 0.8 else None,
            delay=random.choice(delays),
        )
        for _ in range(random.choice([0, 1, 2, 3, 4]))
    ]
    return {
        "runner": "drmaa",
        "tags": tags,
        "params": dict(random.sample(sorted(params.items()), random.randint(0, 3))),
        "env": random.sample(env, random.randint(0, 3)),
        "resubmit": resubmit,
    }


def _without_none(**keys):
    return {key: value for key, value in keys.items() if value is not None}


def as_yaml(conf, random):
    """Spell it with flat or nested params, and with a list or a mapping of environments."""
    conf = copy.deepcopy(conf)
    environments = conf["execution"]["environments"]
    for environment in environments.values():
        if random.random() < 0.5:
            environment.update(environment.pop("params"))
    if random.random() < 0.5:
        conf["execution"]["environments"] = [{"id": id, **e} for id, e in environments.items()]
    return yaml.safe_dump(conf, sort_keys=False, default_flow_style=random.choice([None, False]))


def as_xml(conf, random):
    """Spell it with some destinations made by a macro, and some targets by tokens."""
    add = ElementTree.SubElement
    root = ElementTree.Element("job_conf")
    macros = add(root, "macros")
    macro = add(macros, "xml", name="queue", tokens="id", token_tags="")
    add(add(macro, "destination", id="@ID@", runner="drmaa", tags="@TAGS@"), "yield")
    add(macros, "token", name="@FIRST@").text = "d0"
    add(add(root, "plugins"), "plugin", id="drmaa", type="runner", **conf["runners"]["drmaa"])
    destinations = add(root, "destinations", default=conf["execution"]["default"])
    for name, environment in conf["execution"]["environments"].items():
        tags = {"tags": ", ".join(environment["tags"])} if environment["tags"] else {}
        if random.random() < 0.5:
            element = add(destinations, "expand", macro="queue", id=name, **tags)
        else:
            element = add(destinations, "destination", id=name, runner="drmaa", **tags)
        for key, value in environment["params"].items():
            add(element, "param", id=key).text = value
        for entry in environment["env"]:
            add(element, "env", _attributes(entry)).text = entry.get("value")
        for entry in environment["resubmit"]:
            add(element, "resubmit", _attributes(entry))
    tools = add(root, "tools")
    for entry in conf["tools"]:
        add(tools, "tool", _attributes(entry))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def _attributes(entry):
    names = {"name": "id", "execute": "exec", "environment": "destination"}
    spelt = {names.get(key, key): str(value) for key, value in entry.items() if key != "value"}
    return {key: "@FIRST@" if value == "d0" else value for key, value in spelt.items()}
