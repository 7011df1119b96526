"""Times conversions of graphs of two sizes, ten times apart. Usage: scaling.py FOLDER

Exits with status 1 if a target is missed.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import models
from measuring import compare, show, verdict

ROUNDS = 5
TO_PYTORCH, TO_OPSET_11 = ["package"], ["model.onnx", "--opset", "11"]
GRAPHS: dict[str, tuple[Callable[[Path, int], Path], int, list[str]]] = {
    "nodes in a chain": (models.chain, 100_000, TO_PYTORCH),
    "named parallel branches": (models.branches, 40_000, TO_PYTORCH),
    "chained Ifs, to opset 11": (models.conditions, 40_000, TO_OPSET_11),
    "layers that are each an output": (models.outputs, 10_000, TO_PYTORCH),
}


def main(folder: Path) -> None:
    out = folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    met = []
    for title, (make, most, (name, *options)) in GRAPHS.items():
        print(title)
        commands: dict[str, list[str | Path]] = {
            f"{count:,}": ["nnferry", "convert", make(folder, count), "-o", out / name, *options]
            for count in (most // 10, most)
        }
        results = compare(commands, out, ROUNDS)
        small, large = results.values()
        for count, result in results.items():
            show(count, result, small)
        met.append(verdict("ten times the nodes in at most 12 times as long", large.seconds <= 12 * small.seconds))
    sys.exit(not all(met))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
