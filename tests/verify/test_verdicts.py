"""`verify` passes no wrong result, fails no right one, and says when agreement proves nothing."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from expressions import Input, model_of, op
from onnx import TensorProto
from support import ROOT, assert_same, floats, parse, real_models, run_onnxruntime, with_weights
from test_verify import command, converted

import nnferry
from nnferry.judge.exactness import made_exact
from nnferry.verify import NoVerdict, verify

F = np.float32
ROWS = [("n", 8)]
W = floats(8, 8)
KEEP = np.arange(8) < 3


def attention(x, mask=None):
    scores = x @ x.permute(0, 2, 1)
    if mask is not None:
        scores = scores + op.Unsqueeze(op.Where(op.Cast(mask, to=TensorProto.BOOL), 0.0, -1e9), [1])
    return op.Softmax(scores) @ x


def detector(x, gain=1.0):
    return op.Concat(op.Sigmoid(x @ W) * 640.0, op.Sigmoid(x @ W[:, :1] - 8.0) * gain, axis=1)


def quantized(x, zero=100):
    return op.QuantizeLinear(op.Tanh(x @ W), 0.02, np.uint8(zero))


TOKENS = [(1, 6, 4), Input((1, 6), np.int64)]
WRONG = {
    "logits beside a mask": (lambda x: op.Where(KEEP, x @ W, -1e9), lambda x: op.Where(KEEP, x @ W + 0.01, -1e9)),
    "logits beside a mask that is added": (
        lambda x: x @ W + F(~KEEP) * F(-1e9),
        lambda x: x @ W * 1.001 + F(~KEEP) * F(-1e9),
    ),
    "scores beside boxes": (detector, lambda x: detector(x, 0.0)),
    "an ignored mask": (attention, lambda x, m: attention(x) + op.ReduceSum(op.Cast(m, to=1)) * 0.0, TOKENS),
    "a clamp": (lambda x: op.Clip(x @ (W / 8), 0.0, 6.0), lambda x: op.Relu(x @ (W / 8))),
    "a high clamp": (lambda x: op.Clip(x, 0.0, 255.0), op.Relu),
    "every level": (quantized, lambda x: quantized(x, 101)),
    "three percent of a sigmoid's tail": (
        lambda x: op.Sigmoid(x @ (W / 8) - 9.0),
        lambda x: op.Sigmoid(x @ (W / 8) - 9.0) * 1.03,
    ),
    "a thousandth": (lambda x: op.Tanh(x @ W) @ W, lambda x: op.Tanh(x @ W) @ W * 1.001),
    "other noise": (lambda x: x + op.RandomNormalLike(x), lambda x: x + op.RandomNormalLike(x, scale=1.01)),
}


def swapped(folder, right, wrong, out):
    """The source `right`, with the result of `wrong`."""
    _, result = converted(folder, wrong, out)
    onnx.save(right, folder / "source.onnx")
    return folder / "source.onnx", result


def named_y(model):
    graph = model.graph
    next(node for node in graph.node if node.output[0] == graph.output[0].name).output[0] = graph.output[0].name = "y"
    return model


@pytest.mark.parametrize("out", ["package", "out.onnx"])
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_result_differs(name, out, tmp_path):
    *functions, inputs = (*WRONG[name], ROWS)[:3]
    right, wrong = (named_y(model_of(function, inputs)) for function in functions)
    assert verify(*converted(tmp_path, right, f"right_{out}")).same
    assert not verify(*swapped(tmp_path, right, wrong, out)).same


def test_a_mask_hides_something_at_batch_1(tmp_path):
    graph = "g (float[1, seq] x, float[1, seq] attention_mask) => (y) {{ y = {} }}"
    right, wrong = parse(graph.format("Mul(x, attention_mask)")), parse(graph.format("Identity(x)"))
    assert not verify(*swapped(tmp_path, right, wrong, "package")).runs[0].same


BRANCH = """y = If(c) <then_branch = a () => (p) {{ p = Neg(x) }}, else_branch = b () => (q) {{ q = {}(x) }}>"""
CONDITIONS = {
    "a flag": ("bool c", ""),
    "two flags": ("bool d, bool e", "c = Xor(d, e)"),
    "a rate": ("int64 sr", "k = Constant<value = int64 {16000}>() c = Equal(sr, k)"),
    "the data": ("float z", "m = ReduceMax<keepdims = 0>(x) k = Constant<value = float {-100}>() c = Greater(m, k)"),
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_both_branches_are_reached(name, tmp_path):
    more, condition = CONDITIONS[name]
    right, wrong = (
        parse(f"g (float[n, 64] x, {more}) => (y) {{ {condition} {BRANCH.format(each)} }}") for each in ("Sin", "Cos")
    )
    assert verify(*converted(tmp_path, right, "right")).notes == []
    assert not verify(*swapped(tmp_path, right, wrong, "package")).same


def test_a_branch_that_never_ran_is_named(tmp_path):
    model = parse(f"g (float[4] x, bool c) => (y) {{ [choice] {BRANCH.format('Sin')} }}")
    report = verify(*converted(tmp_path, model), {"x": floats(4), "c": np.array(True)})
    assert report.notes == ["these branches never ran: the else_branch of choice"]


EMPTY = {
    "is 0.0 throughout": lambda x: x - x,
    "has no finite element": lambda x: op.Sqrt(op.Neg(op.Abs(x)) - 1.0),
    "is empty": lambda x: op.Compress(x, op.IsNaN(x.reshape(-1))),
    "is lost in its own rounding noise": lambda x: op.Sigmoid(op.Tanh(x @ W) - 15.0),
}


@pytest.mark.parametrize("reason", EMPTY)
def test_agreement_that_proves_nothing_is_no_verdict(reason, tmp_path):
    model = model_of(lambda x: (EMPTY[reason](x), op.Neg(x)), ROWS)
    with pytest.raises(NoVerdict, match=reason) as caught:
        verify(*converted(tmp_path, model))
    assert len(caught.value.report.runs) == 2


def test_the_command_gives_no_verdict_with_status_1(tmp_path):
    result = command("verify", *converted(tmp_path, model_of(lambda x: x - x, ROWS), "out.onnx"))
    assert (result.returncode, "verified" in result.stdout) == (1, False)
    assert result.stderr.startswith("error: no verdict: ")


def test_an_output_of_sizes_or_one_class_is_no_obstacle(tmp_path):
    model = model_of(
        lambda x: (op.Neg(x), op.Shape(x) * [0], op.ArgMax(op.Tanh(x) + F(np.eye(8)[2] * 9), axis=1)), ROWS
    )
    report = verify(*converted(tmp_path, model))
    assert (report.same, [note.partition(" ")[2] for note in report.notes]) == (True, ["is 2 throughout"])


@pytest.mark.parametrize("to", [TensorProto.UINT8, TensorProto.FLOAT])
def test_a_picture_whose_pixels_are_rounded(to, tmp_path):
    def picture(x, offset=0.0):
        return op.Cast(op.Floor(op.Sigmoid(op.Tanh(x @ W) @ W) * 250.0 + offset), to=to)

    right, wrong = (named_y(model_of(lambda x, n=n: picture(x, n), [(100_000, 8)])) for n in (0.0, 1.0))
    report = verify(*converted(tmp_path, right, "right"))
    assert (report.same, report.runs[0].outputs[0].error > 0) == (True, True)
    assert not verify(*swapped(tmp_path, right, wrong, "package"), {"x0": floats(100_000, 8)}).same


RANDOM = {
    "two normal draws": lambda x: x + op.RandomNormalLike(x, mean=1.0, scale=2.0) - op.RandomNormalLike(x, seed=3.0),
    "a uniform draw of a fixed shape": lambda x: x * op.RandomUniform(shape=[8], low=-1.0, high=3.0),
    "a policy's action": lambda x: op.Multinomial(op.LogSoftmax(x @ W), sample_size=5),
    "a coin": lambda x: op.Bernoulli(op.Sigmoid(x)) + x,
    "a dropout": lambda x: op.Dropout(x, 0.25, np.array(True)),
    "a length that is drawn": lambda x: op.RandomNormalLike(
        op.Compress(x, op.Less(op.RandomUniformLike(x), 0.5).reshape(-1))
    ),
}


@pytest.mark.parametrize("options", [{}, {"out": "out.onnx", "opset": 13}], ids=["torch", "onnx"])
@pytest.mark.parametrize("name", RANDOM)
def test_both_sides_get_the_same_random_numbers(name, options, tmp_path):
    assert verify(*converted(tmp_path, model_of(RANDOM[name], ROWS), **options)).same


def test_a_policy_at_opset_9(tmp_path):
    assert verify(*converted(tmp_path, model_of(RANDOM["a policy's action"], ROWS, 9))).same


def test_random_numbers_that_cannot_be_shared_give_no_verdict(tmp_path):
    with pytest.raises(NoVerdict, match="does not repeat"):
        verify(*converted(tmp_path, model_of(op.RandomNormalLike, ROWS, 7)))


def test_the_judge_ignores_the_accuracy_level(tmp_path):
    model = parse("""g (float[n, 64] x) => (y) {
        y = com.microsoft.MatMulNBits<K = 64, N = 16, bits = 4, block_size = 32, accuracy_level = 4>(x, w, scales) }""")
    model.opset_import.add(domain="com.microsoft", version=1)
    packed = np.random.default_rng(0).integers(0, 256, (16, 2, 16), np.uint8)
    assert verify(*converted(tmp_path, with_weights(model, w=packed, scales=floats(32)))).same


@pytest.mark.parametrize("first", [np.uint8, np.int8])
@pytest.mark.parametrize("name", ["MatMulInteger", "QLinearMatMul", "ConvInteger", "QLinearConv"])
def test_the_judge_multiplies_no_int8(name, first):
    """Those kernels saturate on some CPUs: four products of 255 and 127 sum to 65,534."""
    top = np.iinfo(first).max
    x = np.full((1, 4, 1) if "Conv" in name else (1, 4), top, first)
    w = np.full((1, 4, 1) if "Conv" in name else (4, 1), 127, np.int8)
    is_integer, total = "Integer" in name, 4 * 127 * top
    rest = [w] if is_integer else [1.0, first(0), w, 1.0, np.int8(0), total / 100, first(0)]
    model = model_of(lambda x: getattr(op, name)(x, *rest), [Input(x.shape, first)])
    assert run_onnxruntime(model, [x])[0].item() == (total if is_integer else 100)
    graph = onnx.shape_inference.infer_shapes(made_exact(model)).graph
    types = {each.name: each.type.tensor_type.elem_type for each in [*graph.input, *graph.value_info]}
    types |= {each.name: each.data_type for each in graph.initializer}
    product = next(node for node in graph.node if node.op_type == name)
    assert TensorProto.INT8 not in [types[each] for each in product.input if each]


def test_a_package_records_its_options(tmp_path):
    model = parse("g (float[n, m] x) => (y) <int64[1] s = {6}> { a = Reshape(x, s) y = test.Unknown(a) }")
    report = verify(*converted(tmp_path, model, inputs=["x:3,2"], outputs=["a"]))
    assert (report.same, report.runs[1].inputs) == (True, {"x": "float32[3,2]"})


def test_looking_for_sizes_takes_little_memory(tmp_path):
    """No guess fits the second input, and the long ones would take 2 GB and more."""
    graph = "g (float[b, l, 1] x, float[k] z) => (y) <int64[2] s = {5, 4099}> "
    graph += "{ t = Transpose<perm = [0, 2, 1]>(x) p = MatMul(x, t) q = Neg(p) m = ReduceMax(q)"
    graph += " r = Add(m, z) y = Reshape(r, s) }"
    source, out = converted(tmp_path, parse(graph), "out.onnx")
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    timed = ["time", "-f", "%M", sys.executable, "-m", "nnferry.verify", source, out]
    lines = subprocess.run(timed, capture_output=True, text=True, check=False, env=environment).stderr.splitlines()
    assert lines[0].startswith("error: the source does not run on seeded inputs")
    assert int(lines[-1]) < 1.25 * 2**20


def test_the_tests_own_comparison_sees_past_a_mask():
    model = model_of(WRONG["logits beside a mask"][0], ROWS)
    expected = run_onnxruntime(model, [floats(4, 8)])
    for judge in (expected, list(expected)):
        assert_same([expected[0].copy()], judge)
        with pytest.raises(AssertionError):
            assert_same([expected[0] + F(0.01)], judge)


def test_the_shared_faults(tmp_path):
    for path in sorted(real_models("..", "faults", "verify").glob("*.onnxtxt")):
        nnferry.export(path, tmp_path / path.stem)
        assert verify(path, tmp_path / path.stem).same
