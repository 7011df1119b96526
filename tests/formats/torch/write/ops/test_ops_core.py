"""Arithmetic, shapes, indexing and reductions, with the corners in which PyTorch's nearest call differs."""

import numpy as np
import pytest
from onnx import numpy_helper
from support import Case, check_case, floats, ints

X = floats(2, 3, 4)
SPECIAL = np.array([np.nan, np.inf, -np.inf, -0.0, 0.5, -1.5, 2.5], np.float32)
SIGNED = ints(-7, -6, 0, 5, 7)
HUGE = np.array([1, 2**63 + 5, 2**64 - 1, 7], np.uint64)
TEXT = np.array([["a", "", "é"], ['"', "a", "z"]], object)
FAR = 2**63 - 1


def f32(value):
    return np.array(value, np.float32)


ARITHMETIC = [
    Case("Add", [floats(3), floats(1, 1)]),
    Case("Add", [floats(), floats()]),
    Case("Add", [HUGE, HUGE]),
    Case("Sub", [ints(1, 2, dtype=np.uint32), np.uint32(5)]),
    Case("Mul", [floats(3, dtype=np.float16), np.float16(0.1)]),
    Case("Mul", [floats(3, dtype=np.float64), np.float64(0.1)]),
    Case("Div", [SIGNED, np.int64(-2)]),
    Case("Div", [HUGE, np.array([3, 2**63 + 1, 10, 2**64 - 2], np.uint64)]),
    Case("Mod", [SIGNED, np.int64(3)]),
    Case("Mod", [SIGNED, np.int64(3)], {"fmod": 1}),
    Case("Mod", [HUGE, np.uint64(10)]),
    Case("Pow", [SPECIAL, f32(2)]),
    Case("Pow", [abs(X), ints(1, 2, 3, -1)]),
    Case("Pow", [ints(2, 3, 10), f32(2.5)]),
    Case("Sign", [SPECIAL]),
    Case("Round", [SPECIAL]),
    Case("Max", [SPECIAL, f32(0)]),
    Case("Min", [X, floats(4), floats(3, 1)]),
    Case("Max", [HUGE, np.uint64(9)]),
    Case("Less", [HUGE, np.uint64(2**63)]),
    Case("Greater", [f32([0.1, 0.2]), f32(0.1)]),
    Case("Equal", [TEXT, np.array("a", object)]),
    Case("Clip", [X, f32(0.5), f32(-0.5)]),
    Case("Clip", [SIGNED, None, np.int64(2)]),
    Case("Clip", [SPECIAL], {"min": -1.0}, opset=9),
    Case("Where", [X > 0, f32(1), f32(np.finfo(np.float32).min)]),
    Case("Where", [X > 0, np.int32(1), np.int32(2)]),
    Case("Where", [np.array(True), floats(1, 1), floats(1)]),
    Case("Where", [np.array([True, False, True]), TEXT, np.array("-", object)]),
    Case("And", [X > 0, np.array(True)]),
    Case("BitShift", [HUGE, np.array([1, 1, 63, 0], np.uint64)], {"direction": "RIGHT"}),
    Case("IsInf", [SPECIAL], {"detect_positive": 0}),
    Case("Relu", [SIGNED.astype(np.int32)]),
    Case("HardSigmoid", [3 * X], {"alpha": 1 / 6}),
    Case("HardSigmoid", [3 * X], {"alpha": 0.3, "beta": 0.1}),
    Case("Selu", [X], {"alpha": 2.0, "gamma": 3.0}),
    Case("Softplus", [30 * X]),
    Case("PRelu", [X, floats(3, 1)]),
    Case("PRelu", [floats(2, 3, 3), floats(3)]),
    Case("Shrink", [X], {"bias": 0.3}),
    *(Case(op, [X], {"axis": 1}, opset=n) for op in ("Softmax", "LogSoftmax", "Hardmax") for n in (11, 13)),
    Case("Dropout", [X], {"ratio": 0.3}, opset=10),
]

