"""TFLite's operators on real numbers and plain integers, each against LiteRT."""

import itertools
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support import floats
from tflite_files import RELU, RELU_1, RELU_6, SAME, VALID, Graph, Row, T, check_graphs, i32, result, weights

X, Y = floats(2, 5, 6, 4), floats(2, 5, 6, 4, seed=1)
POSITIVE, WHOLE = np.abs(X) + 0.1, (X * 9).astype(np.int32)
DIVISORS = i32(3, -2, 5, -7)
BOOL, INT, LONG = result(bool), result(np.int32), result(np.int64)
ANY = {"free": (0, 1, 2)}
BOOLS = (False, True)

ELEMENTWISE = [
    *(
        Row(op, X * 3, **ANY)
        for op in [
            "ABS",
            "CEIL",
            "COS",
            "ELU",
            "EXP",
            "FLOOR",
            "HARD_SWISH",
            "LOGISTIC",
            "NEG",
            "RELU",
            "RELU6",
            "RELU_0_TO_1",
            "RELU_N1_TO_1",
            "SIGN",
            "SIN",
            "SQUARE",
            "TANH",
            "ZEROS_LIKE",
            "LOG_SOFTMAX",
            "L2_NORMALIZATION",
        ]
    ),
    *(Row(op, POSITIVE) for op in ("LOG", "SQRT", "RSQRT")),
    Row("ROUND", np.float32([0.5, 1.5, -2.5, 0.3])),
    *(
        Row(op, X, other, fed=fed)
        for op in ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"]
        for other, fed in ((Y, 2), (Y[0, 0, 0], 1), (Y[0, :, :1], 2))
    ),
    *(Row(op, X * 4, Y, fusedActivationFunction=kind) for op in ("ADD", "MUL") for kind in (RELU, RELU_1, RELU_6)),
    *(
        Row(op, WHOLE, DIVISORS)
        for op in ["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "BITWISE_XOR"]
    ),
    Row("ADD", WHOLE, DIVISORS, fusedActivationFunction=RELU_6),
    *(
        Row(op, x, other, out=BOOL)
        for op in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
        for x, other in ((X.round(), Y[0].round()), (WHOLE, DIVISORS))
    ),
    *(Row(op, X > 0, Y > 0, fed=2) for op in ("LOGICAL_AND", "LOGICAL_OR")),
    Row("LOGICAL_NOT", X > 0),
    Row("POW", POSITIVE, Y),
    Row("POW", WHOLE, i32(0, 1, 2, 3)),
    Row("ATAN2", X.round(), Y.round() + 0, fed=2),
    Row("RIGHT_SHIFT", WHOLE * 99, i32(0, 3, 40, -1)),
    Row("LEAKY_RELU", X, alpha=0.3),
    *(Row("PRELU", X, slope) for slope in (weights(4), weights(1, 1, 4), weights(5, 6, 4), weights(1, 1, 1, 4))),
    *(Row("GELU", X, approximate=flag) for flag in BOOLS),
    Row("ADD_N", X, Y, X * Y, fed=2),
    Row("SELECT", X > 0, X, Y, fed=2, out=result()),
    Row("SELECT", np.array([True, False]), X, Y, fed=2, out=result()),
    Row("SELECT_V2", Y[0, 0] > 0, X, np.float32(2), fed=2, out=result()),
    Row("SELECT_V2", Y > 0, X > 0, X > 1, fed=2),
    *(Row("CAST", X * 9, out=result(dtype)) for dtype in (np.int32, np.int64, bool, np.int16)),
    Row("CAST", WHOLE, out=result()),
    Row("BITCAST", WHOLE.astype(np.int8), out=result(np.uint8)),
    Row("BUCKETIZE", X.round(), boundaries=[-1, 0, 0.5], out=INT),
    Row("FAKE_QUANT", X, min=-1.1, max=2, numBits=8),
    *(Row("SOFTMAX", x, beta=beta) for x, beta in ((X, 1), (X[0, 0], 0.5))),
    Row("LOCAL_RESPONSE_NORMALIZATION", X, radius=1, bias=2, alpha=0.3, beta=0.75),
]

STRIDES = [{"strideH": h, "strideW": w} for h, w in ((1, 1), (2, 2), (3, 1))]
WINDOWS = [{"padding": padding, **strides} for padding in (SAME, VALID) for strides in STRIDES]
CUBE = floats(1, 4, 5, 6, 2)
LAYERS = [
    *(Row("CONV_2D", X, weights(3, 3, 2, 4), weights(3), **window, **ANY) for window in WINDOWS),
    Row("CONV_2D", X, weights(3, 2, 3, 4), weights(3), dilationHFactor=3, dilationWFactor=2, **WINDOWS[0], **ANY),
    Row("CONV_2D", X, weights(6, 3, 3, 2), weights(6), fusedActivationFunction=RELU_6, **WINDOWS[1]),
    Row("CONV_2D", X, weights(3, 3, 3, 4), weights(3), fed=3, **WINDOWS[1]),
    *(Row("DEPTHWISE_CONV_2D", X, weights(1, 3, 2, 8), weights(8), depthMultiplier=2, **w, **ANY) for w in WINDOWS),
    *(Row("CONV_3D", CUBE, weights(2, 3, 2, 2, 3), weights(3), strideD=2, **window) for window in WINDOWS[1::3]),
    *(
        Row("TRANSPOSE_CONV", i32(2, *size, 3), weights(3, 3, 2, 4), X, weights(3), fed=[2], out=result(), **window)
        for size, window in (
            ((5, 6), WINDOWS[0]),
            ((10, 12), WINDOWS[1]),
            ((9, 11), WINDOWS[1]),
            ((12, 13), WINDOWS[4]),
        )
    ),
    Row("TRANSPOSE_CONV", i32(2, 10, 12, 3), weights(3, 3, 2, 4), X, fed=[0, 2], out=result(), **WINDOWS[1]),
    Row(
        "CONV_3D_TRANSPOSE",
        i32(1, 8, 10, 12, 3),
        weights(2, 3, 2, 3, 2),
        CUBE,
        fed=[2],
        out=result(),
        strideD=2,
        **WINDOWS[1],
    ),
    *(
        Row(op, X, filterHeight=2, filterWidth=3, **window, **ANY)
        for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
        for window in WINDOWS
    ),
    Row("AVERAGE_POOL_2D", X, filterHeight=5, filterWidth=6, fusedActivationFunction=RELU, **WINDOWS[3]),
    *(
        Row(op, X, i32(*size), alignCorners=corners, halfPixelCenters=half, **ANY)
        for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for size in ((10, 12), (15, 18), (7, 4), (1, 9))
        for corners, half in ((False, False), (True, False), (False, True))
    ),
    Row("RESIZE_BILINEAR", X, i32(7, 9), fed=2, halfPixelCenters=True),
    Row("FULLY_CONNECTED", X, weights(3, 120), weights(3), free=(0,)),
    Row("FULLY_CONNECTED", X, weights(3, 4), None, fusedActivationFunction=RELU, **ANY),
    Row("FULLY_CONNECTED", X, weights(3, 4), weights(3), keepNumDims=True, **ANY),
    Row("FULLY_CONNECTED", X[0, 0], weights(3, 4), weights(3), fed=3),
    Row("BATCH_MATMUL", X, weights(4, 3)),
    Row("BATCH_MATMUL", X, Y[0], adjY=True, fed=2),
    Row("BATCH_MATMUL", X, Y, adjX=True, fed=2),
    Row("EMBEDDING_LOOKUP", i32(3, 0, 3), weights(5, 2, 3), out=result()),
    Row("DEPTH_TO_SPACE", floats(1, 2, 3, 8), blockSize=2, **ANY),
    Row("SPACE_TO_DEPTH", floats(1, 4, 6, 3), blockSize=2, **ANY),
    Row("SPACE_TO_BATCH_ND", X, i32(2, 3), i32([1, 0], [2, 1]), **ANY),
    Row("SPACE_TO_BATCH_ND", X[0], i32(4), i32([1, 1])),
    Row("BATCH_TO_SPACE_ND", floats(12, 2, 3, 2), i32(2, 3), i32([1, 0], [2, 1]), **ANY),
]

REDUCTIONS = [
    *(
        Row(op, X, i32(*axes), keepDims=keeps, **ANY)
        for op in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
        for axes, keeps in (((1, 2), False), ((-1, 0, 3), True), ((1,), False), ((), False))
    ),
    *(Row(op, WHOLE, i32(1, 3)) for op in ("MEAN", "SUM")),
    *(Row(op, X > 1, i32(2)) for op in ("REDUCE_ANY", "REDUCE_ALL")),
    *(Row(op, X.round(), i32(axis), out=INT, outputType=2) for op in ("ARG_MAX", "ARG_MIN") for axis in (1, -1)),
    *(Row("CUMSUM", X, np.int32(2), exclusive=a, reverse=b) for a, b in itertools.product(BOOLS, BOOLS)),
    Row("TOPK_V2", X.round(), np.int32(3), out=[result(), INT]),
]


def sliced(begin, end, strides, **masks):
    return Row("STRIDED_SLICE", X, i32(*begin), i32(*end), i32(*strides), **masks, **ANY)


PADS = i32([0, 1], [2, 0], [1, 3], [0, 2])
MOVES = [
    Row("RESHAPE", X, i32(2, -1, 4), free=(1, 2)),
    Row("RESHAPE", X, newShape=[10, 24]),
    Row("RESHAPE", X, i32(4, -1), fed=2),
    Row("SQUEEZE", X[:, :1, :1], squeezeDims=[1, -2]),
    Row("SQUEEZE", X[:1, :, :1]),
    Row("EXPAND_DIMS", X, np.int32(-2)),
    *(Row("TRANSPOSE", X, i32(*order)) for order in ((0, 3, 1, 2), (2, -1, 0, 1))),
    *(Row("CONCATENATION", X, Y, X, axis=axis, fed=2) for axis in (0, 2, -1)),
    *(Row("PACK", X, Y, axis=axis, valuesCount=2, fed=2) for axis in (1, -1)),
    Row("UNPACK", X, axis=-1, num=4, out=[result()] * 4),
    Row("SPLIT", np.int32(-1), X, numSplits=2, fed=[1], out=[result()] * 2, **ANY),
    Row("SPLIT_V", X, i32(1, -1, 2), np.int32(2), numSplits=3, out=[result()] * 3, **ANY),
    Row("TILE", X, i32(1, 2, 1, 3), **ANY),
    *(Row("REVERSE_V2", X, i32(*axes)) for axes in ((-1,), (1, 2))),
    Row("REVERSE_SEQUENCE", X, i32(3, 6), seqDim=2, batchDim=0, fed=2),
    Row("BROADCAST_TO", X[:, :1], i32(3, 2, 7, 6, 4)),
    Row("BROADCAST_ARGS", i32(3, 1, 2), i32(4, 1), fed=2),
    Row("SHAPE", X, outType=2, out=INT, **ANY),
    Row("RANK", X, out=INT),
    Row("SLICE", X, i32(0, 1, 2, 1), i32(-1, 3, -1, 2), **ANY),
    Row("SLICE", X, i32(0, 1, 2, 1), i32(-1, 3, -1, 2), fed=3),
    sliced((0, 1, -4, 3), (2, 9, -1, 0), (1, 2, 1, -1)),
    sliced((0, 0, 0, 0), (0, 0, 0, 0), (1, -1, -2, 1), beginMask=15, endMask=15),
    sliced((1, -1, 0), (2, 0, 3), (1, 1, 1), shrinkAxisMask=3),
    sliced((0, 0, 1), (0, 0, 3), (1, 1, 1), ellipsisMask=2, newAxisMask=1),
    sliced((0, 1, 2, 1), (2, 2, 3, 2), (1, 1, 1, 1), offset=True),
    Row("PAD", X, PADS, **ANY),
    Row("PAD", X, PADS, fed=2),
    Row("PADV2", X, PADS.astype(np.int64), np.float32(1.5)),
    *(Row("MIRROR_PAD", X, PADS, mode=mode, **ANY) for mode in (0, 1)),
    Row("DYNAMIC_UPDATE_SLICE", X, Y[:1, :2, :3], i32(1, 4, -1, 0), fed=3),
    Row("DILATE", X[0], i32(1, 3, 2), np.float32(7)),
    Row("FILL", i32(2, 3), np.float32(4), fed=2, out=result()),
    Row("RANGE", np.int32(9), np.int32(1), np.int32(-3), fed=3),
    Row("RANGE", np.float32(0.5), np.float32(3), np.float32(0.75), fed=3),
]

SEGMENTS = i32(0, 3, -1, 0, 1)
INDEXING = [
    *(Row("GATHER", X, i32([1, 0], [1, 1]), axis=axis, fed=2) for axis in (0, 2, -1)),
    Row("GATHER", X, np.int32(2), axis=1),
    Row("GATHER", X, i32([1, 0, 5], [1, 1, 2]), axis=2, batchDims=1, fed=2),
    Row("GATHER_ND", X, i32([1, 4], [0, 2], [1, 1]), fed=2),
    Row("SCATTER_ND", i32([1], [3], [1]), floats(3, 2), i32(5, 2), fed=2, out=result()),
    Row("SPARSE_TO_DENSE", i32([0, 1], [2, 2]), i32(3, 4), floats(2), np.float32(7), fed=[0, 2], out=result()),
    Row("SEGMENT_SUM", X[0], i32(0, 0, 1, 2, 2), fed=2),
    *(Row(f"UNSORTED_SEGMENT_{kind}", X[0], SEGMENTS, np.int32(5), fed=2) for kind in ("SUM", "PROD", "MAX", "MIN")),
    *(
        Row("ONE_HOT", i32([0, -1], [2, 5]), np.int32(3), np.float32(2), np.float32(-1), axis=a, out=result())
        for a in (0, -1)
    ),
    Row("WHERE", X > 1, out=LONG),
    Row("UNIQUE", WHOLE.ravel(), idxOutType=2, out=[INT, INT]),
    Row("HASHTABLE_LOOKUP", i32(7, 3, 4), i32(1, 4, 7), floats(3, 2), out=[result(), result(np.uint8)]),
    Row("MATRIX_DIAG", X[0]),
    *(Row("MATRIX_SET_DIAG", x, Y[0, :, 0], fed=2) for x in (X[0], X[0].transpose(0, 2, 1).copy())),
]

CORNERS = np.abs(floats(30, 2))
BOXES, SCORES = np.hstack([CORNERS, CORNERS + 1]), np.abs(floats(30))
LIMITS = np.int32(25), np.float32(0.4), np.float32(0.2)


def post_process(**options):
    scales = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    limits = {"max_detections": 5, "max_classes_per_detection": 1, "nms_score_threshold": 0.3, "nms_iou_threshold": 0.5}
    custom = flexbuffers.Dumps({**scales, **limits, "num_classes": 3, **options})
    operands = floats(1, 30, 4), np.abs(floats(1, 30, 4, seed=2)), np.hstack([CORNERS, np.ones_like(CORNERS)])
    return Row("TFLite_Detection_PostProcess", *operands, fed=2, out=[result()] * 4, custom=custom)


DETECTION = [
    Row("NON_MAX_SUPPRESSION_V4", BOXES, SCORES, *LIMITS, fed=2, out=[INT, INT]),
    Row("NON_MAX_SUPPRESSION_V5", BOXES, SCORES, *LIMITS, np.float32(0), fed=2, out=[INT, result(), INT]),
    post_process(),
    post_process(num_classes=4),
    post_process(use_regular_nms=True, detections_per_class=2),
    Row(
        "Convolution2DTransposeBias",
        X[:1],
        weights(3, 2, 2, 4),
        weights(3),
        custom=struct.pack("3i", 1, 2, 2),
        out=T(floats(1, 10, 12, 3)),
    ),
]


ROWS = [*ELEMENTWISE, *LAYERS, *REDUCTIONS, *MOVES, *INDEXING, *DETECTION]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_operator(row, tmp_path):
    row.check(tmp_path)


@pytest.mark.parametrize("part", ["REAL", "IMAG", "COMPLEX_ABS", "CAST"])
@pytest.mark.parametrize("lengths", [(4, 8), (2, 4)])
def test_fourier_transform(part, lengths, tmp_path):
    g = Graph()
    spectrum = g.op("RFFT2D", g.input(floats(2, 3, 6)), i32(*lengths), out=result(np.complex64))
    g.op(part, g.op("RESHAPE", spectrum, i32(2, -1)), out=result())
    check_graphs(tmp_path, g)


def test_unpooling(tmp_path):
    g, custom = Graph(), struct.pack("10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)
    pooled, places = g.op(
        "MaxPoolingWithArgmax2D", g.input(floats(1, 4, 6, 3)), out=[T(floats(1, 2, 3, 3))] * 2, custom=custom
    )
    g.op(
        "MaxUnpooling2D",
        g.op("ABS", pooled, out=pooled),
        places,
        custom=struct.pack("10i", 2, *[2] * 4, *[0] * 5),
        out=T(floats(1, 4, 6, 3)),
    )
    check_graphs(tmp_path, g)
