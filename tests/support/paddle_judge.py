"""Tables of small Paddle programs, which Paddle saves and runs, and which nnferry must then match.

    ROWS = [
        Row("F.softmax(x + y, axis=0)", floats(2, 3), floats(3)),
        Row("nn.Conv2D(3, 4, 3)(x)", floats(1, 3, 8, 8), free=(0, 2, 3), again=[floats(2, 3, 5, 9)]),
        Row("op('mul', dict(X=x, Y=weight(6, 2)), x_num_col_dims=1)", floats(4, 2, 3)),
    ]

    @pytest.mark.parametrize("case", cases(ROWS))
    def test_rows(case, tmp_path):
        case.check(tmp_path)

A row's code is Python whose last line is the result: a tensor, or nested lists of them. It runs in Paddle's static
mode, with the inputs as x, y, z, u, v and w, and with the names that `paddle_judge_worker.NAMES` lists. Paddle 2.6.2
saves it as `legacy` and 3.3.1 as `pir`. One process per release saves all collected rows that the cache lacks.
"""

import fcntl
import functools
import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import frameworks
import numpy as np
import pytest
from support import assert_same, convert, run_module, run_onnxruntime

import nnferry

RELEASES = {"legacy": "paddle2", "pir": "paddle3"}
INPUT_NAMES = "xyzuvw"
CACHE = Path(sys.prefix).parent / "paddle_rows"
WORKER = Path(__file__).with_name("paddle_judge_worker.py")
_collected = []
_failures = {}


class Row:
    """A program and its inputs.

    Args:
        free: The axes of x that are saved as -1; or those of each input, like `{"y": (0,)}`; or True for all.
        again: Other inputs for the same saved program.
        only: `legacy` or `pir`. Code that calls `op(` is legacy only, and code that calls `C.` is PIR only.
        pir: Other code for Paddle 3.
        script: Save it with `paddle.jit.save`, which turns Python's `if`, `while` and lists into operators.
        tolerance: A share of the largest expected value.
        refused: A pattern of the message with which nnferry must refuse it.
        like: For an operator that Paddle cannot run on a CPU: code that gives the same answers.
    """

    def __init__(
        self,
        code,
        *inputs,
        free=(),
        again=None,
        only=None,
        pir=None,
        script=False,
        tolerance=None,
        refused=None,
        like=None,
    ):
        self.code = {"legacy": textwrap.dedent(code).strip(), "pir": textwrap.dedent(pir or code).strip()}
        self.feeds = [[np.asarray(each) for each in feed] for feed in (inputs, again) if feed is not None]
        self.script, self.tolerance, self.refused, self.like = script, tolerance, refused, like
        named = dict(zip(INPUT_NAMES, self.feeds[0], strict=False))
        if free is True:
            free = {name: range(value.ndim) for name, value in named.items()}
        free = free if isinstance(free, dict) else {"x": free}
        self.shapes = {
            name: [-1 if axis in free.get(name, ()) else size for axis, size in enumerate(value.shape)]
            for name, value in named.items()
        }
        words = self.code["pir"].replace("(", "( ").replace("[", "[ ").split()
        if only is None and pir is None:
            only = "legacy" if "op(" in words else "pir" if any(word.startswith("C.") for word in words) else None
        self.formats = [only] if only else list(RELEASES)


def pack(array):
    """An array in a form that any release of numpy unpickles."""
    return array.dtype.str, array.shape, array.tobytes()


def unpack(dtype, shape, data):
    return np.frombuffer(data, dtype).reshape(shape).copy()


@functools.cache
def _fingerprint(format, worker):
    pins = Path(__file__).parents[2] / "requirements" / "frameworks" / f"{RELEASES[format]}.txt"
    return pins.read_bytes() + worker.read_bytes() + WORKER.read_bytes()


def folder_of(job, format, worker=WORKER):
    return CACHE / hashlib.sha256(_fingerprint(format, worker) + repr(job).encode()).hexdigest()[:24]


