"""Writes samples of random reads. Every tenth is large."""

import random
import sys
from pathlib import Path

Path("samples").mkdir()
for number in range(1, int(sys.argv[1]) + 1):
    bases = random.Random(number)
    count = 100 if number % 10 else 7_000
    reads = ("".join(bases.choices("ACGT", k=110)) + "\n" for _ in range(count))
    Path(f"samples/{number}.txt").write_text("".join(reads))
