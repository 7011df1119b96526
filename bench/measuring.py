"""Times commands side by side, and prints how they compare."""

import shutil
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Measurement:
    seconds: float
    megabytes: float
    output: str


def measure(command: list[str | Path]) -> Measurement:
    # GNU time starts the command from a small process. Started from this one, it would inherit our peak memory.
    start = time.perf_counter()
    result = subprocess.run(["time", "-f", "%M", *command], capture_output=True, text=True, check=True)
    return Measurement(time.perf_counter() - start, int(result.stderr.split()[-1]) * 1024 / 1e6, result.stdout)


def compare(commands: dict[str, list[str | Path]], out: Path, rounds: int) -> dict[str, Measurement]:
    """The median time and the largest peak of each command. They take turns, so that all meet the same machine."""
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            out.mkdir()
            runs[name].append(measure(command))
            shutil.rmtree(out)
    return {
        name: Measurement(statistics.median(run.seconds for run in each), max(run.megabytes for run in each), "")
        for name, each in runs.items()
    }


def show(name: str, result: Measurement | str, base: Measurement) -> None:
    if isinstance(result, Measurement):
        result = f"{result.seconds:8.3f} s {result.seconds / base.seconds:8.1f}x {result.megabytes:7.0f} MB"
    print(f"  {name:32}{result}", flush=True)


def verdict(target: str, is_met: bool) -> bool:
    print(f"  {target}: {'met' if is_met else 'MISSED'}\n")
    return is_met
