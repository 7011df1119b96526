"""The rows that compare each MXNet operator with MXNet itself. mxnet_judge.py says what their code may use."""

import numpy as np
from mxnet_judge import Row
from support import floats, ints

BARE = "fixed bare"


def f32(*values):
    return np.array(values, np.float32)


def whole(*shape, low=-4, high=5, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def uniform(*shape, low=0.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def each(template, names):
    """Code for a list of symbols, one for each of the names."""
    return "[" + ", ".join(template.format(name) for name in names.split()) + "]"


HALVES = f32(-2.5, -1.5, -0.5, -0.3, 0, 0.49999997, 0.5, 1.5, 2.5, 2.7, 8388609)
SPECIAL = f32(np.nan, np.inf, -np.inf, 0, -1, 2)
ARITHMETIC = "add sub mul div"
COMPARISONS = "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor"
PAIR = [whole(3, 8), whole(3, 8, seed=1)]
INT_PAIR = [
    whole(3, 8, dtype=np.int32),
    whole(3, 8, low=1, seed=1, dtype=np.int32) * ints(1, -1, dtype=np.int32).repeat(4),
]

ELEMENTWISE = [
    Row(each("S.{}(x)", "abs negative exp sin cos tan arctan sinh cosh tanh arcsinh erf sigmoid softsign reciprocal")),
    Row(each("S.{}(x)", "relu sign square cbrt rcbrt expm1 degrees radians identity BlockGrad MakeLoss make_loss")),
    Row(each("S.{}(x)", "log log2 log10 log1p sqrt rsqrt arcsin arccos arctanh"), [uniform(3, 5, low=0.01)]),
    Row("S.arccosh(x)", [uniform(5, low=1, high=9)]),
    Row("[S.log1p(x), S.expm1(x)]", [f32(1e-9, -3e-8, 2e-7, 0)]),
    Row(each("S.{}(x)", "floor ceil trunc fix round rint logical_not"), [HALVES], tolerance=1e-9),
    Row(each("S.{}(x)", "sign log1p expm1 round rint trunc logical_not"), [SPECIAL]),
    Row(each("S.{}(x)", "abs negative relu sign square floor round logical_not"), [whole(9, dtype=np.int32)]),
    Row("[S.clip(x, -0.5, 0.7), S.clip(x, 0, 6), S.smooth_l1(x, scalar=1.5), C.div_sqrt_dim(x)]", again=[(2, 2, 9)]),
    Row("S.clip(x, -2, 3)", [whole(9, dtype=np.int32)]),
    Row(each("S.Cast(x * 5, dtype='{}')", "float16 float64 int32 int64 int8")),
    Row("[S.Cast(x, dtype='float32'), S.Cast(x, dtype='int64')]", [whole(9, low=0, high=255, dtype=np.uint8)]),
    Row(each("S.amp_cast({}, dtype='float16')", "x y"), [ints(1, 2), floats(2, dtype=np.float64)], plain=True),
    Row("S.amp_multicast(S.amp_cast(x, dtype='float16'), y, num_outputs=2)", [(2, 3), (4,)], plain=True),
    Row(each("S.elemwise_{}(x, y)", ARITHMETIC), [(2, 3), (2, 3)]),
    Row(each("S.elemwise_{}(x, y)", ARITHMETIC), INT_PAIR),
    Row(each("I._{}(x, y)", f"{COMPARISONS} mod maximum minimum hypot"), PAIR),
    Row(each("I._{}(x, y)", f"{COMPARISONS} mod maximum minimum"), INT_PAIR),
    Row(
        each("I._{}(x, y)", "maximum minimum equal not_equal greater_equal logical_and"),
        [SPECIAL, SPECIAL[::-1].copy()],
    ),
    Row(
        each("S.broadcast_{}(x, y)", f"{ARITHMETIC} {COMPARISONS} mod maximum minimum hypot"),
        [whole(3, 1, 8), whole(2, 8)],
    ),
    Row("[I._power(S.abs(x), y), S.broadcast_power(S.abs(x), w([2, -0.5, 1]))]", [(2, 3), (2, 3)]),
    Row("[x ** 2, S.broadcast_mod(x, x - 1)]", [whole(9, dtype=np.int64)]),
    Row(each("I._{}_scalar(x, scalar=2)", f"plus minus rminus mul div rdiv mod rmod {COMPARISONS}"), [whole(12)]),
    Row(each("I._{}_scalar(x, scalar=-1.5)", "maximum minimum hypot mod rmod")),
    Row("[x ** 2, S.abs(x) ** 0.3, I._rpower_scalar(x, scalar=1.7), x * 1e-30]"),
    Row(
        each("I._{}_scalar(x, scalar=2.5)", "plus rminus mul div greater equal lesser_equal"),
        [whole(12, dtype=np.int32)],
    ),
    Row("[x * 0.1 + 3, S.tanh(x), S.round(x)]", [floats(5, dtype=np.float64)]),
    Row("[x * 0.1 + 3, S.relu(x)]", [floats(5, dtype=np.float16)]),
    Row("S.add_n(x, y, x)", [(2, 3), (2, 3)]),
    Row("S.where(x, y, z)", [whole(4, 3, low=0, high=2), (4, 3), (4, 3)]),
    Row("S.where(x, y, z)", [f32(0, 1, -2), (3, 3, 2), (3, 3, 2)]),
]

ACTIVATION = [
    Row(each("S.Activation(x * 9, act_type='{}')", "relu sigmoid tanh softrelu softsign")),
    Row(each("S.LeakyReLU(x, act_type='{}')[0]", "leaky elu selu gelu rrelu"), plain=True),
    Row("[S.LeakyReLU(x), S.LeakyReLU(x, slope=0.1), S.LeakyReLU(x, act_type='elu', slope=1)]"),
    Row("S.LeakyReLU(x, act_type='prelu')", [(2, 3, 3, 3)]),
    Row("S.LeakyReLU(x, act_type='prelu')", [(2, 5)]),
    Row("S.LeakyReLU(x, y, act_type='prelu')", [(2, 3, 3), (3,)]),
    Row("S.LeakyReLU(x, w([[0.3, 2, -1]]), act_type='prelu')", [(2, 3, 3, 3)]),
    Row("S.LeakyReLU(x, w([0.3]), act_type='prelu')"),
    Row("[S.hard_sigmoid(x * 3), S.hard_sigmoid(x, alpha=0.7, beta=0.2)]"),
    Row(each("S.{0}(x), S.{0}(x, axis=1, temperature=2), S.{0}(x, axis=0)", "softmax softmin log_softmax")),
    Row("S.softmax(x, dtype='float64')"),
    Row("S.softmax(x, y, use_length=True)", [(2, 3, 4), whole(2, 3, low=0, dtype=np.int32)]),
    Row("S.softmax(x, y, axis=1, use_length=True)", [(2, 3, 4), whole(2, 4, low=1, high=4, dtype=np.int32)]),
    Row("[S.SoftmaxActivation(x), S.SoftmaxActivation(x, mode='channel')]", [(2, 3, 4, 5)]),
    Row("S.SoftmaxActivation(x)", [(2, 3)]),
    Row("S.SoftmaxOutput(x, use_ignore=True, normalization='valid')", [(2, 3)]),
    Row(
        "[S.SoftmaxOutput(x), S.SoftmaxOutput(x, preserve_shape=True), S.SoftmaxOutput(x, multi_output=True)]",
        plain=True,
    ),
    Row("S.SoftmaxOutput(x)", [(2, 3, 2, 2)], plain=True),
    Row(each("S.{}Output(x)", "LinearRegression MAERegression LogisticRegression SVM"), [(2, 3)]),
    Row("[S.Dropout(x), S.Dropout(x, p=0.2, axes=(1,)), S.Dropout(x, p=0, mode='always')]"),
]

IMAGE = [(2, 4, 9, 8)]
OTHER_IMAGE = [(1, 4, 12, 13)]


def on_image(code, **options):
    return Row(code, IMAGE, OTHER_IMAGE, **{"forms": BARE} | options)


CONVOLUTION = [
    on_image("S.Convolution(x, kernel=(3, 3), num_filter=5)"),
    on_image(
        "S.Convolution(x, kernel=(3, 2), stride=(2, 1), pad=(1, 2), dilate=(1, 2), num_filter=6,"
        " num_group=2, no_bias=1)"
    ),
    on_image("S.Convolution_v1(x, kernel=(3, 3), pad=(1, 1), num_filter=4, workspace=9, cudnn_tune='off')"),
    Row("S.Convolution(x, kernel=(3,), stride=2, num_filter=2)", [(2, 3, 9)], forms=BARE),
    Row("S.Convolution(x, kernel=(2, 2, 3), pad=(1, 0, 1), num_filter=2)", [(1, 2, 4, 4, 5)], forms=BARE),
    Row("S.Convolution(x, y, kernel=(2, 2), num_filter=2, no_bias=True)", [(1, 3, 4, 4), (2, 3, 2, 2)]),
    Row(
        "S.Convolution(x, w(np.arange(24, dtype=np.float32).reshape(2, 2, 2, 3) / 9), kernel=(2,"
        " 2), num_filter=2, no_bias=True, layout='NHWC')",
        [(1, 5, 4, 3)],
        forms=BARE,
        twin="S.Convolution(x.transpose((0, 3, 1, 2)), w(np.arange(24, dtype=np.float32).reshape(2,"
        " 2, 2, 3) / 9).transpose((0, 3, 1, 2)),"
        " kernel=(2, 2), num_filter=2, no_bias=True).transpose((0, 2, 3, 1))",
    ),
    on_image("S.Deconvolution(x, kernel=(3, 3), num_filter=5)"),
    on_image(
        "S.Deconvolution(x, kernel=(4, 3), stride=(2, 3), pad=(1, 0), adj=(1, 2), num_filter=6,"
        " num_group=2, no_bias=False)"
    ),
    on_image("S.Deconvolution(x, kernel=(3, 3), stride=(2, 2), dilate=(2, 2), num_filter=2, target_shape=(0, 0))"),
    Row(
        "S.Deconvolution(x, kernel=(4, 4), stride=(2, 2), target_shape=(17, 16), num_filter=2)",
        IMAGE,
        forms="fixed",
        plain=True,
    ),
    Row("S.Deconvolution(x, kernel=(3,), stride=(2,), num_filter=2)", [(2, 3, 5)], forms=BARE),
    Row(
        "C.DeformableConvolution(x, y * 2, kernel=(3, 2), stride=(2, 1), pad=(1, 0), dilate=(1, 2),"
        " num_filter=6, num_group=2,"
        " num_deformable_group=2)",
        [*IMAGE, (2, 24, 5, 6)],
        [*OTHER_IMAGE, (1, 24, 6, 11)],
    ),
    Row(
        "C.ModulatedDeformableConvolution(x, y, z, kernel=(3, 3), pad=(1, 1), num_filter=2, no_bias=True)",
        [(1, 4, 9, 8), (1, 18, 9, 8), (1, 9, 9, 8)],
        forms=BARE,
    ),
    Row("S.FullyConnected(x, num_hidden=5)", [(2, 7)], [(3, 7)], forms=BARE),
    Row("[S.FullyConnected(x, num_hidden=5, no_bias=True), S.FullyConnected(x, num_hidden=3, flatten=False)]"),
    Row("S.FullyConnected(x, y, z, num_hidden=2)", [(3, 4), (2, 4), (2,)]),
]

# Windows that end inside the input, that overhang it, and that lie wholly outside.
WINDOWS = [
    "kernel=(2, 2)",
    "kernel=(3, 3), stride=(2, 2), pad=(1, 1)",
    "kernel=(2, 3), stride=(2, 2), pad=(1, 0)",
    "kernel=(1, 2), stride=(3, 4)",
    "kernel=(3, 3), stride=(2, 2)",
    "kernel=(3, 3), stride=(3, 3), pad=(2, 2)",
]


def poolings(settings, op="Pooling"):
    return "[" + ", ".join(f"S.{op}(x, {window}, {settings})" for window in WINDOWS) + "]"


POOLING = [
    *(
        on_image(poolings(f"{kind}, pooling_convention='{convention}'"), plain=True)
        for kind in [
            "pool_type='max'",
            "pool_type='avg'",
            "pool_type='avg', count_include_pad=False",
            "pool_type='sum'",
            *(f"pool_type='lp', p_value={p}" for p in (1, 2)),
        ]
        for convention in ("valid", "full")
    ),
    Row("S.Pooling(x, kernel=(2, 2), pool_type='lp', p_value=3)", [whole(1, 2, 5, 5) + 0.25]),
    on_image(
        each(
            "S.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type='{}', pooling_convention='full')",
            "max avg",
        )
    ),
    on_image(
        each(
            "S.Pooling_v1(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type='{}', pooling_convention='full')",
            "max avg sum",
        )
    ),
    Row(
        each("S.Pooling(x, global_pool=True, kernel=(7, 7), pool_type='{}', p_value=2)", "max avg sum lp"),
        [(2, 4, 9, 8)],
        [(1, 4, 7, 10)],
    ),
    Row(
        each("S.Pooling(x, kernel=(3,), stride=(2,), pad=(1,), pool_type='{}', pooling_convention='full')", "max avg"),
        [(2, 3, 8)],
        [(1, 3, 9)],
        forms=BARE,
        plain=True,
    ),
    Row(
        "S.Pooling(x, kernel=(3,), stride=(2,), pad=(0, 0, 0), pooling_convention='same')",
        [(2, 3, 8)],
        [(1, 3, 9)],
        forms=BARE,
        plain=True,
    ),
    Row(
        each("S.Pooling(x, kernel=(2, 2, 2), stride=(2, 2, 2), pool_type='{}', pooling_convention='full')", "max avg"),
        [(1, 2, 3, 4, 5)],
        forms=BARE,
        plain=True,
    ),
    on_image("S.Pooling(x, kernel=(2, 3), layout='NHWC')", plain=True),
    on_image(
        "[C.AdaptiveAvgPooling2D(x), C.AdaptiveAvgPooling2D(x, output_size=1),"
        " C.AdaptiveAvgPooling2D(x, output_size=(3, 4))]"
    ),
    on_image("[C.AdaptiveAvgPooling2D(x, output_size=5), C.AdaptiveAvgPooling2D(x, output_size=(11, 2))]"),
]

NORMALIZATION = [
    Row("[S.BatchNorm(x), S.BatchNorm(x, fix_gamma=False, eps=0.1, momentum=0.5, use_global_stats=True)]", IMAGE),
    Row("[S.BatchNorm(x, axis=-1, fix_gamma=False), S.BatchNorm(x, axis=0), S.BatchNorm(x, axis=2)]"),
    Row("S.BatchNorm(x, fix_gamma=False)", [(3, 5)]),
    Row("S.BatchNorm(x, fix_gamma=False)", [floats(2, 3, 4, 4, dtype=np.float16)]),
    Row(
        "[S.BatchNorm_v1(x), C.SyncBatchNorm(x, key='a', fix_gamma=False), C.BatchNormWithReLU(x, fix_gamma=False)]",
        IMAGE,
    ),
    Row("[S.InstanceNorm(x), S.InstanceNorm(x, eps=0.1)]", IMAGE, OTHER_IMAGE),
    Row("[S.LayerNorm(x), S.LayerNorm(x, axis=1, eps=0.1)]"),
    Row("[S.GroupNorm(x), S.GroupNorm(x, num_groups=2, eps=0.1)]", IMAGE, OTHER_IMAGE),
    Row(each("S.L2Normalization(x, mode='{}', eps=0.1)", "instance channel spatial"), IMAGE),
    Row("S.L2Normalization(x)", [f32([0, 0], [1e-6, 2e-5])]),
    on_image("[S.LRN(x * 9, nsize=3), S.LRN(x, nsize=5, alpha=0.5, beta=0.6, knorm=1)]"),
]

RESIZE = [
    on_image(each("S.UpSampling(x, scale={}, sample_type='nearest')", "1 2 3 7")),
    on_image(each("S.UpSampling(x, scale={}, sample_type='bilinear', num_filter=4, num_args=2)", "2 3")),
    Row(
        each("S.UpSampling(x, y, scale=6, sample_type='nearest', multi_input_mode='{}')", "concat sum"),
        [(1, 2, 2, 3), (1, 2, 4, 6)],
        forms=BARE,
    ),
    on_image(
        each(
            "C.BilinearResize2D(x, height={0}, width=11), C.BilinearResize2D(x, height={0},"
            " width=3, align_corners=False)",
            "1 5 20",
        )
    ),
    on_image(each("C.BilinearResize2D(x, scale_height=2, scale_width=0.7, mode='{}')", "size odd_scale")),
    on_image(each("C.BilinearResize2D(x, mode='to_{}')", "even_down even_up odd_down odd_up")),
    Row(
        "C.BilinearResize2D(x, y, mode='like')", [(1, 2, 3, 4), (1, 1, 7, 5)], [(2, 2, 5, 4), (2, 1, 2, 9)], forms=BARE
    ),
    on_image("[S.Crop(x, h_w=(4, 5), offset=(1, 2)), S.Crop(x, h_w=(4, 5), center_crop=True)]"),
    Row(
        "[S.Crop(x, y, offset=(1, 0)), S.Crop(x, y, center_crop=True)]",
        [*IMAGE, (2, 1, 4, 5)],
        [*OTHER_IMAGE, (1, 1, 7, 2)],
        forms=BARE,
    ),
    Row("S.BilinearSampler(x, y)", [*IMAGE, (2, 2, 3, 5)], forms=BARE),
    Row("S.GridGenerator(x, transform_type='affine', target_shape=(3, 5))", [(2, 6)], [(1, 6)], forms=BARE),
    Row(
        "S.SpatialTransformer(x, y, target_shape=(6, 5), transform_type='affine', sampler_type='bilinear')",
        [*IMAGE, (2, 6)],
        forms=BARE,
    ),
]

RESHAPES = (
    "(4,-1) (0,-1) (-1,0) (-2,) (-3,0) (0,-3) (-3,-2) (-4,1,-1,-2) (0,0,-4,-1,2) (-4,-1,1,-3) (-1,1,-2) (2,-1,0,1)"
)
SHAPING = [
    Row(each("S.Reshape(x, shape={})", RESHAPES), again=[(4, 5, 2)]),
    Row(each("S.Reshape(x, shape={}, reverse=True)", "(-1,0) (-2,-3) (-3,0) (-2,-1,2,-4)"), again=[(4, 5, 2)]),
    Row(
        "[S.Reshape(x, target_shape=(0, 4)), S.Reshape(x, target_shape=(9, 0, 2), keep_highest=True)]",
        again=[(4, 5, 2)],
    ),
    Row("S.reshape_like(x, y)", [(2, 6), (3, 2, 2)], [(3, 4), (1, 12, 1)]),
    Row("S.reshape_like(x, y, lhs_begin=1, lhs_end=2, rhs_begin=-2)", [(2, 6, 5), (7, 2, 3)], [(1, 4, 2), (1, 4, 1)]),
    Row(
        "[S.Flatten(x), S.expand_dims(x, 1), S.expand_dims(x, -1), S.shape_array(x), S.size_array(x)]",
        again=[(1, 2, 2)],
    ),
    Row("[S.squeeze(x, axis=1), S.squeeze(x, axis=(1, -1))]", [(2, 1, 3, 1)]),
    Row("[S.squeeze(x), S.squeeze(y)]", [(2, 1, 3, 1), (1, 1)], forms="fixed"),
    Row("[S.transpose(x), S.transpose(x, (1, 2, 0)), S.SwapAxis(x, dim1=0, dim2=2), S.SwapAxis(x, dim1=-1, dim2=1)]"),
    Row("[S.depth_to_space(x, 2), S.space_to_depth(x, 2)]", [(1, 8, 4, 6)], forms=BARE),
    Row(
        "[S.Concat(x, y), S.concat(x, y, x, dim=-1), S.stack(x, y), S.stack(x, y, axis=-1), S.Concat(x)]",
        [(2, 3, 4)] * 2,
    ),
    Row("[*S.split(x, 3), *S.split(x, 2, axis=-1), *S.split(x, 2, axis=0, squeeze_axis=True)]", again=[(2, 6, 2)]),
    Row("[*S.split(x, 1), *S.split(x, 1, axis=0, squeeze_axis=True)]", [(1, 3)]),
    Row("[*S.split_v2(x, 2, axis=2), *S.split_v2(x, (1, 3), axis=2), *S.split_v2(x, 3, axis=1, squeeze_axis=True)]"),
    Row(each("S.tile(x, reps={})", "(2,) (1,2,3) (2,1,1,2)")),
    Row("[S.diag(x), S.diag(x, 1, 2, 0), S.diag(S.sum(x, 0), -1)]"),
    Row("[S.diag(S.sum(x, (0, 1)), 2), S.diag(S.sum(x, (0, 1)), -1)]"),
    Row("[S.repeat(x, 2), S.repeat(x, 3, axis=1), S.repeat(x, 2, axis=-1)]", again=[(1, 2, 5)]),
    Row(
        "[S.broadcast_axis(x, axis=1, size=3), S.broadcast_axis(x, axis=(1, 2), size=(2, 4)),"
        " S.broadcast_to(x, (0, 2, 5))]",
        [(2, 1, 1)],
    ),
    Row(
        "[S.broadcast_like(x, y), S.broadcast_like(x, y, lhs_axes=(1,), rhs_axes=(-1,))]",
        [(2, 1, 1), (2, 3, 4)],
        [(1, 1, 1), (5, 2, 2)],
    ),
    on_image(
        each("S.Pad(x, mode='{}', pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=1.5)", "constant edge reflect")
    ),
    Row(
        each("S.Pad(x, mode='{}', pad_width=(0, 0, 0, 0, 1, 0, 0, 2, 1, 1))", "constant edge reflect"),
        [(1, 2, 3, 3, 3)],
        forms=BARE,
    ),
]

INDICES = f32([0, 2.7], [-1, 9])
INDEXING = [
    Row(
        "[S.slice(x, (0, 1), (1, None)), S.slice(x, (None, -2, 1), (None, 99, -1)), S.slice(x,"
        " (None, None, 3), (None, None, 0), (-1, 2, -2))]",
        again=[(3, 5, 6)],
    ),
    Row("[S.slice_axis(x, 1, 1, None), S.slice_axis(x, -1, -3, -1), S.slice_axis(x, 0, 0, 2)]", again=[(3, 5, 6)]),
    Row("[S.slice_like(x, y), S.slice_like(x, y, axes=(0, -1))]", [(3, 4, 5), (2, 2, 3)], [(4, 4, 4), (1, 4, 2)]),
    Row("[S.reverse(x, 1), S.flip(x, (0, 2))]"),
    Row(
        "[S.take(x, y), S.take(x, y, axis=-1, mode='wrap'), S.take(x, y, axis=1)]",
        [(3, 4, 5), INDICES],
        [(2, 2, 2), INDICES],
    ),
    Row("S.take(x, y, mode='raise')", [(3, 4), ints(2, 0, dtype=np.int32)]),
    Row("S.Embedding(x, input_dim=5, output_dim=3)", [INDICES], forms=BARE),
    Row("S.Embedding(x, input_dim=5, output_dim=3)", [ints(4, 0, 1, dtype=np.int32)]),
    Row("[S.pick(x, y), S.pick(x, y, axis=1, keepdims=True, mode='wrap')]", [(2, 2, 2), INDICES]),
    Row("S.batch_take(x, y)", [(3, 4), ints(3, 0, 1, dtype=np.int32)]),
    Row("S.gather_nd(x, y)", [(3, 4, 2), f32([[0, 2], [1, -1]], [[3, 0], [1, 2]])], forms="fixed"),
    Row("S.gather_nd(x, w([[0, 2], [3, 1]]))", [(3, 4)]),
    Row("S.scatter_nd(x, w([[0, 2], [3, 1]]), shape=(3, 4, 5))", [(2, 5)]),
    Row("I._backward_gather_nd(x, w([[0, 2, 0]]), shape=(3, 5))", [(3, 5)]),
    Row("[S.one_hot(x, 4), S.one_hot(x, 3, on_value=5, off_value=-1, dtype='int32')]", [INDICES]),
]

AXES = (
    "{0}(x), {0}(x, axis=1), {0}(x, axis=(0, -1), keepdims=True), {0}(x, axis=1, exclude=True), {0}(x, keepdims=True)"
)
TIES = whole(3, 9, low=0, high=3)
REDUCTION = [
    *(Row(f"[{AXES.format('S.' + name)}]") for name in ["sum", "mean", "prod", "max", "min"]),
    Row(each("S.{0}(x, axis=1), S.{0}(x)", "sum mean max min"), [whole(3, 4, dtype=np.int32)]),
    Row("[S.nansum(x, axis=0), S.nanprod(x)]", [f32([np.nan, 2], [3, 4])]),
    Row("[S.norm(x), S.norm(x, axis=1, ord=1), S.norm(x, axis=(1, 2), keepdims=True)]"),
    Row("S.norm(x, axis=0, out_dtype='float64')", twin="S.norm(x.astype('float64'), axis=0)"),
    Row(each("S.{0}(x, axis=1), S.{0}(x, axis=0, keepdims=True)", "argmax argmin"), [TIES]),
    Row("[S.argmax(x, axis=0), S.argmin(x, axis=-1)]", [(5,)]),
    Row("S.argmax(x)", twin="S.argmax(x.reshape(-1), axis=0)"),
    Row("S.argmax_channel(x)", [(3, 4)]),
    Row("[S.topk(x), S.topk(x, k=2, axis=1, is_ascend=True, dtype='int32'), S.topk(x, k=3, ret_typ='value')]"),
    Row("[*S.topk(x, k=2, ret_typ='both'), S.topk(x, k=2, axis=1, ret_typ='mask'), S.topk(x, k=0)]"),
    Row(
        "[S.sort(x), S.sort(x, axis=0, is_ascend=False), S.argsort(x), S.argsort(x, axis=1,"
        " is_ascend=False, dtype='int32')]",
        again=[(3, 2, 5)],
    ),
    Row("[S.topk(x, axis='None', k=5), S.sort(x, axis='None'), S.argsort(x, axis='None')]"),
]

LINEAR = [
    Row("[S.dot(x, y), S.dot(y, x, transpose_a=True, transpose_b=True)]", [(2, 3), (3, 4)]),
    Row("[S.dot(x, y), S.dot(y, x, transpose_a=True, transpose_b=True)]", [(2, 5, 3), (3, 4, 2)]),
    Row("[S.dot(x, x), S.dot(y, x), S.dot(x, y, transpose_b=True)]", [(3,), (2, 3)]),
    Row("[S.batch_dot(x, y), S.batch_dot(y, x, transpose_a=True, transpose_b=True)]", [(2, 5, 3), (2, 3, 4)]),
    Row("S.batch_dot(x, x, transpose_b=True)", [(2, 2, 3, 4)]),
    Row(
        "[S.linalg.gemm2(x, y, alpha=0.5), S.linalg.gemm2(y, x, True, True), S.linalg.gemm(x, y, z, beta=2)]",
        [(2, 5, 3), (2, 3, 4), (2, 5, 4)],
    ),
    Row("[S.linalg.det(x), S.linalg.det(y)]", [(2, 3, 3), (2, 2)]),
    Row("S.linalg.gemm2(x, y, axis=0)", [(5, 2, 3), (3, 2, 4)]),
    Row(
        "a = C.interleaved_matmul_selfatt_qk(x, heads=2); [a, C.interleaved_matmul_selfatt_valatt(x, a, heads=2)]",
        [(5, 3, 24)],
        [(2, 1, 12)],
        forms=BARE,
    ),
    Row(
        "a = C.interleaved_matmul_encdec_qk(x, y, heads=2); [a, C.interleaved_matmul_encdec_valatt(y, a, heads=2)]",
        [(5, 3, 8), (4, 3, 16)],
        forms=BARE,
    ),
]

CREATION = [
    Row(
        "[S.zeros((2, 3)) + x, S.ones((2, 3), dtype='int32'), S.full((2,), 1.5), S.zeros_like(x), S.ones_like(x)]",
        [(2, 3)],
    ),
    Row("I._zeros_without_dtype(shape=(2, 3)) + x", [(2, 3)]),
    Row("(S.ones((0, 3)) * 2 + S.zeros((2, 0))) * x", [(2, 3)]),
    Row("[x, S.arange(5), S.arange(1, 4, 0.5, repeat=2), S.arange(5, -3, -2, dtype='int32'), S.arange(2000)]"),
    Row(
        "[C.arange_like(x), C.arange_like(x, axis=1, start=2, step=0.5), C.arange_like(x, axis=-1, repeat=2)]",
        again=[(1, 5, 2)],
    ),
    Row("[x, S.linspace(1, 3, 5), S.linspace(0, 1, 4, endpoint=False), S.eye(3), S.eye(2, 4, 1)]"),
]

LENGTHS = f32(2, 4, 1)
SEQUENCE = [
    Row(
        each("S.Sequence{0}(x, y, use_sequence_length=True), S.Sequence{0}(x)", "Mask Last Reverse"),
        [(4, 3, 2), LENGTHS],
    ),
    Row(
        "[S.SequenceMask(x, y, use_sequence_length=True, axis=1, value=-2), S.SequenceLast(x, y, True, axis=1)]",
        [(3, 4, 2), LENGTHS],
    ),
    Row("S.SequenceMask(x, y, use_sequence_length=True)", [(4, 3), ints(0, 4, 2, dtype=np.int32)]),
]

STEPS = [(5, 2, 3)]
OTHER_STEPS = [(3, 4, 3)]


def gluon(block, call="b(x)"):
    return f"b = G.{block}; {call}"


RECURRENT = [
    *(
        Row(
            f"S.RNN(x, state=y, {'state_cell=z, ' * (mode == 'lstm')}mode='{mode}', state_size=4, num_layers={layers},"
            f" bidirectional={directions == 2}, state_outputs=True, p=0.3)",
            [*STEPS, *[(layers * directions, 2, 4)] * 2],
            [*OTHER_STEPS, *[(layers * directions, 4, 4)] * 2],
            forms=BARE,
        )
        for mode in ("lstm", "gru", "rnn_tanh", "rnn_relu")
        for layers, directions in [(1, 1), (3, 2)]
    ),
    Row("S.RNN(x, y, S.zeros((1, 0, 2)), mode='gru', state_size=2, num_layers=1)", [*STEPS, (42,)], forms="fixed"),
    Row(
        "S.RNN(x, state=S.ones((2, 0, 2)), mode='rnn_tanh', state_size=2, num_layers=2)", STEPS, OTHER_STEPS, forms=BARE
    ),
    Row(
        "S.RNN(x, state=y, state_cell=z, mode='lstm', state_size=4, projection_size=2,"
        " num_layers=2, bidirectional=True, state_outputs=True)",
        [*STEPS, (4, 2, 2), (4, 2, 4)],
        [*OTHER_STEPS, (4, 4, 2), (4, 4, 4)],
        forms=BARE,
        plain=True,
    ),
    Row(gluon("rnn.LSTM(4, 2, bidirectional=True, input_size=3)"), STEPS, OTHER_STEPS, forms=BARE),
    Row(gluon("rnn.GRU(4, 2, layout='NTC', input_size=3)"), STEPS, OTHER_STEPS, forms=BARE),
    *(
        Row(f"mx.rnn.{cell}Cell(4).unroll(3, x, merge_outputs=True)[0]", [(2, 3, 5)], [(4, 3, 5)])
        for cell in ("LSTM", "GRU", "RNN")
    ),
    Row(
        "mx.rnn.FusedRNNCell(4, 2, bidirectional=True).unroll(3, x, merge_outputs=True)[0]",
        [(2, 3, 5)],
        [(4, 3, 5)],
        forms=BARE,
    ),
]


def boxes(*shape, seed=0):
    low = uniform(*shape, 2, high=0.6, seed=seed)
    return np.concatenate([low, low + uniform(*shape, 2, low=0.1, high=0.5, seed=seed + 1)], -1)


def detections(*shape):
    """Rows of class, score and corners, with some that are unused, some tied and one turned inside out."""
    rows = np.concatenate([whole(*shape, 1, low=-1, high=3), uniform(*shape, 1, low=-0.2).round(1), boxes(*shape)], -1)
    rows[..., 0, 2:] = rows[..., 1, :1:-1]
    return rows


def labels(*counts, rows=4):
    """For each image, that many objects and then rows of -1."""
    result = np.concatenate([whole(len(counts), rows, 1, low=0), boxes(len(counts), rows, seed=5)], -1)
    for image, count in zip(result, counts, strict=True):
        image[count:] = -1
    return result


REGIONS = f32([0, 1, 1, 12, 9], [1, 0.5, 2.4, 7.7, 15], [1, -3, 6, 30, 6.2], [0, 5, 5, 5, 5])
PADDED = f32([1, 2, 1, 9, 9], [-1, 0, 0, 4, 4])
SSD = [uniform(2, 4, 40), (2, 160), boxes(1, 40)]
OTHER_SSD = [uniform(1, 3, 9), (1, 36), boxes(1, 9)]
DETECTION = [
    *(
        Row(f"C.box_nms(x, {settings})", [detections(2, 40)], [detections(3, 7)])
        for settings in [
            "",
            "overlap_thresh=0.2, id_index=0, valid_thresh=0.1, topk=20",
            "overlap_thresh=0.3, id_index=0, background_id=1, force_suppress=True, out_format='center'",
            "in_format='center', id_index=0, overlap_thresh=0.1",
            "overlap_thresh=1, valid_thresh=-1",
            "valid_thresh=5, id_index=0",
            "topk=0",
        ]
    ),
    Row(
        "C.box_nms(x, coord_start=0, score_index=4, overlap_thresh=0)",
        [np.roll(detections(30), -2, -1)[:, [0, 1, 2, 3, 5]]],
    ),
    Row("C.box_nms(x, id_index=0)", [detections(2, 2, 12)]),
    Row(
        "[C.box_decode(x, y), C.box_decode(x, y, 0.1, 0.2, 0.3, 2, clip=0.5, format='corner')]",
        [(2, 5, 4), boxes(1, 5)],
        forms=BARE,
    ),
    Row("[C.box_iou(x, y), C.box_iou(x, y, format='center')]", [boxes(2, 3), boxes(5, seed=3)]),
    *(
        Row(
            f"C.{name}(x, y * 0.3, z, feature_stride=8, scales=(1.5, 3), ratios=(0.5, 1, 1.7), {settings})",
            [uniform(count, 12, 5, 6), (count, 24, 5, 6), f32([38, 44, 1], [30, 47, 1.5])[:count]],
            [uniform(1, 12, 4, 7), (1, 24, 4, 7), f32([32, 50, 0.5])],
            forms=BARE,
        )
        for name, count in [("Proposal", 1), ("MultiProposal", 2)]
        for settings in [
            "rpn_pre_nms_top_n=50, rpn_post_nms_top_n=12, rpn_min_size=6, output_score=True",
            "rpn_pre_nms_top_n=30, rpn_post_nms_top_n=40, rpn_min_size=4, threshold=0.2, iou_loss=True",
        ]
    ),
    *(
        Row(f"C.PSROIPooling(x, y, spatial_scale=0.5, output_dim=2, {sizes})", [(2, 18, 9, 8), REGIONS], forms=BARE)
        for sizes in ["pooled_size=3", "pooled_size=5, group_size=3"]
    ),
    Row("S.ROIPooling(x, y, pooled_size=(2, 3), spatial_scale=0.5)", [*IMAGE, REGIONS], forms=BARE),
    Row(each("C.ROIAlign(x, y, (2, 3), 0.5, {})", "sample_ratio=-1 sample_ratio=2"), [*IMAGE, REGIONS], forms=BARE),
    Row("S.ROIPooling(x, y, pooled_size=(2, 3), spatial_scale=0.5)", [*IMAGE, PADDED], forms=BARE),
    # On the CPU, MXNet zeroes the wrong element for a row of padding.
    Row(
        "C.ROIAlign(x, y, (2, 3), 0.5)",
        [*IMAGE, PADDED],
        forms=BARE,
        twin="S.broadcast_mul(C.ROIAlign(x, S.relu(y), (2, 3), 0.5), w([1, 0]).reshape((2, 1, 1, 1)))",
    ),
    Row("C.ROIAlign(x, y, (2, 3), 0.5, aligned=True)", [*IMAGE, REGIONS[:-1]], forms=BARE),
    Row("C.ROIAlign(x, y, (2, 2), 0.5, 2, position_sensitive=True)", [(2, 8, 9, 8), REGIONS], forms=BARE),
    on_image("[C.MultiBoxPrior(x), C.MultiBoxPrior(x, sizes=(0.2, 0.5), ratios=(2, 1, 0.5), clip=True)]"),
    on_image("C.MultiBoxPrior(x, sizes=(0.3,), ratios=(1, 3), steps=(0.1, 0.2), offsets=(0.2, 0.7))"),
    *(
        Row(f"C.MultiBoxDetection(x, y, z, {settings})", SSD, OTHER_SSD, forms=BARE)
        for settings in [
            "",
            "threshold=0.7, nms_threshold=0.2, clip=False, variances=(0.2, 0.1, 0.3, 0.4)",
            "threshold=0.6, nms_threshold=0.3, force_suppress=True, nms_topk=12",
            "threshold=0.7, nms_threshold=-1",
        ]
    ),
    *(
        Row(
            f"C.MultiBoxTarget(x, y, z, {settings})",
            [boxes(1, 40), labels(3, 0, 4), (3, 4, 40)],
            [boxes(1, 9), labels(2, rows=3), (1, 3, 9)],
            forms=BARE,
        )
        for settings in [
            "",
            "overlap_threshold=0.7, negative_mining_ratio=1.5, negative_mining_thresh=0.6, ignore_label=-2",
        ]
    ),
]


def numpy(code, inputs=((2, 3, 4), (3, 1)), **options):
    """Code for the numpy front end `N`, on the inputs `a` and `b`."""
    return Row(
        f"a, b, N = x.as_np_ndarray(), y.as_np_ndarray(), S.np; [e.as_nd_ndarray() for e in {code}]", inputs, **options
    )


NUMPY = [
    numpy("[a + b, a - b, a * b, a / b, a % b, N.abs(a) ** b, N.maximum(a, b)]"),
    numpy("[a + b, a - b, a * b, a % b]", INT_PAIR),
    numpy(each("N.bitwise_{}(a, b)", "and or xor"), INT_PAIR),
    numpy("[a + 2, a - 2, 2 - a, a * 0.5, a / 3, 3 / a, a % 2, 2 % a, a ** 2, 2 ** a]"),
    numpy(
        each("N.{}(a)", "negative reciprocal ceil floor trunc square exp expm1 sin cos tan sinh cosh tanh arctan copy")
    ),
    numpy(each("N.{}(N.abs(a))", "sqrt log log1p log2 log10")),
    numpy("[N.around(a), S.numpy_extension.relu(b), S.numpy_extension.sigmoid(b)]", [HALVES[:-1], (3,)]),
    numpy(each("N.{0}(a, b), N.{0}(a, 1)", "equal not_equal greater less greater_equal less_equal"), PAIR),
    numpy(
        each("N.{0}(a, axis=1), N.{0}(a, axis=(0, 2), keepdims=True), N.{0}(a, keepdims=True)", "sum mean prod max min")
    ),
    numpy("[N.argmax(a, axis=1), N.argmin(a, axis=-1), N.cumsum(a), N.cumsum(a, axis=1), N.where(a > 0, a, b)]"),
    numpy("[N.matmul(N.transpose(a, (0, 2, 1)), b), N.transpose(a), N.reshape(a, (4, -1)), N.squeeze(b, axis=1)]"),
    numpy("[N.concatenate([a, a]), N.concatenate([a, a], axis=-1), N.stack([b, b], axis=1)]"),
    numpy("[N.concatenate([a, b], axis=None)]"),
]

ROWS = [
    *NUMPY,
    *ELEMENTWISE,
    *ACTIVATION,
    *CONVOLUTION,
    *POOLING,
    *NORMALIZATION,
    *RESIZE,
    *SHAPING,
    *INDEXING,
    *REDUCTION,
    *LINEAR,
    *CREATION,
    *SEQUENCE,
    *RECURRENT,
    *DETECTION,
]
