"""What a file needs, beyond its own fsync, to survive a power cut."""

import os
from pathlib import Path


def sync_directory(directory: Path) -> None:
    """Make the creation, renaming or removal of its files durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
