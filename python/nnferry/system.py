"""All that the Python package knows of the operating system."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def exit_on_signals() -> None:
    """Lets a hang-up or a request to end clear up as an interruption does, unless it is ignored, as under nohup."""
    for number in [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGHUP, signal.SIGTERM]:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))


def kill_family(pid: int) -> None:
    """Ends a process that was started with `process_group=0`, and those that it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


@contextmanager
def limited_memory(pid: int, most_bytes: int) -> Iterator[None]:
    """For this long, an allocation fails if it takes the process that far beyond what it has. Only Linux can."""
    if sys.platform != "linux":
        yield
        return
    import resource

    held = int(re.findall(rb"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes())[0]) * 1024
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    bounds = [each for each in before if each != resource.RLIM_INFINITY]
    resource.prlimit(pid, resource.RLIMIT_DATA, (min([held + most_bytes, *bounds]), before[1]))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_DATA, before)
