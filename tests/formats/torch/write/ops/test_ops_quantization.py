"""The quantized operators, and the gradients that pass straight through them."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from support import (
    FORMS,
    Case,
    assert_passes_ruff,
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

U8, I8, U16, I16, F32, F16 = np.uint8, np.int8, np.uint16, np.int16, np.float32, np.float16
EXACT = 1e-30


def codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(*shape, size=0.02, dtype=F32):
    return np.asarray(size * (1 + np.abs(floats(*shape, seed=1)))).astype(dtype)


def near_ties(scale):
    """Numbers whose quotient is at a tie or one ulp from it."""
    ties = ((np.arange(-300, 300) + 0.5) * scale).astype(F32)
    return np.stack([ties, np.nextafter(ties, F32(np.inf)), np.nextafter(ties, F32(-np.inf))])


def qlinear(op, a, b, out, b_shape=(), bias=None, **attributes):
    inputs = [a, F32(0.02), codes(a.dtype), b, scales(*b_shape), codes(b.dtype, *b_shape, seed=2), F32(0.3), out]
    return Case(op, inputs + ([] if bias is None else [bias]), attributes)


X = floats(2, 3, 7)
CASES = [
    Case("QuantizeLinear", [near_ties(0.1), F32(0.1), U8(127)], opset=10),
    Case("QuantizeLinear", [near_ties(0.37), F32(0.37)], opset=13),
    Case("QuantizeLinear", [np.array([np.inf, -np.inf, np.nan, 1e30, -0.0], F32), scales(1), codes(I8, 1)]),
    Case("QuantizeLinear", [X, scales(3), codes(I8, 3)], opset=13),
    Case("QuantizeLinear", [X, scales(7, size=1e-4), codes(U16, 7)], {"axis": -1}),
    Case("QuantizeLinear", [X, scales(2)], {"axis": 0, "output_dtype": TensorProto.INT16}),
    Case("QuantizeLinear", [X, scales(2, 3, 3), codes(U8, 2, 3, 3)], {"axis": 2, "block_size": 3}),
    Case("QuantizeLinear", [floats(9, 300, dtype=F16), F16(0.013), I8(3)], opset=19),
    Case("QuantizeLinear", [floats(0, 3), scales(3), codes(U8, 3)]),
    Case("DequantizeLinear", [codes(U8, 4, 5), F32(0.1), U8(100)], opset=10),
    Case("DequantizeLinear", [codes(np.int32, 5), scales(5)], {"axis": 0}, opset=13),
    Case("DequantizeLinear", [codes(I8, 2, 3, 4), scales(3), codes(I8, 3)], opset=19),
    Case("DequantizeLinear", [codes(U16, 2, 3), scales(3, dtype=F16), codes(U16, 3)]),
    Case("DequantizeLinear", [codes(I16, 5, 2), scales(3, 2), codes(I16, 3, 2)], {"axis": 0, "block_size": 2}),
    *(Case("DynamicQuantizeLinear", [x], outputs=3) for x in (X, np.abs(X), -np.abs(X), 0 * X, X[:0], F32(3))),
    Case("MatMulInteger", [codes(U8, 2, 3, 4), codes(I8, 4, 5), U8(9), codes(I8, 5)]),
    Case("MatMulInteger", [codes(I8, 3, 4), codes(I8, 4)]),
    Case("MatMulInteger", [codes(U8, 2, 3, 4), codes(U8, 2, 4, 5), None, codes(U8, 2, 1, 5)]),
    # Sums that float32 cannot hold, and sums that overflow int32.
    Case("MatMulInteger", [codes(U8, 2, 3001), codes(U8, 3001, 2)]),
    Case("MatMulInteger", [np.full((1, 40000), 255, U8), np.full((40000, 1), 255, U8)]),
    Case(
        "ConvInteger", [codes(U8, 1, 4, 6, 7), codes(U8, 6, 2, 3, 3), U8(7), U8(99)], {"group": 2, "pads": [1, 0, 2, 1]}
    ),
    Case("ConvInteger", [codes(U8, 2, 400, 9), codes(U8, 2, 400, 4)], {"auto_pad": "SAME_UPPER", "strides": [2]}),
    qlinear("QLinearMatMul", codes(U8, 2, 30, 8), codes(U8, 8, 50), U8(127)),
    qlinear("QLinearMatMul", codes(I8, 30, 8), codes(I8, 8, 5), I8(-3), (5,)),
    qlinear("QLinearMatMul", codes(U8, 8), codes(I8, 2, 8, 5), U8(100)),
    qlinear("QLinearMatMul", codes(U8, 3, 8), codes(U8, 8), U8(100)),
    qlinear("QLinearConv", codes(U8, 2, 3, 9, 9), codes(U8, 4, 3, 3, 3), U8(101), pads=[1] * 4, dilations=[2, 1]),
    qlinear("QLinearConv", codes(I8, 1, 2, 4, 4, 4), codes(I8, 2, 1, 2, 2, 2), I8(5), group=2, auto_pad="SAME_LOWER"),
    Case(
        "QLinearConv",
        [codes(U8, 1, 2, 40), F32(0.5), U8(120), codes(I8, 3, 2, 2), scales(3), np.zeros(3, I8), F32(3), U8(127)]
        + [np.array([-9000, 5, 7000], np.int32)],
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_operator(case, tmp_path):
    packages = [check(model, tmp_path, inputs, tolerance=EXACT) for model, inputs in map(case.model, FORMS)]
    assert_passes_ruff(*packages)
    inputs = [torch.from_numpy(np.asarray(case.inputs[0])).to("meta")]
    packages[1].load().to("meta")(*inputs)


def test_zero_points_for_rows_and_channels(tmp_path):
    """ONNX Runtime takes neither."""
    a, b, zero = codes(U8, 3, 3), codes(I8, 3, 3), codes(U8, 3)
    model, inputs = Case("MatMulInteger", [a, b, zero]).model()
    expected = (a.astype(np.int32) - zero[:, None]) @ b
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [expected])
    model, inputs = Case("ConvInteger", [b[None], a[..., None], None, zero]).model()
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [expected[None]])


def test_precision(tmp_path):
    x, scale = floats(500), F32(1e-3)
    case = Case("QuantizeLinear", [x, scale, I16(0)], {"precision": TensorProto.FLOAT16}, opset=23)
    model, inputs = case.model()
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [np.rint(x.astype(F16) / F16(scale)).astype(I16)])


def gradient_of(package, x):
    x = torch.tensor(x, requires_grad=True)
    results = package.load()(x)
    y = results[0] if isinstance(results, tuple) else results
    y.sum().backward()
    return y.detach().numpy(), x.grad.numpy()


@pytest.mark.parametrize(
    "name", ["UINT8", "INT16", "UINT16", "INT4", "UINT4", "INT2", "UINT2", "FLOAT8E4M3FN", "FLOAT8E5M2FNUZ"]
)
def test_a_pair_of_each_type(name, tmp_path):
    model = parse(
        "g (float[4] x) => (float[4] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }", opset=25
    )
    zero = np.zeros((), helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name)))
    x = np.array([0.01, 0.13, -1e5, 1e5], F32)
    package = check(with_weights(model, s=F32(0.125), z=zero), tmp_path, [x], [floats(4)], tolerance=EXACT)
    y, gradient = gradient_of(package, x)
    assert_same([y], run_onnxruntime(model, [x]), EXACT)
    assert_same(gradient, np.array([1, 1, 1, 1] if "FLOAT" in name else [1, 1, 0, 0], F32))


def test_a_quantized_output_keeps_its_type(tmp_path):
    model = parse("""g (float[1,2,4,4] x) => (float[] y, uint8[] q, uint8[] moved, uint8[] doubled, uint8[] given) {
        q = QuantizeLinear(x, s, z)
        padded = Pad(q, pads, z)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(padded)
        moved = Transpose<perm = [0, 1, 3, 2]>(pooled)
        doubled = Add(moved, moved)
        given = Identity(extra)
        clipped = Clip(moved, one)
        joined = Concat<axis = 1>(clipped, extra)
        y = DequantizeLinear(joined, s, z)
    }""")
    with_weights(model, s=F32(0.05), z=U8(128), one=U8(1), pads=[0, 0, 1, 1] * 2, extra=codes(U8, 1, 1, 3, 3))
    x = np.abs(floats(1, 2, 4, 4)) + F32(0.1)
    _, gradient = gradient_of(check(model, tmp_path, [x], tolerance=EXACT), x)
    assert gradient.sum() == pytest.approx(2 * 3 * 3)


QUANTIZED_PRODUCTS = {
    "qdq": """a = QuantizeLinear(x, s, z) b = QuantizeLinear(w, s, z)
        c = DequantizeLinear(a, s, z) d = DequantizeLinear(b, s, z) y = {0}(c, d)""",
    "dynamic": """a, sa, za = DynamicQuantizeLinear(x) b, sb, zb = DynamicQuantizeLinear(w)
        c = {0}Integer(a, b, za, zb) d = Cast<to = 1>(c) e = Mul(sa, sb) y = Mul(d, e)""",
    "qlinear": """a = QuantizeLinear(x, s, z) b = QuantizeLinear(w, s, z)
        c = QLinear{0}(a, s, z, b, s, z, wide, z) y = DequantizeLinear(c, wide, z)""",
}


@pytest.mark.parametrize("style", QUANTIZED_PRODUCTS)
@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_gradients_are_those_of_the_float_product(op, style, tmp_path):
    x, w = floats(2, 3, 4), floats(4, 5) if op == "MatMul" else floats(5, 3, 2)
    model = parse(f"g (float[2,3,4] x) => (float[] y) {{ {QUANTIZED_PRODUCTS[style].format(op)} }}")
    module = check(with_weights(model, w=w, s=F32(0.03), wide=F32(0.1), z=U8(128)), tmp_path, [x]).load()
    (weight,) = module.parameters()
    given, plain_x, plain_w = (torch.tensor(each, requires_grad=True) for each in (x, x, w))
    y = module(given)
    np.testing.assert_array_equal(y.detach().numpy(), run_module(module, [x])[0])
    y.sum().backward()
    (torch.matmul if op == "MatMul" else torch.conv1d)(plain_x, plain_w).sum().backward()
    for ours, plain in (
        (given.grad, plain_x.grad),
        (weight.grad.T if weight.shape != w.shape else weight.grad, plain_w.grad),
    ):
        # The other factor is quantized, which is more than rounding.
        torch.testing.assert_close(ours, plain, rtol=0, atol=0.03 * float(plain.abs().max()))
    assert module.double()(given.double()).dtype == torch.float64


def test_gradients_pass_an_integer_bias(tmp_path):
    model = parse("""g (float[1,2] x) => (float[] y, int32[] total) {
        q = QuantizeLinear(x, s) sums = MatMulInteger(q, w) total = Add(sums, bias) y = Cast<to = 1>(total) }""")
    with_weights(model, s=F32(1), w=np.array([[1, 2], [3, 4]], U8), bias=np.array([-7, 2**31 - 5], np.int32))
    x = np.array([[3, 4]], F32)
    assert_same(gradient_of(check(model, tmp_path, [x], tolerance=EXACT), x)[1], np.array([[3, 7]], F32))


def test_gradients_pass_sums_that_are_added_and_moved(tmp_path):
    model = parse("""g (float[1,2] x) => (float[] y) { q = QuantizeLinear(x, s) a = MatMulInteger(q, w)
        b = MatMulInteger(q, w) c = Add(a, b) t = Transpose(c) y = DequantizeLinear(t, s) }""")
    x = np.array([[3, 4]], F32)
    package = check(with_weights(model, s=F32(1), w=np.array([[1, 2], [3, 4]], U8)), tmp_path, [x], tolerance=EXACT)
    assert_same(gradient_of(package, x)[1], np.array([[6, 14]], F32))


STEP = """a = DequantizeLinear(state, s) b = DequantizeLinear(row, s) c = Add(a, b)
    next = QuantizeLinear(c, s) doubled = Add(state, state) kept = Identity(next)"""
LOOPS = {
    "Scan": f"""last, all, other = Scan(start, q) <num_scan_inputs = 1, body = step (uint8[2] state, uint8[2] row)
        => (uint8[2] next, uint8[2] kept, uint8[2] doubled) {{ {STEP} }}>""",
    "Loop": f"""last, all, other = Loop(three, , start) <body = step (int64 i, bool go, uint8[2] state)
        => (bool on, uint8[2] next, uint8[2] kept, uint8[2] doubled) {{
        on = Identity(go) row = Gather(q, i) {STEP} }}>""",
}


@pytest.mark.parametrize("op", LOOPS)
def test_gradients_pass_through_a_quantized_state(op, tmp_path):
    model = parse(f"""g (float[3,2] x) => (float[] y, uint8[] last, uint8[] other) {{
        q = QuantizeLinear(x, s) {LOOPS[op]} y = DequantizeLinear(all, s) }}""")
    x = np.abs(floats(3, 2))
    package = check(with_weights(model, s=F32(0.125), start=np.array([1, 130], U8), three=3), tmp_path, [x])
    assert_same(gradient_of(package, x)[1], np.array([[3, 3], [2, 2], [1, 1]], F32))


def test_gradients_leave_a_branch(tmp_path):
    model = parse("""g (float[3] x) => (float[3] y) {
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, s)
        q = If(positive) <
            then_branch = yes () => (uint8[3] a) { a = QuantizeLinear(x, s) },
            else_branch = no () => (uint8[3] b) { b = Identity(fixed) }>
        y = DequantizeLinear(q, s)
    }""")
    x = np.array([1, 2, 20], F32)
    package = check(with_weights(model, s=F32(0.1), fixed=codes(U8, 3)), tmp_path, [x], [-x])
    assert_same(gradient_of(package, x)[1], np.ones(3, F32))


def test_weights_are_dequantized_where_they_are_used(tmp_path):
    model = parse("""g (float[3,3] x) => (float[3,3] y) {
        a = DequantizeLinear(w, s) b = Sigmoid(x) c = Tanh(b) d = Mul(b, c) y = MatMul(d, a) }""")
    source = source_of(convert(with_weights(model, s=F32(0.1), w=codes(I8, 3, 3)), tmp_path, flat=True))
    assert source.index("sigmoid") < source.index("ops.dequantize")


def test_gradients_enter_a_branch(tmp_path):
    model = parse("""g (float[3] x) => (float[3] y) {
        q = QuantizeLinear(x, s)
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, s)
        y = If(positive) <
            then_branch = yes () => (float[3] a) { a = DequantizeLinear(q, s) },
            else_branch = no () => (float[3] b) { c = Add(q, q) b = Cast<to = 1>(c) }>
    }""")
    x = np.array([1, 2, 20], F32)
    package = check(with_weights(model, s=F32(0.1)), tmp_path, [x], [x * np.array([-30, 1, 1], F32)])
    assert_same(gradient_of(package, x)[1], np.ones(3, F32))


@pytest.mark.parametrize(
    "case",
    [
        Case("QuantizeLinear", [X, scales(4)]),
        Case("QuantizeLinear", [X, scales(3)], {"axis": 3}),
        Case("QuantizeLinear", [X, scales(2, 3, 7)]),
        Case("QuantizeLinear", [X, scales(2, 3, 2)], {"axis": 2, "block_size": 3}),
        Case("DequantizeLinear", [codes(U8, 4), F32(1)], {"block_size": -1}),
        Case("ConvInteger", [codes(U8, 1, 2, 4), codes(U8, 3, 2, 1), None, codes(U8, 2)]),
    ],
    ids=str,
)
def test_malformed_nodes_are_refused(case, tmp_path):
    with pytest.raises(nnferry.Refusal):
        convert(case.model()[0], tmp_path)
