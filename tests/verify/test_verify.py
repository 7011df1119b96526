"""`verify` on ONNX sources."""

import os
import re
import sys
import warnings

import numpy as np
import onnx
import pytest
import torch
import torchvision
from onnx import numpy_helper
from safetensors.torch import load_file, save_file
from support import ROOT, floats, ints, parse, run_command, with_weights

import nnferry
from nnferry.verify import verify
from nnferry.verify.compare import Tolerance, compare

CHAIN = """g (float[batch, 4] x) => (float[batch, 4] y) {
    [first] a = MatMul(x, w1)
    [bias] b = Add(a, b1)
    [relu] c = Relu(b)
    [second] d = MatMul(c, w2)
    [tanh] y = Tanh(d)
}"""


def chain():
    return with_weights(parse(CHAIN), w1=floats(4, 4), b1=floats(4), w2=floats(4, 4, seed=1) / 4)


def converted(folder, model, out="package", **options):
    onnx.save(model, folder / "source.onnx")
    nnferry.export(folder / "source.onnx", folder / out, **options)
    return folder / "source.onnx", folder / out


def plant(package, key, change=lambda tensor: tensor.flip(0)):
    path = package / "weights.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file({**tensors, key: change(tensors[key]).contiguous()}, path)


def rewrite(package, code):
    """Replaces the generated package by one that a person wrote."""
    (package / "__init__.py").write_text("from .model import Model as load\n")
    (package / "model.py").write_text("import torch\nfrom torch import nn\n" + code)


