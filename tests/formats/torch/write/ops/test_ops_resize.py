"""Resize and Upsample."""

import numpy as np
import pytest
import torch
from other_answers import check_answer
from support import (
    Case,
    assert_same,
    check,
    check_case,
    convert,
    floats,
    ints,
    parse,
    run_module,
    run_onnxruntime,
    source_of,
)

IMAGE = floats(2, 3, 5, 10)
EMPTY = np.zeros(0, np.float32)
LEGACY = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def scales(*values):
    return np.array(values, np.float32)


def by_scales(x, values, opset=19, **attributes):
    return Case("Resize", [x, EMPTY, scales(*values)], attributes, opset=opset)


def to_sizes(x, values, opset=19, **attributes):
    return Case("Resize", [x, *[EMPTY if opset == 11 else None] * 2, ints(*values)], attributes, opset=opset)


CASES = [
    Case("Upsample", [IMAGE], {"scales": [1.0, 2.0, 1.5, 3.0]}, opset=7),
    Case("Upsample", [IMAGE, scales(1, 1, 2, 1.7)], {"mode": "linear"}, opset=9),
    Case("Resize", [IMAGE, scales(1, 1, 0.6, 0.7)], opset=10),
    Case("Resize", [IMAGE, scales(1, 0.7, 2.5, 0.4)], opset=10),
    Case("Resize", [IMAGE, scales(1, 1, 2.5, 0.4)], {"mode": "linear"}, opset=10),
    by_scales(IMAGE, (1, 1, 0.6, 3), 11, coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="ceil"),
    by_scales(IMAGE, (1, 1, 0.7, 0.7), mode="linear"),
    by_scales(floats(1, 1, 3), (1, 1, 41), **LEGACY),
    by_scales(floats(0, 2, 3, 3), (1, 1, 2, 2), mode="linear"),
    by_scales(IMAGE, (1, 1, 0.1, 2), mode="linear"),
    by_scales(ints(0, 10, 255, 7, 9, 100, dtype=np.uint8).reshape(1, 1, 2, 3), (1, 1, 2, 2), mode="linear"),
    to_sizes(floats(1, 1, 2, 14), (1, 1, 82, 46), 11, **LEGACY),
    to_sizes(floats(1, 20), (1, 6), nearest_mode="round_prefer_ceil"),
    to_sizes(IMAGE, (2, 3, 1, 7), mode="cubic", coordinate_transformation_mode="pytorch_half_pixel"),
    to_sizes(IMAGE, (7, 1), mode="linear", axes=[2, 3], coordinate_transformation_mode="pytorch_half_pixel"),
    to_sizes(floats(6, 15), (7, 30), axes=[0, 1], keep_aspect_ratio_policy="not_larger"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    check_case(case, tmp_path)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, np.uint16, np.bool_, np.complex64, object])
def test_nearest_moves_any_type(dtype, tmp_path):
    x = np.arange(6).reshape(1, 2, 3)
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    model, inputs = by_scales(x, (2, 1, 3)).model("constants")
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [x.repeat(2, 0).repeat(3, 2)])


def test_crops_an_axis_that_keeps_its_size(tmp_path):
    """ONNX Runtime ignores the roi there, against the specification."""
    attributes = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    case = Case("Resize", [scales(0, 2, 4), scales(0.25, 1.25), None, ints(3)], attributes)
    check_answer(case, [scales(1, 3, 9)], tmp_path)


def test_upsample_1_has_a_scale_for_height_and_width(tmp_path):
    old = Case("Upsample", [IMAGE], {"height_scale": 2.0, "width_scale": 1.5, "mode": "bilinear"}, opset=6)
    new = Case("Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}, opset=7)
    check_answer(old, run_onnxruntime(*new.model()), tmp_path)


@pytest.mark.parametrize(
    "case",
    [
        by_scales(IMAGE, (1, 1, 2, 2), **LEGACY),
        by_scales(IMAGE, (1, 1, 3, 3)),
        by_scales(IMAGE, (1, 1, 0.5, 1.5), mode="linear"),
        by_scales(IMAGE, (1, 1, 2, 2), mode="cubic", coordinate_transformation_mode="pytorch_half_pixel"),
        to_sizes(IMAGE, (9, 4), axes=[2, 3], mode="linear", coordinate_transformation_mode="align_corners"),
    ],
)
def test_common_forms_are_native_on_free_sizes(case, tmp_path):
    model, inputs = case.model("free")
    assert "F.interpolate(" in source_of(check(model, tmp_path, inputs, [floats(1, 2, 7, 3)]))


def test_sizes_from_another_tensor_stay_on_the_host(tmp_path):
    model = parse("""g (float[n, 3, h, w] x, float[n, 1, a, b] like) => (float[n, 3, a, b] y) {
        front = Shape<end = 2>(x)
        back = Shape<start = 2>(like)
        sizes = Concat<axis = 0>(front, back)
        y = Resize<mode = "linear">(x, , , sizes)
    }""")
    source = source_of(check(model, tmp_path, [IMAGE, floats(2, 1, 7, 1)], [IMAGE[:1], floats(1, 1, 3, 23)]))
    assert "F.interpolate(" in source
    assert ".tolist()" not in source


def test_unknown_rank_and_number_of_sizes(tmp_path):
    model = parse("g (float[] x, float[?] scales) => (float[] y) { y = Resize(x, , scales) }")
    check(model, tmp_path, [IMAGE, scales(1, 2, 0.5, 0.7)], [floats(4), scales(1.5)])
    model = parse("g (float[a, b] x, int64[?] sizes) => (float[] y) { y = Resize(x, , , sizes) }")
    inputs = [floats(3, 4), ints(7, 2)]
    expected = run_onnxruntime(*to_sizes(*inputs).model())
    assert_same(run_module(convert(model, tmp_path).load(), inputs), expected)


def test_inferred_size_is_the_computed_one(tmp_path):
    model = parse("""g (float[10, 3] x) => (float[] y, int64[2] shape) {
        scales = Constant<value_floats = [0.7, 3.3333333]>()
        y = Resize(x, , scales)
        shape = Shape(y)
    }""")
    y, shape = run_module(convert(model, tmp_path).load(), [floats(10, 3)])
    assert y.shape == tuple(shape) == (7, 10)


def test_follows_device_and_dtype_and_passes_gradients(tmp_path):
    model, _ = by_scales(IMAGE, (1, 1, 0.6, 1.7), mode="cubic", antialias=1).model("free")
    module = convert(model, tmp_path).load()
    assert module(torch.empty(1, 1, 5, 10, device="meta")).shape == (1, 1, 3, 17)
    assert module(torch.ones(1, 1, 5, 10).half()).dtype == torch.float16
    assert torch.autograd.gradcheck(module, torch.from_numpy(floats(1, 1, 4, 3)).double().requires_grad_())


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (by_scales(IMAGE, (1, 2)), "scales"),
        (by_scales(IMAGE, (1, 1, -1, 1)), "a scale is -1"),
        (by_scales(IMAGE, (1, 1, 2, 2), mode="area"), "mode 'area'"),
        (by_scales(IMAGE > 0, (1, 1, 2, 2), mode="linear"), "bool cannot be interpolated"),
        (Case("Resize", [IMAGE, EMPTY, EMPTY]), "scales"),
    ],
)
def test_refuses_malformed_nodes(case, reason, tmp_path):
    with pytest.raises(NotImplementedError, match=reason):
        convert(case.model("constants")[0], tmp_path)