def _errors_of(command, environment, scratch):
    """Runs the worker, and ends it if it hangs: each job that it starts changes the folder."""
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment, cwd=scratch
    ) as process:
        while True:
            try:
                return process.communicate(timeout=10)[1]
            except subprocess.TimeoutExpired:
                if time.time() - os.path.getmtime(scratch) > 240:
                    process.kill()


def run_jobs(jobs, format, worker=WORKER):
    """Fills the folders that `jobs` maps to jobs. Where Paddle crashes, it goes on with the rest."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{format}.lock").open("w") as lock, tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while todo := [(str(folder), job) for folder, job in jobs.items() if not _is_settled(folder)]:
            Path(scratch, "jobs").write_bytes(pickle.dumps(todo))
            command = [frameworks.python_of(RELEASES[format]), worker, scratch]
            environment = os.environ | {"PYTHONPATH": "", "FLAGS_use_mkldnn": "0", "GLOG_minloglevel": "2"}
            environment["FLAGS_new_executor_serial_run"] = "1"  # Its threads can deadlock after an error.
            errors = _errors_of(command, environment, scratch)
            for report in Path(scratch).glob("*.failure"):
                _failures[CACHE / report.stem] = report.read_text() or f"Paddle crashed:\n{errors[-3000:]}"
                report.unlink()
            assert _is_settled(Path(todo[0][0])), f"Paddle did not start:\n{errors[-3000:]}"


def _is_settled(folder):
    return folder.exists() or folder in _failures


def answers_in(folder):
    """Paddle's outputs for each list of inputs."""
    if folder in _failures:
        pytest.fail(_failures[folder], pytrace=False)
    return [[unpack(*each) for each in outputs] for outputs in pickle.loads((folder / "answers").read_bytes())]


def check_model(path, feeds, answers, folder, opsets=(None,), tolerance=None, **options):
    """Converts to ONNX at each opset, and to PyTorch, and compares. Returns the package."""
    for opset in opsets:
        out = Path(folder, f"opset_{opset}.onnx")
        nnferry.export(path, out, opset=opset, force=True, **options)
        for inputs, expected in zip(feeds, answers, strict=True):
            assert_same(run_onnxruntime(out, inputs), expected, tolerance)
    package = convert(path, folder, **options)
    module = package.load()
    for inputs, expected in zip(feeds, answers, strict=True):
        assert_same(run_module(module, inputs), expected, tolerance)
    return package


@dataclass
class PaddleCase:
    """A row in one format."""

    row: Row
    format: str

    @functools.cached_property
    def job(self):
        feeds = [[pack(each) for each in feed] for feed in self.row.feeds]
        return {
            "code": self.row.code[self.format],
            "shapes": self.row.shapes,
            "feeds": feeds,
            "script": self.row.script,
            "like": self.row.like,
        }

    @functools.cached_property
    def folder(self):
        return folder_of(self.job, self.format)

    def answers(self):
        if not _is_settled(self.folder):
            waiting = [self, *(case for case in _collected if case.format == self.format)]
            run_jobs({case.folder: case.job for case in waiting}, self.format)
        return answers_in(self.folder)

    def path(self):
        """The saved program, with its weights beside it."""
        self.answers()
        return self.folder / ("model.json" if self.format == "pir" else "model.pdmodel")

    def check(self, folder, opsets=(None,), **options):
        """Compares it with Paddle, as ONNX and as PyTorch. Returns the package."""
        if self.row.refused:
            with pytest.raises(nnferry.Refusal, match=self.row.refused):
                nnferry.export(self.path(), Path(folder, "refused.onnx"), **options)
            return None
        return check_model(self.path(), self.row.feeds, self.answers(), folder, opsets, self.row.tolerance, **options)


def cases(rows):
    """The parameters of a test: each row in each of its formats."""
    made = [PaddleCase(row, format) for row in rows for format in row.formats]
    _collected.extend(made)
    return [
        pytest.param(each, id=f"{each.format}-{' '.join(each.row.code[each.format].split())[:90]}") for each in made
    ]
