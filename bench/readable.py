"""Measures the code and the names of networks at their real sizes. Usage: readable.py FOLDER [MODEL]...

Exits with status 1 if a target is missed.
"""

import importlib
import sys
from pathlib import Path

import numpy as np
from measuring import verdict

import nnferry
from nnferry.packages import import_package
from nnferry.values import to_numpy

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
support, zoo = importlib.import_module("support"), importlib.import_module("zoo")

MOST_LINES = {"bert": 250, "resnet50": 250}


def measure(name: str, folder: Path) -> bool:
    subject = zoo.build(name, full=True)
    wanted = zoo.exported_parameters(subject.module)
    inputs = to_numpy(subject.inputs(1, 5))
    expected = support.run_module(subject.module, inputs)[0]
    is_met = True
    for exporter in ("dynamo", "script"):  # Tracing leaves tensors in Swin that the dynamo exporter fails on.
        path = folder / f"readable_{name}_{exporter}.onnx"
        if not path.exists():
            zoo.export(subject, path.with_suffix(".partial"), exporter == "dynamo")
            path.with_suffix(".partial").rename(path)
        nnferry.export(path, path.with_suffix(""), force=True)
        package = import_package(path.with_suffix(""))
        support.assert_is_formatted(package)
        module = package.load()
        found = len(wanted.items() & zoo.exported_parameters(module).items())
        lines = support.source_of(package).count("\n")
        error = np.abs(support.run_module(module, inputs)[0] - expected).max() / np.abs(expected).max()
        print(
            f"  {name:13}{exporter:8}{lines:4} lines  {found:3} of {len(wanted):3} parameters  error {error:.0e}",
            flush=True,
        )
        is_met = is_met and error < 1e-3 and found >= 0.95 * len(wanted) and lines <= MOST_LINES.get(name, lines)
    return is_met


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    results = [measure(name, folder) for name in names or zoo.SUBJECTS]
    sys.exit(not verdict("the same results, 95% of the names, and at most 250 lines for BERT and ResNet", all(results)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
