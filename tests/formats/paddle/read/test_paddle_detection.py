"""Anchors, box coding, suppression and regions, against Paddle."""

import numpy as np
import pytest
from paddle_judge import Row, cases
from support import floats, ints


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape, np.float32)


def boxes(*shape, extent=40, seed=0):
    """Crowded enough to overlap."""
    corners = uniform(*shape, 2, seed=seed) * extent / 2
    return np.concatenate([corners, corners + (0.1 + uniform(*shape, 2, seed=seed + 1)) * extent / 2], -1)


def odd_boxes(*shape):
    """Some have no area, some are inside out, and some are less than a pixel apart."""
    made = np.round(boxes(*shape, extent=4) * 2) / 2
    made[..., ::5, 2] = made[..., ::5, 0]
    made[..., 1::7, :] = made[..., 1::7, ::-1]
    return made


def counts(*values):
    return ints(*values, dtype=np.int32)


MAPS = [floats(1, 2, 3, 5), floats(1, 3, 30, 44)]
OTHER_MAPS = {"free": {"x": (2, 3), "y": (2, 3)}, "again": [floats(1, 2, 4, 2), floats(1, 3, 57, 31)]}
BOXES = [
    Row("V.prior_box(x, y, [4.0, 9.0], [8.0, 20.0], [2.0, 3.0, 0.5], flip=True, clip=True)", *MAPS, **OTHER_MAPS),
    Row(
        "V.prior_box(x, y, [4.0], [8.0], [2.0], steps=[7.0, 9.0], offset=0.2, min_max_aspect_ratios_order=True)", *MAPS
    ),
    Row("V.prior_box(x, y, [6.0], aspect_ratios=[1.0, 0.4], variance=[1.0, 2.0, 3.0, 4.0])", *MAPS),
    *[
        Row(
            "op('density_prior_box', dict(Input=x, Image=y), 'Boxes Variances', fixed_sizes=[6.0, 20.0],"
            f" fixed_ratios=[1.0, 2.0], densities=[3, 1], variances=[0.1, 0.1, 0.2, 0.2], {options})",
            *MAPS,
            **OTHER_MAPS,
        )
        for options in ("clip=False", "flatten_to_2d=True, step_w=16.0, step_h=7.0, offset=0.3")
    ],
    Row(
        "op('anchor_generator', dict(Input=x), 'Anchors Variances', anchor_sizes=[32.0, 50.0],"
        " aspect_ratios=[0.5, 1.0, 3.0], variances=[1.0, 2.0, 3.0, 4.0], stride=[16.0, 12.0], offset=0.4)",
        MAPS[0],
        free=(2, 3),
    ),
    Row(
        "[V.box_coder(x, v, y, 'encode_center_size', n) for v in (z, [0.1, 0.1, 0.2, 0.3]) for n in (False, True)]",
        boxes(5),
        boxes(3),
        uniform(5, 4) + 0.1,
    ),
    Row(
        "[V.box_coder(x, v, y, 'decode_center_size', n, a) for v in (z, [0.1, 0.1, 0.2, 0.3]) for n,"
        " a in [(False, 0), (True, 1)]]",
        boxes(5),
        floats(5, 5, 4),
        uniform(5, 4) + 0.1,
    ),
    Row(
        "op('box_clip', dict(Input=op('lod_reset', dict(X=x), target_lod=[0, 6]), ImInfo=y), 'Output')",
        boxes(6) - 5,
        np.float32([[31, 41, 2]]),
        pir="C.box_clip(x, y)",
        like="paddle.minimum(x, ((y[0, :2] / y[0, 2] + 0.5).floor() - 1).flip(0).tile([2])).clip(0)",
    ),
    Row(
        "V.yolo_box(x, y, [10, 13, 16, 30], 3, 0.4, 8), V.yolo_box(x, y, [10, 13, 16, 30], 3, 0.1, 32,"
        " False, scale_x_y=1.2)",
        floats(2, 16, 3, 5),
        counts([60, 80], [45, 30]),
        free={"x": (0, 2, 3), "y": (0,)},
        again=[floats(1, 16, 4, 2), counts([100, 50])],
    ),
    Row(
        "V.yolo_box(x, y, [10, 13, 16, 30], 3, 0.4, 8, iou_aware=True, iou_aware_factor=0.3)",
        floats(2, 18, 3, 3),
        counts([60, 80], [45, 30]),
    ),
]

