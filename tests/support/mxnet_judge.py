"""Holds conversions of MXNet checkpoints against MXNet 1.9.1, which is started once for a whole table of rows.

A row's code is an expression, after any statements that end in "; ". It gives a symbol or a list of them, and sees
`S` (mx.sym), `C` (its contrib), `I` (its internal operators), `G` (gluon), `mx`, `np`, the inputs `x`, `y`, `z` and
`u`, and `w(array)` for a stored weight. Weights that it leaves implicit are seeded. MXNet's answers are cached.
"""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import pytest
from frameworks import python_of
from support import assert_same, convert, floats, run_module, run_onnxruntime

import nnferry

WORKER = Path(__file__).with_name("mxnet_judge_worker.py")
CACHE = Path(sys.prefix).parent / "mxnet-answers"
_WORKER_SOURCE = WORKER.read_bytes()


def _feed(values, names):
    return {
        name: floats(*value, seed=i) if isinstance(value, tuple) else np.asarray(value)
        for i, (name, value) in enumerate(zip(names, values, strict=False))
    }


@dataclass
class Row:
    code: str
    inputs: list = ((2, 3, 4),)  #: Arrays, or shapes of seeded floats.
    again: list = None  #: Inputs of other sizes, for the conversions that leave sizes free.
    #: How the inputs are told: `fixed` gives their sizes, `free` their ranks, and `bare` nothing.
    forms: str = "fixed free"
    plain: bool = False  #: Judge with MXNet's own kernels, where oneDNN's are at fault.
    twin: str = None  #: Code that MXNet runs in place of what it cannot run on a CPU.
    tolerance: float = None
    files: tuple = ()  #: An existing symbol file and params file, in place of code.
    names: tuple = ("x", "y", "z", "u")
    root: Path = CACHE

    def __str__(self):
        return self.code[:90]

    @cached_property
    def feeds(self):
        return [_feed(values, self.names) for values in (self.inputs, self.again) if values is not None]

    @cached_property
    def folder(self):
        key = hashlib.sha256(_WORKER_SOURCE + repr((self.code, self.plain, self.twin)).encode())
        for path in self.files:
            key.update(Path(path).read_bytes())
        for name, value in (item for feed in self.feeds for item in feed.items()):
            key.update(repr((name, value.shape, value.dtype)).encode() + value.tobytes())
        return self.root / key.hexdigest()[:24]

    @property
    def symbol_file(self):
        return self.files[0] if self.files else self.folder / "model-symbol.json"

    def is_answered(self):
        return (self.folder / "done.json").exists()

    def answers(self):
        """The names of the inputs and of the outputs, and each list of inputs with MXNet's outputs for it."""
        error = self.folder / "error.txt"
        assert self.is_answered(), error.read_text() if error.exists() else "MXNet ended before it answered"
        names = json.loads((self.folder / "done.json").read_text())
        outputs = [list(np.load(self.folder / f"answer{i}.npz").values()) for i in range(len(self.feeds))]
        inputs = [[feed[name] for name in names["inputs"]] for feed in self.feeds]
        return names["inputs"], names["outputs"], list(zip(inputs, outputs, strict=True))


def mxnet_environment(plain=False):
    backend = {"MXNET_MKLDNN_ENABLED": "0", "MXNET_USE_MKLDNN_RNN": "0"} if plain else {}
    return (
        os.environ | backend | {"MXNET_SUBGRAPH_BACKEND": "NONE", "MXNET_SUBGRAPH_VERBOSE": "0", "OMP_NUM_THREADS": "1"}
    )


def judge(rows):
    """Has MXNet answer the rows that it has not answered yet."""
    rows[0].root.mkdir(parents=True, exist_ok=True)
    with open(rows[0].root / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for plain in (False, True):
            pending = [row for row in rows if row.plain == plain and not row.is_answered()]
            for row in pending:
                row.folder.mkdir(exist_ok=True)
                job = {"code": row.code, "twin": row.twin, "feeds": len(row.feeds), "files": list(map(str, row.files))}
                (row.folder / "job.json").write_text(json.dumps(job))
                for i, feed in enumerate(row.feeds):
                    np.savez(row.folder / f"feed{i}.npz", **feed)
            while pending:
                folders = "".join(f"{row.folder}\n" for row in pending)
                command = [python_of("mxnet"), WORKER]
                subprocess.run(command, input=folders, text=True, env=mxnet_environment(plain), check=False)
                # The first that is left made MXNet crash.
                pending = [row for row in pending if not (row.is_answered() or (row.folder / "error.txt").exists())][1:]


def input_specs(names, values, form):
    if form == "bare":
        return []
    return [
        f"{name}:{','.join(str(size) if form == 'fixed' else '?' for size in value.shape)}:{value.dtype}"
        for name, value in zip(names, values, strict=True)
    ]


def check_row(row, folder, **options):
    """Compares the row with MXNet in each of its forms, as ONNX and as PyTorch. Returns the last package."""
    input_names, output_names, runs = row.answers()
    for form in row.forms.split():
        specs = input_specs(input_names, runs[0][0], form)
        model = Path(folder, f"{form}.onnx")
        nnferry.export(row.symbol_file, model, inputs=specs, force=True, **options)
        graph = onnx.load(model, load_external_data=False).graph
        assert [each.name for each in graph.input] == input_names
        assert [each.name for each in graph.output] == output_names
        package = convert(row.symbol_file, folder, inputs=specs)
        module = package.load()
        for inputs, expected in runs[: 1 if form == "fixed" else None]:
            assert_same(run_onnxruntime(model, inputs), expected, row.tolerance)
            assert_same(run_module(module, inputs), expected, row.tolerance)
    return package


def table_test(rows):
    """A test that checks each of the rows."""
    is_judged = False

    @pytest.mark.parametrize("row", rows, ids=str)
    def test(row, tmp_path):
        nonlocal is_judged
        if not is_judged:
            is_judged = True
            judge(rows)
        check_row(row, tmp_path)

    return test
