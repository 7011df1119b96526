"""`--simplify` leaves these nodes, and computes the same."""

import numpy as np
import onnx
import pytest
from support import floats, parse, real_models, run_command, run_onnxruntime, with_weights

import nnferry
from nnferry.judge.editing import all_nodes
from nnferry.verify import verify

WEIGHTS = {
    "k": floats(4, 4, 3, 3),
    "kt": floats(4, 2, 3, 3, seed=1),
    "m": floats(6, 4, seed=2),
    "sq": floats(6, 6, seed=3),
    "a": floats(4, seed=4),
    "b": floats(4, seed=5),
    "c": floats(4, seed=6),
    "v": floats(4, seed=7) ** 2 + 0.1,
    "plane": floats(4, 1, 1, seed=8),
    "row": floats(6, seed=9),
    "row2": floats(6, seed=10),
    "w": floats(1, 8, 6, seed=11),
    "r": floats(1, 8, 2, seed=12),
    "one": np.float32(1),
    "half": np.float32(0.5),
    "root": np.float32(2**0.5),
    "zero": np.float32(0),
    "three": np.float32(3),
    "six": np.float32(6),
    "tiny": np.float32(1e-5),
    "at0": np.int64(0),
    "at1": np.int64(1),
    **{f"i{n}".replace("-", "_"): np.array([n]) for n in (-1, 0, 1, 2, 3, 4, 6, 99)},
    "pads": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
}
IMAGE, MATRIX, TOKENS = "n, 4, 6, 6", "n, 6", "n, t, 6"
NORM = "y = BatchNormalization(h, a, b, c, v)"
GELU = "s = Div(x, root) e = Erf(s) p = Add(e, one) q = Mul(x, p) y = Mul(q, half)"
HARD = "p = Add(x, three) q = Clip(p, zero, six) s = Mul(x, q) y = Div(s, six)"
LAYER_NORM = """u = ReduceMean<axes=[-1]>(x) d = Sub(x, u) d2 = Sub(x, u) q = Mul(d, d) s = ReduceMean<axes=[-1]>(q)
    e = Add(s, tiny) f = Sqrt(e) g = Div(d2, f) h = Mul(g, row) y = Add(h, row2)"""
SIZES = """s = Shape(x) n0 = Gather(s, at0) s2 = Shape(x) n1 = Gather(s2, at1) u0 = Unsqueeze(n0, i0)
    u1 = Unsqueeze(n1, i0)"""

CASES = {
    "conv_norm": (7, IMAGE, f"h = Conv(x, k) {NORM}", "Conv"),
    "conv_norm_new": (21, IMAGE, f"h = Conv(x, k, b) {NORM}", "Conv"),
    "grouped_transposed_norm": (11, IMAGE, f"h = ConvTranspose<group=2>(x, kt) {NORM}", "ConvTranspose"),
    "scale_and_shift": (13, IMAGE, "h = Conv(x, k) p = Mul(plane, h) q = Sub(p, half) y = Div(q, plane)", "Conv"),
    "scale_of_columns": (13, IMAGE, "h = Conv<pads=[1,1,1,1]>(x, k) y = Mul(h, row)", "Conv Mul"),
    "division_by_zero": (13, IMAGE, "h = Conv(x, k) y = Div(h, zero)", "Conv Div"),
    "shared_weight": (13, IMAGE, f"g = Conv(x, k) h = Conv(g, k) {NORM}", "Conv Conv BatchNormalization"),
    "shared_result": (13, IMAGE, "h = Conv(x, k) p = Mul(h, plane) y = Add(h, p)", "Conv Mul Add"),
    "norm_scale": (9, IMAGE, "h = BatchNormalization(x, a, b, c, v) y = Mul(h, plane)", "BatchNormalization"),
    "gemm_norm": (13, MATRIX, f"h = Gemm<alpha=2.0, beta=0.5>(x, m, b) {NORM}", "Gemm"),
    "matmul_add": (9, MATRIX, "h = MatMul(x, m) y = Add(b, h)", "Gemm"),
    "matmul_residual": (13, MATRIX, "h = MatMul(x, sq) y = Add(h, x)", "Gemm"),
    "matmul_add_of_tokens": (13, TOKENS, "h = MatMul(x, m) y = Add(h, b)", "MatMul Add"),
    "transposed_operand": (13, MATRIX, "h = Transpose(x) y = MatMul(h, x)", "Gemm"),
    "pad_conv": (11, IMAGE, "h = Pad(x, pads) y = Conv(h, k)", "Conv"),
    "old_pad_conv": (9, IMAGE, "h = Pad<pads=[0,0,0,1,0,0,1,0]>(x) y = Conv(h, k)", "Conv"),
    "reflection": (11, IMAGE, 'h = Pad<mode="reflect">(x, pads) y = Conv(h, k)', "Pad Conv"),
    "pad_max": (11, IMAGE, "h = Pad(x, pads) y = MaxPool<kernel_shape=[3,3]>(h)", "Pad MaxPool"),
    "relu_pad_max": (11, IMAGE, "g = Relu(x) h = Pad(g, pads) y = MaxPool<kernel_shape=[3,3]>(h)", "Relu MaxPool"),
    "layouts": (11, IMAGE, "g = Transpose<perm=[0,2,3,1]>(x) h = Pad(g, pads) y = Transpose<perm=[0,3,1,2]>(h)", "Pad"),
    "old_softmax_keeps_its_layout": (
        11,
        IMAGE,
        "g = Transpose<perm=[0,2,3,1]>(x) h = Softmax<axis=2>(g) y = Transpose<perm=[0,3,1,2]>(h)",
        "Transpose Softmax Transpose",
    ),
    "casts": (13, MATRIX, "g = Cast<to=11>(x) h = Cast<to=1>(g) y = Neg(h)", "Neg"),
    "rounding_casts": (13, MATRIX, "g = Cast<to=10>(x) y = Cast<to=1>(g)", "Cast Cast"),
    "twice": (13, MATRIX, "g = MatMul(x, m) h = MatMul(x, m) y = Mul(g, h)", "MatMul Mul"),
    "dropout": (10, MATRIX, "h = Dropout(x) y = Neg(h)", "Neg"),
    "sizes": (13, TOKENS, f"{SIZES} z = Concat<axis=0>(u0, u1, i2, i3) y = Reshape(x, z)", "Reshape"),
    "flatten": (13, TOKENS, f"{SIZES} z = Concat<axis=0>(u0, i_1) y = Reshape(x, z)", "Flatten"),
    "picked_sizes": (13, TOKENS, f"{SIZES} z = Concat<axis=0>(u1, u0) y = Expand(one, z)", "Shape Gather Expand"),
    "largest_constant": (13, MATRIX, "h = ReduceMax(row) y = Mul(x, h)", "Mul"),
    "slices": (13, TOKENS, "h = Slice(x, i1, i99, i1) g = Slice(h, i1, i3, i1) y = Slice(g, i0, i2, i2)", "Slice"),
    "slices_from_the_end": (13, TOKENS, "h = Slice(x, i0, i_1, i1) y = Slice(h, i_1, i99, i1)", "Slice Slice"),
    "halves": (13, TOKENS, "g = Slice(x, i3, i6, i2) h = Slice(x, i0, i3, i2) y = Sub(g, h)", "Split Sub"),
    "concats": (13, MATRIX, "h = Concat<axis=1>(x, x) y = Concat<axis=-1>(h, x)", "Concat"),
    "gelu": (20, TOKENS, GELU, "Gelu"),
    "gelu_too_new": (19, TOKENS, GELU, "Div Erf Add Mul Mul"),
    "hard_swish": (14, TOKENS, HARD, "HardSwish"),
    "hard_swish_too_new": (13, TOKENS, HARD, "HardSigmoid Mul"),
    "layer_norm": (17, TOKENS, LAYER_NORM, "LayerNormalization"),
    "layer_norm_too_new": (16, TOKENS, LAYER_NORM, "ReduceMean Sub Mul ReduceMean Add Sqrt Div Mul Add"),
    "zero_state": (
        14,
        TOKENS,
        f"{SIZES} z = Concat<axis=0>(i1, u1, i2) h = ConstantOfShape(z) y = LSTM<hidden_size=2>(x, w, r, , , h, h)",
        "LSTM",
    ),
}


