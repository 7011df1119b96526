"""What `--fp16` keeps in float32 because of the weights, the operator, or the user."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_fails, floats, parse, run_command, run_onnxruntime, with_weights

import nnferry

WEIGHTS = {
    "w": floats(8, 8),
    "loud": 300 * floats(8, 8, seed=1),
    "louder": 300 * floats(8, 8, seed=2),
    "gain": floats(8, seed=3),
    "stride": np.float32(32),
    "axes": np.array([1]),
}
CASES = {
    "loud_layers": "a = MatMul(x, loud) kept = MatMul(a, louder) b = LayerNormalization(kept, gain) y = MatMul(b, w)",
    "norm": "a = MatMul(x, w) kept = LayerNormalization(a, gain) y = MatMul(kept, w)",
    "exponentials": "a = MatMul(x, w) e = Exp(a) kept = ReduceSum(e, axes) p = Div(e, kept) y = MatMul(p, w)",
    "boxes": "a = MatMul(x, w) kept = Mul(a, stride) y = Add(kept, a)",
}


def halved(model, folder, **options):
    onnx.save(model, folder / "in.onnx")
    nnferry.export(folder / "in.onnx", folder / "out.onnx", fp16=True, **options)
    result = onnx.shape_inference.infer_shapes(onnx.load(folder / "out.onnx"))
    return result, {each.name: each.type.tensor_type.elem_type for each in result.graph.value_info}


@pytest.mark.parametrize("name", CASES)
def test_it_stays_float32(name, tmp_path):
    model = with_weights(parse(f"g (float[4, 8] x) => (y) {{ {CASES[name]} }}"), **WEIGHTS)
    result, types = halved(model, tmp_path)
    assert (types["a"], types["kept"]) == (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)
    actual, expected = (run_onnxruntime(each, [floats(4, 8, seed=9)])[0] for each in (result, model))
    assert np.linalg.norm(actual - expected) < 3e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(("bias", "expected"), [(-100, onnx.TensorProto.FLOAT), (-1, onnx.TensorProto.FLOAT16)])
def test_layers_before_an_offset_is_taken_away(bias, expected, tmp_path):
    model = parse("g (float[1, 2, 4, 4] x) => (y) { a = Conv(x, k) b = Conv(a, k, bias) c = Conv(b, k) y = Relu(c) }")
    _, types = halved(with_weights(model, k=floats(2, 2, 1, 1), bias=np.float32([bias, 0.5])), tmp_path)
    assert [types[name] for name in "abc"] == [expected, expected, onnx.TensorProto.FLOAT16]


def test_layers_after_an_operator_of_onnx_runtime_are_halved(tmp_path):
    model = parse("""g (float[1, 2, 4, 4] x) => (y) {
        a = com.microsoft.FusedConv<activation="Relu">(x, k) y = Conv(a, later) }""")
    model.opset_import.add(domain="com.microsoft", version=1)
    result, _ = halved(with_weights(model, k=floats(2, 2, 1, 1), later=floats(2, 2, 1, 1, seed=1)), tmp_path)
    assert [each.data_type for each in result.graph.initializer] == [onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16]


def test_onnx_runtime_loads_a_transposed_input_of_a_layer(tmp_path):
    model = parse("g (float[n, t, 8] x) => (y) { a = Relu(x) b = Transpose<perm=[1, 0, 2]>(a) y = MatMul(b, w) }")
    halved(with_weights(model, w=floats(8, 8)), tmp_path)
    script = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out.onnx"], check=False).returncode == 0


def test_verify_names_what_overflows_and_the_option_keeps_it(tmp_path):
    model = parse("""g (float[1, 2, 4, 4] x) => (y) {
        [first] a = Conv(x, k) [second] b = Conv(a, k) [third] c = Conv(b, small) y = Neg(c) }""")
    with_weights(model, k=900 * floats(2, 2, 1, 1), small=1e-3 * floats(2, 2, 1, 1, seed=1))
    onnx.save(model, tmp_path / "in.onnx")
    command = ("convert", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--fp16", "--force", "--verify")
    options = re.findall(r"--keep-float32=\S+", run_command(*command).stdout)
    assert options == ["--keep-float32=second", "--keep-float32=third"]
    mended = run_command(*command, *options)
    assert (mended.returncode, "--keep-float32" in mended.stdout) == (0, False)
    assert_fails(tmp_path, "did you mean 'second'", *command[1:], "--keep-float32", "secnd")
