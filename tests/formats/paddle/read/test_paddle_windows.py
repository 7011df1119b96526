"""Convolution, pooling, interpolation, padding and the other operators on images, against Paddle."""

import numpy as np
import pytest
from paddle_judge import Row, cases
from support import floats, ints

IMAGE = floats(2, 4, 7, 10)
LAST = floats(2, 7, 10, 4)
VOLUME = floats(1, 2, 5, 6, 7)
LINE = floats(2, 4, 11)


def image(code, *others, **options):
    """The row for an image of fixed sizes, and the row for one of free sizes."""
    return [
        Row(code, IMAGE, *others, **options),
        Row(code, IMAGE, *others, free=(0, 2, 3), again=[floats(1, 4, 12, 9), *others], **options),
    ]


def last(code, **options):
    return Row(code, LAST, free=(0, 1, 2), again=[floats(1, 12, 9, 4)], **options)


def volume(code, **options):
    return Row(code, VOLUME, free=(0, 2, 3, 4), again=[floats(2, 2, 8, 5, 6)], **options)


CONVOLUTION = [
    *image("nn.Conv2D(4, 6, 3, stride=2, padding=1)(x), nn.Conv2D(4, 4, (3, 2), groups=4, dilation=(2, 1))(x)"),
    *image("F.conv2d(x, weight(6, 2, 3, 3), padding=[0, 2, 1, 3], groups=2)"),
    *image("[F.conv2d(x, weight(3, 4, k, k), padding='SAME', stride=s) for k in (1, 2, 3) for s in (1, 2, 3)]"),
    *image(
        "F.conv2d(x, weight(3, 4, 3, 3), padding='SAME', dilation=2), F.conv2d(x, y, padding='VALID')",
        floats(3, 4, 2, 3),
    ),
    last("nn.Conv2D(4, 6, 3, padding=[1, 2], data_format='NHWC')(x)"),
    Row("nn.Conv1D(4, 3, 3, stride=2, padding=1)(x)", LINE, free=(0, 2)),
    volume("nn.Conv3D(2, 4, 3, stride=(1, 2, 1), padding=[1, 0, 0, 1, 2, 1], groups=2)(x)"),
    *image("nn.Conv2DTranspose(4, 3, 3, stride=2, padding=1, output_padding=1)(x)"),
    *image("nn.Conv2DTranspose(4, 4, 2, stride=2, groups=4)(x), nn.Conv2DTranspose(4, 6, 3, groups=2, dilation=2)(x)"),
    *image(
        "[F.conv2d_transpose(x, weight(4, 2, 3, 4), stride=s, padding=p) for s in (1, 2, 3) for p in ('SAME', 'VALID')]"
    ),
    *image("F.conv2d_transpose(x, weight(4, 2, 3, 3), stride=2, padding=[0, 1, 2, 0])"),
    Row("F.conv2d_transpose(x, weight(4, 2, 3, 3), stride=3, padding=1, output_size=[21, 29])", IMAGE),
    Row("F.conv2d_transpose(x, weight(4, 2, 3, 3), stride=3, padding=1, output_size=[21, 29])", IMAGE, free=(2, 3)),
    last("nn.Conv2DTranspose(4, 2, 3, stride=2, data_format='NHWC')(x)"),
    volume("nn.Conv3DTranspose(2, 3, 3, stride=2, padding=1, output_padding=[0, 1, 1])(x)"),
    Row(
        "V.deform_conv2d(x, y, weight(6, 2, 3, 3), weight(6), 2, 1, deformable_groups=2, groups=2, mask=z)",
        IMAGE,
        floats(2, 36, 4, 5) * 2,
        floats(2, 18, 4, 5),
    ),
    Row("V.deform_conv2d(x, y, weight(3, 4, 2, 3), dilation=2)", IMAGE, floats(2, 12, 5, 6) * 3),
]

