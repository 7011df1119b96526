"""Converts published TFLite models to ONNX beside tf2onnx, in one run. Usage: tflite.py FOLDER

The models are those in `zoo/tflite` beside NNFERRY_TEST_MODELS. LiteRT judges both results on three calls in a row.
Exits with status 1 if a target is missed.
"""

import importlib
import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measuring import Measurement, measure, verdict

from nnferry.judge import sessions

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
FILES = importlib.import_module("tflite_files")
RIVAL = Path(sys.prefix).parent / "tflite_rival" / "bin" / "python"


@dataclass
class Conversion:
    outcome: str  # `right`, `near`, `wrong`, `no run` or `no file`.
    cost: Measurement
    nodes: int = 0


def error_of(actual: Any, expected: Any) -> float:
    """As a share of the largest value. One level is no error."""
    gap = np.abs(actual.astype(np.float64) - expected).max() - (expected.dtype.kind != "f")
    return float(gap / max(np.abs(expected.astype(np.float64)).max(), 1e-30))


def judge(source: Path, out: Path) -> str:
    """In a deep quantized network, levels that fall the other way spread. Such a result is `near`: within a tenth."""
    litert = FILES.Judge(source.read_bytes())
    errors: list[float] = []
    states: list[Any] = []
    try:
        session = sessions.start(onnx.load(out), out.parent)
        names = [each.name for each in session.get_inputs()]
        for inputs in FILES.noise(litert, 3):
            expected = litert(inputs)
            states = states or list(FILES.first_states(session, inputs))
            actual = session.run(None, dict(zip(names, [*inputs, *states], strict=True)))
            states = actual[len(expected) :]
            errors += map(error_of, actual, expected)
    except Exception:  # noqa: BLE001 - ONNX Runtime's errors have no base class of their own.
        return "no run"
    return "right" if max(errors) < 1e-3 else "near" if max(errors) < 0.1 else "wrong"


def convert(command: list[str | Path], source: Path, out: Path) -> Conversion:
    out.unlink(missing_ok=True)
    try:
        cost = measure(command)
    except subprocess.CalledProcessError:
        return Conversion("no file", Measurement(0, 0, ""))
    return Conversion(judge(source, out), cost, len(onnx.load(out).graph.node))


def main(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    out, pairs = folder / "out.onnx", []
    print(f"{'':22}{'nnferry':>35}{'tf2onnx':>35}")
    for source in sorted(Path(os.environ["NNFERRY_TEST_MODELS"], "..", "zoo", "tflite").glob("*/*.tflite")):
        flags = ["--signature", "model_one"] * ("signatures" in source.parent.name)
        commands: list[list[str | Path]] = [
            ["nnferry", "convert", source, "-o", out, *flags],
            [RIVAL, "-m", "tf2onnx.convert", "--tflite", source, "--output", out, "--opset", "17"],
        ]
        pairs.append([convert(command, source, out) for command in commands])
        cells = (f"{c.outcome:>9}{c.cost.seconds:7.3f} s{c.cost.megabytes:5.0f} MB{c.nodes:9}" for c in pairs[-1])
        print(f"{source.parent.name:22}{''.join(cells)}", flush=True)
    for name, column in zip(("nnferry", "tf2onnx"), zip(*pairs, strict=True), strict=True):
        outcomes = [each.outcome for each in column]
        print(f"{name}: {', '.join(f'{outcomes.count(kind)} {kind}' for kind in dict.fromkeys(outcomes))}")
    both = [pair for pair in pairs if {each.outcome for each in pair} <= {"right", "near"}]
    faster = [theirs.cost.seconds / ours.cost.seconds for ours, theirs in both]
    lighter = [theirs.cost.megabytes / ours.cost.megabytes for ours, theirs in both]
    print(f"On the {len(both)} that both convert: {statistics.median(faster):.0f} times faster at the median, ", end="")
    print(f"{min(faster):.0f} at least; {statistics.median(lighter):.0f} times less memory")
    met = [verdict("at least 20 times faster on each", min(faster) >= 20)]
    print("Nodes:", *(sum(pair[side].nodes for pair in both) for side in (0, 1)))
    met.append(verdict("no more nodes in any", all(ours.nodes <= theirs.nodes for ours, theirs in both)))
    sys.exit(not all(met))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