def simplified(model, folder, **options):
    onnx.save(model, folder / "in.onnx")
    nnferry.export(folder / "in.onnx", folder / "out.onnx", simplify=True, **options)
    return onnx.load(folder / "out.onnx")


def build(name):
    opset, dims, body, _ = CASES[name]
    return with_weights(parse(f"g (float[{dims}] x) => (y) {{ {body} }}", opset), **WEIGHTS)


@pytest.mark.parametrize("name", CASES)
def test_rule(name, tmp_path):
    opset, dims, _, expected = CASES[name]
    result = simplified(model := build(name), tmp_path)
    assert [node.op_type for node in result.graph.node] == expected.split()
    assert [(each.domain, each.version) for each in result.opset_import] == [("", opset)]
    for free in ({"n": 2, "t": 5}, {"n": 1, "t": 1}):
        x = floats(*(free.get(dim) or int(dim) for dim in dims.split(", ")))
        np.testing.assert_allclose(run_onnxruntime(result, [x])[0], run_onnxruntime(model, [x])[0], 1e-4, 1e-4)


def test_it_composes_with_fp16_and_a_free_batch(tmp_path):
    model = with_weights(parse(f"g (float[1, 4, 6, 6] x) => (y) {{ h = Conv(x, k) {NORM} }}"), **WEIGHTS)
    result = simplified(model, tmp_path, fp16=True, dynamic_batch=True)
    assert [node.op_type for node in result.graph.node] == ["Cast", "Conv", "Cast"]
    x = floats(3, 4, 6, 6)
    expected = np.concatenate([run_onnxruntime(model, [each[None]])[0] for each in x])
    assert np.linalg.norm(run_onnxruntime(result, [x])[0] - expected) < 2e-3 * np.linalg.norm(expected)


def test_it_prints_what_it_saved(tmp_path):
    onnx.save(build("conv_norm"), tmp_path / "in.onnx")
    printed = run_command("convert", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--simplify").stdout
    rows = [line.split() for line in printed.splitlines()]
    assert rows[2:5] == [["BatchNormalization", "1", "0"], ["Conv", "1", "1"], ["all", "nodes", "2", "1"]]
    assert rows[5][-2:] == [str((tmp_path / "out.onnx").stat().st_size), "bytes"]


@pytest.mark.parametrize(
    ("name", "most"),
    [("cntk_mnist", 8), ("dtln_1", 36), ("silero_vad", 152), ("ultraface_rfb320", 125), ("espcn_subpixel", 8)],
)
def test_published_files(name, most, tmp_path):
    source, out = real_models("onnx", f"{name}.onnx"), tmp_path / "out.onnx"
    nnferry.export(source, out, simplify=True)
    assert len(list(all_nodes(onnx.load(out)))) <= most
    assert out.stat().st_size <= source.stat().st_size
    report = verify(source, out)
    assert report.same, str(report)