NMS_DEFAULTS = {
    "score_threshold": 0.3,
    "nms_top_k": -1,
    "keep_top_k": -1,
    "nms_threshold": 0.4,
    "normalized": True,
    "nms_eta": 1.0,
    "background_label": -1,
}


def nms(*inputs, free=(), again=None, **options):
    settings = NMS_DEFAULTS | options
    slots, given = (", RoisNum=z", "z") if len(inputs) == 3 else ("", "None")
    return Row(
        f"op('multiclass_nms3', dict(BBoxes=x, Scores=y{slots}), 'Out Index:int32 NmsRoisNum:int32', **{settings})",
        *inputs,
        pir=f"C.multiclass_nms3(x, y, {given}, *{list(settings.values())})",
        free=free,
        again=again,
    )


BATCH = [boxes(3, 30), uniform(3, 4, 30) * np.float32([1, 0.1, 1])[:, None, None]]
OTHER_BATCH = {"free": {"x": (0, 1), "y": (0, 2)}, "again": [boxes(1, 50), uniform(1, 4, 50)]}
NOTHING = {"free": {"x": (0, 1), "y": (0, 2)}, "again": [boxes(2, 5), uniform(2, 4, 5) / 10]}
SUPPRESSION = [
    nms(*BATCH, **OTHER_BATCH),
    nms(*BATCH, **NOTHING, nms_top_k=6, keep_top_k=11, background_label=1, normalized=False),
    nms(boxes(1, 40), uniform(1, 3, 40).round(1), nms_top_k=20, keep_top_k=9),
    nms(*BATCH, **OTHER_BATCH, nms_threshold=0.8, nms_eta=0.7, keep_top_k=25),
    nms(odd_boxes(2, 40), uniform(2, 3, 40)),
    nms(odd_boxes(2, 40), uniform(2, 3, 40), normalized=False, nms_threshold=0.15, nms_top_k=20),
    nms(boxes(30, 3), uniform(30, 3), counts(12, 0, 18), normalized=False, keep_top_k=14, background_label=2),
    nms(boxes(30, 3), uniform(30, 3), counts(30), nms_top_k=5),
    Row(f"op('multiclass_nms', dict(BBoxes=x, Scores=y), **{NMS_DEFAULTS})", *BATCH, **NOTHING),
    Row(f"op('multiclass_nms2', dict(BBoxes=x, Scores=y), 'Out Index:int32', **{NMS_DEFAULTS})", *BATCH, **NOTHING),
    Row("V.matrix_nms(x, y, 0.3, 0.2, -1, -1, background_label=-1, return_index=True)", *BATCH, **OTHER_BATCH),
    Row("V.matrix_nms(x, y, 0.3, 0.3, 8, 10, True, 1.5, normalized=False, return_index=True)", *BATCH, **NOTHING),
    Row("V.matrix_nms(x, y, 0.3, 0.1, 20, 30, return_index=True)", odd_boxes(1, 40), uniform(1, 3, 40)),
    Row("V.nms(x, 0.3)", boxes(30), free=(0,), again=[odd_boxes(40)]),
    Row("V.nms(x, 0.5, y)", boxes(30), uniform(30)),
]


def proposal_inputs(images, height, width):
    sizes = np.float32([[36, 30, 1.5], [20, 40, 0.8], [1, 1, 1]])[:images]
    return [
        uniform(images, 3, height, width),
        floats(images, 12, height, width) / 2,
        sizes,
        boxes(height, width, 3),
        uniform(height, width, 3, 4),
    ]


