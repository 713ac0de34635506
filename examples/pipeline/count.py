"""Counts one sample's distinct 21-mers. The memory that this takes grows with the sample."""

import os
from pathlib import Path

number = os.environ["LIFECYCLE_ARRAY_INDEX"]
reads = Path(f"trimmed/{number}.txt").read_text().split()
kmers = {read[start : start + 21] for read in reads for start in range(len(read) - 20)}
Path(f"counts/{number}.tsv").write_text(f"{number}\t{len(kmers)}\n")
