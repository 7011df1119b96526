"""Moves models between opsets, and holds the results against ONNX Runtime's on the source."""

import random

import numpy as np
import onnx
import pytest
import zoo
from opset_cases import NEWEST, OPSETS, by_nnferry, move_all, usable_cases
from support import Case, assert_same, floats, ints, parse, run_onnxruntime
from test_real_models import MODELS, SHAPES, TRAPS, inputs_of, real_inputs, seeded

import nnferry

X = floats(2, 3, 4)
IMAGE = floats(2, 4, 5, 6)
WHOLE = ints([-7, 0, 2**40 + 1], [5, -(2**60) - 1, 3])
SPECIAL = np.array([np.nan, np.inf, -np.inf, -2.5, -0.5, 0.0, 1e-9, 0.49999997, 0.5, 1.5, 8388609.0], np.float32)
F = np.float32


def scales(*values):
    return np.array(values, F)


def operators(model):
    return [node.op_type for node in model.graph.node]


def moved_and_checked(model, opset, *input_lists, tolerance=None, **options):
    moved = by_nnferry(model, opset, **options)
    assert {each.domain: each.version for each in moved.opset_import}[""] == opset
    onnx.checker.check_model(moved, full_check=True)
    for inputs in input_lists:
        assert_same(run_onnxruntime(moved, inputs), run_onnxruntime(model, inputs), tolerance)
    return moved


def declared(case, form):
    """The case's model with the types of its outputs, which the checker wants."""
    model, inputs = case.model(form)
    for output, result in zip(model.graph.output, run_onnxruntime(model, inputs), strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(result.dtype)
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, dtype, [None] * result.ndim))
    return model, inputs