WINDOWS = "[(2, 2, 0), (3, 2, 1), (3, 1, 1), (2, 3, 1), (1, 3, 0), (3, 2, [0, 2, 1, 0]), (2, 2, 2)]"
POOLING = [
    *[
        row
        for mode in (False, True)
        for call in ("max_pool2d(x, k, s, p", "avg_pool2d(x, k, s, p", "avg_pool2d(x, k, s, p, exclusive=False")
        for row in image(f"[F.{call}, ceil_mode={mode}) for k, s, p in {WINDOWS}]")
    ],
    *image("[f(x, k, s, 'SAME') for f in (F.max_pool2d, F.avg_pool2d) for k, s in [(3, 2), (2, 1), (2, 3)]]"),
    *image("F.avg_pool2d(x, 3, 2, 'SAME', exclusive=False), F.max_pool2d(x, [3, 2], padding='VALID')"),
    Row("F.avg_pool2d(x, [3, 2]), F.max_pool2d(x, [3, 2])", floats(1, 2, 2, 6)),
    Row("F.avg_pool2d(x, [3, 2]), F.max_pool2d(x, [3, 2])", floats(1, 2, 2, 5), free=(0, 2, 3)),
    Row("F.avg_pool2d(x, 5, 3, 1, exclusive=False), F.avg_pool2d(x, 5, 3, 1)", floats(1, 2, 2, 6), free=(0, 2, 3)),
    last("F.max_pool2d(x, 3, 2, 1, data_format='NHWC'), F.adaptive_avg_pool2d(x, 3, data_format='NHWC')"),
    Row("F.max_pool1d(x, 3, 2, 1), F.avg_pool1d(x, 2), F.adaptive_avg_pool1d(x, 4)", LINE),
    volume("F.max_pool3d(x, 3, 2, 1, ceil_mode=True), F.avg_pool3d(x, 2, padding=1, exclusive=False)"),
    *[
        row
        for kind in ("avg", "max")
        for row in image(
            f"[F.adaptive_{kind}_pool2d(x, size) for size in (1, (7, 5), (3, 4), (1, 3), (6, 2), (9, 23))]"
        )
    ],
    *image("[F.adaptive_max_pool2d(x.round(), size, return_mask=True) for size in (1, (7, 5), (3, 4))]", only="pir"),
    *image("[F.adaptive_max_pool2d(x.floor(), size, return_mask=True) for size in (1, (7, 5), (3, 4))]", only="legacy"),
    volume("F.adaptive_avg_pool3d(x, (2, 4, 3)), F.adaptive_max_pool3d(x, 3, return_mask=True)"),
    Row(
        "F.adaptive_avg_pool2d(x, [paddle.shape(x)[2] // 2, 3])",
        IMAGE,
        pir="F.adaptive_avg_pool2d(x, [paddle.shape(x)[2] // 2] * 2)",
        free=(2,),
        again=[floats(2, 4, 9, 10)],
    ),
    *image("F.max_pool2d(x, 3, 2, 1, return_mask=True)"),
    volume("F.max_pool3d(x, 2, return_mask=True)"),
    Row(
        "[op('pool2d', dict(X=x), ksize=[2, 2], paddings=[1, 1], global_pooling=True, pooling_type=t, adaptive=a)"
        " for t, a in [('max', False), ('avg', False), ('avg', True)]]",
        IMAGE,
        pir="[C.pool2d(x, [2, 2], [1, 1], [1, 1], False, True, 'NCHW', t, True, a, 'EXPLICIT')"
        " for t, a in [('max', False), ('avg', False), ('avg', True)]]",
    ),
    Row("op('pool2d', dict(X=x), ksize=[2, 2], pooling_type='max', adaptive=True)", IMAGE, refused="other windows"),
    Row("F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=[7, 10])", IMAGE),
    Row("F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2, output_size=[5, 6, 7])", VOLUME),
    *image("F.lp_pool2d(x, 2, 3, 2, 1), F.lp_pool2d(x.abs(), 3, 2, ceil_mode=True)", only="pir"),
    *image("F.maxout(x, 2)"),
]

AMOUNTS = "[dict(scale_factor=s) for s in (2, 3, 0.5, 1.7, (0.6, 1.0), 1.05, 0.15)] + " + (
    "[dict(size=s) for s in ((14, 30), (5, 6), (1, 13), (46, 22), (7, 10))]"
)
INTERPOLATION = [
    *[
        row
        for options in (
            "mode='nearest'",
            "mode='bilinear'",
            "mode='bilinear', align_mode=1",
            "mode='bilinear', align_corners=True",
            "mode='bicubic'",
            "mode='bicubic', align_corners=True",
        )
        for row in image(f"[F.interpolate(x, {options}, **amount) for amount in {AMOUNTS}]")
    ],
    Row(
        "[F.interpolate(x[:, :, :, :n], size=(1, m)) for n in (6, 14, 26, 30) for m in (22, 46, 58, 74, 82)]",
        floats(1, 1, 1, 30),
    ),
    *[
        Row(
            f"[F.interpolate(x, mode={mode!r}, **amount) for amount in"
            " (dict(size=paddle.shape(y)[2:]), dict(size=[paddle.shape(y)[3], 5]), dict(scale_factor=z))]",
            IMAGE,
            floats(1, 1, 46, 22),
            np.float32([1.5, 2.3]),
            free={"x": (2, 3), "y": (2, 3)},
            again=[floats(2, 4, 14, 6), floats(1, 1, 1, 46), np.float32([1.02, 1.1])],
        )
        for mode in ("nearest", "bilinear", "bicubic")
    ],
    *[
        Row(
            "[F.interpolate(x, scale_factor=[1, s], mode=m) for s in (2.3, 1.1, 0.7) for m in ('nearest', 'bilinear')]",
            floats(1, 1, 2, 50),
            tolerance=1e-4,  # A position near 90 is itself rounded by 1e-5.
            **options,
        )
        for options in ({}, {"free": (3,), "again": [floats(1, 1, 2, 90)]})
    ],
    last("[F.interpolate(x, scale_factor=2, mode=mode, data_format='NHWC') for mode in ('nearest', 'bilinear')]"),
    Row("[F.interpolate(x, [17], mode='linear', align_corners=a, data_format='NCW') for a in (False, True)]", LINE),
    volume("[F.interpolate(x, scale_factor=1.5, mode=mode, data_format='NCDHW') for mode in ('nearest', 'trilinear')]"),
    *image(
        "[op('nearest_interp_v2', dict(X=x), out_h=h, out_w=w, interp_method='nearest') for h, w in [(13,"
        " 19), (1, 3)]]",
        pir="[C.nearest_interp(x, None, None, None, 'NCHW', -1, h, w, [], 'nearest', True, 1) for h, w in [(13,"
        " 19), (1, 3)]]",
    ),
    *[
        row
        for method in ("nearest", "bilinear", "bicubic")
        for row in image(
            f"[op('{method}_interp', dict(X=x), interp_method='{method}', align_corners=a, align_mode=m, scale=s)"
            " for a, m in [(True, 1), (False, 0), (False, 1)] for s in (2.0, 1.7)]"
        )
    ],
    Row("op('linear_interp', dict(X=x), interp_method='linear', out_w=5)", LINE),
    Row(
        "op('trilinear_interp', dict(X=x, OutSize=y), interp_method='trilinear')", VOLUME, ints(3, 9, 4, dtype=np.int32)
    ),
    Row(
        "op('bilinear_interp_v2', dict(X=x, OutSize=y), scale=[2.0, 2.0])",
        IMAGE,
        ints(3, 9, dtype=np.int32),
        refused="both a size and a scale",
    ),
]

