"""Sampling, detection and image operators."""

import io
import itertools

import numpy as np
import pytest
import torch
from other_answers import check_answer, run_reference
from PIL import Image
from support import Case, assert_same, check, check_case, convert, floats, ints, run_module, run_onnxruntime

IMAGE = floats(2, 4, 7, 9)
ROIS = np.array(
    [[0, 0, 8, 6], [1.2, 2.5, 4.4, 3.1], [-4, -3, 20, 5], [5, 5, 5, 5], [3, 1, 2, 30], [40, 40, 50, 50]], "f"
)
BATCH = ints(0, 1, 1, 0, 1, 0)
BATCHED_ROIS = np.column_stack([BATCH, ROIS]).astype("f")
POOLED = {"output_height": 2, "output_width": 3}
ALIGN = Case("RoiAlign", [IMAGE, ROIS[:4], BATCH[:4]], POOLED)
POOL = Case("MaxRoiPool", [IMAGE, BATCHED_ROIS], {"pooled_shape": [3, 2], "spatial_scale": 0.5})
FOLD = Case("Col2Im", [floats(2, 12, 25), ints(5, 7), ints(2, 3)], {"dilations": [2, 2], "pads": [0, 2, 2, 0]})
DEFORM = Case(
    "DeformConv",
    [IMAGE, floats(6, 2, 3, 2), floats(2, 24, 4, 9) * 2, floats(6), floats(2, 12, 4, 9)],
    {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [2, 0, 1, 2]},
)


def suppression(count, limit, iou, *score, **attributes):
    """Boxes on a coarse grid and scores in steps, so that there are ties, flipped corners and empty boxes."""
    boxes = (floats(2, count, 4) * 4).round()
    scores = (floats(2, 3, count) * 4).round() / 4
    thresholds = [np.float32(value) for value in (iou, *score)]
    return Case("NonMaxSuppression", [boxes, scores, ints(limit), *thresholds], attributes)


CASES = [
    ALIGN,
    Case("RoiAlign", [IMAGE, ROIS, BATCH], {**POOLED, "spatial_scale": 0.7}, opset=10),
    Case("RoiAlign", [IMAGE, ROIS, BATCH], {**POOLED, "mode": "max", "sampling_ratio": 3}),
    Case("RoiAlign", [IMAGE, ROIS[:0], BATCH[:0]], POOLED),
    Case("RoiAlign", [IMAGE, ROIS[:0], BATCH[:0]], {**POOLED, "sampling_ratio": 2}),
    POOL,
    suppression(1300, 2**63 - 1, 0.5),
    suppression(60, 5, 0.3, 0.25, center_point_box=1),
    suppression(60, 100, 0, 100),
    suppression(60, -1, 0.5),
    suppression(0, 10, 0.5),
    Case("NonMaxSuppression", [floats(1, 5, 4), floats(1, 1, 5)]),
    DEFORM,
    Case("DeformConv", [IMAGE, floats(3, 4, 2, 2), floats(2, 8, 6, 8)]),
    Case("Col2Im", [floats(2, 12, 15), ints(5, 7), ints(2, 3)], {"strides": [2, 1], "pads": [1, 0, 1, 0]}),
    FOLD,
    Case("Col2Im", [floats(1, 8, 12), ints(3, 4, 2), ints(2, 2, 1)]),
    Case("AffineGrid", [floats(2, 2, 3), ints(2, 3, 4, 1)]),
    Case("AffineGrid", [floats(2, 2, 3), ints(2, 3, 4, 1)], {"align_corners": 1}),
    Case("AffineGrid", [floats(2, 3, 4), ints(2, 3, 4, 2, 5)], {"align_corners": 1}),
    Case("CenterCropPad", [IMAGE, ints(4, 7)], {"axes": [-1, 1]}),
    Case("CenterCropPad", [np.arange(12).reshape(3, 4), ints(6, 1)]),
    Case("GridSample", [IMAGE, floats(2, 3, 5, 2)], {"mode": "bicubic"}, opset=16),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    check_case(case, tmp_path)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, tmp_path):
    """Points in steps of a quarter often lie halfway between elements. An unknown rank takes the general path."""
    for sizes, aligned in itertools.product([(4, 5)] if mode == "cubic" else [(4, 5), (2, 5, 4)], (0, 1)):
        grid = (floats(2, *[6] * len(sizes), len(sizes)) * 6).round() / 4
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        model, inputs = Case("GridSample", [floats(2, 3, *sizes), grid], attributes).model()
        check(model, tmp_path, inputs)
        for declared in model.graph.input:
            declared.type.tensor_type.ClearField("shape")
        check(model, tmp_path, inputs)


