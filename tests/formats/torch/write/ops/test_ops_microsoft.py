"""ONNX Runtime's own operators, held against its CPU kernels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import (
    Case,
    assert_same,
    check,
    check_case,
    convert,
    floats,
    ints,
    run_module,
    run_onnxruntime,
    with_weights,
)


def ms(op, *inputs, outputs=1, **attributes):
    return Case(op, list(inputs), attributes, outputs, opset=1, domain="com.microsoft")


def i32(*values):
    return ints(*values, dtype=np.int32)


def below(limit, *shape, dtype=np.int32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(0, limit, shape)).astype(dtype)


def steps(dtype, *shape, seed=0):
    """Quantized numbers of seven bits: with more, ONNX Runtime's products saturate on some processors."""
    return below(128, *shape, dtype=dtype, seed=seed) - dtype(64 if dtype == np.int8 else 0)


def scales(*shape, seed=0):
    return np.asarray(0.01 + 0.01 * np.abs(floats(*shape, seed=seed)), np.float32)


X, SKIP = floats(2, 3, 8), floats(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (floats(8, seed=seed) for seed in range(3))
IMAGE, KERNEL = floats(2, 4, 5, 5), floats(6, 2, 3, 3) / 3
IDS, TABLES = below(9, 2, 3), (floats(9, 8), floats(5, 8))
SEGMENTS = below(2, 2, 3)


def conv(*extra, **attributes):
    return ms("FusedConv", IMAGE, KERNEL, *extra, group=2, **attributes)


FUSED = [
    ms("Gelu", X),
    ms("BiasGelu", X, BIAS),
    ms("FastGelu", X),
    ms("FastGelu", X, BIAS),
    ms("QuickGelu", X),
    ms("QuickGelu", X, alpha=1.0),
    ms("SkipLayerNormalization", X, SKIP, GAMMA),
    ms("SkipLayerNormalization", X, SKIP[0], GAMMA, BETA, BIAS, epsilon=0.5, outputs=4),
    ms("SkipSimplifiedLayerNormalization", X, SKIP[:1], GAMMA, BIAS, epsilon=0.5),
    Case("SimplifiedLayerNormalization", [X, GAMMA], {"epsilon": 0.5}),
    Case("SimplifiedLayerNormalization", [X, SKIP[0]], {"axis": 1, "stash_type": 1}),
    Case("LayerNormalization", [X, GAMMA, BETA], opset=11),
    ms("EmbedLayerNormalization", IDS, None, *TABLES, None, GAMMA, BETA, outputs=2),
    ms(
        "EmbedLayerNormalization",
        *(IDS, SEGMENTS, *TABLES, floats(2, 8), GAMMA, BETA, i32([1, 1, 0], [0, 1, 0]), i32([4, 0, 2])),
        outputs=3,
        epsilon=0.5,
        mask_index_type=1,
    ),
    conv(activation="Relu", strides=[2, 1], pads=[1, 0, 2, 1]),
    conv(floats(6), floats(2, 6, 3, 3), activation="Tanh"),
    conv(floats(6), activation="Clip", activation_params=[-0.5, 1.0], auto_pad="SAME_LOWER"),
    conv(activation="LeakyRelu", activation_params=[0.3]),
    conv(activation="HardSigmoid", activation_params=[0.3, 0.4]),
    ms("FusedGemm", X[0], floats(5, 8), floats(5), activation="Relu", transB=1),
    ms("FusedGemm", X[0], floats(3, 5), activation="LeakyRelu", activation_alpha=0.3, transA=1, alpha=0.5),
    ms("FusedMatMul", X, floats(5, 8), transB=1, alpha=0.25),
    ms("FusedMatMul", X, SKIP, transA=1),
    ms("FusedMatMul", GAMMA, floats(8, 5), transA=1),
    ms("FusedMatMul", floats(4, 2, 3, 5), floats(6, 2, 3, 5), transBatchA=1, transBatchB=1, transB=1),
    ms("FusedMatMul", floats(4, 2, 5), floats(2, 4, 3), transBatchA=1, transA=1),
]

PAST = floats(2, 2, 2, 4, 4)
KEY, VALUE = floats(2, 5, 8), floats(2, 5, 12)


def attention(*extra, width=24, **attributes):
    return ms("Attention", X, floats(8, width) / 3, floats(width), *extra, num_heads=2, **attributes)


def multi_head(*extra, **attributes):
    return ms("MultiHeadAttention", X, KEY, VALUE, *extra, num_heads=2, **attributes)


ATTENTION = [
    attention(),
    attention(i32(3, 1), scale=0.3),
    attention(i32(3, 2, 1, 0), mask_filter_value=-1.0),
    attention(i32([0, 1, 1], [1, 1, 0]), unidirectional=1, mask_filter_value=-2.0),
    attention(i32([1], [1])),
    attention(i32([1, 0, 1], [0, 0, 0]), mask_filter_value=-3.4e38),
    attention(below(2, 2, 3, 3), None, floats(1, 2, 3, 3), mask_filter_value=-2.0),
    attention(below(4, 2, 7), PAST, unidirectional=1, outputs=2),
    attention(outputs=2),
    attention(width=20, qkv_hidden_sizes=[4, 4, 12]),
    multi_head(),
    multi_head(floats(28), i32(5, 2), floats(2, 1, 3, 5), scale=0.3),
    multi_head(None, i32(4, 2, 0, 3, 6, 0, 5, 10)),
    multi_head(None, below(3, 2, 3, 5), mask_filter_value=-2.0),
    multi_head(unidirectional=1),
    ms("MultiHeadAttention", X, KEY, KEY, floats(24), below(4, 2, 9), None, *PAST, num_heads=2, outputs=3),
    ms("MultiHeadAttention", X, SKIP, X, None, None, None, *PAST, num_heads=2, unidirectional=1, outputs=3),
    ms("MultiHeadAttention", X, *PAST, floats(24), num_heads=2),
]

ANGLES = floats(12, 8)


def rotary(x, positions, half, **attributes):
    return ms("RotaryEmbedding", x, positions, np.cos(ANGLES[:, :half]), np.sin(ANGLES[:, :half]), **attributes)


def grouped(length, last, total, past=None, packed=False, turns=0, positions=None, bias=None, sink=None, **attributes):
    """Four heads of 16 features, in two groups. `past` is the length of the cache that comes in."""
    batch = len(last)
    parts = [floats(batch, length, width, seed=seed) for seed, width in enumerate((64, 32, 32))]
    parts = [np.concatenate(parts, -1), None, None] if packed else parts
    cache = [None, None] if past is None else floats(2, batch, 2, past, 16)
    tables = [np.cos(ANGLES), np.sin(ANGLES)] if turns else [None, None]
    inputs = *parts, *cache, i32(*last), np.int32(total), *tables, positions, bias, sink
    return ms("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=turns, **attributes)


ROTARY_AND_GROUPED = [
    rotary(X, below(12, 2, 3, dtype=np.int64), 2),
    rotary(X, ints(4), 4, interleaved=1),
    rotary(X, ints(4), 1, num_heads=2, rotary_embedding_dim=2, interleaved=1),
    rotary(floats(2, 2, 3, 8), below(12, 2, 3, dtype=np.int64), 2, num_heads=2, rotary_embedding_dim=4),
    grouped(3, [2, 2], 3),
    grouped(4, [3, 1], 4, past=0, turns=1, scale=0.1),
    grouped(4, [3, 1], 4, past=7, local_window_size=2),
    grouped(4, [3, 3], 4, local_window_size=2, softcap=1.5),
    grouped(4, [3, 1], 4, causal=0),
    grouped(1, [5, 2], 6, past=5, packed=True, turns=1, rotary_interleaved=1),
    grouped(1, [5, 2], 6, past=9, local_window_size=3, softcap=1.5),
    grouped(3, [6], 7, past=4, turns=1, smooth_softmax=1),
    grouped(3, [6], 7, past=4, turns=1, positions=ints([9, 2, 5]), bias=floats(1, 4, 3, 7)),
    grouped(3, [2, 2], 3, turns=1, positions=ints([9, 2, 5], [1, 1, 0])),
    grouped(3, [2, 2], 3, bias=floats(2, 1, 3, 3), sink=floats(4), softcap=1.5),
]


def n_bits(bits, columns=40, zero_points=None, blocks=None, bias=None):
    count = -(-columns // 16)
    zeros = {
        None: None,
        "packed": below(256, 5, -(-count * bits // 8), dtype=np.uint8),
        "float": floats(5, count) + 7,
    }[zero_points]
    inputs = floats(2, 3, columns), below(256, 5, count, 2 * bits, dtype=np.uint8), scales(5, count), zeros
    return ms("MatMulNBits", *inputs, blocks, bias, K=columns, N=5, bits=bits, block_size=16)


def lstm(dtype, *optional, directions=1, per_unit=False, **attributes):
    shape = (directions, 12) if per_unit else (directions,)
    zero = np.full(shape, 60 if dtype == np.uint8 else 0, dtype)
    weights = steps(dtype, directions, 8, 12), steps(dtype, directions, 3, 12)
    inputs = (
        floats(4, 2, 8),
        *weights,
        *(*optional, *[None] * 5)[:5],
        scales(*shape),
        zero,
        scales(*shape, seed=1),
        zero,
    )
    return ms("DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=3, **attributes)


def quantized(dtype, *shape, seed=0):
    """A tensor, its scale and its zero point."""
    return steps(dtype, *shape, seed=seed), scales(seed=seed), steps(dtype, seed=seed)


U8, I8 = np.uint8, np.int8
QUANTIZED_WEIGHTS = [
    n_bits(4, 32),
    n_bits(4, zero_points="packed", bias=floats(5)),
    n_bits(4, zero_points="float"),
    n_bits(4, 48, None, below(3, 48)),
    n_bits(4, 48, "float", below(3, 48)),
    n_bits(8, zero_points="packed"),
    n_bits(2, zero_points="packed"),
    n_bits(2),
    lstm(I8),
    lstm(U8, floats(2, 24), None, floats(2, 2, 3), floats(2, 2, 3), directions=2, direction="bidirectional"),
    lstm(I8, floats(1, 24), i32(1, 3), floats(1, 2, 3), None, floats(1, 9), per_unit=True, direction="reverse"),
]

INTEGER = [
    ms("DynamicQuantizeMatMul", X, steps(I8, 8, 5), scales()),
    ms("DynamicQuantizeMatMul", X, steps(U8, 8, 5), scales(5), steps(U8, 5), floats(5)),
    ms("MatMulIntegerToFloat", steps(U8, 2, 3, 8), steps(I8, 8, 5), scales(1), scales(5)),
    ms("MatMulIntegerToFloat", steps(U8, 3, 8), steps(U8, 8, 5), scales(), scales(), U8(9), U8(50), floats(5)),
    ms("MatMulIntegerToFloat", steps(U8, 2, 3, 8), steps(I8, 2, 8, 5), scales(2, 3, 1), scales(2, 1, 5)),
    ms("QuantizeLinear", X, scales(), np.int16(3)),
    ms("DequantizeLinear", steps(I8, 2, 3), scales(2), steps(I8, 2), axis=0),
    ms("QLinearAdd", *quantized(U8, 2, 8), *quantized(U8, 8, seed=1), np.float32(0.03), U8(100)),
    ms("QLinearMul", *quantized(I8, 2, 8), *quantized(I8, 2, 1, seed=1), np.float32(0.01), I8(-5)),
    ms("QLinearGlobalAveragePool", *quantized(U8, 2, 3, 4, 5), np.float32(0.01), U8(100)),
    ms("QLinearGlobalAveragePool", *quantized(I8, 2, 3, 4, 5), np.float32(0.01), I8(3), channels_last=1),
    ms("QGemm", *quantized(U8, 3, 8), steps(I8, 5, 8), scales(5), steps(I8, 5), below(999, 5), transB=1, alpha=0.5),
    ms("QGemm", *quantized(U8, 8, 3), *quantized(U8, 8, 5), None, np.float32(0.05), U8(100), transA=1),
]


RESULT = np.float32(0.013), U8(60)
PICTURE = quantized(U8, 2, 3, 5, 4)
QUANTIZED_ACTIVATIONS = [
    ms("QLinearSigmoid", *PICTURE, np.float32(1 / 256), U8(0)),
    ms("QLinearSigmoid", *quantized(np.int8, 7, 3)[:2], None, np.float32(0.01), None),
    ms("QLinearLeakyRelu", *PICTURE, *RESULT, alpha=0.3),
    ms("QLinearAveragePool", *PICTURE, *RESULT, kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 1]),
    ms("QLinearAveragePool", *PICTURE, *RESULT, kernel_shape=[2, 2], channels_last=1),
    ms("QLinearSoftmax", *PICTURE, np.float32(1 / 256), U8(0), axis=1, opset=13),
    ms("QLinearSoftmax", *PICTURE, np.float32(0.0031), U8(3), axis=2, opset=11),
    ms("QLinearWhere", floats(5, 4) > 0, *PICTURE, *quantized(U8, 5, 4, seed=1), *RESULT),
    ms("NhwcMaxPool", PICTURE[0], kernel_shape=[2, 2], strides=[1, 2]),
    ms("QLinearConv", *PICTURE, *quantized(U8, 6, 4, 2, 2), np.float32(0.05), U8(99), channels_last=1),
    ms(
        "QAttention",
        steps(U8, 2, 3, 8),
        steps(U8, 8, 24),
        floats(24),
        scales(),
        scales(24),
        i32(3, 2),
        U8(60),
        steps(U8, 24),
        num_heads=2,
    ),
    ms(
        "QEmbedLayerNormalization",
        IDS,
        SEGMENTS,
        *(steps(U8, *dims) for dims in ((9, 8), (5, 8), (2, 8), (8,), (8,))),
        None,
        *(scales(seed=i) for i in range(5)),
        *[U8(50)] * 5,
        outputs=2,
    ),
]


def experts(bits=0, block=0, zero_points=False, width=16, **attributes):
    """Four of them, for two of which each token is meant."""
    shapes = (4, 32 * (2 if attributes.get("swiglu_fusion") else 1), width), (4, width, 32)
    layers, zeros = [], []
    for count, rows, columns in shapes:
        groups = (count, rows, columns // block) if block else (count, rows)
        weight = (
            [below(256, count, rows, columns * bits // 8, dtype=U8), scales(*groups) / bits]
            if bits
            else [floats(count, rows, columns) / 4]
        )
        layers += [*weight, floats(count, rows)]
        zeros.append(below(256, *groups[:-1], -(-groups[-1] * bits // 8), dtype=U8))
    if bits:
        attributes |= {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    rest = [None, None, None, *zeros] if zero_points else []
    return ms("QMoE" if bits else "MoE", floats(2, 3, width), floats(6, 4), *layers, *rest, k=2, **attributes)


SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.7,
    "activation_beta": 1.0,
    "swiglu_limit": 2.0,
}
NEWER_DECODERS = [
    *(experts(activation_type=name) for name in ("relu", "gelu", "silu", "identity")),
    experts(normalize_routing_weights=1, **SWIGLU),
    experts(4, **SWIGLU),
    experts(8, normalize_routing_weights=1, **SWIGLU),
    experts(4, zero_points=True, **SWIGLU),
    experts(4, 16, zero_points=True, width=32, **SWIGLU),
    ms("GatedAdd", X, SKIP, floats(2, 3, 1)),
    ms("GatedRMSNorm", X, floats(4), SKIP),
    ms("GatedRMSNorm", X, GAMMA, SKIP, activation="sigmoid", epsilon=0.1),
    ms("LinearAttentionGate", X, GAMMA, BETA, SKIP, outputs=2),
    ms("CausalConvWithState", X, floats(3, 1, 4), floats(3), floats(2, 3, 3), activation="silu", outputs=2),
    ms(
        "LinearAttention",
        X,
        SKIP,
        X,
        floats(2, 2, 4, 4),
        -scales(2, 3, 2),
        scales(2, 3, 2),
        q_num_heads=2,
        kv_num_heads=2,
        outputs=2,
    ),
    *(
        ms(
            "MRotaryEmbedding",
            floats(2, 3, 32),
            below(12, 3, 2, 3, dtype=np.int64),
            np.cos(ANGLES),
            np.sin(ANGLES),
            num_heads=2,
            mrope_section=[4, 2, 2],
            mrope_layout=layout,
        )
        for layout in (0, 1)
    ),
    ms("TransposeMatMul", X, SKIP, transB=1),
]


@pytest.mark.parametrize(
    "case",
    FUSED + ATTENTION + ROTARY_AND_GROUPED + QUANTIZED_WEIGHTS + INTEGER + QUANTIZED_ACTIVATIONS + NEWER_DECODERS,
    ids=str,
)
def test_matches(case, tmp_path):
    check_case(case, tmp_path)


def bnb4(columns, **attributes):
    packed = below(256, -(-5 * columns // 2), dtype=U8)
    return ms(
        "MatMulBnb4",
        floats(2, 3, columns),
        packed,
        scales(-(-5 * columns // 16)),
        K=columns,
        N=5,
        block_size=16,
        **attributes,
    )


@pytest.mark.parametrize("dequantize", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        bnb4(32, quant_type=0),
        bnb4(32, quant_type=1),
        bnb4(7, quant_type=1),
        n_bits(2),
        n_bits(4, zero_points="packed", bias=floats(5)),
        n_bits(8, zero_points="packed"),
        n_bits(4, 64, "float"),
        experts(4, **SWIGLU),
        experts(4, 16, zero_points=True, width=32, **SWIGLU),
    ],
    ids=str,
)
def test_stored_weights(case, dequantize, tmp_path):
    model, inputs = case.model("free")
    assert_same(
        run_module(convert(model, tmp_path, dequantize=dequantize).load(), inputs), run_onnxruntime(model, inputs)
    )


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_block_quantized(bits, has_zero_points, tmp_path):
    zeros = below(256, 9, -(-3 * bits // 8), dtype=U8) if has_zero_points else None
    case = ms(
        "GatherBlockQuantized",
        below(256, 9, 6 * bits, dtype=U8),
        IDS - 4,
        scales(9, 3),
        zeros,
        bits=bits,
        block_size=16,
    )
    model, (table, indices, *rest) = case.model()
    stored = [each.name for each in model.graph.input if each.name != "in1"]
    with_weights(model, **dict(zip(stored, [table, *rest], strict=True)))
    del model.graph.input[2:], model.graph.input[0]
    check(model, tmp_path, [indices])


def test_group_query_attention_normalizes_each_head(tmp_path):
    """ONNX Runtime has no CPU kernel for that, so it gets queries and keys that are normalized already."""
    weights, query = (GAMMA, BETA), floats(2, 3, 16)

    def case(query, key, *norms):
        inputs = query, key, SKIP, None, None, i32(2, 2), np.int32(3), *norms
        return ms("GroupQueryAttention", *inputs, num_heads=2, kv_num_heads=1, outputs=3).model("constants")

    def normalized(x, weight):
        heads = torch.from_numpy(x).unflatten(2, (-1, 8))
        return F.rms_norm(heads, (8,), torch.from_numpy(weight), 1e-6).flatten(2).numpy()

    model, inputs = case(query, X, *[None] * 7, *weights)
    expected = run_onnxruntime(*case(normalized(query, GAMMA), normalized(X, BETA)))
    assert_same(run_module(convert(model, tmp_path).load(), inputs), expected)


def test_q_linear_concat(tmp_path):
    case = ms("QLinearConcat", *RESULT, *PICTURE, *quantized(U8, 2, 3, 5, 4, seed=1), axis=1)
    model, inputs = case.model()
    check(model, tmp_path, inputs)


def channels_last(function):
    return lambda x, *rest: function(x.movedim(-1, 1), *rest).movedim(1, -1)


@pytest.mark.parametrize(
    ("case", "reference"),
    [
        (
            ms("GroupNorm", floats(2, 3, 3, 8), GAMMA, BETA, groups=2, activation=1),
            channels_last(lambda x, *affine: F.silu(F.group_norm(x, 2, *affine))),
        ),
        (
            ms("GroupNorm", floats(2, 8, 3, 3), GAMMA, BETA, groups=4, activation=0, channels_last=0),
            lambda x, *affine: F.group_norm(x, 4, *affine),
        ),
        (
            ms("SkipGroupNorm", floats(2, 3, 3, 8), GAMMA, BETA, floats(2, 8), BIAS, groups=2, activation=0),
            channels_last(lambda x, a, b, skip, bias: F.group_norm(x + (skip + bias)[..., None, None], 2, a, b)),
        ),
        (
            ms("NhwcConv", floats(2, 5, 5, 4), floats(6, 3, 3, 4), floats(6), strides=[2, 2]),
            channels_last(lambda x, weight, bias: F.conv2d(x, weight.movedim(-1, 1), bias, 2)),
        ),
        (ms("BiasAdd", X, BIAS, SKIP), lambda x, bias, skip: x + bias + skip),
        (
            ms("GemmFastGelu", X, floats(8, 8), BIAS),
            lambda x, weight, bias: F.gelu(x @ weight + bias, approximate="tanh"),
        ),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_what_has_no_cpu_kernel_follows_its_definition(case, reference, tmp_path):
    model, inputs = case.model("constants")
    assert_same(
        run_module(convert(model, tmp_path).load(), inputs), [reference(*map(torch.from_numpy, case.inputs)).numpy()]
    )


@pytest.mark.parametrize(
    "case",
    [
        ms("SkipSimplifiedLayerNormalization", X * 200, SKIP, GAMMA),
        ms("SkipLayerNormalization", X * 200, SKIP, GAMMA, BETA, BIAS),
        rotary(X, ints(4), 4),
        grouped(1, [5, 2], 6, past=5, packed=True, turns=1),
        grouped(3, [2, 2], 3, sink=floats(4), softcap=1.5),
        n_bits(4, zero_points="packed", bias=floats(5)),
    ],
    ids=str,
)
def test_matches_in_float16(case, tmp_path):
    inputs = [x.astype(np.float16) if x is not None and x.dtype == np.float32 else x for x in case.inputs]
    check_case(replace(case, inputs=inputs), tmp_path)


def test_skip_rms_norm_gives_its_sum(tmp_path):
    model, inputs = ms("SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, BIAS, outputs=4).model("constants")
    del model.graph.output[1:3]
    check(model, tmp_path, inputs)


def test_bias_split_gelu(tmp_path):
    """ONNX Runtime has no CPU kernel for it."""
    model, inputs = ms("BiasSplitGelu", X, BIAS).model("constants")
    left, right = torch.from_numpy(X + BIAS).chunk(2, -1)
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [(left * torch.nn.functional.gelu(right)).numpy()])


@pytest.mark.parametrize(
    ("case", "weights"),
    [
        (attention(i32(3, 1), unidirectional=1), 2),
        (ms("SkipLayerNormalization", X, np.ones(8, np.float32), GAMMA, BETA, BIAS), 4),
        (ms("EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, floats(2, 8), GAMMA, BETA), 5),
        (n_bits(4, zero_points="packed", bias=floats(5)), 1),
        (lstm(I8, floats(1, 24), i32(1, 3)), 1),
        (ms("DynamicQuantizeMatMul", X, steps(I8, 8, 5), scales(5), None, floats(5)), 1),
        (rotary(X, ints(4), 4), 0),
    ],
    ids=str,
)
def test_trains_and_follows_the_module(case, weights, tmp_path):
    model, (x,) = case.model("constants")
    package, x = convert(model, tmp_path), torch.from_numpy(x)
    module = package.load().double()
    x = x.double().requires_grad_() if x.is_floating_point() else x
    y, again = module(x), module.to("meta")(x.to("meta"))
    y, again = (y[0], again[0]) if isinstance(y, tuple) else (y, again)
    assert (y.dtype, again.shape) == (torch.float64, y.shape)

    module = package.load()
    x = x.detach().float().requires_grad_() if x.is_floating_point() else x
    y = module(x)
    (y[0] if isinstance(y, tuple) else y).square().sum().backward()
    assert [each.grad.abs().max() > 0 for each in module.parameters()] == [True] * weights
    assert not x.is_floating_point() or x.grad.abs().max() > 0


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (ms("Gelu", X, approximate="tanh"), "attribute approximate is not supported"),
        (ms("Gelu", X, BIAS), "input 1 is not supported"),
        (ms("BiasGelu", X), "input B is missing"),
        (ms("SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, outputs=2), "output mean is not supported"),
        (conv(activation="Clip", activation_params=[0.0]), "activation_params is too short"),
        (conv(activation="Softmax"), "activation 'Softmax' is not supported"),
        (attention(do_rotary=1), "do_rotary is not supported"),
        (attention(qkv_hidden_sizes=[8, 16]), "qkv_hidden_sizes"),
        (attention(below(2, 2, 1, 3, 3)), "rank of 4 is not supported"),
        (multi_head(None, None, None, *PAST, i32(2)), "input past_sequence_length is not supported"),
        (ms("MultiHeadAttention", X, X, X, num_heads=0), "num_heads cannot be 0"),
        (ms("MultiHeadAttention", X, X, X, num_heads=3), "does not split into 3 heads"),
        (grouped(3, [2], 3, k_quant_type="PER_TENSOR"), "k_quant_type is not supported"),
        (grouped(3, [2], 3, sliding_window_cache=1), "sliding_window_cache = 1 is not supported"),
        (rotary(X, ints(4), 4, is_packed_batching=1), "is_packed_batching = 1 is not supported"),
        (n_bits(4, 48, "packed", below(3, 48)), "g_idx with packed zero_points"),
        (n_bits(3), "bits = 3 is not supported"),
    ],
    ids=str,
)
def test_refuses(case, reason, tmp_path):
    with pytest.raises(NotImplementedError, match=reason):
        convert(case.model()[0], tmp_path)
