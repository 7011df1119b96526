"""What a file needs in order to load in an old toolchain, and what must not be lost on the way."""

import numpy as np
import onnx
import pytest
from support import floats, parse, run_onnxruntime, with_weights

import nnferry


def moved(model, folder, opset, **options):
    onnx.save(model, folder / "in.onnx")
    nnferry.export(folder / "in.onnx", folder / "out.onnx", opset=opset, **options)
    return onnx.load(folder / "out.onnx")


def test_an_initializer_that_callers_may_override(tmp_path):
    model = with_weights(parse("g (float[2, 3] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }"), axes=[1])
    with pytest.raises(nnferry.Refusal, match=r"callers may override it: pass --simplify"):
        moved(model, tmp_path, 11)
    kept = moved(model, tmp_path, 13).graph
    assert ([each.name for each in kept.input], [each.name for each in kept.initializer]) == (["x", "axes"], ["axes"])
    assert [each.name for each in moved(model, tmp_path, 11, simplify=True, force=True).graph.input] == ["x"]


@pytest.mark.parametrize(("op", "imports"), [("Neg", {"": 11}), ("ai.onnx.ml.Binarizer", {"": 11, "ai.onnx.ml": 1})])
def test_imports_are_no_newer_than_needed(op, imports, tmp_path):
    model = parse(f"g (float[2] x) => (y) {{ y = {op}(x) }}")
    model.opset_import.add(domain="ai.onnx.ml", version=5)
    result = moved(model, tmp_path, 11)
    assert (result.ir_version, {each.domain: each.version for each in result.opset_import}) == (6, imports)


def test_resize_by_sizes_with_a_free_batch(tmp_path):
    model = parse(
        """g (float[n, 1, 3, 3] x) => (y)
        <float[0] none = {}, int64[2] sides = {6, 6}, int64[1] a = {0}, int64[1] b = {2}> {
        shape = Shape(x) front = Slice(shape, a, b) sizes = Concat<axis=0>(front, sides)
        y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, none, none, sizes) }""",
        11,
    )
    x = floats(3, 1, 3, 3)
    np.testing.assert_array_equal(run_onnxruntime(moved(model, tmp_path, 9), [x])[0], x.repeat(2, 2).repeat(2, 3))


@pytest.mark.parametrize("opset", [11, 13, 20])
@pytest.mark.parametrize("kind", ["INT4", "UINT4"])
@pytest.mark.parametrize(("settings", "dims"), [("", []), ("<axis=1>", [3]), ("<axis=0, block_size=2>", [3, 3])])
def test_weights_of_4_bits(settings, dims, kind, opset, tmp_path):
    model = parse(f"g (float[2, 5] x) => (y) {{ w = DequantizeLinear{settings}(q, scale, zero) y = MatMul(x, w) }}")
    code, lowest = getattr(onnx.TensorProto, kind), -8 * (kind == "INT4")
    for name, shape in (("q", [5, 3]), ("zero", dims)):
        levels = np.random.default_rng(len(shape)).integers(lowest, lowest + 16, shape)
        model.graph.initializer.append(onnx.helper.make_tensor(name, code, shape, levels.ravel().tolist()))
    with_weights(model, scale=np.float32(floats(*dims)))
    x = [floats(2, 5)]
    np.testing.assert_array_equal(run_onnxruntime(moved(model, tmp_path, opset), x)[0], run_onnxruntime(model, x)[0])