def command(*arguments, **environment):
    python = {"NNFERRY_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "python")}
    return run_command(*arguments, env={**os.environ, **python, **environment})


def export(module, example, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(), (example,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": [0, 2, 3]}
        )
    return path


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    torch.manual_seed(0)
    model = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [3, 2, 1, 1], 10, width_per_group=8)
    for norm in [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        torch.nn.init.normal_(norm.bias, std=0.1)
    return export(model, torch.zeros(1, 3, 64, 64), tmp_path_factory.mktemp("resnet") / "resnet.onnx")


def one_element(tensor):
    tensor.view(-1)[5] += 20
    return tensor


@pytest.mark.parametrize(
    ("layer", "change", "flat"),
    [
        ("layer1.2.conv2", lambda tensor: tensor.flip(0), False),
        ("layer2.0.downsample.0", lambda tensor: tensor * 1.02, False),
        ("layer2.1.conv1", one_element, True),
        ("conv1", torch.randn_like, True),
    ],
)
def test_a_wrong_weight_in_a_resnet_is_traced_to_its_layer(resnet, tmp_path, layer, change, flat):
    package = tmp_path / "package"
    nnferry.export(resnet, package, flat=flat)
    graph = onnx.load(resnet).graph
    node = next(each for each in graph.node if re.search(rf"(^|/){re.sub(r'[.]', '[./].*', layer)}/Conv$", each.name))
    weight = next(numpy_helper.to_array(each) for each in graph.initializer if each.name == node.input[1])
    stored = load_file(package / "weights.safetensors")
    key = next(key for key, tensor in stored.items() if np.array_equal(tensor.numpy(), weight))
    plant(package, key, change)
    code = package / "model.py"
    code.write_text("# Edited.\n\n" + re.sub(r"\bx\b", "features", code.read_text()))

    report = verify(resnet, package)
    found = report.divergence
    assert not report.same
    assert (found.node, found.op, found.value) == (node.name, "Conv", node.output[0])
    assert (found.place.layer, found.place.weights[0]) == (key.removesuffix(".weight"), key)
    assert code.read_text().splitlines()[found.place.line - 1].strip() == found.place.code
    assert f"model.py:{found.place.line}" in report.verdict()


def test_the_command_verifies_at_two_sizes_and_then_finds_an_edit(tmp_path):
    onnx.save(chain(), source := tmp_path / "source.onnx")
    result = command("convert", source, "-o", tmp_path / "package", "--verify")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.findall(r"inputs: x float32\[(\d),4\]\n  y .* ok: error", result.stdout) == ["1", "2"]
    assert not (tmp_path / "package" / "__pycache__").exists()

    path = tmp_path / "package" / "model.py"
    path.write_text("# An edit.\n\n" + path.read_text().replace("tanh", "sigmoid"))
    line = next(number for number, text in enumerate(path.read_text().splitlines(), 1) if "sigmoid" in text)
    np.savez(tmp_path / "inputs.npz", x=floats(5, 4, dtype=np.float64))
    result = command("verify", source, tmp_path / "package", "--inputs", tmp_path / "inputs.npz")
    assert result.returncode == 1
    assert re.search(r"y +float32\[5,4\] +DIFFERENT", result.stdout)
    assert "node tanh (Tanh)" in result.stderr
    assert f"model.py:{line}: " in result.stderr


REWRITTEN = """
class Block(nn.Module):
    def __init__(self, weight, bias):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.tensor(weight)), nn.Parameter(torch.tensor(bias))

    def forward(self, x):
        self.seen = (x * x).mean()
        return torch.addmm(self.bias, x, self.weight)  # product


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block({w1}, {b1}), Block({w2}, [0.0] * 4)])

    def forward(self, x):
        for block, activation in zip(self.blocks, [torch.relu_, torch.tanh]):
            x = activation(block(x))  # activation
        return x
"""


@pytest.mark.parametrize(
    ("old", "new", "node", "line", "layer"),
    [
        ("", "", None, "", ""),
        ("[0.0] * 4", "[0.1] * 4", "second", "product", "blocks.1"),
        ("{b1}", "[1.0] * 4", "bias", "product", "blocks.0"),
        ("torch.relu_", "torch.abs_", "relu", "activation", ""),
        ("torch.relu_", "lambda x: x", "relu", "product", "blocks.1"),
        ("torch.tanh", "lambda x: x.tanh().T.reshape(-1)", None, "", "shape"),
    ],
)
def test_a_package_that_was_rewritten_is_followed_by_its_values(tmp_path, old, new, node, line, layer):
    source, package = converted(tmp_path, model := chain())
    weights = {each.name: numpy_helper.to_array(each).tolist() for each in model.graph.initializer}
    rewrite(package, REWRITTEN.replace(old, new).format(**weights))
    report = verify(source, package, {"x": floats(6, 4)})
    assert report.same == (not old)
    if layer == "shape":
        assert "the result gives float32[24]" in report.table()
    elif node:
        found = report.divergence
        assert (found.node, found.place.code.endswith(line), found.place.layer) == (node, True, layer)


def test_a_result_that_raises_is_reported_with_its_line(tmp_path):
    source, package = converted(tmp_path, chain())
    rewrite(package, "class Model(nn.Module):\n    def forward(self, x):\n        return x @ torch.ones(3, 3)\n")
    assert re.search(r"the result fails: RuntimeError at .*model.py:5", verify(source, package).verdict())
    rewrite(package, "raise KeyError('weights')\n")
    with pytest.raises(nnferry.Error, match=r"cannot load the package .* KeyError at .*model.py:3"):
        verify(source, package)


ATTENTION = """g (int64[batch, seq] ids, int64[batch, seq] attention_mask) => (float[batch, seq, 8] y)
<int64[1] one = {1}, float far = {-1e9}, float zero = {0}> {
    x = Gather(table, ids)
    [query] q = MatMul(x, wq)
    [key] k = MatMul(x, wk)
    kt = Transpose<perm = [0, 2, 1]>(k)
    scores = MatMul(q, kt)
    kept = Cast<to = 9>(attention_mask)
    bias = Where(kept, zero, far)
    wide = Unsqueeze(bias, one)
    masked = Add(scores, wide)
    p = Softmax(masked)
    [value] v = MatMul(x, wv)
    mixed = MatMul(p, v)
    y = Add(mixed, x)
}"""
FUSED = """
class Model(nn.Module):
    def forward(self, ids, mask):
        x = torch.tensor({table})[ids]
        k = x @ torch.tensor({wk})  # key
        q = x @ torch.tensor({wq})  # query
        v = x @ torch.tensor({wv})  # value
        return x + nn.functional.scaled_dot_product_attention(q, k, v, mask.bool()[:, None], scale=1.0)
"""


@pytest.mark.parametrize("node", ["query", "key", "value"])
@pytest.mark.parametrize("has_baseline", [True, False])
def test_values_that_fusion_removed_are_not_blamed(tmp_path, monkeypatch, node, has_baseline):
    weights = {name: floats(8, 8, seed=seed) / 3 for seed, name in enumerate(["wq", "wk", "wv"])}
    weights["table"] = floats(11, 8)
    source, package = converted(tmp_path, with_weights(parse(ATTENTION), **weights))
    weights[f"w{node[0]}"] = floats(8, 8, seed=9)
    rewrite(package, FUSED.format(**{name: value.tolist() for name, value in weights.items()}))
    if not has_baseline:  # As when the converter itself is at fault.
        monkeypatch.setattr("nnferry.verify.opening.convert_afresh", lambda *_: None)
    found = verify(source, package).divergence
    assert found.node == node
    assert found.place.code.endswith(node)


@pytest.mark.parametrize("options", [{}, {"opset": 11}, {"fp16": True}, {"external_data": True}, {"outputs": ["c"]}])
def test_an_onnx_result_is_verified(tmp_path, options):
    assert verify(*converted(tmp_path, chain(), "out.onnx", **options)).same


def test_a_wrong_onnx_result_names_both_nodes(tmp_path):
    source, out = converted(tmp_path, chain(), "out.onnx")
    onnx.save(with_weights(parse(CHAIN), w1=floats(4, 4), b1=floats(4), w2=floats(4, 4, seed=2)), out)
    found = verify(source, out).divergence
    assert (found.node, found.place.layer) == ("second", "second")


SEEDED = {
    "indices stay in their table": """g (int64[b, n] ids, float[b] kinds) => (y, z) <float[2] t = {1, 2}> {
        flat = Flatten(ids) y = Gather(t, flat) whole = Cast<to = 7>(kinds) z = Gather(t, whole) }""",
    "only one size fits": """g (float[1, 3, h, w] x) => (y) <int64[2] s = {1, 150528}> { y = Reshape(x, s) }""",
    "a cache and its mask": """g (float[b, 2, past, 4] past_k, float[b, 2, seq, 4] k, float[b, 1, total, 1] mask)
        => (y) { all = Concat<axis = 2>(past_k, k) y = Mul(all, mask) }""",
    "a state with its batch inside": """g (float[?, ?] x, float[2, ?, 1] state) => (y) { y = Add(x, state) }""",
    "no NaN": "g (float[n] x) => (y) { y = Log(x) }",
    "strings, sequences and flags": """g (string[n] s, seq(float[2]) xs, bool flag) => (t, x, no) {
        t = StringConcat(s, s) x = ConcatFromSequence<axis = 0>(xs) no = Not(flag) }""",
    "bfloat16": "g (bfloat16[n] x) => (y) { y = Mul(x, x) }",
    "no inputs": "g () => (y) <float[2] c = {1, 2}> { y = Neg(c) }",
}


@pytest.mark.parametrize("name", SEEDED)
def test_seeded_inputs_are_valid(tmp_path, name):
    report = verify(*converted(tmp_path, parse(SEEDED[name])))
    assert report.same, str(report)
    assert not report.notes
    assert (report.runs[0].inputs != report.runs[1].inputs) == (name not in ("only one size fits", "no inputs"))


def test_a_freed_batch_is_held_against_the_source_on_each_half(tmp_path):
    model = parse("g (float[1, 2, 3] x) => (y) <int64[2] s = {1, 6}> { flat = Reshape(x, s) y = Softmax(flat) }")
    source, package = converted(tmp_path, model, dynamic_batch=True)
    report = verify(source, package)
    assert (report.same, report.runs[-1].inputs) == (True, {"x": "float32[2,2,3]"})
    rewrite(package, "class Model(nn.Module):\n    def forward(self, x):\n        return x.view(1, -1).softmax(1)\n")
    assert [run.same for run in verify(source, package, dynamic_batch=True).runs] == [True, True, False]


def test_a_cut_source_need_not_run_as_a_whole(tmp_path):
    model = parse("g (float[2] x, float[2] other) => (y) { a = Exp(x) y = test.Unknown(a, other) }")
    source, package = converted(tmp_path, model, outputs=["a"])
    assert verify(source, package).same
    with pytest.raises(nnferry.Error, match="nothing can run"):
        verify(source, package, outputs=["y"])


def test_a_text_source_at_the_newest_opset_runs_in_the_reference_evaluator(tmp_path):
    source = tmp_path / "source.onnxtxt"
    source.write_text('<ir_version: 14, opset_import: ["": 29]> g (float[n] x) => (float[n] y) { y = LogCumSumExp(x) }')
    nnferry.export(source, tmp_path / "package")
    report = verify(source, tmp_path / "package")
    assert (report.same, "reference evaluator" in report.source) == (True, True)


def test_a_rounding_tie_is_told_from_a_fault(tmp_path):
    graph = """g (float[200] x) => (y) <float step = {1}> {
        q = QuantizeLinear(x, step) d = DequantizeLinear(q, step) y = Exp(d) }"""
    source, package = converted(tmp_path, parse(graph))
    x = np.resize(np.float32([0.2, 1.3, 2.4]), 200)
    x[7] = 2.5
    code = "class Model(nn.Module):\n    def forward(self, x):\n        return (x + {}).floor().exp()\n"
    rewrite(package, code.format(0.5))
    report = verify(source, package, {"x": x})
    assert (report.same, "1 quantized inner elements" in report.table()) == (True, True)
    rewrite(package, code.format(0.65))
    assert not verify(source, package, {"x": x}).same


def test_the_sources_own_rounding_is_told_from_a_fault(tmp_path):
    graph = "g (float[500] x) => (y) <float gain = {1000}> { angle = Mul(x, gain) y = Sin(angle) }"
    source, package = converted(tmp_path, parse(graph))
    code = "class Model(nn.Module):\n    def forward(self, x):\n        return (x.double() * {}).sin().float()\n"
    x = {"x": floats(500) * 20}
    rewrite(package, code.format(1000))
    report = verify(source, package, x)
    assert (report.same, report.runs[0].outputs[0].error > 1e-3, "within rounding" in report.table()) == (True,) * 3
    rewrite(package, code.format(1000.003))
    report = verify(source, package, x)
    assert (report.same, report.notes) == (False, ["a fresh conversion agrees with the source"])


ONE, NAN = np.float32([1, 100]), np.float32([np.nan, np.inf])
LEVELS = np.arange(20)


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "same"),
    [
        (ONE * np.float32(1.00001), ONE, {}, True),
        (ONE + np.float32(0.0001), ONE, {}, False),
        (ONE * np.float32(1.1e-20), ONE * np.float32(1e-20), {}, False),
        (np.float16([1.001, 100.1]), np.float16(ONE), {}, True),
        (np.float16([1.01, 100]), np.float16(ONE), {}, False),
        (LEVELS + 2 * (LEVELS == 3), LEVELS, {"step": 2}, True),
        (LEVELS + 3 * (LEVELS == 3), LEVELS, {"step": 2}, False),
        (LEVELS + 1, LEVELS, {"step": 1}, False),
        (ints(4), ints(5), {"step": 1}, False),
        (np.float64(ONE), ONE, {}, False),
        (ONE[None], ONE, {}, False),
        (NAN, NAN, {}, True),
        (NAN, ONE, {}, False),
        (ONE, NAN, {}, False),
        (-NAN, NAN, {}, False),
        (ints(2**60 + 1), ints(2**60), {}, False),
        (np.float32([1]), np.array(True), {"loose_types": True}, True),
        (np.array(["a"], object), np.array(["b"], object), {}, False),
        ([ONE, ONE + 1], [ONE, ONE], {}, False),
        ([ONE], [ONE, ONE], {}, False),
        ([{1: 0.5}], [{1: 0.500001}], {}, True),
        (None, ONE, {}, False),
    ],
)
def test_the_verdict(actual, expected, tolerance, same):
    assert compare("y", actual, expected, Tolerance(**tolerance)).same == same


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"z": floats(1, 4)}, "no value for input 'x'; the values are named 'z'"),
        ({"x": floats(1, 5)}, r"is float32\[batch,4\], but its value is float32\[1,5\]"),
        ({"x": np.array([["a"] * 4])}, "cannot hold"),
        ({"x": np.array([[None] * 4])}, "cannot read"),
        (b"text", "is not an .npz file"),
        (b"PK\x03\x04 cut short", "cannot read"),
    ],
)
def test_bad_inputs_are_named(tmp_path, values, message):
    path = tmp_path / "inputs.npz"
    path.write_bytes(values) if isinstance(values, bytes) else np.savez(path, **values)
    with pytest.raises(nnferry.Error, match=message):
        verify(*converted(tmp_path, chain()), path)


def test_a_missing_framework_gets_its_pip_command(tmp_path):
    source, out = converted(tmp_path, chain(), "out.onnx")
    (tmp_path / "onnxruntime.py").write_text("raise ImportError")
    result = command("verify", source, out, PYTHONPATH=f"{ROOT / 'python'}:{tmp_path}")
    assert (result.returncode, "-m pip install onnxruntime\n" in result.stderr) == (1, True)
    assert command("verify", source, tmp_path / "nothing").stderr.startswith("error: there is no result at")
    assert command("verify", source, out, "--input", "x").returncode == 2
