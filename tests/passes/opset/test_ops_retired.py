"""The experimental operators that ONNX has removed, and Scan's first version."""

import numpy as np
import pytest
from support import FORMS, Case, assert_same, check, check_case, convert, floats, ints, parse, real_models, run_module

import nnferry

IMAGE = floats(2, 3, 6, 7)

CASES = [
    Case("Affine", [IMAGE], {"alpha": 0.5, "beta": -2.0}, opset=7),
    Case("Affine", [IMAGE], opset=9),
    Case("Crop", [IMAGE], {"border": [1, 2, 3, 0]}, opset=7),
    Case("Crop", [IMAGE], {"border": [2, 1, 0, 0], "scale": [3, 4]}, opset=7),
    Case("ImageScaler", [IMAGE], {"scale": 0.25, "bias": [1.0, -2.0, 3.0]}, opset=7),
    Case("ScaledTanh", [IMAGE], {"alpha": 1.7, "beta": 0.6}, opset=7),
    Case("ParametricSoftplus", [IMAGE * 50], {"alpha": 0.3, "beta": 2.0}, opset=7),
    Case("Scale", [IMAGE], {"scale": -3.0}, opset=7),
    Case("DynamicSlice", [IMAGE, ints(1, -4), ints(100, -1), ints(3, 2)], opset=9),
    Case("ThresholdedRelu", [IMAGE], {"alpha": 0.3}, opset=7),
    Case("MeanVarianceNormalization", [IMAGE + 3], opset=7),
    Case("MeanVarianceNormalization", [IMAGE * 1e-9], opset=7),
    Case("MeanVarianceNormalization", [IMAGE + 3], {"across_channels": 1}, opset=7),
    Case("MeanVarianceNormalization", [IMAGE + 3], {"normalize_variance": 0}, opset=8),
    Case("MeanVarianceNormalization", [IMAGE + 3], {"axes": [1, 3]}, opset=13),
]

# ONNX Runtime has no kernels for these.
WITHOUT_KERNELS = [
    (Case("ConstantFill", [], {"shape": [2, 3], "value": 1.5}, opset=7), np.full((2, 3), 1.5, np.float32)),
    (
        Case("ConstantFill", [floats(2, 3)], {"extra_shape": [4], "dtype": 6, "value": 7.0}, opset=7),
        np.full((2, 3, 4), 7, np.int32),
    ),
    (Case("ConstantFill", [ints(3, 1)], {"input_as_shape": 1}, opset=7), np.zeros((3, 1), np.float32)),
    (Case("GivenTensorFill", [], {"shape": [2, 1], "values": [1.0, 2.0]}, opset=7), np.float32([[1], [2]])),
    (Case("GivenTensorFill", [floats(1, 2)], {"values": [1.0, 2.0]}, opset=7), np.float32([[1, 2]])),
    (
        Case("FC", [IMAGE, floats(4, 6, 7), floats(4)], {"axis": 2}, opset=7),
        np.einsum("nchw,ohw->nco", IMAGE, floats(4, 6, 7)) + floats(4),
    ),
    (
        Case("SpatialBN", [floats(2, 3), *np.float32([[2, 1, 3, 15]] * 3).T], {"epsilon": 1.0}, opset=7),
        (floats(2, 3) - 3) / 2 + 1,
    ),
]

MALFORMED = [
    (Case("Affine", [IMAGE], {"gamma": 1.0}, opset=7), "no attribute gamma"),
    (Case("Scale", [IMAGE, IMAGE], opset=7), "at most 1"),
    (Case("Scale", [ints(1, 2)], opset=7), "takes floats"),
    (Case("Crop", [IMAGE], {"border": [1, 2]}, opset=7), "4 sizes"),
    (Case("ImageScaler", [IMAGE], {"bias": [1.0, 2.0]}, opset=7), "do not fit"),
    (Case("ScaledTanh", [IMAGE], {"alpha": 1.0}, opset=7), "beta is missing"),
    (Case("ConstantFill", [IMAGE], {"shape": [1]}, opset=7), "both"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    check_case(case, tmp_path)


@pytest.mark.parametrize(("case", "expected"), WITHOUT_KERNELS)
def test_matches_definition(case, expected, tmp_path):
    for form in FORMS:
        model, inputs = case.model(form)
        assert_same(run_module(convert(model, tmp_path).load(), inputs), [expected])


@pytest.mark.parametrize(("case", "reason"), MALFORMED)
def test_refuses(case, reason, tmp_path):
    with pytest.raises(nnferry.Error, match=reason):
        convert(case.model()[0], tmp_path)


@pytest.mark.parametrize("has_lengths", [False, True])
@pytest.mark.parametrize("sizes", ["3, 4", "batch, time"])
def test_scan_with_a_batch_axis(has_lengths, sizes, tmp_path):
    model = parse(
        f"""g (int64[3] lengths, float[3, 2] start, float[{sizes}, 2] a, float[{sizes}, 2] b, float[2] outer)
            => (float[?, ?] last, float[?, ?, ?] steps) {{
            last, steps = Scan <num_scan_inputs = 2, directions = [0, 1], body = step (
                float[2] state, float[2] p, float[2] q) => (float[2] next, float[2] seen) {{
                    scaled = Mul(state, p)
                    next = Add(scaled, q)
                    seen = Sub(next, outer)
                }}> ({"lengths" if has_lengths else '""'}, start, a, b)
        }}""",
        opset=8,
    )
    check(model, tmp_path, [ints(4, 1, 3), floats(3, 2), floats(3, 4, 2), floats(3, 4, 2, seed=1), floats(2)])


def test_style_transfer_from_core_ml(tmp_path):
    image = np.random.default_rng(0).uniform(0, 255, (1, 3, 720, 720)).astype(np.float32)
    check(real_models("onnx", "candy_coreml.onnx"), tmp_path, [image], tolerance=1e-3)
