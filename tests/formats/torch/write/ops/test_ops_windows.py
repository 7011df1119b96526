"""Convolution and pooling, on seeded combinations of their attributes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import Case, assert_same, check_case, convert, floats, run_module, run_onnxruntime


def window_attributes(random, rank, dilates=True):
    kernel = random.integers(1, 4, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": random.integers(1, 4, rank).tolist()}
    padding = random.choice(["even", "uneven", "SAME_UPPER", "SAME_LOWER", "VALID"])
    if padding in ("even", "uneven"):
        starts = random.integers(0, kernel).tolist()
        attributes["pads"] = starts + (starts if padding == "even" else random.integers(0, kernel).tolist())
        if dilates:  # ONNX Runtime takes no dilations with SAME.
            attributes["dilations"] = random.integers(1, 3, rank).tolist()
    else:
        attributes["auto_pad"] = str(padding)
    return attributes


def convolution(seed, op):
    random = np.random.default_rng(seed)
    rank, groups = int(random.integers(1, 4)), int(random.integers(1, 3))
    attributes = window_attributes(random, rank) | {"group": groups}
    sizes = random.integers(5, 9, rank)
    if op == "ConvTranspose" and random.random() < 0.4:
        attributes["output_padding"] = random.integers(0, attributes["strides"]).tolist()
    elif op == "ConvTranspose" and random.random() < 0.4:
        attributes.pop("pads", None)
        attributes["output_shape"] = ((sizes - 1) * attributes["strides"] + 1).tolist()
    weight = floats(2 * groups, 2, *attributes["kernel_shape"])
    return Case(op, [floats(2, 2 * groups, *sizes), weight, floats(2 * groups)][: 2 + seed % 2], attributes)


def pooling(seed, op):
    random = np.random.default_rng(seed)
    rank = int(random.integers(1, 4))
    attributes = window_attributes(random, rank)
    if "auto_pad" in attributes:
        # With a stride above the kernel, ONNX Runtime pads by a negative amount.
        attributes["strides"] = np.minimum(attributes["strides"], attributes["kernel_shape"]).tolist()
    else:
        attributes["ceil_mode"] = int(random.integers(2))
    if op == "AveragePool" and not (attributes.get("ceil_mode") and max(attributes["dilations"]) > 1):
        attributes["count_include_pad"] = int(random.integers(2))
    if op == "MaxPool":
        attributes["storage_order"] = int(random.integers(2))
    outputs = 1 + (op == "MaxPool" and seed % 3 == 0)
    return Case(op, [floats(2, 2, *random.integers(5, 9, rank))], attributes, outputs, opset=22)


CASES = [
    *(convolution(seed, op) for op in ("Conv", "ConvTranspose") for seed in range(24)),
    *(pooling(seed, op) for op in ("MaxPool", "AveragePool", "LpPool") for seed in range(20)),
    Case("MaxPool", [(9 * floats(1, 1, 5, 5)).astype(np.int8)], {"kernel_shape": [2, 2], "pads": [1, 1, 1, 1]}),
    Case("Conv", [floats(1, 2, 3, 3, 3, 4), floats(3, 2, 2, 2, 1, 2), floats(3)], {"pads": [0, 1, 0, 1] * 2}),
    *(Case(op, [floats(2, 3, 4, 5)]) for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    check_case(case, tmp_path)


def test_same_padding_follows_free_sizes(tmp_path):
    case = Case("Conv", [floats(1, 1, 8, 8), floats(1, 1, 3, 4)], {"auto_pad": "SAME_LOWER", "strides": [2, 3]})
    model, _ = case.model("free")
    module = convert(model, tmp_path).load()
    for size in range(4, 10):
        inputs = [floats(1, 1, size, size + 1)]
        assert_same(run_module(module, inputs), run_onnxruntime(model, inputs))


def test_dilated_average_counts_its_overhang_as_the_specification_does(tmp_path):
    attributes = {"kernel_shape": [3], "strides": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    model, inputs = Case("AveragePool", [floats(1, 1, 8)], attributes, opset=22).model()
    assert_same(
        run_module(convert(model, tmp_path).load(), inputs), ReferenceEvaluator(model).run(None, {"in0": inputs[0]})
    )
