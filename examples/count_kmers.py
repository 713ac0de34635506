"""Counts the 63-mers of a random genome. Its table takes about 190 MiB."""

import os
import random
import sys
from collections import Counter

K, LENGTH = 63, 1_300_000

print(f"counting, with {os.environ.get('LIFECYCLE_MEMORY_MIB', 'any')} MiB", file=sys.stderr)
genome = "".join(random.Random(1).choices("ACGT", k=LENGTH))
counts = Counter(genome[start : start + K] for start in range(LENGTH - K + 1))
with open(sys.argv[1], "w") as report:
    print(f"{len(counts):,} distinct {K}-mers", file=report)
