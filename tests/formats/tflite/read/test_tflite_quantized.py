"""TFLite's kernels for integers are met within one step, and its other ways to store weights become float32."""

import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from support import convert, floats, source_of
from tflite_files import (
    RELU,
    RELU_6,
    Graph,
    Row,
    Streamed,
    T,
    assemble,
    assert_agree,
    check_file,
    check_graphs,
    i32,
    levels,
    result,
    save,
    serialized,
    weights,
)

WINDOW = {"strideH": 2, "strideW": 1}
SCALES = np.float32([0.004, 0.002, 0.003, 0.005])


def rows(dtype):
    unit = 1 / 256 if dtype == np.int16 else 1
    middle = 128 if dtype == np.uint8 else 0

    def zero(offset):
        return 0 if dtype == np.int16 else middle + offset

    def out(scale, offset=-7):
        return result(dtype, scale * unit, zero(offset))

    def weight(*shape, axis=0):
        return levels(*shape, dtype=dtype, scale=0.004, zero=120) if middle else levels(*shape, scale=SCALES, axis=axis)

    x = levels(2, 5, 6, 4, dtype=dtype, scale=0.03 * unit, zero=zero(5))
    y = levels(2, 5, 6, 4, dtype=dtype, scale=0.02 * unit, zero=zero(-9), seed=1)
    bias = levels(4, dtype=np.int64 if dtype == np.int16 else np.int32, scale=x.scale * (0.004 if middle else SCALES))
    shares = result(dtype, 1 / 32768) if dtype == np.int16 else out(1 / 256, -128)
    yield Row("CONV_2D", x, weight(4, 3, 3, 4), bias, out=out(0.1), fusedActivationFunction=RELU_6, **WINDOW)
    yield Row("DEPTHWISE_CONV_2D", x, weight(1, 3, 3, 4, axis=3), bias, out=out(0.05), depthMultiplier=1, **WINDOW)
    yield Row("TRANSPOSE_CONV", i32(2, 10, 6, 4), weight(4, 3, 3, 4), x, bias, fed=[2], out=out(0.1), **WINDOW)
    yield Row("FULLY_CONNECTED", x, weight(4, 120), bias, out=out(0.2), fusedActivationFunction=RELU)
    for op in ("ADD", "SUB"):
        yield Row(op, x, y, fed=2, out=out(0.04), potScaleInt16=False)
    yield Row("MUL", x, y, fed=2, out=out(0.07))
    for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        yield Row(op, x, filterHeight=2, filterWidth=2, **WINDOW)
    yield Row("MEAN", x, i32(1, 2), out=out(0.01))
    yield Row("SUM", x, i32(1), out=out(0.1))
    yield Row("REDUCE_MAX", x, i32(1))
    yield Row("SOFTMAX", x, beta=1, out=shares)
    yield Row("LOGISTIC", x, out=shares)
    yield Row("TANH", x, out=shares if dtype == np.int16 else out(1 / 128, 0))
    yield Row("RELU", x, out=out(0.02))
    yield Row("LEAKY_RELU", x, alpha=0.2, out=out(0.02))
    yield Row("PAD", x, i32([0, 0], [1, 2], [0, 1], [1, 0]))
    yield Row("CONCATENATION", x, x, axis=-1)
    yield Row("MAXIMUM", x, T(y.value, x.scale, x.zero))
    yield Row("QUANTIZE", x, out=out(0.05))
    yield Row("QUANTIZE", floats(2, 5, 6, 4), out=out(0.02))
    yield Row("DEQUANTIZE", x, out=result())
    yield Row("ARG_MAX", x, i32(3), outputType=2, out=result(np.int32), steps=0) if unit == 1 else None
    for half in (False, True):
        yield Row("RESIZE_BILINEAR", x, i32(7, 13), halfPixelCenters=half)
        yield Row("RESIZE_NEAREST_NEIGHBOR", x, i32(7, 13), halfPixelCenters=half)
    if dtype != np.int16:
        yield Row("HARD_SWISH", x, out=out(0.02, -100))
        yield Row("PRELU", x, levels(4, dtype=dtype, scale=0.004, zero=middle), out=out(0.03))
        yield Row("L2_NORMALIZATION", x, out=out(1 / 128, 0))
        yield Row("LOG_SOFTMAX", x, out=out(1 / 16, 127))
        yield Row("GREATER", x, y, fed=2, out=result(bool), steps=0)
        yield Row("GELU", x, out=out(0.02, -100))
    if dtype != np.uint8:
        yield Row("ABS", x, out=out(0.02, -100))
        yield Row("EXP", x, out=out(0.3, -128))
        for op in ("RSQRT", "LOG"):
            yield Row(op, T(np.abs(x.value) | 8, x.scale, zero(-5)), out=out(0.04))
        yield Row("SOFTMAX", levels(3, 1000, dtype=dtype, scale=0.3 * unit), beta=1, out=shares)
        yield Row("BATCH_MATMUL", x, y, adjY=True, fed=2, out=out(0.2))
    if dtype == np.int8:
        yield Row("SQUARED_DIFFERENCE", x, y, fed=2, out=out(0.2, -128))
        yield Row("ELU", x, out=out(0.02, -60))
    if dtype == np.uint8:
        yield Row("CONCATENATION", x, y, axis=2, fed=2, out=out(0.03))