OTHER_PROPOSALS = {
    "free": {"x": (0, 2, 3), "y": (0, 2, 3), "z": (0,), "u": (0, 1), "v": (0, 1)},
    "again": proposal_inputs(1, 5, 3),
}
FEATURES = [floats(3, 2, 9, 11), boxes(5, extent=24) - 2, counts(2, 0, 3)]
REGIONS = [
    Row(
        "V.roi_align(x, y, z, (2, 3), 0.5), V.roi_align(x, y, z, 2, 0.4, 2, aligned=False), V.roi_pool(x, y,"
        " z, (3, 2), 0.5)",
        *FEATURES,
        free={"x": (0,), "y": (0,), "z": (0,)},
        again=[floats(1, 2, 9, 11), boxes(4, extent=3), counts(4)],
    ),
    *[
        Row(
            f"V.generate_proposals(x, y, z[:, :2], u, v, {options}, return_rois_num=True)",
            *proposal_inputs(3, 4, 6),
            **OTHER_PROPOSALS,
        )
        for options in (
            "50, 12, 0.5, 2.0",
            "-1, -1, 0.7, 4.0, 0.9, pixel_offset=True",
            "40, 30, 0.3, pixel_offset=True",
        )
    ],
    Row(
        "op('generate_proposals', dict(Scores=x, BboxDeltas=y, ImInfo=z, Anchors=u, Variances=v), 'RpnRois RpnRoiProbs"
        " RpnRoisNum:int32', pre_nms_topN=50, post_nms_topN=20, nms_thresh=0.6, min_size=6.0, eta=1.0)",
        *proposal_inputs(2, 4, 6),
    ),
    Row(
        "[V.distribute_fpn_proposals(x, 2, 5, 4, 24, offset, y) for offset in (False, True)]",
        boxes(20) * uniform(20, 1) * 4,
        counts(8, 12),
        free={"x": (0,), "y": (0,)},
        again=[boxes(3), counts(3)],
    ),
    Row(
        "op('collect_fpn_proposals', dict(MultiLevelRois=[x[:7], x[7:]], MultiLevelScores=[y[:7], y[7:]],"
        " MultiLevelRoIsNum=[z[0], z[1]]), 'FpnRois RoisNum:int32', post_nms_topN=9)",
        boxes(12),
        uniform(12, 1),
        counts([3, 4], [4, 1]),
        pir="C.collect_fpn_proposals([x[:7], x[7:]], [y[:7], y[7:]], [z[0], z[1]], 9)",
    ),
]


@pytest.mark.parametrize("case", cases(BOXES + SUPPRESSION + REGIONS))
def test_rows(case, tmp_path):
    case.check(tmp_path)


@pytest.mark.parametrize("case", cases([SUPPRESSION[1], SUPPRESSION[11]]))
def test_suppression_at_opset_11(case, tmp_path):
    assert len(case.answers()[0][0]) > 10
    case.check(tmp_path, opsets=(11,))


def polygons(*shape, corners, seed=0):
    """Stars round a middle, so most are concave. Every other one runs clockwise, and two are the same."""
    angles = (np.arange(corners) + 0.8 * uniform(*shape, corners, seed=seed)) * (2 * np.pi / corners)
    radii = 4 + 8 * uniform(*shape, corners, 1, seed=seed + 1)
    points = 25 * uniform(*shape, 1, 2, seed=seed + 2) + radii * np.stack([np.cos(angles), np.sin(angles)], -1)
    points[:, ::2] = points[:, ::2, ::-1].copy()
    points[:, 1] = points[:, 0]
    return points.reshape(*shape, -1).astype(np.float32)


def upright(*shape):
    """Rectangles that share edges and corners."""
    return np.round(boxes(*shape, extent=12))[..., [0, 1, 2, 1, 2, 3, 0, 3]]


POLYGONS = [
    Row(
        f"op('multiclass_nms3', dict(BBoxes=x, Scores=y), 'Out Index:int32 NmsRoisNum:int32', score_threshold=0.2,"
        f" nms_top_k=30, keep_top_k=-1, nms_threshold={threshold}, normalized=False, background_label=-1)",
        shapes,
        uniform(2, 3, 40),
        pir=f"C.multiclass_nms3(x, y, None, 0.2, 30, -1, {threshold}, False, 1.0, -1)",
        free={"x": (0, 1), "y": (0, 2)},
    )
    for shapes in (polygons(2, 40, corners=4), polygons(2, 40, corners=8), upright(2, 40))
    for threshold in (0.0, 0.11, 0.43)
]
DEFORMED = Row(
    "V.deform_conv2d(x, y * 2, weight(6, 2, 3, 2), weight(6), [2, 1], [1, 2], [1, 2], 2, 2, z)",
    floats(2, 4, 5, 6),
    floats(2, 24, 3, 8),
    uniform(2, 12, 3, 8),
    free={name: (0, 2, 3) for name in "xyz"},
)


@pytest.mark.parametrize("case", cases([*POLYGONS, DEFORMED]))
def test_at_old_opsets(case, tmp_path):
    case.check(tmp_path, (11, 18))
