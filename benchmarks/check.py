"""How long `lifecycle check` takes on a large site's policy, under the example's rules."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from lifecycle import Policy
from lifecycle.config import policy_to_toml

EXAMPLE = Path(__file__).parents[1] / "examples/policy.toml"
TARGET_SECONDS = 30


def large_policy(tools: int, requests: int, destinations: int) -> Policy:
    """Destinations go from small to large, so a large request is refused by most before it fits."""
    table = tomllib.loads(EXAMPLE.read_text())
    table["destinations"] = {
        f"partition{n}": {
            "runner": "slurm",
            "preemptible": n % 3 == 0 and n < destinations - 1,
            "max": {
                "memory": f"{1024 * (n + 1) // destinations}GiB",
                "walltime": "1day" if n % 2 == 0 and n < destinations - 1 else "1week",
            },
            "params": {"partition": f"partition{n}"},
        }
        for n in range(destinations)
    }
    table["tools"] = {
        f"toolshed/repos/owner/tool{n}/*": {
            "memory": f"{1024 + n % requests * 128 * 1024 // requests}MiB",
            "cores": 1 + n % requests % 16,
        }
        for n in range(tools)
    }
    return Policy(**table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, default=2_000)
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--destinations", type=int, default=50)
    sizes = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "policy.toml")
        file.write_text(policy_to_toml(large_policy(**sizes)))
        began = time.monotonic()
        command = [sys.executable, "-m", "lifecycle", "check", str(file)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        elapsed, used = time.monotonic() - began, os.times()
    cpu = used.children_user + used.children_system
    print(", ".join(f"{count:,} {name}" for name, count in sizes.items()))
    print(f"{printed.count('worst case:'):,} behaviours;{printed.rpartition(':')[2].rstrip()}")
    print(f"{cpu:.1f} s of CPU, {elapsed:.1f} s in all; the target is {TARGET_SECONDS} s")
    sys.exit("cut short" in printed or cpu >= TARGET_SECONDS)


if __name__ == "__main__":
    main()
