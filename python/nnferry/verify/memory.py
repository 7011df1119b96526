"""Keeps a guess at the inputs from taking the machine's memory."""

import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MOST_BYTES = 1 << 30


@contextmanager
def limited(pid: int) -> Iterator[None]:
    """For this long, an allocation fails if it takes the process more than `MOST_BYTES` beyond what it has now."""
    held = int(re.findall(rb"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes())[0]) * 1024
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    bounds = [each for each in before if each != resource.RLIM_INFINITY]
    resource.prlimit(pid, resource.RLIMIT_DATA, (min([held + MOST_BYTES, *bounds]), before[1]))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_DATA, before)