SHAPES = [
    Case("Reshape", [X, ints(0, -1, 2)]),
    Case("Reshape", [floats(0, 3), ints(3, 0)], {"allowzero": 1}),
    Case("Reshape", [floats(0, 4), ints(-1, 2)]),
    Case("Reshape", [floats(1, 1), ints()]),
    Case("Reshape", [TEXT, ints(3, 2)]),
    *(Case("Flatten", [X], {"axis": axis}) for axis in (0, 1, -1, 3)),
    Case("Flatten", [floats(0, 2, 3)], {"axis": 2}),
    Case("Squeeze", [floats(1, 3, 1)]),
    Case("Squeeze", [floats(1, 3, 1), ints(-1)]),
    Case("Squeeze", [floats(1, 3, 1)], {"axes": [0]}, opset=11),
    Case("Unsqueeze", [X, ints(-1, 0, 2)]),
    Case("Transpose", [X]),
    Case("Transpose", [TEXT]),
    Case("Concat", [TEXT, TEXT], {"axis": -1}),
    Case("Concat", [X, floats(2, 0, 4), X], {"axis": 1}),
    Case("Split", [floats(7, 2)], {"num_outputs": 3}, outputs=3),
    Case("Split", [X, ints(1, 0, 3)], {"axis": -1}, outputs=3),
    Case("Split", [X], {"axis": 2}, outputs=2, opset=11),
    Case("Expand", [floats(3, 1), ints(2, 1, 4)]),
    Case("Expand", [X, ints(1)]),
    Case("Tile", [X, ints(2, 0, 1)]),
    *(Case("Pad", [X, ints(0, 2, 1, 0, 1, 3)], {"mode": mode}) for mode in ("constant", "reflect", "edge", "wrap")),
    Case("Pad", [X, ints(1, 0, -1, 0, -1, 2), f32(7)]),
    Case("Pad", [X, ints(1, -1, 2, 1), None, ints(0, -1)], {"mode": "edge"}),
    Case("Pad", [SIGNED, ints(1, 1), np.int64(2**53 + 1)]),
    Case("Pad", [X], {"pads": [0, 0, 1, 0, 0, 1], "value": 2.0}, opset=9),
    *(Case("DepthToSpace", [floats(1, 8, 2, 3)], {"blocksize": 2, "mode": mode}) for mode in ("DCR", "CRD")),
    Case("SpaceToDepth", [floats(1, 2, 4, 6)], {"blocksize": 2}),
    Case("Trilu", [X, np.int64(-1)], {"upper": 0}),
    Case("Shape", [X], {"start": -2, "end": 9}),
    Case("Size", [X]),
    Case("ConstantOfShape", [ints(2, 0, 3)], {"value": numpy_helper.from_array(ints(7))}),
    Case("Range", [np.int64(5), np.int64(1), np.int64(2)]),
    Case("Range", [np.int32(5), np.int32(-2), np.int32(-3)]),
    Case("Range", [f32(0), f32(1), f32(0.1)]),
    Case("EyeLike", [floats(3, 4)], {"k": -1, "dtype": 6}),
]

