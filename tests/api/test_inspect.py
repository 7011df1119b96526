"""`inspect` shows nodes, modules, costs and metadata."""

import onnx
import pytest
import torch
import zoo
from support import (
    assert_is_formatted,
    assert_passes_ruff,
    convert,
    floats,
    parse,
    real_models,
    run_command,
    with_weights,
)
from torch.utils.flop_counter import FlopCounterMode

import nnferry

COSTS = {
    "conv": ("2, 4, 8, 8", "y = Conv<group=2, strides=[2,2]>(x, k)", 2 * 4 * 9 * 18),
    "transposed": ("2, 4, 8, 8", "y = ConvTranspose(x, k)", 2 * 4 * 64 * 18),
    "gemm": ("6, 5", "y = Gemm<transA=1>(x, m)", 5 * 6 * 4),
    "free": ("n, 3, 6", "y = MatMul(x, m)", "72*n"),
    "einsum": ("5, 6", 'y = Einsum<equation="ab,bc->ac">(x, m)', 5 * 6 * 4),
    "lstm": ("5, 2, 6", "y = LSTM<hidden_size=2>(x, w, r)", 10 * (48 + 16)),
    "unknown": ("?, 6", "y = MatMul(x, m)", None),
}
WEIGHTS = {"k": floats(4, 2, 3, 3), "m": floats(6, 4), "w": floats(1, 8, 6), "r": floats(1, 8, 2)}


@pytest.mark.parametrize("name", COSTS)
def test_multiply_adds(name, tmp_path):
    dims, body, expected = COSTS[name]
    onnx.save(with_weights(parse(f"g (float[{dims}] x) => (y) {{ {body} }}"), **WEIGHTS), tmp_path / "m.onnx")
    assert nnferry.inspect(tmp_path / "m.onnx")["multiply_adds"] == expected


def test_nodes(tmp_path):
    model = parse("g (float[n, 6] x) => (y) { [layer] h = MatMul(x, m) p = Softmax<axis=0>(h) y = Neg(p) }", 11)
    onnx.save(with_weights(model, **WEIGHTS), tmp_path / "m.onnx")
    lines = run_command("inspect", tmp_path / "m.onnx", "--nodes").stdout.split("nodes:\n")[1].splitlines()
    assert lines[:2] == ["  h float32[n,4] = MatMul(x, m)  # layer", "  p float32[n,4] = Softmax(h)"]


def test_tree_agrees_with_the_original(tmp_path):
    subject = zoo.build("bert")
    zoo.export(subject, tmp_path / "m.onnx", False)
    report = nnferry.inspect(tmp_path / "m.onnx", "onnx", inputs=[f"{name}:2,9" for name in subject.names], tree=True)
    with FlopCounterMode(display=False) as counter, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        subject.module(*subject.inputs(2, 9))
    tree = report["tree"]
    assert report["multiply_adds"] == tree["multiply_adds"] == counter.get_total_flops() // 2
    assert report["parameters"] == tree["parameters"] == sum(each.numel() for each in subject.module.parameters())
    for name in ("model", "encoder", "layer", "0-1"):
        tree = next(child for child in tree["children"] if child["name"] == name)
    assert (tree["repeats"], tree["outputs"]) == (2, ["float32[2,9,32]"])
    assert tree["parameters"] == sum(each.numel() for each in subject.module.model.encoder.layer[0].parameters())


@pytest.mark.parametrize(
    ("folder", "spec"), [("paddle/ppocr_v2_cls", "x:1,3,48,192"), ("mxnet/mtcnn-det2", "data:1,3,24,24")]
)
def test_other_formats(folder, spec):
    report = nnferry.inspect(real_models(folder), inputs=[spec], nodes=True, tree=True)
    assert {node["operator"] for node in report["nodes"]} <= set(report["operators"])
    assert report["parameters"] == report["tree"]["parameters"] > 0
    assert report["multiply_adds"] == sum(
        child["multiply_adds"] * child["repeats"] for child in report["tree"]["children"]
    )


def test_metadata_stays_text(tmp_path):
    model = parse("g (float[2] x) => (y) { y = Neg(x) }")
    metadata = {"names": "{0: 'person', 1: \"猫\"}", 'a"""\nraise': "\x1b[2J\n# nnferry: {}\\"}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "m.onnx")
    assert nnferry.inspect(tmp_path / "m.onnx")["metadata"] == metadata
    assert "\x1b" not in run_command("inspect", tmp_path / "m.onnx").stdout
    package = convert(model, tmp_path)
    assert metadata == package.METADATA
    assert_passes_ruff(package)
    assert_is_formatted(package)
