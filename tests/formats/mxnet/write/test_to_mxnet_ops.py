"""Each operator in MXNet against ONNX Runtime, with the values and forms on which MXNet's own operators differ."""

import itertools

import numpy as np
import pytest
from mxnet_target import WAYS, check_case
from onnx import TensorProto
from support import Case, floats, ints

import nnferry
from nnferry import mxnet_backend

NAN, INF = np.nan, np.inf
ODD = np.float32([[NAN, INF, -INF, 0, -0.0, 1], [-1, 0.5, -0.5, 1.5, 2.5, -2.5]])
X = floats(2, 3, 4)
IMAGE = floats(2, 4, 7, 8)
LINE = floats(2, 4, 9)
VOLUME = floats(1, 2, 5, 6, 7)
DEEP = floats(2, 3, 2, 3, 2, 3, 2)
BIG = ints(2**62 + 1, -(2**62) - 3, 2**53 + 1, 2**24 + 1, -7, 0)
TRUTH = np.array([[True, False, True], [False, False, True]])
BYTES = np.arange(-120, 120, 10).astype(np.int8).reshape(1, 2, 3, 4)
END = 2**63 - 1


def names(text):
    return text.split()


def f32(*values):
    return np.float32(values)


def scalar(value, dtype=np.float32):
    return np.array(value, dtype)


ELEMENTWISE = [
    *(Case(op, [ODD]) for op in names("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh Erf Exp Log Sqrt")),
    *(Case(op, [ODD]) for op in names("Abs Ceil Floor Neg Reciprocal Round IsNaN IsInf Identity")),
    *(Case(op, [ODD]) for op in names("Sigmoid Relu LeakyRelu Elu Selu HardSigmoid Softsign")),
    *(Case(op, [X * 9]) for op in names("Softplus Sign Celu Mish Gelu HardSwish ThresholdedRelu Shrink Dropout")),
    *(Case(op, [BIG]) for op in ("Abs", "Neg", "Sign", "BitwiseNot")),
    *(
        Case(op, [ODD.reshape(-1, 1), ODD.reshape(-1)])
        for op in names("Add Sub Mul Div Max Min Pow Equal Less GreaterOrEqual")
    ),
    *(
        Case(op, [BIG[:, None], ints(3, -3, 2**53 + 1, -1)])
        for op in names("Add Sub Mul Div Mod Max Min Equal Greater LessOrEqual BitwiseAnd BitwiseOr BitwiseXor")
    ),
    *(Case(op, [BIG, scalar(2**53 + 1, np.int64)]) for op in ("Add", "Equal", "Div")),
    *(Case(op, [BIG, scalar(-3, np.int64)]) for op in ("Mul", "Div", "Mod", "Max")),
    *(Case(op, [TRUTH, TRUTH[0]]) for op in ("And", "Or", "Xor", "Equal")),
    *(Case("Mul", [X, scalar(value)]) for value in (1e-40, 3e37, -INF, NAN, 0.1)),
    *(Case("Add", [X.astype(dtype), floats(4, dtype=dtype)]) for dtype in (np.float16, np.float64)),
    Case("Shrink", [ints(2, 1, 0, -3)], {"bias": 0.1}),
    Case("Not", [TRUTH]),
    Case("Add", [scalar(1), scalar(2)]),
    Case("Add", [DEEP, floats(2, 1, 2, 1, 2, 1, 2)]),
    Case("Add", [BYTES, scalar(100, np.int8)]),
    Case("Mod", [ODD.reshape(-1, 1), ODD.reshape(-1)], {"fmod": 1}),
    Case("Mod", [ints(-7, 7, 100), ints(3, -3, 7)], {"fmod": 1}),
    Case("Pow", [ints(3, -2, 7, 1, dtype=np.int32), ints(19, 5, 11, 0, dtype=np.int32)]),
    Case("Pow", [X, scalar(3, np.int64)]),
    Case("Sum", [X, floats(4), floats(3, 1)]),
    Case("Mean", [X, X * 2, X * X]),
    Case("Clip", [ODD, scalar(-1), scalar(1)]),
    Case("Clip", [ODD, scalar(0), scalar(6)]),
    Case("Clip", [X, scalar(1), scalar(-1)]),
    Case("Clip", [BIG, None, scalar(2**53, np.int64)]),
    Case("PRelu", [IMAGE, floats(4, 1, 1)]),
    Case("Where", [TRUTH[:, None], ODD[:, :3, None][:, :2], scalar(7)]),
    Case("Where", [TRUTH, BIG[:3], BIG[3:]]),
    Case("BitShift", [np.uint8([200, 3, 255]), np.uint8([1, 7, 0])], {"direction": "LEFT"}),
    Case("BitShift", [np.uint8([200, 3, 255]), np.uint8([1, 7, 0])], {"direction": "RIGHT"}),
    Case("Cast", [ODD], {"to": TensorProto.BOOL}),
    Case("Cast", [f32(1.00049, 65519, 65520, 1e-7, 2049, 2051)], {"to": TensorProto.FLOAT16}),
    Case("Cast", [X * 50], {"to": TensorProto.INT32}),
    *(
        Case("Cast", [BIG], {"to": to})
        for to in (TensorProto.INT32, TensorProto.DOUBLE, TensorProto.BOOL, TensorProto.UINT8)
    ),
    Case("Cast", [TRUTH], {"to": TensorProto.FLOAT}),
    *(Case(op, [X * 30], {"axis": axis}) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in (0, -1)),
    Case("Softmax", [f32([NAN, 1], [-INF, 1], [-INF, -INF])]),
    Case("Softmax", [(X * 9).astype(np.float16)]),
    Case("Softmax", [X], {"axis": 1}, opset=11),
]