# Each row is tried with its other inputs constant, and with fixed and free sizes.
STEPS = [
    (Case("ArgMax", [ints([1, 3, 3], [2, 2, 0]).astype(F)], {"axis": -1, "select_last_index": 1}), [9, 11]),
    (Case("AveragePool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}), [7]),
    (Case("Celu", [X], {"alpha": 2.0}), [7]),
    (Case("Clip", [SPECIAL[1:], None, F(1)]), [7]),
    (Case("Clip", [WHOLE, np.int64(-3), np.int64(2**40)]), [9, 11]),
    (Case("Clip", [SPECIAL[1:]], {"min": 0.0}, opset=7), [11, 21]),
    (Case("Concat", [X, X], {"axis": -2}), [7]),
    (Case("DepthToSpace", [IMAGE], {"blocksize": 2, "mode": "CRD"}), [9]),
    (
        Case("DequantizeLinear", [ints([1, -5], [7, 9], dtype=np.int8), scales(0.5, 3), ints(1, -2, dtype=np.int8)]),
        [10],
    ),
    (Case("Dropout", [X, F(0.3)], outputs=2), [9, 11]),
    (Case("Einsum", [IMAGE, floats(2, 4, 3, 6)], {"equation": "bhqd, bhkd -> bhqk"}), [7, 11]),
    (Case("Einsum", [IMAGE, floats(2, 4, 6, 5), floats(3)], {"equation": "...ij,...ji,k"}), [11]),
    (Case("Einsum", [IMAGE, floats(7, 4, 3, 2)], {"equation": "bchw,zckl->lwbhk"}), [9]),
    (Case("Equal", [SPECIAL, SPECIAL[:, None]]), [7, 9]),
    (Case("Expand", [floats(3, 1), ints(2, 1, 4)]), [7]),
    (Case("Gather", [X, ints([-1, 0], [2, -3])], {"axis": 1}), [7, 9]),
    (Case("GatherElements", [X, ints([[-1, 0], [2, 1]])], {"axis": -1}), [9]),
    (Case("GatherND", [X, ints([[-1], [0]], [[2], [1]])], {"batch_dims": 1}), [9, 11]),
    (Case("GatherND", [X, ints([1, -1], [0, 2])]), [9]),
    (Case("Gelu", [X]), [9, 17]),
    (Case("Gemm", [floats(2, 3), floats(4, 3)], {"transB": 1}), [7]),
    (Case("GreaterOrEqual", [SPECIAL, SPECIAL[:, None]]), [7, 11]),
    (Case("GridSample", [IMAGE, floats(2, 3, 3, 2)], {"mode": "cubic"}), [16]),
    (Case("GridSample", [IMAGE, floats(2, 3, 3, 2)], opset=16), [9, 11, 20]),
    (Case("GridSample", [IMAGE, floats(2, 7, 3, 2)], {"padding_mode": "border", "align_corners": 1}), [13]),
    (Case("GridSample", [IMAGE, floats(2, 7, 3, 2)], {"mode": "nearest"}), [11]),
    (Case("GroupNormalization", [IMAGE, floats(4), floats(4, seed=1)], {"num_groups": 2}), [11, 18]),
    (Case("HardSwish", [X * 3]), [7]),
    (Case("Hardmax", [X], {"axis": 1}), [9]),
    (Case("IsInf", [SPECIAL], {"detect_negative": 0}), [7]),
    (Case("IsNaN", [SPECIAL]), [7]),
    (Case("LayerNormalization", [X + 10, floats(3, 4), floats(3, 4, seed=1)], {"axis": 1}, outputs=3), [7, 13]),
    (Case("LogSoftmax", [X], {"axis": 0}), [7, 11]),
    (Case("Max", [WHOLE, ints(2**40, -(2**60), 4)]), [9, 11]),
    (Case("Max", [X, floats(4)]), [7]),
    (Case("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}), [7]),
    (Case("Mean", [X, floats(4), floats(3, 1)]), [7]),
    (Case("Mish", [X]), [7]),
    (Case("Mod", [WHOLE, ints(3, -4, 5)]), [9]),
    (Case("OneHot", [ints(-1, 0, 2, -5), np.int64(3), scales(0, 1)], {"axis": -2}), [9]),
    (Case("Pad", [X, ints(1, 2), F(3), ints(-1)]), [7, 11, 17]),
    (Case("Pad", [X, ints(0, 1, 5, 0, 2, 0)], {"mode": "wrap"}), [9, 18]),
    (Case("Pow", [X, np.int64(3)]), [7]),
    (Case("QuantizeLinear", [scales([0.25, -7.5], [700, 4.5]), scales(0.5, 3), ints(1, -3, dtype=np.int8)]), [10]),
    (Case("Range", [np.int64(10), np.int64(-3), np.int64(-4)]), [9]),
    (Case("Range", [np.int64(10), np.int64(9), np.int64(4)]), [9]),
    (Case("ReduceMax", [X > 1, ints(-1)]), [9, 13]),
    (Case("ReduceMean", [X, ints(-1, 0)], {"keepdims": 0}), [7, 13]),
    (Case("ReduceSum", [X], {"noop_with_empty_axes": 1}), [11]),
    (Case("ReduceSum", [X], {"axes": [1]}, opset=7), [13, 21]),
    (Case("Reshape", [floats(3, 0, 2), ints(0, 5)], {"allowzero": 1}), [7, 13]),
    (Case("Reshape", [X, ints(6, 4)], {"allowzero": 1}), [7, 13]),
    (Case("Resize", [IMAGE, None, scales(2, 3)], {"axes": [3, 2]}), [7, 9, 10, 11, 13]),
    (Case("Resize", [IMAGE, None, None, ints(2, 4, 7, 4)], {"mode": "cubic"}), [11]),
    (Case("Resize", [IMAGE, scales(1, 1, 0.6, 1.5)], opset=10), [11, 13, 21]),
    (Case("Resize", [IMAGE, scales(1, 1, 2, 1.5)], {"mode": "linear"}, opset=10), [7, 11]),
    (Case("RoiAlign", [IMAGE, scales([0, 1, 3, 4]), ints(1)], opset=10), [16]),
    (Case("Round", [SPECIAL]), [7]),
    (Case("Scatter", [X[0], ints([1, 0, 1, 1]), floats(1, 4)], opset=9), [10, 11, 21]),
    (Case("ScatterElements", [X[0], ints([-1, 0, 1, -2]), floats(1, 4)], {"axis": -2}), [9]),
    (Case("Shape", [IMAGE], {"start": -3, "end": 3}), [7, 13]),
    (Case("Slice", [X, ints(1, -3), ints(9, -1), ints(0, -1)]), [7, 10]),
    (Case("Slice", [X, ints(-1, 0), ints(-(2**63), 2**63 - 1), ints(1, 2), ints(-1, 3)]), [9]),
    (Case("Softmax", [X], {"axis": 1}), [7, 11]),
    (Case("Softmax", [X], opset=11), [9, 13, 21]),
    (Case("Split", [floats(2, 7)], {"axis": -1, "num_outputs": 3}, outputs=3), [9, 13]),
    (Case("Split", [X], {"axis": 2}, outputs=2, opset=7), [13, 18]),
    (Case("Squeeze", [floats(2, 1, 3), ints(-2)]), [7, 11]),
    (Case("TopK", [X, ints(2)], {"largest": 0}, outputs=2), [7, 10]),
    (Case("Trilu", [np.tile(SPECIAL, (4, 1)), np.int64(1)], {"upper": 0}), [9, 13]),
    (Case("Unsqueeze", [X, ints(-1, 0)]), [7, 11]),
    (Case("Unsqueeze", [X, np.int64(-1)]), [11]),
    (Case("Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5]}, opset=7), [9, 10, 11, 21]),
]


@pytest.mark.parametrize(("case", "targets"), STEPS, ids=[str(case) for case, _ in STEPS])
def test_step(case, targets):
    for form in ("constants", "free"):
        model, inputs = declared(case, form)
        for target in targets:
            moved_and_checked(model, target, inputs, tolerance=1e-4 if case.op == "LayerNormalization" else None)


def test_where_before_opset_9_keeps_the_other_side_out():
    model, inputs = declared(Case("Where", [SPECIAL > 0, SPECIAL[:, None], SPECIAL[::-1].copy()]), "inputs")
    moved_and_checked(model, 7, inputs)


def test_bernoulli_before_opset_15_keeps_its_odds():
    chances = np.repeat(np.float32([[0], [0.2], [1]]), 5000, 1)
    model, inputs = declared(Case("Bernoulli", [chances], {"seed": 1.0, "dtype": onnx.TensorProto.INT32}), "inputs")
    (drawn,) = run_onnxruntime(by_nnferry(model, 11), inputs)
    assert drawn.dtype == np.int32
    assert drawn.mean(1).tolist() == [0, pytest.approx(0.2, abs=0.03), 1]


def test_upsample_goes_up_with_scales_from_an_input():
    model, inputs = declared(Case("Upsample", [IMAGE, scales(1, 1, 2, 1.5)], opset=9), "inputs")
    for opset in (10, 11, 13):
        assert operators(moved_and_checked(model, opset, inputs)) == ["Resize"]


def test_an_opset_below_7_goes_up():
    model = parse(
        """g (float[2,3,4] x, float[3] b) => (float[6,4] z) {
        s = Add <broadcast = 1, axis = 1> (x, b)
        y = Relu <consumed_inputs = [0]> (s)
        z = Reshape <shape = [6, 4]> (y) }""",
        opset=1,
    )
    expected = np.maximum(X + floats(3)[:, None], 0).reshape(6, 4)
    for opset in (7, 21):
        assert_same(run_onnxruntime(by_nnferry(model, opset), [X, floats(3)]), [expected])


def test_batch_normalization_of_mixed_types():
    half = IMAGE.astype(np.float16)
    model, inputs = declared(Case("BatchNormalization", [half, *np.abs(floats(4, 4))]), "constants")
    moved_and_checked(model, 13, inputs)


REFUSALS = [
    (Case("CumSum", [X, np.int64(1)]), 9, "no form before opset 11"),
    (Case("MaxPool", [IMAGE], {"kernel_shape": [2, 2], "dilations": [2, 2]}), 9, "dilations"),
    (Case("Pad", [X, ints(0, 0, 1, 0, 0, 1)]), 9, "pads must be constant"),
    (Case("ReduceSum", [X, ints(1)]), 11, "axes must be constant"),
    (Case("Resize", [IMAGE, None, scales(1, 1, 2, 2)], {"mode": "linear"}), 10, "asymmetric"),
    (Case("RoiAlign", [IMAGE, scales([0, 1, 3, 4]), ints(1)]), 13, "half_pixel"),
    (Case("ScatterND", [X, ints([0]), X[:1]], {"reduction": "max"}), 16, "no reduction max"),
    (Case("ScatterND", [X, ints([0]), X[:1]], {"reduction": "add"}), 13, "reduction"),
    (Case("Greater", [WHOLE, WHOLE]), 7, "allow-lossy-casts"),
]


@pytest.mark.parametrize(("case", "target", "reason"), REFUSALS, ids=[str(row[0]) for row in REFUSALS])
def test_refusal(case, target, reason):
    with pytest.raises(nnferry.Error, match=reason):
        by_nnferry(declared(case, "inputs")[0], target)


def test_every_node_without_a_form_is_named():
    model = parse("""g (float[3] x, int64 a) => (float[3] z) {
        [first] y = CumSum(x, a)
        [second] z = CumSum(y, a) }""")
    with pytest.raises(nnferry.Error, match=r"first.*second"):
        by_nnferry(model, 9)


def test_a_lossy_cast_can_be_allowed():
    model, _ = declared(Case("Pad", [ints(1, 2), ints(1, 0)]), "constants")
    with pytest.raises(nnferry.Error, match="int64"):
        by_nnferry(model, 9)
    assert "Cast" in operators(by_nnferry(model, 9, allow_lossy_casts=True))


def test_a_node_takes_only_its_own_steps_and_keeps_its_name():
    model = parse(
        """g (float[n,3,4] x) => (float[n,1,4] z) {
        one = Constant <value_ints = [1]> ()
        axes = Mul(one, one)
        [sum] y = ReduceSum(x, axes)
        [soft] z = Softmax(y) }""",
        opset=13,
    )
    moved = moved_and_checked(model, 11, [X])
    assert [(node.name, node.op_type) for node in moved.graph.node] == [("sum", "ReduceSum"), ("soft", "Softmax")]
    assert not moved.graph.initializer
    assert operators(moved_and_checked(model, 21, [X])) == operators(model)


def test_subgraphs_move():
    model = parse("""g (float[2,3,4] x, int64 n, bool c) => (float[2,3,4] y) {
        axes = Constant <value_ints = [-1]> ()
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[2,3,4] v) => (bool again, float[2,3,4] w) {
            again = Identity(go)
            w = If(c) <then_branch = t () => (float[2,3,4] a) { m = ReduceMax(v, axes) a = Mul(v, m) },
                       else_branch = e () => (float[2,3,4] s) { s = Softmax <axis = 0> (v) }> }> }""")
    input_lists = [[X, np.array(2), np.array(flag)] for flag in (True, False)]
    moved_and_checked(moved_and_checked(model, 9, *input_lists), 18, *input_lists)


def test_a_function_is_inlined_only_if_its_body_must_change():
    model = parse(
        "g (float[2,3,4] x) => (float[2,3,4] z) { y = test.F <a = 1> (x) z = LogSoftmax <axis = 0> (y) }",
        functions='<domain: "test", opset_import: ["": 21]> F <a> (x) => (y) { y = Softmax <axis: int = @a> (x) }',
    )
    assert len(moved_and_checked(model, 13, [X]).functions) == 1
    assert not moved_and_checked(model, 11, [X]).functions


def test_other_domains_stay():
    model = parse("g (float[2,3,4] x) => (float[2,3,4] z) { y = com.microsoft.Gelu(x) z = Softmax <axis = 1> (y) }")
    model.opset_import.add(domain="com.microsoft", version=1)
    assert moved_and_checked(model, 11, [X]).graph.node[0].domain == "com.microsoft"


@pytest.mark.parametrize("constants", [False, True])
def test_sample_of_node_cases(constants):
    cases = random.Random(constants).sample(usable_cases(), 40)
    results = list(move_all(cases, OPSETS, constants=constants))
    assert [row for row in results if row[2] not in ("right", "refused", "unjudged")] == []
    assert [row for row in results if row[1] == NEWEST and row[2] == "refused"] == []
    assert sum(row[2] == "right" for row in results) > len(results) * 0.6


@pytest.mark.parametrize("name", SHAPES)
def test_real_model(name):
    model = onnx.load(MODELS / "onnx" / f"{name}.onnx")
    inputs = inputs_of(name, model)
    expected = run_onnxruntime(model, inputs)
    for opset in (11, 13, 17, 21):
        assert_same(run_onnxruntime(by_nnferry(model, opset), inputs), expected)


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_trap(path):
    model = onnx.parser.parse_model(path.read_text())
    shapes = [[dim.dim_value or 7 for dim in each.type.tensor_type.shape.dim] for each in real_inputs(model)]
    inputs = [seeded(*pair, seed=1) for pair in zip(real_inputs(model), shapes, strict=True)]
    for opset in (11, 13, 17, 21):
        moved_and_checked(model, opset, inputs)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["bert", "llama"])
def test_transformer_goes_down(name, dynamo, tmp_path):
    subject = zoo.build(name)
    zoo.export(subject, tmp_path / "model.onnx", dynamo)
    input_lists = [[each.numpy() for each in subject.inputs(*sizes)] for sizes in ((2, 9), (3, 5))]
    for opset in (9, 11, 13, 17):
        moved_and_checked(onnx.load(tmp_path / "model.onnx"), opset, *input_lists)
