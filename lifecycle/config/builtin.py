"""The policy that holds when none is given, as `lifecycle init` writes it."""

import tomllib
from functools import cache

from lifecycle.core.policy import Policy

BUILTIN_TEXT = """\
# Where jobs go, what they first ask for, and what follows a failure.
# After an edit, run `lifecycle check` on this file.

[defaults]               # what a job asks for, unless it or its tool says otherwise
memory = "2GiB"
walltime = "1day"

[limits]                 # may also hold memory, walltime, cores and gpus
attempts = 10            # ends every job, whatever its rules say

[destinations.local]     # the first destination that fits is taken
runner = "local"

# [tools."trinity*"]     # a glob of tool ids
# memory = "32GiB"

# [[classify]]           # takes a tool's error for another cause
# stderr = "java.lang.OutOfMemoryError"
# cause = "oom"

# The first rule that applies wins. If none does, as after a tool's own error, the job fails.

[[rules]]
cause = "oom"
retries = 3
memory = "x2"            # or "+8GiB", or a ladder such as ["8GiB", "64GiB"]

[[rules]]
cause = "walltime"
retries = 2
walltime = "x2"

[[rules]]
cause = "preempted"
retries = 3

[[rules]]
cause = ["node_lost", "aborted", "unknown"]    # these share one budget
retries = 3
elsewhere = true                               # shuns the node that failed
delay = "10 * 3 ** (retry - 1)"                # in seconds: 10, 30, 90
"""


@cache
def builtin_policy() -> Policy:
    return Policy(**tomllib.loads(BUILTIN_TEXT))
