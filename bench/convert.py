"""Times conversion beside `cp` and the peers, in one run. Usage: convert.py FOLDER

Exits with status 1 if a target is missed.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import models
from measuring import Measurement, compare, measure, show, verdict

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


def run_peer(name: str, model: Path) -> Measurement | str:
    """A measurement, or why there is none."""
    script = PEER_SCRIPT.format(name, PEERS[name])
    try:
        result = measure(["timeout", str(PEER_SECONDS), sys.executable, "-W", "ignore", "-c", script, model])
    except subprocess.CalledProcessError as error:
        return f"over {PEER_SECONDS} s" if error.returncode == 124 else f"fails: {error.stderr.splitlines()[-3][:70]}"
    return Measurement(float(result.output.split()[-1]), result.megabytes, "")


def bench_weights(bert: Path, out: Path) -> bool:
    print(f"BERT-base, {bert.stat().st_size / 1e6:.0f} MB")
    results = compare({"cp": ["cp", bert, out], "nnferry": ours(bert, out)}, out, ROUNDS)
    for name, result in [*results.items(), *((peer, run_peer(peer, bert)) for peer in PEERS)]:
        show(name, result, results["cp"])
    is_fast = results["nnferry"].seconds <= 3 * results["cp"].seconds + 0.1
    return verdict("at most 3 times cp plus 0.1 s, and 150 MB", is_fast and results["nnferry"].megabytes <= 150)


def bench_peers(chain: Path, out: Path) -> None:
    print("A chain of 10,000 small nodes")
    (result,) = compare({"nnferry": ours(chain, out)}, out, ROUNDS).values()
    for name, each in [("nnferry", result), *((peer, run_peer(peer, chain)) for peer in PEERS)]:
        show(name, each, result)
    print()


def ours(model: Path, out: Path) -> list[str | Path]:
    return ["nnferry", "convert", model, "-o", out / "package"]


def main(folder: Path) -> None:
    out = folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    bert = models.bert_base(folder)
    bench_peers(models.chain(folder, 10_000), out)
    sys.exit(not bench_weights(bert, out))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