SHAPING = [
    Case("Reshape", [X, ints(0, -1)]),
    Case("Reshape", [X, ints(0, 0, 2, -1)]),
    Case("Reshape", [f32(3), ints()]),
    *(Case("Flatten", [IMAGE], {"axis": axis}) for axis in (0, 1, 2, 4)),
    Case("Squeeze", [X[:1, :, :1], ints(0, -1)]),
    Case("Unsqueeze", [X, ints(0, 2, -1)]),
    Case("Unsqueeze", [scalar(True, bool), ints(0, 1)]),
    Case("Transpose", [TRUTH]),
    Case("Transpose", [DEEP], {"perm": [6, 0, 5, 2, 1, 4, 3]}),
    Case("Concat", [TRUTH, TRUTH[:, :0], TRUTH], {"axis": -1}),
    Case("Expand", [X[:, :1], ints(5, 1, 3, 1)]),
    Case("Tile", [X, ints(2, 1, 3)]),
    *(Case("Shape", [IMAGE], attributes) for attributes in ({}, {"start": 1, "end": -1})),
    Case("Size", [IMAGE]),
    Case("Reshape", [X, ints(0, 1, 3, 1, 2, 1, -1)]),
    Case("Concat", [DEEP, DEEP], {"axis": 3}),
    Case("SpaceToDepth", [floats(2, 3, 4, 6)], {"blocksize": 2}),
    *(Case("Trilu", [X, scalar(k, np.int64)], {"upper": upper}) for k in (-1, 2) for upper in (0, 1)),
    Case("EyeLike", [X[0]], {"k": 1, "dtype": TensorProto.INT64}),
    Case("OneHot", [ints(0, -1, 7, 2), scalar(4, np.int64), f32(-1, 5)], {"axis": 0}),
    Case("Slice", [IMAGE, ints(1, -3), ints(END, 100), ints(1, 3)]),
    Case("Slice", [IMAGE, ints(-100, 1), ints(3, -1), ints(2, -1), ints(2, 3)]),
    Case("Slice", [IMAGE, ints(-1, 100), ints(-END, 1), ints(0, 2), ints(-1, -2)]),
    Case("Slice", [IMAGE, ints(5), ints(-100), ints(3), ints(-3)]),
    *(Case("Slice", [x, ints(start), ints(2)]) for x in (X, BIG) for start in (-7, -(2**31))),
    *(Case("Slice", [x, ints(-9), ints(END), ints(1)]) for x in (X, VOLUME, BYTES, TRUTH)),
    Case("Split", [IMAGE, ints(3, 1, 4)], {"axis": -1}, outputs=3),
    Case("Gather", [X, ints(-1, 0, 2, -3).reshape(2, 2)], {"axis": 1}),
    Case("Gather", [X, scalar(-1, np.int32)], {"axis": 2}),
    Case("Gather", [BIG, scalar(2, np.int64)]),
    Case("GatherElements", [X, ints(-1, 0, 2, 1).reshape(2, 1, 2)], {"axis": 1}),
    Case("GatherND", [X, ints(1, -1, 0, 2).reshape(2, 2)]),
    Case("GatherND", [X, ints(1, -1).reshape(2, 1)], {"batch_dims": 1}),
    *(
        Case("Pad", [x, ints(*pads)], {"mode": mode})
        for mode in ("constant", "edge", "reflect", "wrap")
        for x, pads in [(IMAGE, (0, 0, 1, 2, 0, 0, 3, 0)), (X, (1, 2, 0, 0, 1, 3))]
    ),
    Case("Pad", [IMAGE, ints(-1, 2, 1, -3), scalar(0.1), ints(2, 3)]),
    Case("Pad", [BIG, ints(1, 2), scalar(2**60 + 1, np.int64)]),
    Case("ReverseSequence", [X, ints(3, 1)], {"batch_axis": 0, "time_axis": 1}),
    Case("Compress", [X, TRUTH[0]], {"axis": 1}),
]