PADDING = [
    *image(
        "[F.pad(x, [1, 2, 3, 0], mode) for mode in ('constant', 'reflect', 'replicate')], F.pad(x, [1, 0, 0,"
        " 1], value=2.5)"
    ),
    *image("F.pad(x, [1, 2, 3, 0], 'circular')"),
    *image("F.pad(x, [0, 1, 2, 0, 1, 1, 0, 3], value=-1.0)"),
    last("F.pad(x, [1, 2, 3, 0], 'reflect', data_format='NHWC')"),
    volume("F.pad(x, [1, 2, 3, 0, 2, 1], 'replicate', data_format='NCDHW')"),
    Row("F.pad(x, y, data_format='NCDHW')", VOLUME, ints(1, 2, 0, 1, 3, 0, dtype=np.int32)),
    Row(
        "[op('pad2d', dict(X=x), paddings=[1, 2, 3, 0], mode=m, pad_value=1.5) for m in ('constant',"
        " 'reflect', 'edge')]",
        IMAGE,
        like="[F.pad(x, [3, 0, 1, 2], m, 1.5) for m in ('constant', 'reflect', 'replicate')]",
    ),
]

# Quarters give many points that lie halfway between two elements.
GRID = np.concatenate([floats(2, 3, 5, 2), np.round(floats(2, 6, 5, 2) * 4) / 4], 1)
PIXELS = [
    *image("F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2)"),
    last("F.pixel_shuffle(x, 2, 'NHWC'), F.channel_shuffle(x, 2, 'NHWC')"),
    Row("F.pixel_unshuffle(x, 2), F.pixel_unshuffle(x, 2, 'NHWC')", floats(2, 4, 6, 8)),
    Row("op('shuffle_channel', dict(X=x), group=2)", floats(2, 6, 3, 2)),
    *image("F.unfold(x, [3, 2], 2, [1, 0, 2, 1]), F.unfold(x, 2, dilations=[3, 2])"),
    Row("F.fold(x, [4, 5], 2), F.fold(x, [6, 7], 2, 2, 1, [3, 1])", floats(2, 8, 12)),
    *image("op('im2sequence', dict(X=x), kernels=[3, 2], strides=[2, 1], paddings=[1, 0, 2, 1])"),
    Row("F.temporal_shift(x, 3), F.temporal_shift(x, 2, 0.2, data_format='NHWC')", floats(6, 9, 2, 11), free=(0,)),
    *[
        Row(
            f"[F.grid_sample(x, y, {mode!r}, p, a) for p in ('zeros', 'border', 'reflection') for a in (False, True)]",
            floats(2, 3, 4, 8),
            GRID,
            free=(2, 3),
            again=[floats(2, 3, 5, 1), GRID],
        )
        for mode in ("bilinear", "nearest")
    ],
    Row("F.grid_sample(x, y), F.grid_sample(x, y, 'nearest', 'border', False)", VOLUME, floats(1, 2, 3, 4, 3)),
    Row(
        "[F.affine_grid(x, s, a) for a in (False, True) for s in ([2, 1, 3, 4], y)]",
        floats(2, 2, 3),
        ints(2, 3, 5, 2, dtype=np.int32),
    ),
    Row("F.affine_grid(x, [2, 1, 3, 4, 2], False)", floats(2, 3, 4)),
]


@pytest.mark.parametrize("case", cases(CONVOLUTION + POOLING + INTERPOLATION + PADDING + PIXELS))
def test_rows(case, tmp_path):
    case.check(tmp_path)
