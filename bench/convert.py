"""Times conversion beside `cp` and the peers, in one run. Usage: convert.py FOLDER

Exits with status 1 if a target is missed.
"""

import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import models

ROUNDS = 9
PEER_SECONDS = 60
# A peer's time leaves out its imports; ours is that of the whole process.
PEER_SCRIPT = """
import sys, time, onnx, {0}
start = time.perf_counter()
{1}
print(time.perf_counter() - start)
"""
PEERS = {
    "onnx2torch": "onnx2torch.convert(sys.argv[1])",
    "onnx2pytorch": "onnx2pytorch.ConvertModel(onnx.load(sys.argv[1]))",
}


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


def compare(commands: dict[str, list[str | Path]], out: Path) -> dict[str, Measurement]:
    """The median time and the largest peak of each command. They take turns, so that all meet the same machine."""
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            out.mkdir()
            runs[name].append(measure(command))
            shutil.rmtree(out)
    return {
        name: Measurement(statistics.median(run.seconds for run in each), max(run.megabytes for run in each), "")
        for name, each in runs.items()
    }


def run_peer(name: str, model: Path) -> Measurement | str:
    """A measurement, or why there is none."""
    script = PEER_SCRIPT.format(name, PEERS[name])
    try:
        result = measure(["timeout", str(PEER_SECONDS), sys.executable, "-W", "ignore", "-c", script, model])
    except subprocess.CalledProcessError as error:
        return f"over {PEER_SECONDS} s" if error.returncode == 124 else f"fails: {error.stderr.splitlines()[-3][:70]}"
    return Measurement(float(result.output.split()[-1]), result.megabytes, "")


def show(name: str, result: Measurement | str, base: Measurement) -> None:
    if isinstance(result, Measurement):
        result = f"{result.seconds:8.3f} s {result.seconds / base.seconds:8.1f}x {result.megabytes:7.0f} MB"
    print(f"  {name:32}{result}", flush=True)


def verdict(target: str, is_met: bool) -> bool:
    print(f"  {target}: {'met' if is_met else 'MISSED'}\n")
    return is_met


def bench_weights(bert: Path, out: Path) -> bool:
    print(f"BERT-base, {bert.stat().st_size / 1e6:.0f} MB")
    results = compare({"cp": ["cp", bert, out], "nnferry": ours(bert, out)}, out)
    for name, result in [*results.items(), *((peer, run_peer(peer, bert)) for peer in PEERS)]:
        show(name, result, results["cp"])
    is_fast = results["nnferry"].seconds <= 3 * results["cp"].seconds + 0.1
    return verdict("at most 3 times cp plus 0.1 s, and 150 MB", is_fast and results["nnferry"].megabytes <= 150)


def bench_nodes(chains: dict[str, Path], out: Path) -> bool:
    print("A chain of small layers")
    results = compare({size: ours(model, out) for size, model in chains.items()}, out)
    small, large = results.values()
    for size, model in chains.items():
        show(f"nnferry, {size} nodes", results[size], small)
        for peer in PEERS:
            show(f"{peer}, {size} nodes", run_peer(peer, model), small)
    return verdict("ten times the nodes in at most 14 times as long", large.seconds <= 14 * small.seconds)


def ours(model: Path, out: Path) -> list[str | Path]:
    return ["nnferry", "convert", model, "-o", out / "package"]


def main(folder: Path) -> None:
    out = folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    bert = models.bert_base(folder)
    chains = {f"{count:,}": models.chain(folder, count) for count in (10_000, 100_000)}
    sys.exit(not all([bench_weights(bert, out), bench_nodes(chains, out)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
