"""Graphs in MXNet: free sizes, control flow, the interface, and the neighbours on which its oneDNN back end fails."""

import contextlib
import itertools
import os
import random
from pathlib import Path

import numpy as np
import pytest
from mxnet_target import check, nodes_of, operators_of
from support import floats, ints, parse, with_weights

import nnferry
from nnferry import mxnet_backend


def graph(inputs, body, outputs="y", **weights):
    """A model whose outputs are not typed."""
    model = parse(f"g ({inputs}) => ({', '.join(f'float {name}' for name in outputs.split())}) {{ {body} }}")
    for output in model.graph.output:
        output.ClearField("type")
    numbers = {"zero": ints(0), "one": ints(1), "two": ints(2), "rest": ints(-1), "i0": np.int64(0), "i1": np.int64(1)}
    return with_weights(model, **{name: value for name, value in numbers.items() if name in body}, **weights)


SIZES = "n = Shape <end = 1> (x) t = Shape <start = 1, end = 2> (x) "
SEQUENCES = {
    "split heads": "s = Concat <axis = 0> (n, t, two, rest) y = Reshape (x, s)",
    "join the free sizes": "m = Mul (n, t) s = Concat <axis = 0> (m, rest) y = Reshape (x, s)",
    "join and split": "m = Mul (n, t) s = Concat <axis = 0> (m, rest) f = Reshape (x, s) "
    "b = Concat <axis = 0> (t, n, rest) y = Reshape (f, b)",
    "a free size after a split": "s = Concat <axis = 0> (n, t, two, rest) f = Reshape (x, s) "
    "p = Transpose <perm = [0, 2, 1, 3]> (f) b = Concat <axis = 0> (n, one, two, t, rest) y = Reshape (p, b)",
    "split the first axis": "m = Add (n, n) s = Concat <axis = 0> (m, t, rest) f = Reshape (x, s) "
    "b = Concat <axis = 0> (n, two, t, rest) y = Reshape (f, b)",
    "class token": "s = Concat <axis = 0> (n, one, one) c = Expand (token, s) y = Concat <axis = 1> (c, x)",
    "position table": "p = Slice (table, zero, t, zero) y = Add (x, p)",
    "position ids": "l = Squeeze (t) r = Range (i0, l, i1) p = Gather (table, r) y = Add (x, p)",
    "causal mask": "s = Concat <axis = 0> (t, t) a = ConstantOfShape <value = float[1] {1}> (s) "
    "m = Trilu <upper = 0> (a) y = MatMul (m, x)",
    "attention": "k = Transpose <perm = [0, 2, 1]> (x) s = MatMul (x, k) p = Softmax (s) y = MatMul (p, x)",
    "divide by a size": "f = Cast <to = 1> (t) y = Div (x, f)",
    "all but the last": "e = Sub (t, one) y = Slice (x, zero, e, one)",
    "the last two": "s = Sub (t, two) y = Slice (x, s, t, one)",
    "last step": "i = Squeeze (rest) y = Gather <axis = 1> (x, i)",
    "a filled tensor": "y = ConstantOfShape <value = int64[1] {1152921504606846977}> (t)",
    "tile by a size": "r = Concat <axis = 0> (n, t, one) y = Tile (token, r)",
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_batch_and_length_stay_free(name):
    model = graph("float[n, t, 6] x", SIZES + SEQUENCES[name], token=floats(1, 1, 6), table=floats(9, 6))
    check(model, [floats(1, 2, 6)], [floats(3, 7, 6)])


@pytest.mark.parametrize("name", ["split heads", "join the free sizes"])
def test_shape_arithmetic_becomes_reshape_codes(name):
    prepared = mxnet_backend.prepare(graph("float[n, t, 6] x", SIZES + SEQUENCES[name]))
    assert operators_of(prepared) == ["broadcast_to", "reshape_like", "Reshape"]  # The first two check the 6.


CONV = "c = Conv <pads = [1, 1, 1, 1]> (x, w, b) "
NORM = "BatchNormalization (c, b, b, b, v)"
NEIGHBOURS = {
    "a convolution added to itself": CONV + "y = Add (c, c)",
    "a residual that is used again": CONV + "d = Conv <pads = [1, 1, 1, 1]> (c, w) s = Add (d, c) y = Mul (s, c)",
    "channels of a convolution": CONV + "y = Slice (c, one, rest, one)",
    "strided channels of a convolution": CONV + "y = Slice (c, one, rest, one, two)",
    "strided rows of a convolution": CONV + "y = Slice (c, one, rest, two, two)",
    "inner rows of a convolution": CONV + "y = Slice (c, one, rest, two)",
    "a convolution joined to itself": CONV + "y = Concat <axis = 1> (c, c)",
    "a norm that is fused": CONV + f"m = {NORM} y = Relu (m)",
    "a norm whose input is used again": CONV + f"m = {NORM} y = Add (m, c)",
    "a weight that is used twice": CONV + "s = ReduceMean (w) y = Add (c, s)",
    "a weight made from the input": "s = ReduceMax (x) u = Mul (w, s) y = Conv (x, u, b)",
    "a bias made from the input": "s = ReduceMax <keepdims = 0> (x) u = Mul (b, s) y = Conv (x, w, u)",
    "a dequantized weight": "u = DequantizeLinear <axis = 0> (q, v) y = Conv (x, u, b)",
    "the root of a dense layer": "r = ReduceMax <keepdims = 0> (x, image) d = Gemm (r, dense, b) y = Sqrt (d)",
    "a weight that transposed convolutions share": CONV + "d = ConvTranspose (c, w) y = ConvTranspose (d, w)",
    "a large weight that one shares": "c = Conv (x, large) y = ConvTranspose <strides = [2, 2]> (c, large)",
    "a weight with a second convolution": CONV + "y = Conv <strides = [2, 2]> (c, w)",
    "NaN after a convolution": CONV + "r = Sqrt (c) y = Relu (r)",
}
LAYER = {
    "w": floats(16, 16, 3, 3) / 12,
    "b": floats(16),
    "v": abs(floats(16, seed=1)) + 0.1,
    "q": (floats(16, 16, 3, 3) * 20).astype(np.int8),
    "large": floats(32, 16, 3, 3),
    "image": ints(2, 3),
    "dense": floats(16, 16),
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_neighbours(name):
    check(graph("float[n, 16, h, k] x", NEIGHBOURS[name], **LAYER), [floats(2, 16, 5, 6)], tolerance=1e-4)


def test_a_convolution_is_an_output_and_normalized_too():
    check(graph("float[1, 16, 5, 6] x", f"{CONV} y = {NORM}", "c y", **LAYER), [floats(1, 16, 5, 6)])


# Each keeps the shape of `a` and `b`, so that they can be chained in any order.
BLOCKS = [
    "{y} = Conv <pads = [1, 1, 1, 1]> ({a}, w, b)",
    "{y} = Conv <pads = [0, 2, 2, 0]> ({a}, w)",
    "{y} = Conv <group = 16, pads = [1, 1, 1, 1]> ({a}, depthwise)",
    "{y} = ConvTranspose <pads = [1, 1, 1, 1]> ({a}, w, b)",
    "{y} = BatchNormalization ({a}, b, b, b, v)",
    "{y} = InstanceNormalization ({a}, v, b)",
    "{y} = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({a})",
    "{y} = AveragePool <kernel_shape = [2, 2], pads = [0, 1, 1, 0]> ({a})",
    "{y} = Add ({a}, {b})",
    "{y} = Relu ({a})",
    "{y} = Softmax <axis = 1> ({a})",
    "{y} = Transpose <perm = [0, 1, 3, 2]> ({a})",
    "{y} = MatMul ({a}, square)",
    "{y}t = Sigmoid ({b}) {y} = MatMul ({a}, {y}t)",
    "{y}t = GlobalAveragePool ({b}) {y}s = HardSigmoid ({y}t) {y} = Mul ({a}, {y}s)",
    "{y}t = Concat <axis = 1> ({a}, {b}) {y} = Slice ({y}t, start, stop, one)",
    "{y}t = Flatten ({a}) {y}s = Shape ({b}) {y} = Reshape ({y}t, {y}s)",
    "{y}t = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> ({a}) {y} = Resize ({y}t, , twice)",
    '{y}t = SpaceToDepth <blocksize = 2> ({a}) {y} = DepthToSpace <blocksize = 2, mode = "CRD"> ({y}t)',
]


@pytest.mark.parametrize("seed", range(300 if os.environ.get("NNFERRY_FULL_SIZE") == "1" else 25))
def test_random_networks(seed):
    rng, values, lines = random.Random(seed), ["x"], []
    for i in range(10):
        lines.append(rng.choice(BLOCKS).format(y=f"y{i}", a=values[-1], b=rng.choice(values)))
        values.append(f"y{i}")
    more = {"depthwise": floats(16, 1, 3, 3) / 3, "square": floats(6, 6) / 2, "twice": np.float32([1, 1, 2, 2])}
    outputs = f"{rng.choice(values[1:-1])} {values[-1]}"
    model = graph("float[n, 16, 6, 6] x", " ".join(lines), outputs, **LAYER, **more, start=ints(5), stop=ints(21))
    check(model, [floats(2, 16, 6, 6)], tolerance=1e-4)


FLOW = {
    "a branch on data": """m = ReduceMax <keepdims = 0> (x) k = Constant <value = float {1.5}> () c = Greater (m, k)
        y = If (c) <then_branch = a () => (float[n, 3] r) { r = Log (x) },
                    else_branch = b () => (float[n, 3] s) { s = Neg (x) }>""",
    "a loop": """k = Constant <value = int64 {3}> ()
        z, y = Loop (k, , x) <body = a (int64 i, bool c, float[n, 3] s) => (bool d, float[n, 3] u, float[n, 3] o) {
            d = Identity (c) f = Cast <to = 1> (i) u = Add (s, f) o = Mul (u, x) }>""",
    "a scan": """s = ReduceSum <keepdims = 0> (x, one)
        z, y = Scan (s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            body = a (float[n] p, float[n] e) => (float[n] u, float[n] o) { u = Mul (p, e) o = Neg (u) }>""",
    "a sequence": """s = SplitToSequence <axis = 1> (x) e = SequenceErase (s, i0) a = SequenceAt (s, i1)
        l = SequenceInsert (e, a) y = ConcatFromSequence <axis = 0, new_axis = 1> (l)""",
}


@pytest.mark.parametrize("name", FLOW)
def test_control_flow(name):
    check(graph("float[n, 3] x", FLOW[name]), [np.float32([[1, 2, 3], [4, 5, 6]])], [np.float32([[-1, 0, 1]])])


def test_outputs_may_be_inputs_weights_and_repeats():
    model = graph("float[2] x, int64[n] unused", "y = Neg (x)", "y x table y", table=ints(2**60 + 1, 3))
    check(model, [floats(2), ints(1, 2, 3)])


def test_inputs_outputs_and_weights_keep_their_names():
    body = "c = Conv (x, kernel) y = BatchNormalization (c, gamma, beta, mean, var)"
    statistics = {name: abs(floats(16, seed=i)) for i, name in enumerate(("gamma", "beta", "mean", "var"))}
    model = graph("float[1, 16, 4, 4] x", body, kernel=LAYER["w"], **statistics)
    model.graph.input[0].name = model.graph.node[0].input[0] = 'an "image"/größe:0'
    prepared = check(model, [floats(1, 16, 4, 4)])
    nodes = nodes_of(prepared)
    assert [node["name"] for node in nodes if node["op"] == "null"][:2] == ['an "image"/größe:0', "kernel"]
    assert (nodes[-1]["name"], nodes[-1]["attrs"]["fix_gamma"]) == ("y", "False")
    params = Path(f"{prepared.prefix}-0000.params").read_bytes()
    assert all(name in params for name in (b"arg:kernel", b"arg:gamma", b"arg:beta", b"aux:mean", b"aux:var"))


def test_a_tied_weight_is_stored_once():
    table = floats(500, 40)
    model = graph("int64[n] x", "e = Gather (table, x) t = Transpose (table) y = MatMul (e, t)", table=table)
    prepared = check(model, [ints(3, 499, -1)])
    assert os.path.getsize(f"{prepared.prefix}-0000.params") < table.nbytes * 1.1


@pytest.mark.parametrize(
    "body",
    [
        """m = ReduceMax <keepdims = 0> (x) k = Constant <value = float {0}> () c = Greater (m, k)
        y = If (c) <then_branch = a () => (float[n] r) { r = Neg (x) },
                    else_branch = b () => (float[n] s) { s = Neg (z) }>""",
        """s = Shape (x) t = Shape (z) d = Sub (t, s) p = Concat <axis = 0> (zero, d) y = Pad (x, p)""",
    ],
    ids=["branches", "pad"],
)
def test_sizes_of_one_name_are_not_taken_to_be_equal(body):
    with pytest.raises(nnferry.Refusal, match="--input x:<n> --input z:<n>"):
        mxnet_backend.prepare(graph("float[n] x, float[n] z", body))


@pytest.mark.parametrize("loader", ["checkpoint", "gluon"])
@pytest.mark.parametrize("shape", [(2, 4, 3), (2, 1, 4), (2, 6, 2), (2, 12)])
def test_a_fixed_size_is_checked(loader, shape):
    prepared = check(graph("float[n, 3, 4] x", "y = Relu (x)"), [floats(2, 3, 4)])
    with pytest.raises(mxnet_backend.MxnetError):
        mxnet_backend.run_checkpoint(prepared.prefix, {"x": floats(*shape)}, loader)


@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_a_slice_of_a_free_size_is_right_or_does_not_bind(step):
    bounds, passed = (-(2**62), -3, -1, 0, 1, 3, 2**62), 0
    body = "s = Slice (x, a, b, zero, c) k = Greater (s, fill) y = Where (k, s, fill)"
    for start, end in itertools.product(bounds, bounds):
        model = graph("float[n] x", body, a=ints(start), b=ints(end), c=ints(step), fill=np.float32(-9))
        for x in map(floats, (1, 2, 4, 7)):
            with contextlib.suppress(nnferry.Refusal):
                (y,) = mxnet_backend.prepare(model).run([x])
                np.testing.assert_array_equal(y, x[start:end:step], strict=True)
                passed += 1
    assert passed >= 40


def test_a_computed_bound_is_clamped_or_refused():
    sizes = "s = Shape (x) three = Constant <value = int64[1] {3}> ()"
    check(graph("float[n] x", f"{sizes} y = Slice (table, zero, s)", table=floats(4)), [floats(2)], [floats(7)])
    with pytest.raises(nnferry.Refusal, match="needs its bounds"):
        mxnet_backend.prepare(graph("float[n] x", f"{sizes} start = Sub (s, three) y = Slice (x, start, s)"))


def test_a_refusal_lists_every_problem_and_the_input_to_give(tmp_path):
    body = 'c = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w) y = NonZero (c) z = Unique (x)'
    source = tmp_path / "model.onnx"
    source.write_bytes(graph("float[1, 16, height, width] x", body, "y z c", **LAYER).SerializeToString())
    with pytest.raises(nnferry.Refusal) as refusal:
        nnferry.export(source, tmp_path / "out", "mxnet")
    for part in ("Conv", "NonZero", "Unique", "--input x:1,16,<height>,<width>"):
        assert part in str(refusal.value)
    assert nnferry.inspect(source, "mxnet", inputs={"x": [1, 16, 8, 8]}, outputs=["c"])["problems"] == []


LOOP = """y = Loop (k, , x) <body = a (int64 i, bool c, float[2] s) => (bool d, float[2] u) {
    d = Identity (c) u = Neg (s) }>"""


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (graph("float[2] x, int64 k", LOOP), "number of turns"),
        (graph("float[2] x", LOOP, k=np.int64(2**40)), "up to 4096 turns"),
        (graph("float[6] x, int64[2] s", "y = Reshape (x, s)"), "shape before the model runs"),
        (graph("float[] x", "y = Relu (x)"), "--input x:<sizes>"),
        (graph("string[2] x", "y = Identity (x)"), "string"),
        (graph("float[2] x", "y = SequenceConstruct (x)"), "only tensors"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_refuses(model, reason):
    with pytest.raises(nnferry.Refusal, match=reason):
        mxnet_backend.prepare(model)


def test_a_shape_that_is_edited_by_scattering():
    body = "s = Shape(x) a = ScatterND(s, second, unit) to = ScatterND(a, third, rest) y = Reshape(x, to)"
    model = graph("float[n, 2, 3] x", body, second=ints([1]), unit=ints(1), third=ints([2]))
    check(model, [floats(1, 2, 3)], [floats(4, 2, 3)])
