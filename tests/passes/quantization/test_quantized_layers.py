"""What a quantized file becomes by default."""

import copy
import pickle

import numpy as np
import onnx
import peft
import pytest
import torch
from quantizing import FORMS, IMAGES, quantized
from support import (
    assert_is_formatted,
    assert_passes_ruff,
    assert_same,
    check,
    convert,
    floats,
    parse,
    run_command,
    run_module,
    run_onnxruntime,
    source_of,
    with_weights,
    without_names,
)
from torch import nn

import nnferry
from nnferry.verify import verify

each_form = pytest.mark.parametrize("form", FORMS)


def layers_of(model):
    return {
        name: each for name, each in model.named_modules() if isinstance(each, (nn.Linear, nn.Conv2d, nn.Embedding))
    }


@each_form
def test_it_is_exact(form, tmp_path):
    _, x, _, path = quantized(form, tmp_path)
    package = convert(path, tmp_path)
    if form == "qdq 16 bits":
        # Its steps are so fine that float32's own rounding moves many results by one.
        step = onnx.numpy_helper.to_array(
            next(
                each
                for each in onnx.load(path).graph.initializer
                if each.name == onnx.load(path).graph.node[-1].input[1]
            )
        )
        np.testing.assert_allclose(
            run_module(package.load(), [x])[0], run_onnxruntime(path, [x])[0], rtol=0, atol=1.01 * step
        )
    else:
        report = verify(path, package.__path__[0], {"x": x})
        assert report.same, str(report)
    assert_passes_ruff(package)
    assert_is_formatted(package)


@each_form
def test_it_reads_like_its_float_twin(form, tmp_path):
    network, _, plain, path = quantized(form, tmp_path)
    package = convert(path, tmp_path)
    layers = layers_of(package.load())
    assert layers.keys() == layers_of(network).keys()
    assert sum(type(each).__name__.startswith("Quantized") for each in layers.values()) >= 2
    assert source_of(package).count("\n") <= 1.3 * source_of(convert(plain, tmp_path)).count("\n")


def test_a_nameless_file_gets_the_modules_of_its_twin(tmp_path):
    _, _, *paths = quantized("qdq", tmp_path)
    plain, small = (convert(without_names(onnx.load(path)), tmp_path).load() for path in paths)
    assert layers_of(small).keys() == layers_of(plain).keys()


@pytest.mark.parametrize(
    ("form", "bits"), [("qdq", 8), ("dynamic", 8), ("4 bits", 4), ("4 bits as qdq", 4), ("nf4", 4)]
)
def test_weights_stay_packed(form, bits, tmp_path):
    network, _, _, path = quantized(form, tmp_path)
    name = "head" if form == "qdq" else "mlp.0"
    layer = convert(path, tmp_path).load().get_submodule(name)
    assert 8 * layer.weight.nbytes == bits * network.get_submodule(name).weight.numel()


@pytest.mark.parametrize("form", ["qdq", "operators", "dynamic", "4 bits"])
def test_adapters_train(form, tmp_path):
    _, x, _, path = quantized(form, tmp_path)
    model = convert(path, tmp_path).load().requires_grad_(False)
    if hasattr(model, "mlp"):
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["mlp.0"], r=2))
    else:
        model = nn.Sequential(nn.Conv2d(3, 3, 1), model)
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 0.02)
    losses = []
    for _ in range(30):
        loss = model(torch.from_numpy(x)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.97 * losses[0]


def test_a_large_weight_is_multiplied_in_pieces(tmp_path):
    model = parse(
        "g (float[2, 600] x) => (y) { real = DequantizeLinear(w, s) product = MatMul(x, real) y = Add(product, b) }"
    )
    with_weights(model, w=(30 * floats(600, 2000)).astype(np.int8), s=1 + floats(2000) ** 2, b=floats(2000))
    assert "QuantizedLinear" in source_of(check(model, tmp_path, [floats(2, 600)]))


def test_a_weight_that_the_file_rounds_itself_trains(tmp_path):
    _, x, _, path = quantized("qdq trained", tmp_path)
    model = convert(path, tmp_path).load()
    model(torch.from_numpy(x)).square().sum().backward()
    assert all(each.weight.grad.any() for each in layers_of(model).values())


@pytest.mark.parametrize("form", ["qdq", "dynamic", "4 bits"])
def test_it_is_saved_copied_and_lowered(form, tmp_path):
    _, x, _, path = quantized(form, tmp_path)
    package = convert(path, tmp_path)
    model, x = package.load(), torch.from_numpy(x)
    package.save(model)
    assert torch.equal(copy.deepcopy(package.load())(x), model(x))
    low = package.load(dtype=torch.bfloat16)(x.bfloat16() if x.is_floating_point() else x)
    assert low.dtype == torch.bfloat16
    assert (low - model(x)).norm() < 0.1 * model(x).norm()


@pytest.mark.parametrize("form", ["qdq", "dynamic"])
def test_a_graph_module_has_the_same_layers(form, tmp_path):
    _, x, _, path = quantized(form, tmp_path)
    module, x = pickle.loads(pickle.dumps(nnferry.convert(path))), torch.from_numpy(x)
    assert torch.equal(torch.fx.symbolic_trace(module)(x), convert(path, tmp_path).load()(x))


def test_the_summary_points_to_dequantize(tmp_path):
    _, _, plain, path = quantized("qdq", tmp_path)
    assert "--dequantize" in run_command("convert", path, "-o", tmp_path / "a").stdout
    assert "--dequantize" not in run_command("convert", path, "-o", tmp_path / "b", "--dequantize").stdout
    assert "--dequantize" not in run_command("convert", plain, "-o", tmp_path / "c").stdout


def test_a_bias_that_is_floored_at_run_time(tmp_path):
    model = parse("""g (float[2, 3, 16, 16] x) => (float y) <int64[4] shape = {1, -1, 1, 1}> {
        q, s, z = DynamicQuantizeLinear(x)
        step = Mul(s, scale)
        sums = ConvInteger(q, w, z, zero)
        ratio = Div(bias, step)
        quant = Floor(ratio)
        whole = Cast<to=6>(quant)
        spread = Reshape(whole, shape)
        total = Add(sums, spread)
        real = Cast<to=1>(total)
        y = Mul(real, step)
    }""")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    weight = (128 + 40 * floats(4, 3, 3, 3)).astype(np.uint8)
    with_weights(model, w=weight, zero=np.uint8(121), scale=np.float32(0.01), bias=floats(4))
    assert 'mode="floored"' in source_of(check(model, tmp_path, [IMAGES]))
    conv = convert(model, tmp_path, dequantize=True).load().conv
    np.testing.assert_array_equal(conv.bias.detach(), floats(4))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("block", [0, 3, 4])
@pytest.mark.parametrize("use", ["MatMul(x, real)", "Gemm<transB=1>(x, real)", "Add(x, real)"])
def test_scales_on_any_axis(use, block, axis, tmp_path):
    shape = [[-(-8 // block), 8], [8, -(-8 // block)]][axis] if block else [8]
    model = parse(
        f"g (float[8, 8] x) => (y) {{ real = DequantizeLinear<axis={axis}, block_size={block}>(w, s, z) y = {use} }}"
    )
    with_weights(
        model, w=(40 * floats(8, 8)).astype(np.int8), s=1 + floats(*shape) ** 2, z=(9 * floats(*shape)).astype(np.int8)
    )
    x = [floats(8, 8, seed=1)]
    check(model, tmp_path, x)
    assert_same(run_module(convert(model, tmp_path, dequantize=True).load(), x), run_onnxruntime(model, x))