INDEXING = [
    Case("Slice", [X, ints(1, -3), ints(FAR, -1), ints(0, -1)]),
    Case("Slice", [X, ints(-1, 9), ints(-FAR, 0), ints(1, 2), ints(-1, -2)]),
    Case("Slice", [X, ints(-9), ints(-FAR), ints(2), ints(-1)]),
    Case("Slice", [X, ints(2), ints(1)]),
    Case("Slice", [X], {"starts": [0, 1], "ends": [1, 9]}, opset=9),
    Case("Gather", [X, np.int64(-1)], {"axis": 1}),
    Case("Gather", [X, ints([0, -1], [2, 1], dtype=np.int32)], {"axis": -1}),
    Case("Gather", [TEXT, ints(1, 1)], {"axis": 1}),
    Case("GatherElements", [X, -np.ones((2, 1, 2), np.int32)], {"axis": 1}),
    Case("GatherND", [X, ints([[1], [-1]], [[0], [2]])], {"batch_dims": 1}),
    *(
        Case("ScatterElements", [X[0], ints([0, -1, 0]), floats(1, 3)], {"axis": 1, "reduction": r})
        for r in ("add", "max")
    ),
    Case("ScatterElements", [HUGE, ints(0, 1), HUGE[2:]], {"reduction": "max"}),
    Case("Scatter", [X[0], ints([1, 0]), floats(1, 2)], opset=9),
    Case("ScatterND", [X, ints([0, -1], [1, 0]), floats(2, 4)]),
    Case("ScatterND", [X, ints([0], [0]), floats(2, 3, 4)], {"reduction": "mul"}),
    Case("Compress", [X, np.array([False, True])], {"axis": 2}),
    Case("NonZero", [X > 0]),
    Case("OneHot", [ints(0, -1, 5), np.int64(3), f32([2, 5])], {"axis": 0}),
    Case("ReverseSequence", [X, ints(3, 1)], {"batch_axis": 0, "time_axis": 1}),
    Case("Unique", [f32([2, 1, 1, 3, 2])], {"sorted": 0}, outputs=4),
    Case("Unique", [TEXT], outputs=4),
    Case("TopK", [f32([[1, 3, 3, 0, 3]]), ints(2)], outputs=2),
    Case("TopK", [X], {"k": 2, "axis": 1}, outputs=2, opset=9),
]

REDUCTIONS = [
    *(
        Case("Reduce" + kind, [abs(X), *axes], attributes)
        for kind in ("Sum", "Mean", "Max", "Prod", "L2", "LogSumExp")
        for axes, attributes in [([ints(0, -1)], {"keepdims": 0}), ([], {})]
    ),
    Case("ReduceSum", [X, ints()], {"noop_with_empty_axes": 1}),
    Case("ReduceSum", [SIGNED.astype(np.int32)]),
    Case("ReduceMean", [SIGNED.astype(np.int32) - 2]),
    Case("ReduceMin", [floats(2, 0), ints(1)]),
    Case("ReduceL1", [X], {"axes": [1]}, opset=13),
    Case("ArgMax", [f32([[1, 3, 3]])], {"axis": 1, "select_last_index": 1}),
    Case("CumSum", [SIGNED.astype(np.int32), np.int64(0)], {"exclusive": 1, "reverse": 1}),
    Case("Einsum", [X, floats(4, 5)], {"equation": "...i, ij -> ...j"}),
    Case("MatMul", [floats(4), floats(2, 4, 3)]),
    Case("MatMul", [X, floats(4, 5)]),
    Case("Gemm", [floats(4, 2), floats(5, 4), floats(2, 1)], {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5}),
    Case("Gemm", [floats(2, 4), floats(4, 5), floats(1, 5)]),
]

STATISTICS = [floats(3, seed=1), floats(3, seed=2), floats(3, seed=3), abs(floats(3))]
NORMALIZATIONS = [
    Case("BatchNormalization", [X, *STATISTICS], {"epsilon": 0.1}),
    Case("BatchNormalization", [floats(2, 3), *STATISTICS], opset=9),
    Case("BatchNormalization", [X, *(abs(floats(3, 4, seed=i)) for i in range(4))], {"spatial": 0}, opset=7),
    Case("BatchNormalization", [X, *STATISTICS], {"training_mode": 1}, outputs=3),
    Case("InstanceNormalization", [X, *STATISTICS[:2]]),
    Case("GroupNormalization", [floats(2, 6, 3), floats(6), floats(6, seed=1)], {"num_groups": 2}),
    Case("LayerNormalization", [X, floats(3, 4), floats(3, 4, seed=1)], {"axis": 1}),
    Case("LayerNormalization", [X, floats(4)], outputs=3),
    Case("RMSNormalization", [X, floats(4)], opset=23),
    Case("LRN", [floats(1, 5, 2, 2)], {"size": 3, "alpha": 0.5}),
    Case("LpNormalization", [f32([[0, 0], [3, -4]])], {"p": 1}),
]


@pytest.mark.parametrize("case", ARITHMETIC + SHAPES + INDEXING + REDUCTIONS + NORMALIZATIONS, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    check_case(case, tmp_path)
