"""Converts Paddle models to ONNX beside paddle2onnx, in one run. Usage: paddle.py FOLDER

Paddle judges both. Times are CPU time, of the whole process for a conversion. NNFERRY_TEST_MODELS adds the published
models, and NNFERRY_FULL_SIZE=1 all the families of paddle.vision.models. Exits with status 1 if a target is missed.
"""

import json
import resource
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from measuring import verdict

ZOO = Path(__file__).parents[1] / "tests" / "support" / "paddle_zoo.py"
# Each format gets the last release that reads it itself. The second's default tool would download packages.
RIVALS = {"legacy": ["paddle2_rival"], "pir": ["paddle3_rival", "--optimize_tool", "None"]}
PROGRAMS = ("model.json", "model.pdmodel", "__model__")
TOLERANCE = 1e-3
RUN_SECONDS = 1.0


@dataclass
class Conversion:
    outcome: str  # `right`, `wrong`, `no file` or `no run`.
    seconds: float
    path: Path


def session_of(path: Path, optimises: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def is_same(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape:
        return False
    bound = TOLERANCE * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
    return bool(np.allclose(actual, expected, rtol=0, atol=bound))


def judge(path: Path, folder: Path) -> str:
    """Holds a file against Paddle's outputs, at both input sizes. The fused int8 kernels saturate on some CPUs."""
    try:
        session = session_of(path, optimises=False)
        results = [session.run(None, dict(np.load(folder / f"inputs_{index}.npz"))) for index in range(2)]
    except Exception:  # noqa: BLE001 - ONNX Runtime's errors have no base class of their own.
        return "no run"
    for index, outputs in enumerate(results):
        expected = list(np.load(folder / f"outputs_{index}.npz").values())
        if len(outputs) != len(expected) or not all(map(is_same, outputs, expected)):
            return "wrong"
    return "right"


def convert(command: list[str | Path], folder: Path, out: Path) -> Conversion:
    program = next(name for name in PROGRAMS if (folder / name).exists())
    flags: list[str | Path] = ["-m", folder, "-mf", program, "-s", out, "-ov", "17"]
    if program != "__model__":
        flags += ["-pf", "model.pdiparams"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([*command, *flags], capture_output=True, check=False, cwd=out.parent)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    is_written = result.returncode == 0 and out.exists() and out.stat().st_size > 0
    return Conversion(judge(out, folder) if is_written else "no file", seconds, out)


def run_time_ratio(ours: Path, theirs: Path, folder: Path) -> float:
    """The median ratio over pairs of runs. Two sessions of one file differ too, so each is loaded several times."""
    feed = dict(np.load(folder / "inputs_0.npz"))

    def timed(session: Any) -> float:
        start = time.thread_time()
        session.run(None, feed)
        return time.thread_time() - start

    ratios = []
    for order in [(ours, theirs), (theirs, ours)] * 2:
        sessions = {path: session_of(path) for path in order}
        pair = sum(map(timed, sessions.values()))
        for _ in range(max(4, int(RUN_SECONDS / 4 / pair))):
            seconds = {path: timed(session) for path, session in sessions.items()}
            ratios.append(seconds[ours] / seconds[theirs])
    return statistics.median(ratios)


def main(out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    models = json.loads(subprocess.run([sys.executable, ZOO], stdout=subprocess.PIPE, check=True).stdout)
    print(f"{'':36}{'nnferry':>18}{'paddle2onnx':>18}{'faster':>9}{'run time':>10}")
    outcomes, speedups, ratios = [], [], []
    for model in models:
        folder = Path(model["folder"])
        environment, *flags = RIVALS[model["format"]]
        rival = Path(sys.prefix).parent / environment / "bin" / "paddle2onnx"
        ours = convert(["nnferry", "paddle2onnx"], folder, out / "ours.onnx")
        theirs = convert([rival, *flags], folder, out / "theirs.onnx")
        outcomes.append((ours.outcome, theirs.outcome))
        line = f"{model['group']:7}{model['name']:22}{model['format']:7}"
        line += "".join(f"{each.outcome:>9}{each.seconds:7.3f} s" for each in (ours, theirs))
        if ours.outcome == theirs.outcome == "right":
            speedups.append(theirs.seconds / ours.seconds)
            ratios.append(run_time_ratio(ours.path, theirs.path, folder))
            line += f"{speedups[-1]:8.0f}x{ratios[-1]:10.2f}"
        print(line, flush=True)
        for each in ours, theirs:
            each.path.unlink(missing_ok=True)
    right, their_right = (column.count("right") for column in zip(*outcomes, strict=True))
    print(f"\nRight, of {len(models)}: nnferry {right}, paddle2onnx {their_right}")
    met = [verdict("all right", right == len(models))]
    print(f"Conversion is faster by {statistics.median(speedups):.0f} at the median, and {min(speedups):.0f} at least")
    met.append(verdict("at least 10 times faster on each", min(speedups) >= 10))
    print(
        f"ONNX Runtime takes {statistics.geometric_mean(ratios):.2f} of the time on average, {max(ratios):.2f} at most"
    )
    met.append(verdict("within 5% on each", max(ratios) <= 1.05))
    sys.exit(not all(met))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() / "paddle")
