"""For each finding, a policy that shows it, and the small edit that makes it go away."""

from typing import NamedTuple


class Twins(NamedTuple):
    kind: str
    text: str  # "# <-" marks the line of the finding
    edit: tuple[str, str]
    history: str | None
    says: str


DEFAULTS = '[defaults]\nmemory = "4GiB"\nwalltime = "1h"\n'

TWINS = {
    "a wait that expires, and no rule for it": Twins(
        "no-expiry-rule",
        """
        [destinations.busy]
        max_wait = "2h"  # <-
        [[rules]]
        cause = "unknown"
        retries = 1
        """,
        ("unknown", "aborted"),
        "aborted",
        "waits longer here fails",
    ),
    "a large input that fits nowhere": Twins(
        "no-destination",
        """
        [destinations.small]
        max = { memory = "8GiB" }
        [destinations.narrow]
        max = { cores = 1 }
        [tools.sort]  # <-
        cores = 2
        by_input = { memory_mib = "500 + input_mib" }
        [tools.other]
        memory = "9GiB"
        """,
        ("500 + input_mib", "min(500 + input_mib, 8192)"),
        "",
        "above its max.memory of 8 GiB",
    ),
    "a formula that fails for small inputs": Twins(
        "broken-expression",
        """
        [tools.sort]
        by_input = { memory_mib = "input_mib - 100" }  # <-
        """,
        ("- 100", "+ 100"),
        None,
        "gets the memory of an unknown size",
    ),
    "a runner in the wrong case": Twins(
        "runner-name",
        """
        [destinations.here]
        runner = "Local"  # <-
        """,
        ("Local", "local"),
        None,
        'Did you mean "local"?',
    ),
    "a tool fits nowhere": Twins(
        "no-destination",
        """
        [destinations.small]
        max = { memory = "8GiB" }
        [tools."big[0-9]*"]  # <-
        memory = "9GiB"
        """,
        ("9GiB", "8GiB"),
        "",
        "small: memory 9 GiB is above its max.memory of 8 GiB",
    ),
    "a rung above the limit": Twins(
        "impossible-rung",
        """
        [limits]
        memory = "32GiB"
        [[rules]]
        cause = "oom"
        memory = ["8GiB", "64GiB"]  # <-
        """,
        ("32GiB", "64GiB"),
        "oom,oom",
        "the rung 64 GiB is above limits.memory of 32 GiB, so it is cut to 32 GiB",
    ),
    "a rung above every destination": Twins(
        "impossible-rung",
        """
        [destinations.day]
        max = { walltime = "1day" }
        [[rules]]
        cause = "walltime"
        walltime = ["1day", "1week"]  # <-
        """,
        ('{ walltime = "1day" }', '{ walltime = "1week" }'),
        "walltime,walltime",
        "above the 1 day that the largest destination offers",
    ),
    "such a rung beyond the rule's retries": Twins(
        "impossible-rung",
        """
        [limits]
        memory = "32GiB"
        [[rules]]
        cause = "oom"
        retries = 1
        memory = ["8GiB", "64GiB"]  # <-
        """,
        ("64GiB", "32GiB"),
        None,
        "the rung 64 GiB is above limits.memory",
    ),
    "a rung that one tool cannot have": Twins(
        "cut-rung",
        """
        [destinations.gpu]
        reserved = true
        max = { walltime = "12h" }
        [destinations.cpu]
        [tools.fold]
        destination = "gpu"
        [[rules]]
        cause = "walltime"
        walltime = ["1day"]  # <-
        """,
        ("12h", "24h"),
        "walltime",
        "offered by no destination that fits the job, so it is cut to 12 h",
    ),
    "a to that is too small": Twins(
        "impossible-to",
        """
        [destinations.main]
        [destinations.spare]
        max = { memory = "6GiB" }
        [[rules]]
        cause = "oom"
        retries = 1
        memory = "x2"
        [[rules]]
        cause = "node_lost"
        retries = 1
        to = "spare"  # <-
        """,
        ("6GiB", "8GiB"),
        "oom,node_lost",
        'does not fit "spare": memory 8 GiB is above its max.memory of 6 GiB',
    ),
    "a to that growth does not reach": Twins(
        "impossible-to",
        """
        [destinations.main]
        max = { memory = "8GiB" }
        [destinations.big]
        min = { memory = "16GiB" }
        [tools.large]
        memory = "16GiB"
        [[rules]]
        cause = "oom"
        retries = 1
        memory = "x2"
        to = "big"  # <-
        """,
        ("x2", "x4"),
        "oom",
        "memory 8 GiB is below its min.memory of 16 GiB",
    ),
    "no on-demand node to fall back on": Twins(
        "dead-end",
        """
        [destinations.spot]
        preemptible = true
        [[rules]]  # <-
        cause = "preempted"
        retries = 1
        preemptible = "never"
        """,
        ("[[rules]]", "[destinations.steady]\n[[rules]]"),
        "preempted",
        "it grants a retry that no destination can take: spot: it is preemptible",
    ),
    "a template that runs out": Twins(
        "broken-template",
        """
        [destinations.main]
        env = { LEVEL = "{[1, 2][attempt - 1]}" }  # <-
        [[rules]]
        cause = "aborted"
        retries = 2
        """,
        ("[1, 2]", "[1, 2, 3]"),
        "aborted,aborted",
        "index out of range",
    ),
    "no bound on a rule": Twins(
        "endless",
        """
        [[rules]]  # <-
        cause = "aborted"
        when = "attempt > 0"
        """,
        ("> 0", "< 50"),
        "aborted",
        "would retry for ever, and only limits.attempts (10) ends that",
    ),
    "no cap on a factor": Twins(
        "endless",
        """
        [limits]
        cores = 8
        [[rules]]  # <-
        cause = "walltime"
        walltime = "x2"
        """,
        ("cores = 8", 'walltime = "1000days"'),
        "walltime",
        "would grow the request for ever",
    ),
    "no cap on a step": Twins(
        "endless",
        """
        [limits]
        cores = 8
        [[rules]]  # <-
        cause = "oom"
        memory = "+8GiB"
        """,
        ("cores = 8", 'memory = "1TiB"'),
        "oom",
        "would grow the request for ever",
    ),
    "a circle of two causes": Twins(
        "endless",
        """
        [destinations.a]
        rules = [{ cause = "node_lost", to = "b" }]  # <-
        [destinations.b]
        rules = [{ cause = "aborted", to = "a" }]
        """,
        ('to = "b"', 'to = "b", retries = 20'),
        "node_lost,aborted,node_lost",
        "by turns with destinations.b.rules[0], it would retry for ever",
    ),
    "a rule behind another": Twins(
        "unused-rule",
        """
        [[rules]]
        cause = "aborted"
        retries = 9
        [[rules]]  # <-
        cause = "aborted"
        retries = 1
        """,
        ("retries = 9", "retries = 8"),
        "aborted," * 9 + "aborted",
        "limits.attempts (10) ends the job first",
    ),
    "a condition that is never true": Twins(
        "unused-rule",
        """
        [[rules]]  # <-
        cause = "aborted"
        retries = 1
        when = "memory_mib > 4096"
        """,
        (">", ">="),
        "aborted",
        '"memory_mib > 4096", which is false',
    ),
    "nothing left to grow": Twins(
        "unused-rule",
        """
        [limits]
        memory = "4096MiB"
        [[rules]]  # <-
        cause = "oom"
        memory = "x2"
        """,
        ("4096MiB", "4097MiB"),
        "oom",
        "it cannot grow memory beyond 4 GiB, limits.memory",
    ),
    "the same memory again": Twins(
        "futile-retry",
        """
        [[rules]]  # <-
        cause = ["oom", "walltime"]
        retries = 1
        walltime = "x2"
        """,
        ("retries = 1", 'retries = 1\nmemory = "x2"'),
        "oom",
        "ran out of memory is run again with the same 4 GiB",
    ),
    "the same walltime somewhere else": Twins(
        "futile-retry",
        """
        [destinations.short]
        rules = [{ cause = "walltime", to = "long" }]  # <-
        [destinations.long]
        max = { walltime = "1week" }
        """,
        ("max =", "resources ="),
        "walltime",
        "ran out of walltime is run again with the same 1 h",
    ),
    "attempts that preemption uses up": Twins(
        "shared-attempts",
        """
        [[rules]]
        cause = "oom"
        when = "attempt <= 2"  # <-
        memory = "x2"
        [[rules]]
        cause = "preempted"
        retries = 1
        """,
        ("attempt <=", "retry <="),
        "oom,preempted,oom",
        "a failure by preempted uses up a retry",
    ),
    "a condition that cannot be evaluated": Twins(
        "broken-expression",
        """
        [tools.wide]
        cores = 8
        [[rules]]
        cause = "aborted"
        retries = 1
        when = "cores > 4"  # <-
        """,
        ("cores >", "(cores or 1) >"),
        "aborted",
        "cores is unset",
    ),
    "a delay that cannot be evaluated": Twins(
        "broken-expression",
        """
        [[rules]]
        cause = "aborted"
        retries = 3
        delay = "[10, 60][retry - 1]"  # <-
        """,
        ("retries = 3", "retries = 2"),
        "aborted,aborted,aborted",
        "no delay, since",
    ),
    "a reserved destination that nobody names": Twins(
        "unreached",
        """
        [destinations.main]
        [destinations.gpu]  # <-
        reserved = true
        tags = "cuda"
        [tools.fold]
        gpus = 1
        """,
        ("gpus = 1", 'requires = "cuda"'),
        None,
        "it is reserved",
    ),
    "a destination behind one that takes everything": Twins(
        "unreached",
        """
        [destinations.first]
        max = { memory = "8GiB" }
        [destinations.second]  # <-
        [[rules]]
        cause = "oom"
        retries = 1
        memory = "x2"
        """,
        ("retries = 1", "retries = 2"),
        None,
        "while the destinations before it are available",
    ),
    "spot nodes that stay idle": Twins(
        "idle-preemptible",
        """
        preemptible = "never"
        [destinations.spot]  # <-
        preemptible = true
        rules = [{ cause = "preempted", retries = 2 }]
        [destinations.steady]
        [tools.careful]
        preemptible = "never"
        """,
        ('"never"', '"either"'),
        None,
        'the job has preemptible = "never"',
    ),
    "spot nodes and no rule": Twins(
        "no-preemption-rule",
        """
        [destinations.spot]  # <-
        preemptible = true
        [[rules]]
        cause = "node_lost"
        retries = 2
        """,
        ('"node_lost"', '["node_lost", "preempted"]'),
        "preempted",
        "fail when they are preempted",
    ),
    "an hour for a missing file": Twins(
        "long-missing-wait",
        """
        [staging]
        missing = { retries = 60, delay = ["2s", "1min"] }  # <-
        """,
        ("60", "5"),
        "staging",
        "a job waits 59 min 2 s",
    ),
    "a mapper": Twins(
        "mapper",
        """
        [destinations.main]
        rules = [{ cause = "aborted", to = "clever" }]
        [destinations.clever]
        mapper = "sizer"  # <-
        """,
        ('mapper = "sizer"', 'runner = "slurm"'),
        "aborted",
        'mapper "sizer" chooses',
    ),
    "a condition on evidence": Twins(
        "evidence",
        """
        [[rules]]
        cause = "tool_error"
        retries = 1
        when = "exit_code == 75"  # <-
        """,
        ("exit_code == 75", "memory_mib > 75"),
        "exit:75",
        "taken both ways",
    ),
    "a delay from evidence": Twins(
        "evidence",
        """
        [[rules]]
        cause = "aborted"
        retries = 1
        delay = "seconds_running / 2"  # <-
        """,
        ("seconds_running", "walltime_minutes"),
        "aborted",
        "the total delay is not known",
    ),
    "a condition on the tool's id": Twins(
        "tool-id",
        """
        [[rules]]  # <-
        cause = "aborted"
        retries = 1
        when = "tool != 'bwa'"
        """,
        ("tool !=", "destination !="),
        None,
        "--tool",
    ),
    "a template that works on the tool's id": Twins(
        "tool-id",
        """
        [tools."toolshed*"]
        params = { account = "{tool.split('/')[2]}" }  # <-
        """,
        (".split('/')[2]", ""),
        None,
        "--tool",
    ),
    "entries that fit nowhere together": Twins(
        "overlap",
        """
        [destinations.long]
        max = { memory = "64GiB" }
        [destinations.large]
        max = { walltime = "1day" }
        [tools."shed/repos/iuc/*"]
        walltime = "3days"
        [tools."shed/repos/*/trinity/*"]  # <-
        memory = "200GiB"
        """,
        ("shed/repos/iuc", "other/repos/iuc"),
        "",
        'match "shed/repos/iuc/*" and "shed/repos/*/trinity/*", and then has a fault (no-dest',
    ),
    "entries whose rules clash": Twins(
        "overlap",
        """
        [destinations.main]
        [destinations.small]
        max = { memory = "8GiB" }
        [tools."bwa*"]
        rules = [{ cause = "oom", retries = 2, memory = "x2" }]
        [tools."*_mem"]
        rules = [{ cause = "node_lost", retries = 1, to = "small" }]  # <-
        """,
        ("8GiB", "16GiB"),
        "oom,oom,node_lost",
        'does not fit "small"',
    ),
    "a rung beyond the attempts": Twins(
        "impossible-rung",
        """
        [limits]
        attempts = 3
        [[rules]]
        cause = "oom"
        memory = ["8GiB", "16GiB", "32GiB"]  # <-
        """,
        ("= 3", "= 4"),
        "oom,oom,oom",
        "the rung 32 GiB is out of reach: limits.attempts (3) ends the job at 16 GiB",
    ),
    "a rung that only a large tool has the attempts for": Twins(
        "cut-rung",
        """
        [limits]
        attempts = 3
        [tools.large]
        memory = "8GiB"
        [[rules]]
        cause = "oom"
        memory = ["8GiB", "16GiB", "32GiB"]  # <-
        """,
        ("= 3", "= 4"),
        "oom,oom,oom",
        "the rung 32 GiB is out of reach",
    ),
    "spot nodes and a rule that comes too late": Twins(
        "no-preemption-rule",
        """
        [destinations.spot]  # <-
        preemptible = true
        [[rules]]
        cause = "preempted"
        when = "attempt > 1"
        retries = 2
        [[rules]]
        cause = "aborted"
        retries = 1
        """,
        ("> 1", "> 0"),
        "preempted",
        'first preemption: rules[0] needs "attempt > 1", which is false',
    ),
}
