"""`--dequantize` gives the network that was quantized."""

import re

import numpy as np
import onnx
import pytest
import torch
from quantizing import FORMS, quantized
from support import (
    assert_fails,
    convert,
    floats,
    parse,
    real_models,
    run_command,
    run_module,
    run_onnxruntime,
    source_of,
    with_weights,
    without_names,
)

import nnferry
from nnferry.verify import verify

each_form = pytest.mark.parametrize("form", FORMS)


def distance(actual, network, x):
    expected = network(torch.from_numpy(x)).detach().numpy()
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def bound(form):
    """What rounding the weights costs."""
    return 0.15 if "4" in form else 0.03


@each_form
def test_it_is_the_original(form, tmp_path):
    network, x, _, path = quantized(form, tmp_path)
    package = convert(path, tmp_path, dequantize=True)
    model = package.load()
    assert {key: each.shape for key, each in model.named_parameters()} == {
        key: each.shape for key, each in network.named_parameters()
    }
    assert "uantiz" not in source_of(package)
    # Far beyond the calibrated range, nothing saturates but the network's own activations.
    louder = 3 * x if x.dtype.kind == "f" else x
    assert distance(run_module(model, [louder])[0], network, louder) < bound(form)
    model(torch.from_numpy(x)).square().sum().backward()
    assert all(each.grad.any() for each in model.parameters())


@each_form
@pytest.mark.parametrize("out", ["package", "float_again.onnx"])
def test_verify_judges_it_without_rounding(form, out, tmp_path):
    *_, path = quantized(form, tmp_path)
    nnferry.export(path, tmp_path / out, dequantize=True)
    report = verify(path, tmp_path / out, dequantize=out != "package")
    assert report.same, str(report)


def test_verify_sees_a_lost_activation(tmp_path):
    *_, path = quantized("qdq", tmp_path)
    nnferry.export(path, tmp_path / "package", dequantize=True)
    code = tmp_path / "package" / "model.py"
    code.write_text(code.read_text().replace("F.relu(self.conv1(x))", "self.conv1(x)"))
    assert not verify(path, tmp_path / "package").same


@pytest.mark.parametrize("form", ["qdq", "operators"])
def test_activations_come_back_without_names(form, tmp_path):
    network, x, _, path = quantized(form, tmp_path)
    package = convert(without_names(onnx.load(path)), tmp_path, dequantize=True)
    assert distance(run_module(package.load(), [3 * x])[0], network, 3 * x) < bound(form)


@each_form
def test_an_onnx_result_has_no_quantization(form, tmp_path):
    network, x, _, path = quantized(form, tmp_path)
    nnferry.export(path, tmp_path / "out.onnx", dequantize=True)
    model = onnx.load(tmp_path / "out.onnx")
    assert {node.domain for node in model.graph.node} == {""}
    assert [node.op_type for node in model.graph.node if "Quant" in node.op_type or "Integer" in node.op_type] == []
    assert distance(run_onnxruntime(model, [x])[0], network, x) < bound(form)


def test_it_reaches_mxnet(tmp_path):
    *_, path = quantized("operators", tmp_path)
    nnferry.export(path, tmp_path / "out", "mxnet", dequantize=True)
    assert (tmp_path / "out-symbol.json").read_text().count('"Convolution"') == 6


def test_inputs_and_outputs_keep_their_types(tmp_path):
    model = parse("""g (uint8[2, 4] x) => (uint8[2, 3] y) <float s = {0.1}, float t = {0.5}, uint8 z = {128}> {
        y = QLinearMatMul(x, s, z, w, s, z, t, z) }""")
    with_weights(model, w=(128 + 9 * floats(4, 3)).astype(np.uint8))
    x = (128 + 20 * floats(2, 4)).astype(np.uint8)
    module = convert(model, tmp_path, dequantize=True).load()
    np.testing.assert_array_equal(run_module(module, [x])[0], run_onnxruntime(model, [x])[0], strict=True)
    assert [each.shape for each in module.parameters()] == [(3, 4)]


def test_scores_survive_beside_a_quantized_mask(tmp_path):
    model = parse("""g (float[2, 4] x) => (float[2, 4] y)
        <float s = {1.3e36}, uint8 z = {255}, float[4] mask = {0, 0, -3e38, 0}> {
        masked = Add(x, mask) q = QuantizeLinear(masked, s, z) scores = DequantizeLinear(q, s, z)
        y = Softmax(scores) }""")
    onnx.save(model, tmp_path / "m.onnx")
    nnferry.export(tmp_path / "m.onnx", tmp_path / "package", dequantize=True)
    report = verify(tmp_path / "m.onnx", tmp_path / "package")
    assert report.same, str(report)


def test_a_float_model_stays_as_it_is(tmp_path):
    _, _, plain, _ = quantized("qdq", tmp_path)
    assert source_of(convert(plain, tmp_path, dequantize=True)) == source_of(convert(plain, tmp_path))


def test_sums_without_a_scale_are_refused(tmp_path):
    onnx.save(parse("g (uint8[2, 2] a, uint8[2, 2] b) => (y) { y = MatMulInteger(a, b) }"), tmp_path / "m.onnx")
    assert_fails(tmp_path, "without --dequantize", tmp_path / "m.onnx", "-o", tmp_path / "out", "--dequantize")


@pytest.mark.parametrize("name", ["st_yamnet_qdq", "qlstm_scan"])
def test_published_files(name, tmp_path):
    result = run_command(
        "convert", real_models("onnx", f"{name}.onnx"), "-o", tmp_path / "out", "--dequantize", "--verify"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert not re.search(r"ops\.[qQ]uantize", (tmp_path / "out" / "model.py").read_text())