@pytest.mark.parametrize(
    "row",
    [pytest.param(row, id=f"{row}-{t.__name__}") for t in (np.int8, np.uint8, np.int16) for row in rows(t) if row],
)
def test_integer_kernel(row, tmp_path):
    row.check(tmp_path)


X = floats(2, 5, 6, 4)
DYNAMIC_RANGE = [
    *(Row("CONV_2D", X, levels(4, 3, 3, 4, scale=scale), weights(4), **WINDOW) for scale in (0.01, SCALES)),
    Row("DEPTHWISE_CONV_2D", X, levels(1, 3, 3, 4, scale=SCALES, axis=3), weights(4), depthMultiplier=1, **WINDOW),
    *(
        Row("FULLY_CONNECTED", X, levels(4, 24, scale=scale), weights(4), asymmetricQuantizeInputs=flag)
        for scale in (0.01, SCALES)
        for flag in (False, True)
    ),
    *(Row("BATCH_MATMUL", X[0], levels(4, 3), asymmetricQuantizeInputs=flag) for flag in (False, True)),
    *(Row("EMBEDDING_LOOKUP", i32(3, 0, 3), levels(4, 6, scale=scale), out=result()) for scale in (0.01, SCALES)),
]


@pytest.mark.parametrize("row", DYNAMIC_RANGE, ids=str)
def test_dynamic_range_kernel(row, tmp_path):
    row.check(tmp_path)


def test_dequantize_gives_the_float_model(tmp_path):
    weight, bias = levels(4, 3, 3, 4, scale=SCALES), levels(4, dtype=np.int32, scale=0.03 * SCALES)
    g, twin = Graph(), Graph()
    x = g.op("QUANTIZE", g.input(X), out=result(np.int8, 0.03, 3))
    x = g.op("CONV_2D", x, weight, bias, out=result(np.int8, 0.02, -128), fusedActivationFunction=RELU, **WINDOW)
    g.op("DEQUANTIZE", x, out=result())
    real = weight.value * SCALES[:, None, None, None], np.float32(bias.value * bias.scale)
    twin.op("CONV_2D", twin.input(X), *real, fusedActivationFunction=RELU, **WINDOW)
    expected = Streamed(save(tmp_path / "twin.tflite", twin), "onnx", tmp_path)([X], 1)
    run = Streamed(save(tmp_path / "model.tflite", g), "torch", tmp_path, dequantize=True)
    assert_agree(run([X], 1), expected)
    assert [each.dtype for each in run.package.load().parameters()] == [torch.float32] * 2


def test_float16_weights_train_as_float32(tmp_path):
    g = Graph()
    wide = [g.op("DEQUANTIZE", each.astype(np.float16), out=result()) for each in (weights(3, 3, 3, 4), weights(3))]
    g.op("CONV_2D", g.input(X), *wide, **WINDOW)
    package = check_graphs(tmp_path, g)
    assert "nn.Conv2d(4, 3, 3" in source_of(package)
    assert [(each.dtype, each.requires_grad) for each in package.load().parameters()] == [(torch.float32, True)] * 2


def dimension(size=0, segments=None, indices=None):
    metadata = schema.DimensionMetadataT()
    metadata.denseSize = size
    if segments is not None:
        metadata.format = schema.DimensionType.SPARSE_CSR
        metadata.arraySegmentsType = metadata.arrayIndicesType = schema.SparseIndexVector.Int32Vector
        metadata.arraySegments, metadata.arrayIndices = schema.Int32VectorT(), schema.Int32VectorT()
        metadata.arraySegments.values, metadata.arrayIndices.values = segments, indices
    return metadata


def test_sparse_weights_come_back_dense(tmp_path):
    """Three blocks of 1 by 2 in a matrix of 3 by 4."""
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2], [1]
    sparsity.dimMetadata = [dimension(3), dimension(0, [0, 2, 2, 3], [0, 1, 1]), dimension(2)]
    g = Graph()
    dense = g.op("DENSIFY", T(weights(6), sparsity=sparsity), out=T(np.zeros((3, 4), np.float32)))
    g.op("FULLY_CONNECTED", g.input(X[0, 0]), dense, None)
    model = assemble(g)
    next(each for each in model.subgraphs[0].tensors if each.sparsity).shape = [3, 4]
    (path := tmp_path / "sparse.tflite").write_bytes(serialized(model))
    check_file(path, [[X[0, 0]]], tmp_path)
    (weight,) = convert(path, tmp_path).load().parameters()
    assert (weight.shape, int(weight.count_nonzero())) == ((3, 4), 6)
