"""`--set` makes an input a constant."""

import numpy as np
import onnx
import pytest
from support import assert_fails, convert, floats, parse, real_models, run_command, run_module, source_of

import nnferry

MODEL = """g (float[2] x, bool[1] flag, float[2] gain, int8 shift) => (float[2] y) {
    moved = Cast<to=1>(shift)
    y = If(flag) <then_branch = a () => (float[2] u) { u = Mul(x, gain) },
                  else_branch = b () => (float[2] v) { v = Add(x, moved) }>
}"""


@pytest.mark.parametrize(
    ("constants", "expected"),
    [
        ({"flag": True, "gain": [2, 0.5], "shift": 0}, lambda x: x * [2, 0.5]),
        ({"flag": np.array([True]), "gain": 3, "shift": 0}, lambda x: x * 3),
        (["flag=false", "gain=1", "shift=-4"], lambda x: x - 4),
    ],
)
def test_it_picks_a_branch(constants, expected, tmp_path):
    package = convert(parse(MODEL), tmp_path, constants=constants)
    np.testing.assert_allclose(run_module(package.load(), [floats(2)])[0], expected(floats(2)))
    assert "if " not in source_of(package)
    assert list(package.load().parameters()) == []


def test_an_onnx_result_is_folded(tmp_path):
    onnx.save(parse(MODEL), tmp_path / "m.onnx")
    nnferry.export(tmp_path / "m.onnx", tmp_path / "out.onnx", constants={"flag": True})
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert [each.name for each in graph.input] == ["x", "gain", "shift"]
    assert [node.op_type for node in graph.node] == ["Mul"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("flag", "is not of the form NAME=VALUE"),
        ("other=1", "has no input 'other'; its inputs are: x, flag"),
        ("flag=2", "cannot be '2'"),
        ("shift=200", "cannot be '200'"),
        ("shift=1.5", "cannot be '1.5'"),
        ("gain=1,2,3", "gives it 3 values"),
    ],
)
def test_bad_settings(setting, words, tmp_path):
    onnx.save(parse(MODEL), tmp_path / "m.onnx")
    assert_fails(tmp_path, words, tmp_path / "m.onnx", "-o", tmp_path / "out", "--set", setting)


@pytest.mark.parametrize("out", ["package", "out.onnx"])
def test_one_sample_rate_of_silero(out, tmp_path):
    source = real_models("onnx", "silero_vad.onnx")
    result = run_command(
        "convert",
        source,
        "-o",
        tmp_path / out,
        "--set",
        "sr=16000",
        "--input",
        "input:1,576",
        "--input",
        "state:2,1,128",
        "--verify",
    )
    assert result.returncode == 0, result.stdout + result.stderr
    weights = tmp_path / out if out != "package" else tmp_path / out / "weights.safetensors"
    assert weights.stat().st_size < 0.7 * source.stat().st_size
