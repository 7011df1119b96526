"""`nnferry cases run`."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import floats, parse, run_command

from nnferry.cases import layout, running

MOODY_BACKEND = """
import os, signal, time
import numpy as np

class Prepared:
    def __init__(self, op):
        self.op = op

    def run(self, inputs):
        print("chatter")
        if self.op == "Ceil":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.op == "Cos":
            time.sleep(600)
        if self.op == "Erf":
            raise IndexError("oops")
        return [np.negative(inputs[0])]

def prepare(model, device):
    if model.graph.node[0].op_type == "Exp":
        raise RuntimeError("no Exp here")
    return Prepared(model.graph.node[0].op_type)
"""


def write(folder, op, answer=np.negative, **notes):
    x = floats(3)
    model = parse(f"g (float[3] x) => (float[3] y) {{ y = {op}(x) }}")
    layout.write_case(layout.StoredCase(model, [([x], [answer(x)])], notes), folder)


def test_a_backend_may_crash_hang_refuse_or_be_wrong(tmp_path):
    (tmp_path / "moody.py").write_text(MOODY_BACKEND)
    for op in ("Ceil", "Cos", "Erf", "Exp", "Neg"):
        write(tmp_path / f"test_{op}", op)
    write(tmp_path / "test_abs", "Abs", np.abs)
    result = run_command("cases", "run", tmp_path, "--backend", "moody", "--timeout", 5, "--json", cwd=tmp_path)
    assert result.returncode == 1
    report = json.loads(result.stdout)
    assert {each["operator"]: (each["status"], each["reason"][:18]) for each in report["cases"]} == {
        "Abs": ("wrong", "output 0 differs i"),
        "Ceil": ("crashed", "the process ended:"),
        "Cos": ("crashed", "no answer within 5"),
        "Erf": ("crashed", "IndexError: oops"),
        "Exp": ("refused", "RuntimeError: no E"),
        "Neg": ("pass", ""),
    }
    assert report["total"] == {"pass": 1, "refused": 1, "wrong": 1, "crashed": 3, "unreadable": 0}
    assert "test_abs: wrong" in result.stderr

    result = run_command("cases", "run", tmp_path, "--backend", tmp_path / "moody.py", "--op", "Neg", "--op", "Exp")
    assert result.returncode == 0
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["operator", "pass", "refused", "wrong", "crashed"],
        ["Exp", "0", "1", "0", "0"],
        ["Neg", "1", "0", "0", "0"],
        ["total", "1", "1", "0", "0"],
    ]


def test_tolerances_and_damaged_cases(tmp_path):
    write(tmp_path / "a_loose", "Neg", lambda x: -1.01 * x, rtol=0.1)
    write(tmp_path / "b_tight", "Neg", lambda x: -1.01 * x)
    for name in ("c_no_answer", "d_cut", "e_notes"):
        write(tmp_path / name, "Neg")
    (tmp_path / "a_loose" / "data.json").write_bytes(b'\xef\xbb\xbf{\r\n"rtol": 0.1}')
    (tmp_path / "c_no_answer" / "test_data_set_0" / "output_0.pb").unlink()
    os.truncate(tmp_path / "d_cut" / "model.onnx", 20)
    (tmp_path / "e_notes" / "data.json").write_text('{"atol": "small"}')
    statuses = [each.status for each in running.run(tmp_path, "onnxruntime")]
    assert statuses == ["pass", "wrong", "unreadable", "unreadable", "unreadable"]


@pytest.mark.parametrize("backend", ["onnxruntime.backend", "opset:17"])
def test_the_cases_that_onnx_ships(backend):
    outcomes = running.run(Path(onnx.__file__).parent / "backend/test/data/simple", backend)
    assert {each.status for each in outcomes if "sequence" in each.name or "expand" in each.name} == {"pass"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing", "--backend", "torch"], "is not a folder"),
        (["test_neg/test_data_set_0", "--backend", "torch"], "holds no cases"),
        ([".", "--backend", "no_such_backend"], "cannot load the backend no_such_backend"),
        ([".", "--backend", "json"], "json is not an onnx.backend"),
        ([".", "--backend", "opset:3"], "the opset must be from 7"),
        ([".", "--backend", "torch", "--op", "Abs"], "holds no case of Abs"),
    ],
)
def test_bad_arguments(arguments, message, tmp_path):
    write(tmp_path / "test_neg", "Neg")
    result = run_command("cases", "run", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
