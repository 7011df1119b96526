"""QONNX's operators, ONNX Runtime's layout for one CPU, and files that leave the default domain out."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from support import (
    Case,
    assert_same,
    check,
    convert,
    floats,
    parse,
    run_module,
    run_onnxruntime,
    source_of,
    with_weights,
)

import nnferry

X = np.float32([[-9, -1.25, -0.75, -0.2], [0, 0.25, 0.75, 9]])
F = np.float32


def qonnx(op, *inputs, **attributes):
    return Case(op, [X, *map(F, inputs)], attributes, opset=1, domain="qonnx.custom_op.general")


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (qonnx("Quant", 0.5, 0, 3, signed=1, narrow=0), [-2, -1, -1, 0, 0, 0, 1, 1.5]),
        (qonnx("Quant", 0.5, 0, 3, signed=1, narrow=1), [-1.5, -1, -1, 0, 0, 0, 1, 1.5]),
        (qonnx("Quant", [[0.5], [0.25]], 0, 8, signed=0, narrow=0), [0, 0, 0, 0, 0, 0.25, 0.75, 9]),
        (qonnx("IntQuant", 0.5, 1, 3, signed=0, narrow=1), [-0.5, -0.5, -0.5, 0, 0, 0.5, 0.5, 2.5]),
        (qonnx("Quant", 0.5, 0, 4, signed=1, narrow=0, rounding_mode="HALF_UP"), [-4, -1.5, -1, 0, 0, 0.5, 1, 3.5]),
        (qonnx("Quant", 0.5, 0, 4, signed=1, narrow=0, rounding_mode="floor"), [-4, -1.5, -1, -0.5, 0, 0, 0.5, 3.5]),
        (qonnx("Quant", 0.5, 0, 1, signed=1, narrow=0), [-0.5] * 4 + [0.5] * 4),
        (qonnx("BipolarQuant", 2), [-2] * 4 + [2] * 4),
        (qonnx("Trunc", 0.25, 0, 8, 6), [-2.25, -0.5, -0.25, -0.25, 0, 0, 0, 2.25]),
        (qonnx("Trunc", 0.25, 0, 8, 1, 3, rounding_mode="CEIL"), [-4, -1, 0, 0, 0, 1, 1, 3]),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_qonnx(case, expected, tmp_path):
    model, inputs = case.model("constants")
    np.testing.assert_array_equal(run_module(convert(model, tmp_path).load(), inputs)[0].ravel(), expected)


def test_a_brevitas_layer_trains(tmp_path):
    model = parse("""g (float[2, 4] x) => (y) <float s = {0.25}, float z = {0}, float bits = {4}> {
        a = onnx.brevitas.Quant<signed=1, narrow=0>(x, s, z, bits)
        b = onnx.brevitas.Quant<signed=1, narrow=1>(w, scales, z, bits)
        y = Gemm<transB=1>(a, b) }""")
    weight, scales = floats(3, 4), F([[0.1], [0.2], [0.3]])
    package = convert(with_weights(model, w=weight, scales=scales), tmp_path)
    layer, y = (module := package.load()).linear, module(torch.from_numpy(X))
    assert_same(
        [y.detach().numpy()], [(X * 4).round().clip(-8, 7) / 4 @ ((weight / scales).round().clip(-7, 7) * scales).T]
    )
    y.sum().backward()
    assert layer.weight.grad.any()


def saved_for_this_cpu(network, folder):
    torch.onnx.export(network.eval(), (torch.zeros(1, 3, 64, 64),), folder / "plain.onnx", dynamo=False)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "blocked.onnx"), 3
    onnxruntime.InferenceSession(folder / "plain.onnx", options)
    if all(node.domain != "com.microsoft.nchwc" for node in onnx.load(folder / "blocked.onnx").graph.node):
        pytest.skip("ONNX Runtime has no layout of its own for this CPU")
    return folder / "blocked.onnx"


@pytest.mark.filterwarnings("ignore")
def test_blocks_of_channels(tmp_path):
    torch.manual_seed(0)
    block = torchvision.models.mobilenetv3.InvertedResidual
    config = torchvision.models.mobilenetv3.InvertedResidualConfig(24, 3, 72, 24, True, "RE", 1, 1, 1)
    layers = (
        torch.nn.Conv2d(3, 24, 3, 2),
        torch.nn.MaxPool2d(2),
        block(config, torch.nn.BatchNorm2d),
        torch.nn.Upsample(scale_factor=2),
        torch.nn.Conv2d(24, 5, 1),
    )
    path, x = saved_for_this_cpu(torch.nn.Sequential(*layers), tmp_path), [floats(1, 3, 64, 64)]
    package = convert(path, tmp_path)
    assert_same(run_module(package.load(), x), run_onnxruntime(tmp_path / "plain.onnx", x))
    assert source_of(package).count("nn.Conv2d(") == 7


@pytest.mark.filterwarnings("ignore")
def test_blocks_of_an_unknown_size_are_refused(tmp_path):
    path = saved_for_this_cpu(torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3), torch.nn.Conv2d(32, 16, 3)), tmp_path)
    with pytest.raises(nnferry.Refusal, match="ORT_ENABLE_EXTENDED"):
        convert(path, tmp_path)


def test_a_file_that_imports_only_the_ml_domain(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["ai.onnx.ml": 1]>
        g (float[n, 4] x) => (float[n, 4] y) { a = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) y = Relu(a) }""")
    np.testing.assert_array_equal(run_module(convert(model, tmp_path).load(), [X])[0], np.maximum(2 * (X - 1), 0))


@pytest.mark.parametrize(
    "node",
    [
        "Conv<group=2>",
        "Conv<group=2, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2]>",
        'Conv<group=2, auto_pad="SAME_LOWER", strides=[2, 2]>',
        "ConvTranspose<strides=[2, 2], pads=[1, 0, 0, 1], output_padding=[1, 0]>",
        'ConvTranspose<strides=[2, 2], auto_pad="SAME_UPPER">',
        "ConvTranspose<strides=[2, 2], output_shape=[11, 12]>",
    ],
)
def test_a_kernel_of_a_free_size(node, tmp_path):
    model = parse(f"g (float[1, 2, h, w] x, float[2, 1, a, b] k) => (y) {{ y = {node}(x, k) }}")
    check(model, tmp_path, [floats(1, 2, 5, 6), floats(2, 1, 3, 2)], [floats(1, 2, 5, 6), floats(2, 1, 4, 3)])