REDUCTIONS = [
    *(
        Case(f"Reduce{name}", [abs(X) + 0.1, axes], {"keepdims": keep})
        for name in names("Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare")
        for axes, keep in [(ints(0, -1), 1), (None, 0)]
    ),
    *(Case(f"Reduce{name}", [ints(2**40 + 1, -5, 2**33, 3)]) for name in ("Sum", "Max", "Min", "Mean")),
    Case("ReduceSum", [ODD[:, 1:], ints(0)]),
    Case("ReduceSum", [DEEP, ints(0, 2, 4, 6)]),
    Case("ReduceSum", [X, ints()], {"noop_with_empty_axes": 1}),
    Case("ReduceMax", [TRUTH, ints(0)]),
    Case("ReduceLogSumExp", [X * 200, ints(1)]),
    *(
        Case(op, [x], {"axis": -1, "select_last_index": last, "keepdims": last})
        for op in ("ArgMax", "ArgMin")
        for x in (X.round(), ints(2**60, 2**60 + 1, 2**60 + 1, 2**60), (np.arange(300) // 150).astype(np.int8))
        for last in (0, 1)
    ),
    *(Case("CumSum", [X, scalar(1, np.int64)], {"exclusive": a, "reverse": b}) for a in (0, 1) for b in (0, 1)),
    Case("CumSum", [BIG, scalar(0, np.int64)]),
    *(Case("TopK", [floats(3, 90).round(), ints(40)], {"largest": largest}, outputs=2) for largest in (0, 1)),
    Case("TopK", [np.stack([BIG, BIG + 1]), ints(1)], {"axis": 0}, outputs=2),
]

PRODUCTS = [
    *(
        Case("MatMul", [floats(*a), floats(*b, seed=1)])
        for a, b in [
            ((4,), (4,)),
            ((2, 3, 4), (4,)),
            ((4,), (2, 4, 3)),
            ((2, 3, 4), (4, 5)),
            ((2, 1, 3, 4), (5, 4, 2)),
            ((3, 4), (2, 4, 5)),
        ]
    ),
    Case("MatMul", [BIG.reshape(2, 3) // 2**20, ints(1, -2, 3).reshape(3, 1)]),
    *(
        Case("Gemm", [floats(3, 3), floats(3, 3, seed=1), c], {"transA": a, "transB": b, "alpha": alpha, "beta": beta})
        for a, b in itertools.product((0, 1), repeat=2)
        for c, alpha, beta in [(floats(3), 1.0, 1.0), (floats(3, 1), 0.5, -2.0), (None, 2.0, 1.0)]
    ),
    Case("Einsum", [X, floats(2, 4, 5)], {"equation": "bij,bjk->kib"}),
    Case("MatMul", [DEEP, floats(2, 3, 2, 3, 2, 2, 4)]),
    Case("Det", [floats(2, 3, 3)]),
]

WINDOWS = [
    Case("Conv", [IMAGE, floats(6, 4, 3, 3), floats(6)], {"pads": [1, 1, 1, 1]}),
    Case(
        "Conv", [IMAGE, floats(6, 2, 3, 2)], {"pads": [0, 2, 1, 0], "strides": [2, 1], "dilations": [1, 3], "group": 2}
    ),
    Case("Conv", [IMAGE, floats(4, 1, 1, 1)], {"pads": [2, 2, 2, 2], "group": 4}),
    Case("Conv", [IMAGE.astype(np.float16), floats(2, 4, 2, 2, dtype=np.float16)], {"auto_pad": "SAME_LOWER"}),
    Case("Conv", [LINE, floats(3, 4, 2), floats(3)], {"pads": [3, 0], "dilations": [2]}),
    Case("Conv", [VOLUME, floats(3, 2, 2, 3, 2)], {"pads": [1, 0, 1, 0, 1, 1], "dilations": [2, 1, 2]}),
    Case(
        "ConvTranspose",
        [IMAGE, floats(4, 3, 3, 3), floats(3)],
        {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 0]},
    ),
    Case(
        "ConvTranspose",
        [IMAGE, floats(4, 3, 2, 3)],
        {"strides": [2, 3], "dilations": [2, 2], "group": 2, "pads": [0, 2, 1, 0]},
    ),
    Case("ConvTranspose", [IMAGE, floats(4, 1, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_UPPER", "group": 4}),
    Case("ConvTranspose", [LINE, floats(4, 2, 3), floats(2)], {"strides": [3], "pads": [2, 0]}),
    Case("ConvTranspose", [VOLUME, floats(2, 2, 2, 2, 3)], {"strides": [2, 1, 2]}),
    *(
        Case(
            op,
            [x - 2],
            {
                "kernel_shape": [3] * rank,
                "strides": [2] * rank,
                "pads": pads[:rank] + pads[-rank:],
                "ceil_mode": ceil,
                **more,
            },
        )
        for op, more in [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
        for rank, x in enumerate((LINE, IMAGE, VOLUME), 1)
        for pads in ([1] * 6, [0, 1, 2, 2, 0, 1])
        for ceil in (0, 1)
    ),
    Case("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "dilations": [2, 2], "pads": [1, 0, 0, 2], "strides": [1, 2]}),
    Case("MaxPool", [BYTES], {"kernel_shape": [2, 2], "pads": [1, 1, 1, 1]}),
    *(
        Case(
            "MaxPool",
            [IMAGE.round()],
            {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "storage_order": order},
            outputs=2,
        )
        for order in (0, 1)
    ),
    Case("AveragePool", [IMAGE], {"kernel_shape": [2, 2], "dilations": [2, 3]}),
    Case("LpPool", [IMAGE], {"kernel_shape": [2, 3], "p": 3, "pads": [1, 0, 0, 1]}),
    *(Case(f"Global{name}Pool", [x]) for name in ("Average", "Max", "Lp") for x in (LINE, VOLUME)),
    Case("MaxRoiPool", [IMAGE, f32([1, 0, 0, 9, 9], [0, 2, 3, 14, 8])], {"pooled_shape": [2, 3], "spatial_scale": 0.5}),
    *(
        Case(
            "RoiAlign",
            [IMAGE, f32([0, 0, 9, 9], [2.5, 3, 17, 8], [3, 1, 3, 7], [9, 8, 2, 3]), ints(1, 0, 0, 1)],
            {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, **more},
        )
        for more in (
            {},
            {"sampling_ratio": 2},
            {"sampling_ratio": 2, "coordinate_transformation_mode": "output_half_pixel"},
        )
    ),
]

NORMS = [
    *(
        Case("BatchNormalization", [x, floats(4), floats(4, seed=1), floats(4, seed=2), abs(floats(4, seed=3))])
        for x in (IMAGE, LINE, X[0])
    ),
    Case("InstanceNormalization", [LINE + 5, floats(4), floats(4, seed=1)], {"epsilon": 0.1}),
    Case("LayerNormalization", [X + 5, floats(4), floats(4, seed=1)], outputs=3),
    Case("LayerNormalization", [X, floats(3, 4)], {"axis": 1}),
    Case("RMSNormalization", [X, floats(4)], opset=23),
    Case("MeanVarianceNormalization", [IMAGE]),
    *(Case("LpNormalization", [X], {"p": p, "axis": 1}) for p in (1, 2)),
    Case("LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
]


def recurrent(op, gates, direction, *more, **attributes):
    count = 2 if direction == "bidirectional" else 1
    inputs = [
        floats(5, 2, 3),
        floats(count, gates * 4, 3),
        floats(count, gates * 4, 4),
        floats(count, gates * 8),
        *more,
    ]
    return Case(op, inputs, {"hidden_size": 4, "direction": direction, **attributes}, outputs=3 if op == "LSTM" else 2)


LAYERS = [("LSTM", 4, {}), ("GRU", 3, {"linear_before_reset": 1}), ("RNN", 1, {})]
RECURRENT = [
    *(
        recurrent(op, gates, way, **more)
        for op, gates, more in LAYERS
        for way in ("forward", "reverse", "bidirectional")
    ),
    recurrent("LSTM", 4, "bidirectional", None, floats(2, 2, 4), floats(2, 2, 4, seed=1)),
]

RESAMPLING = [
    *(
        Case("Resize", [IMAGE, None, f32(1, 1, 2, 3)], {"mode": mode, "coordinate_transformation_mode": transform})
        for mode in ("nearest", "linear", "cubic")
        for transform in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
    ),
    *(
        Case("Resize", [IMAGE, None, None, ints(2, 4, 3, 13)], {"nearest_mode": mode})
        for mode in ("floor", "ceil", "round_prefer_ceil")
    ),
    Case(
        "Resize",
        [IMAGE, None, None, ints(1, 5)],
        {"mode": "linear", "axes": [2, 3], "coordinate_transformation_mode": "pytorch_half_pixel"},
    ),
    Case(
        "Resize",
        [BYTES, None, f32(1, 1, 2, 2)],
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    ),
    Case("Upsample", [IMAGE, f32(1, 1, 2, 2)], {"mode": "linear"}, opset=9),
    *(
        Case(
            "GridSample", [IMAGE, floats(2, 3, 5, 2)], {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        )
        for mode, padding, aligned in [
            ("linear", "zeros", 0),
            ("nearest", "border", 1),
            ("cubic", "zeros", 1),
            ("linear", "reflection", 0),
        ]
    ),
    Case(
        "DeformConv",
        [IMAGE, floats(6, 2, 2, 3), floats(2, 24, 4, 5) * 2, floats(6), floats(2, 12, 4, 5)],
        {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]},
    ),
    Case("AffineGrid", [floats(2, 2, 3), ints(2, 1, 3, 4)]),
]

WEIGHTS = np.arange(36, dtype=np.uint8).reshape(2, 2, 3, 3) * 7
PIXELS = (abs(floats(1, 2, 5, 5)) * 80).astype(np.uint8)
U8 = scalar(100, np.uint8)
QUANTIZED = [
    Case("QuantizeLinear", [f32(0.25, 0.75, -0.25, 1000, -1000), scalar(0.5), scalar(3, np.int8)]),
    Case("QuantizeLinear", [X * 9, f32(0.1, 0.2, 0.3), np.uint8([0, 100, 255])]),
    Case("DequantizeLinear", [BYTES, f32(0.1, 0.2), np.int8([-100, 100])]),
    Case("DynamicQuantizeLinear", [X], outputs=3),
    Case("ConvInteger", [PIXELS, WEIGHTS, U8], {"pads": [1, 0, 0, 1]}),
    Case("MatMulInteger", [PIXELS, PIXELS[0, 0], U8, U8]),
    Case("QLinearConv", [PIXELS, scalar(0.1), U8, WEIGHTS, scalar(0.01), U8, scalar(0.3), U8, np.int32([500, -70])]),
    Case("QLinearMatMul", [PIXELS, scalar(0.1), U8, PIXELS[0, 0], scalar(0.01), U8, scalar(0.3), U8]),
]

FREE = [*ELEMENTWISE, *SHAPING, *REDUCTIONS, *PRODUCTS, *WINDOWS, *NORMS, *RECURRENT, *RESAMPLING, *QUANTIZED]

# With no size of the input known, these ask for `--input`.
SIZED = [
    *(Case("DepthToSpace", [floats(2, 8, 3, 2)], {"blocksize": 2, "mode": mode}) for mode in ("DCR", "CRD")),
    Case("Squeeze", [X[:1, :, :1]]),
    Case("Split", [IMAGE], {"axis": 2, "num_outputs": 3}, outputs=3),
    Case("Slice", [IMAGE, ints(-2), ints(-100), ints(3), ints(-3)]),
    Case("Where", [DEEP[:1] > 0, DEEP[:, :1], scalar(1)]),
    Case("Conv", [IMAGE, floats(2, 4, 3, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    Case("ConvTranspose", [IMAGE, floats(4, 2, 3, 3)], {"strides": [2, 2], "output_shape": [14, 16]}),
    Case("AveragePool", [IMAGE], {"kernel_shape": [3, 3], "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    Case("GroupNormalization", [IMAGE, floats(4), floats(4, seed=1)], {"num_groups": 2}),
    Case("Resize", [IMAGE, None, f32(1, 1, 0.6, 1.7)], {"mode": "linear"}),
    Case("Resize", [IMAGE, None, f32(1, 1, 0.4, 0.5)], {"mode": "cubic", "antialias": 1}),
    Case("Resize", [IMAGE, None, None, ints(5, 5)], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}),
    *(
        Case(
            "ScatterElements", [X, ints(-1, 0, 2, 1).reshape(2, 1, 2), floats(2, 1, 2)], {"axis": 1, "reduction": name}
        )
        for name in ("none", "add", "mul", "max", "min")
    ),
    Case("ScatterND", [X, ints(1, -1, 0, 2).reshape(2, 2), floats(2, 4)]),
    Case("ScatterND", [BIG, ints(2, 2, 0).reshape(3, 1), ints(1, 2, 3)], {"reduction": "add"}),
    Case("Col2Im", [floats(2, 8, 12), ints(4, 4), ints(2, 2)], {"pads": [1, 0, 0, 0]}),
    Case("STFT", [floats(2, 20, 1), scalar(3, np.int64), floats(8)]),
    Case("DFT", [floats(2, 6, 2)], {"inverse": 1}),
    Case("CenterCropPad", [X, ints(1, 6, 3)]),
    recurrent("LSTM", 4, "bidirectional", np.int32([5, 2]), None, None, floats(2, 12), clip=0.7),
    recurrent(
        "LSTM",
        4,
        "forward",
        input_forget=1,
        activations=["HardSigmoid", "Relu", "Softsign"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    recurrent("GRU", 3, "reverse", np.int32([3, 4]), floats(1, 2, 4)),
    recurrent("RNN", 1, "forward", activations=["Relu"]),
]

# ONNX Runtime has no kernel for these, or goes through a double.
DEFINED = [
    (Case("Pow", [ints(3, -7), ints(39, 21)]), ints(3**39, -(7**21))),
    (Case("Add", [IMAGE, floats(4)], {"broadcast": 1, "axis": 1}, opset=6), IMAGE + floats(4)[:, None, None]),
    (Case("FC", [X, floats(5, 12), floats(5)], opset=7), X.reshape(2, 12) @ floats(5, 12).T + floats(5)),
    (
        Case("SpatialBN", [X, *np.float32([[2] * 3, [1] * 3, [3] * 3, [15] * 3])], {"epsilon": 1.0}, opset=7),
        (X - 3) / 2 + 1,
    ),
    (Case("CumProd", [X, scalar(2, np.int64)], opset=26), X.cumprod(2)),
    (Case("Celu", [np.float16([10000, 0, -10000])], {"alpha": 0.125}, opset=28), np.float16([10000, 0, -0.125])),
    (Case("Sign", [ODD]), np.sign(ODD)),
]

REFUSED = [
    (Case("NonZero", [X]), "no form"),
    (Case("Add", [np.int16([1]), np.int16([2])]), "int16"),
    (Case("Cast", [X], {"to": TensorProto.BFLOAT16}), "bfloat16"),
    (Case("Relu", [floats(2, 0)]), "empty"),
    (Case("Slice", [X, ints(2), ints(1)]), "empty"),
    (Case("Einsum", [floats(3, 3)], {"equation": "ii->i"}), "diagonal"),
    (Case("Resize", [BYTES, None, f32(1, 1, 2, 2)], {"mode": "linear"}), "only floats"),
    (Case("Conv", [floats(1, 1, 2, 2, 2, 2), floats(1, 1, 1, 1, 1, 1)]), "at most 3"),
    (Case("Expand", [X, ints(2**30, 1, 1, 1)]), r"2\^31"),
]

DRAWS = [
    (Case("RandomNormal", [], {"shape": [100, 200], "mean": 3.0, "scale": 2.0}), 3, 2),
    (Case("RandomNormalLike", [floats(100, 200)], {"dtype": TensorProto.DOUBLE}), 0, 1),
    (Case("RandomUniform", [], {"shape": [100, 200], "low": -1.0, "high": 5.0}), 2, 3**0.5),
    (Case("RandomUniformLike", [floats(100, 200)]), 0.5, 12**-0.5),
    (Case("Bernoulli", [np.full((100, 200), 0.2, np.float32)]), 0.2, 0.4),
    (Case("Multinomial", [np.log(np.tile(f32(1, 1e-30, 3), (100, 1)))], {"sample_size": 200}), 1.5, 0.75**0.5),
    (Case("Dropout", [np.ones((100, 200), np.float32), scalar(0.2), scalar(True, bool)]), 1, 0.5),
]


@pytest.mark.parametrize("case", FREE, ids=str)
def test_matches_onnxruntime_with_free_sizes_too(case):
    check_case(case)


@pytest.mark.parametrize("case", SIZED, ids=str)
def test_matches_onnxruntime(case):
    check_case(case, may_need_sizes=True)


@pytest.mark.parametrize(("case", "expected"), DEFINED, ids=[str(row[0]) for row in DEFINED])
def test_matches_definition(case, expected):
    check_case(case, may_need_sizes=True, expected=[expected])


@pytest.mark.parametrize(("case", "reason"), REFUSED, ids=[str(row[0]) for row in REFUSED])
def test_refuses(case, reason):
    with pytest.raises(nnferry.Refusal, match=reason):
        mxnet_backend.prepare(case.model("constants")[0])


@pytest.mark.parametrize(("case", "mean", "deviation"), DRAWS, ids=[str(row[0]) for row in DRAWS])
def test_draws_from_the_distribution(case, mean, deviation):
    model, inputs = case.model("free")
    prepared = mxnet_backend.prepare(model)
    for way in WAYS:
        (drawn,) = prepared.run(inputs, **way)
        assert drawn.shape == (100, 200)
        assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.05 * deviation)
