"""Prints a hash of what every model in a folder gives on every route. A change that keeps behaviour keeps them all.

    python tools/fingerprints.py build/nnferry FOLDER OUT > hashes.txt

The results stay in OUT, so that two runs can be compared with `diff -r`.
"""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROUTES = {
    "torch": ["-o", "package"],
    "flat": ["-o", "package", "--flat"],
    "batch": ["-o", "package", "--dynamic-batch"],
    "onnx": ["-o", "model.onnx"],
    "simplify": ["-o", "model.onnx", "--simplify"],
    "fp16": ["-o", "model.onnx", "--fp16"],
    **{f"opset{opset}": ["-o", "model.onnx", "--opset", str(opset)] for opset in (9, 11, 13, 21)},
    "mxnet": ["-o", "model", "--to", "mxnet"],
}


def models_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        is_program = path.suffix == ".json" and any(key in path.read_bytes() for key in (b"base_code", b"arg_nodes"))
        if is_program or path.suffix in (".onnx", ".onnxtxt", ".pdmodel", ".tflite") or path.name == "__model__":
            yield path


def fingerprint(command: list[str | Path], out: Path) -> str:
    """Of the files that the command writes, and of what it prints."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    run = subprocess.run(command, cwd=out, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    (out / "printed.txt").write_bytes(run.stdout)
    digest = hashlib.sha256()
    for path in sorted(out.rglob("*")):
        if path.is_file():
            digest.update(path.read_bytes())
    return f"{digest.hexdigest()[:16]} {run.returncode}"


def main() -> None:
    program, folder, out = (Path(argument).resolve() for argument in sys.argv[1:])
    for model in models_in(folder):
        name = model.relative_to(folder)
        print(fingerprint([program, "inspect", model], out / name / "inspect"), name, "inspect")
        for route, options in ROUTES.items():
            print(fingerprint([program, "convert", model, *options], out / name / route), name, route)


if __name__ == "__main__":
    main()