@pytest.mark.parametrize(
    "case",
    [
        Case("GridSample", [floats(1, 2, 5), floats(1, 7, 1)], {"padding_mode": "border"}),
        Case("GridSample", [floats(1, 1, 3, 4, 5), floats(1, 2, 2, 2, 3) / 2], {"mode": "cubic"}),
        Case("GridSample", [np.arange(20).reshape(1, 1, 4, 5), floats(1, 3, 3, 2)], {"mode": "nearest"}),
        Case("Col2Im", [np.arange(16).reshape(1, 4, 4), ints(3, 3), ints(2, 2)]),
    ],
    ids=str,
)
def test_matches_the_reference_where_onnxruntime_has_no_kernel(case, tmp_path):
    check_answer(case, run_reference(*case.model()), tmp_path)


def test_deform_conv_in_three_dimensions(tmp_path):
    """Moving every tap by one element along an axis is a plain convolution of the input without its first slice."""
    x, weight, offset = floats(1, 2, 4, 5, 3), floats(3, 2, 2, 2, 2), np.zeros((1, 24, 3, 4, 2), "f")
    offset[:, 1::3] = 1
    plain = Case("Conv", [x[:, :, :, 1:], weight], {"pads": [0, 0, 0, 0, 1, 0]})
    check_answer(Case("DeformConv", [x, weight, offset]), run_reference(*plain.model()), tmp_path)


@pytest.mark.parametrize("case", [ALIGN, POOL, DEFORM, FOLD], ids=str)
def test_follows_device_and_dtype_and_passes_gradients(case, tmp_path):
    model, inputs = case.model("constants")
    package = convert(model, tmp_path)
    x = torch.from_numpy(inputs[0]).double().requires_grad_()
    module = package.load().double()
    assert torch.autograd.gradcheck(module, x, fast_mode=True)
    assert package.load().to("meta")(x.float().to("meta")).shape == module(x).shape


def test_image_decoder(tmp_path):
    pixels = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    encoded = np.frombuffer(stream.getvalue(), np.uint8).copy()
    model, _ = Case("ImageDecoder", [encoded], {"pixel_format": "BGR"}).model("free")
    module = convert(model, tmp_path).load()
    assert_same(run_module(module, [encoded]), [pixels[..., ::-1]])
    for broken in (encoded[:45], encoded[1:]):
        assert_same(run_module(module, [broken]), [np.zeros((0, 0, 3), np.uint8)])


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("RoiAlign", [IMAGE, ROIS, BATCH], {"output_height": 0}), "height"),
        (Case("MaxRoiPool", [IMAGE, BATCHED_ROIS], {"pooled_shape": [2]}), "pooled_shape"),
        (Case("GridSample", [IMAGE, floats(2, 3, 5, 2)], {"padding_mode": "wrap"}), "padding_mode 'wrap'"),
        (Case("Col2Im", [floats(1, 4, 4), ints(3, 3), ints(2, 2)], {"strides": [1, 0]}), "strides"),
        (Case("DeformConv", DEFORM.inputs, {**DEFORM.attributes, "offset_group": 0}), "offset_group"),
    ],
    ids=str,
)
def test_refuses_malformed_nodes(case, reason, tmp_path):
    with pytest.raises(NotImplementedError, match=reason):
        convert(case.model("constants")[0], tmp_path)


@pytest.mark.parametrize("seed", range(24))
def test_suppression_in_a_crowd(seed, tmp_path):
    """Enough boxes that only the best are ranked at first, with ties, and with rows that are nearly empty."""
    random = np.random.default_rng(seed)
    batch, classes, count = [(1, 1, 6000), (2, 5, 1500), (1, 30, 400)][seed % 3]
    corners = random.uniform(0, random.choice([3, 30, 300]), (batch, count, 2))
    boxes = np.concatenate([corners, corners + random.uniform(5, 20, corners.shape)], 2)
    scores = random.random((batch, classes, count)) ** random.choice([1, 1, 300], (batch, classes, 1))
    scores = np.float32(scores.round(random.choice([1, 3, 9])))
    least = [None, np.float32([0.05]), np.float32([0.97])][seed // 3 % 3]
    case = Case(
        "NonMaxSuppression", [np.float32(boxes), scores, ints(random.choice([3, 40, 900])), np.float32([0.5]), least]
    )
    model, inputs = case.model()
    assert_same(run_module(convert(model, tmp_path).load(), inputs), run_onnxruntime(model, inputs))
