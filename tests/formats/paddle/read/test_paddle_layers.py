"""Normalisation, embeddings, losses, fused and recurrent layers and quantization, against Paddle."""

import json

import numpy as np
import onnx
import pytest
from paddle_judge import Row, cases, check_model
from support import floats, ints, source_of

IMAGE = floats(2, 4, 3, 5)
MATRIX = floats(4, 6)
SHARES = np.exp(MATRIX) / np.exp(MATRIX).sum(1, keepdims=True)
LABELS = ints(1, 5, 0, 3)

NORMALIZATION = [
    Row("nn.BatchNorm2D(4, epsilon=0.001)(x), nn.BatchNorm(4, act='relu')(x)", IMAGE, free=(0, 2, 3)),
    Row(
        "nn.BatchNorm2D(5, data_format='NHWC')(x), nn.BatchNorm1D(4)(x[:, :, 0]), nn.BatchNorm1D(4)(x[:, :, 0, 0])",
        IMAGE,
    ),
    Row(
        "nn.BatchNorm2D(4, weight_attr=False, bias_attr=False)(x), nn.BatchNorm3D(4)(x.unsqueeze(2))", IMAGE, only="pir"
    ),
    Row("nn.BatchNorm2D(4, use_global_stats=False)(x)", IMAGE, only="pir"),
    Row(
        "nn.LayerNorm(5)(x), nn.LayerNorm([3, 5], 0.001)(x), nn.LayerNorm([4, 3, 5], bias_attr=False)(x)",
        IMAGE,
        free=(0,),
    ),
    Row("F.layer_norm(x, [3, 5]), F.layer_norm(x, 5, bias=weight(5))", IMAGE),
    Row("nn.GroupNorm(2, 4, 0.1)(x), nn.GroupNorm(1, 4, weight_attr=False, bias_attr=False)(x)", IMAGE, free=(0, 2, 3)),
    Row("nn.GroupNorm(2, 6, data_format='NHWC')(x), nn.GroupNorm(3, 3)(x[:, :, 0])", floats(2, 3, 4, 6)),
    Row("nn.GroupNorm(2, 6)(x)", MATRIX),
    Row("nn.InstanceNorm2D(4)(x), F.instance_norm(x[:, :, 0], eps=0.1)", IMAGE, free=(0, 3)),
    Row(
        "[op('affine_channel', dict(X=x, Scale=weight(n), Bias=weight(n)), data_layout=f) for n, f in [(4,"
        " 'NCHW'), (5, 'NHWC')]]",
        IMAGE,
        pir="[C.affine_channel(x, weight(n), weight(n), f) for n, f in [(4, 'NCHW'), (5, 'NHWC')]]",
    ),
    Row(
        "[op('lrn', dict(X=x), 'Out _MidOut', n=3, k=1.5, alpha=0.3, beta=0.6, data_format=f)"
        " for f in ('NCHW', 'NHWC')]",
        IMAGE,
    ),
    Row("F.local_response_norm(x, 3, 0.3)", IMAGE),
    *[
        Row(
            "op('data_norm', dict(X=x, BatchSize=weight(6).abs(), BatchSum=weight(6), BatchSquareSum=weight(6).abs()"
            f"{slots}), 'Y Means Scales'{options})",
            MATRIX * (MATRIX > -0.5),
        )
        for slots, options in [
            ("", ""),
            ("", ", slot_dim=2"),
            (", scale_w=weight(6), bias=weight(6)", ", enable_scale_and_shift=True"),
            (", scale_w=weight(6), bias=weight(6)", ", enable_scale_and_shift=True, slot_dim=3"),
        ]
    ],
    Row("nn.SpectralNorm(x.shape, dim=1, power_iters=2)(x)", IMAGE),
]

HEADS = [floats(2, 3, 4, 8), floats(2, 5, 2, 8), floats(2, 5, 2, 8, seed=1)]
ATTENTION = (
    "q, k, v = (each.transpose([0, 2, 1, 3]) for each in (x, y.repeat_interleave(2, 2), z.repeat_interleave(2, 2)))\n"
    "(F.softmax(q @ k.transpose([0, 1, 3, 2]) / 8**0.5 + {}) @ v).transpose([0, 2, 1, 3])"
)
LAYERS = [
    Row(
        "nn.Embedding(6, 3)(x), F.embedding(x.astype('int32'), weight(6, 3), padding_idx=-1)",
        LABELS.reshape(2, 2),
        free=True,
    ),
    Row("op('lookup_table', dict(Ids=x, W=weight(6, 3)), padding_idx=5)", LABELS.reshape(2, 2, 1)),
    Row(
        "[F.dropout(x, 0.3, training=False, mode=mode) for mode in ('upscale_in_train', 'downscale_in_infer')]", MATRIX
    ),
    Row("op('dropout', dict(X=x), 'Out _Mask:uint8', dropout_prob=0.25)", MATRIX),
    Row("nn.Linear(5, 3)(x), nn.Linear(5, 2, bias_attr=False)(x)", IMAGE, free=(0,)),
    Row("C.linear_v2(x, weight(6, 3), weight(3), False), C.linear_v2(x, weight(3, 6), weight(3), True)", MATRIX),
    Row(
        "op('fc', dict(Input=x, W=weight(15, 2), Bias=weight(2)), in_num_col_dims=2, activation_type='relu')",
        IMAGE,
        pir="C.fc(x, weight(15, 2), weight(2), 2, 'relu', False)",
        like="F.relu(F.linear(x.flatten(2), weight(15, 2), weight(2)))",
    ),
    Row(
        "op('fusion_repeated_fc_relu', dict(X=x, W=[weight(6, 5), weight(5, 7)], Bias=[weight(5),"
        " weight(7)]), 'Out _ReluOut')",
        MATRIX,
    ),
    Row("F.bilinear(x, y, weight(3, 6, 2), weight(1, 3))", MATRIX, floats(4, 2)),
    Row("C.swiglu(x, None), C.swiglu(x, x * 2)", MATRIX),
    Row(
        "paddle.incubate.softmax_mask_fuse(x, y), paddle.incubate.softmax_mask_fuse_upper_triangle(x)",
        floats(1, 2, 32, 32),
        floats(1, 1, 32, 32),
        like="F.softmax(x + y), F.softmax(x + paddle.triu(paddle.full([32, 32], -1e9), 1))",
    ),
    Row(
        "nn.MultiHeadAttention(8, 2)(x, y, y, z)",
        floats(2, 3, 8),
        floats(2, 5, 8),
        floats(2, 1, 3, 5),
        free={"x": (1,), "z": (2,)},
    ),
]

REDUCTIONS = "for r in ('none', 'mean', 'sum')"
LOSSES = [
    Row("F.softmax_with_cross_entropy(x, y, return_softmax=True, ignore_index=3)", MATRIX * 40, LABELS[:, None]),
    Row("F.softmax_with_cross_entropy(x, y, soft_label=True, axis=0)", MATRIX, SHARES),
    Row("F.softmax_with_cross_entropy(x, y, axis=1)", IMAGE, np.arange(30).reshape(2, 1, 3, 5) % 4),
    Row(f"[F.cross_entropy(x, y, reduction=r) {REDUCTIONS}], F.cross_entropy(x, y, use_softmax=False)", SHARES, LABELS),
    Row(
        "op('cross_entropy', dict(X=x, Label=y), 'Y', ignore_index=5), op('cross_entropy2', dict(X=x,"
        " Label=y), 'Y _XShape _MatchX')",
        SHARES,
        LABELS[:, None],
    ),
    Row("F.binary_cross_entropy_with_logits(x, y, reduction='none')", MATRIX * 10, SHARES),
    Row(
        "op('sigmoid_cross_entropy_with_logits', dict(X=x, Label=y), ignore_index=-1, normalize=True)",
        MATRIX,
        np.sign(np.round(floats(4, 6, seed=1))),
        pir="C.sigmoid_cross_entropy_with_logits(x, y, None, True, -1)",
    ),
    Row(
        "F.binary_cross_entropy(x, y, reduction='none'), F.log_loss(x[:, :1], y[:, :1], 0.01)",
        SHARES.round(1),
        SHARES[::-1],
    ),
    Row("F.smooth_l1_loss(x, y, 'none', 0.7)", MATRIX, SHARES),
    Row("[F.kl_div(x, y, r) for r in ('none', 'mean', 'sum', 'batchmean')]", MATRIX, SHARES.round(1)),
    Row("F.kl_div(x, y, 'none', log_target=True)", MATRIX, SHARES, only="pir"),
    Row(f"[F.nll_loss(x, y, w, 3, r) {REDUCTIONS} for w in (None, weight(6).abs())]", MATRIX, LABELS),
    Row("F.label_smooth(x), F.label_smooth(x, weight(1, 6), 0.3)", SHARES),
]

STEPS = floats(3, 5, 4)
LENGTHS = ints(5, 0, 2)
RECURRENT = [
    *[
        Row(f"nn.{kind}(4, 3, {options})(x)", STEPS, free=(0, 1), again=[floats(1, 7, 4)])
        for kind in ("LSTM", "GRU", "SimpleRNN")
        for options in ("time_major=True", "num_layers=2, direction='bidirect', dropout=0.2")
    ],
    Row("nn.SimpleRNN(4, 3, 3, activation='relu', direction='bidirect')(x)", STEPS),
    Row("nn.LSTM(4, 3, 2, 'bidirect')(x, (z, z * 2), y)", STEPS, LENGTHS, floats(4, 3, 3)),
    Row("nn.GRU(4, 3, 2)(x, z, y), nn.SimpleRNN(4, 3, direction='bidirect')(x, z, y)", STEPS, LENGTHS, floats(2, 3, 3)),
    Row(
        "op('rnn', dict(Input=x, PreState=[y], WeightList=[z, z * 2, z[:, 0], z[:, 1]]), 'Out State _DropoutState:uint8"
        " _Reserve:uint8', mode='GRU', input_size=4, hidden_size=4, is_test=True)",
        STEPS,
        floats(1, 5, 4),
        floats(12, 4),
    ),
    Row(
        "[op('gru_unit', dict(Input=x, HiddenPrev=y, Weight=weight(2, 6), Bias=weight(1, 6)),"
        " 'Gate ResetHiddenPrev Hidden',"
        " origin_mode=mode, activation=code) for mode, code in [(False, 2), (True, 3)]]",
        MATRIX,
        floats(4, 2),
    ),
    Row(
        "[paddle.text.viterbi_decode(x, weight(4, 4), y, ends) for ends in (False, True)]",
        STEPS,
        ints(5, 1, 3),
        free={"x": (0, 1), "y": (0,)},
        again=[floats(2, 9, 4), ints(6, 7)],
    ),
]

WIDE = floats(4, 3, 6) * 1.5
LEVELS = "weight(values=np.arange(-36, 36, dtype='{}').reshape(4, 3, 6) * 3)"
SCALE = "weight(values=np.float32([2.1]))"
SCALES = "weight(values=np.float32([2.1, 0.7, 3.3]))"


def linear(kind, x, scale, axis, bits=8, rounding=0, observes=False):
    """quantize_linear or dequantize_linear: for Paddle 2, for Paddle 3, and as Paddle 3 can judge it.

    Paddle 3.3.1 runs the kernel of quantize_linear for both, so there the arithmetic of Paddle 2's kernel is the judge.
    """
    top = 2 ** (bits - 1) - 1
    legacy = (
        f"op('{kind}_linear', dict(X={x[0]}, Scale={scale}, ZeroPoint={scale} * 0), 'Y', quant_axis={axis},"
        f" bit_length={bits}, round_type={rounding}, only_observer={observes})"
    )
    rest = f"{scale} * 0, weight(1), weight(1), {axis}, {bits}, {-top - 1}, {top}, {rounding}, True, {observes}"
    pir = f"C.{kind}_linear({x[1]}, {scale}, {rest})[0]"
    return legacy, pir, pir if kind == "quantize" or observes else f"({x[2]} * {scale}.reshape([-1, 1]) / {top})"


def both(codes):
    return [Row(codes[0], WIDE), Row(codes[1], WIDE, like=codes[2])]


def fake(kind, slots, outputs, arguments, **attributes):
    options = "".join(f", {name}={value}" for name, value in attributes.items())
    return Row(f"op('{kind}', dict({slots}), '{outputs}'{options}), -x", WIDE, pir=f"C.{kind}({arguments}, -x")


X = ["x"] * 3
HALVES = ["((x * 9).floor() + 0.5)"] * 3
PAIR = linear("dequantize", linear("quantize", X, SCALE, -1), SCALE, -1)
STORED = tuple(f"x * {code}" for code in linear("dequantize", [LEVELS.format("float32")] * 3, SCALES, 1))
QUANTIZATION = [
    *both(PAIR),
    *both(STORED),
    *both(linear("dequantize", linear("quantize", X, SCALES, 1, rounding=1), SCALES, 1)),
    *both(linear("dequantize", linear("quantize", X, SCALE, -1, observes=True), SCALE, -1, observes=True)),
    *[row for bits in (8, 4) for ties in (0, 1) for row in both(linear("quantize", X, SCALE, -1, bits, ties))],
    *[row for ties in (0, 1) for row in both(linear("quantize", HALVES, "paddle.full([1], 127.0)", -1, 8, ties))],
    *both(linear("dequantize", X, SCALES, 1, bits=5)),
    Row("x * " + linear("dequantize", [LEVELS.format("int8")] * 3, SCALE, -1)[0], WIDE),
    *[
        row
        for kind in ("quantize", "quantize_dequantize")
        for row in (
            fake(f"fake_{kind}_abs_max", "X=x", "Out OutScale", "x, 8, 1)"),
            fake(f"fake_{kind}_abs_max", "X=weight(4, 6)", "Out OutScale", "weight(4, 6), 6, 1)", bit_length=6),
            fake(
                f"fake_{kind}_moving_average_abs_max",
                f"X=x, InScale={SCALE}",
                "Out _OutScale",
                f"x, {SCALE}, None, None, 0.9, 8, True, 1)[0]",
            ),
        )
    ],
    Row(
        "op('fake_channel_wise_quantize_abs_max', dict(X=x), 'Out OutScale')",
        WIDE,
        like="s = x.abs().max([1, 2])\n(x / s.reshape([4, 1, 1]) * 127).round(), s",
    ),
    fake("fake_channel_wise_quantize_dequantize_abs_max", "X=x", "Out OutScale", "x, 8, 1, 0)"),
    fake(
        "fake_channel_wise_quantize_dequantize_abs_max",
        "X=weight(2, 3, 4)",
        "Out OutScale",
        "weight(2, 3, 4), 8, 1, 1)",
        quant_axis=1,
    ),
    fake(
        "fake_quantize_range_abs_max", f"X=x, InScale={SCALE}", "Out _OutScale", f"x, {SCALE}, None, 10, 8, True, 1)[0]"
    ),
    fake("fake_dequantize_max_abs", f"X=x, Scale={SCALE}", "Out", f"x, {SCALE}, 127.0)", max_range=127.0),
    fake(
        "fake_channel_wise_dequantize_max_abs",
        f"X=x, Scales=[{SCALES}]",
        "Out",
        f"x, [{SCALES}], [8], 1, 1)",
        quant_axis=1,
    ),
    fake(
        "fake_channel_wise_dequantize_max_abs",
        f"X=x, Scales=[{SCALES}, {SCALE}]",
        "Out",
        f"x, [{SCALES}, {SCALE}], [8, 4], 0, 1)",
        quant_bits=[8, 4],
    ),
    Row("op('moving_average_abs_max_scale', dict(X=x), 'Out _OutScale', is_test=True) * 2", WIDE),
]


@pytest.mark.parametrize("case", cases(NORMALIZATION + LAYERS + LOSSES + RECURRENT + QUANTIZATION))
def test_rows(case, tmp_path):
    case.check(tmp_path)


@pytest.mark.parametrize("case", cases(both(PAIR) + both(STORED)))
def test_quantized_models_become_qdq(case, tmp_path):
    case.check(tmp_path, opsets=(17,))
    graph = onnx.load(tmp_path / "opset_17.onnx").graph
    assert [node.op_type for node in graph.node] in (
        ["QuantizeLinear", "DequantizeLinear"],
        ["DequantizeLinear", "Mul"],
    )
    assert all(each.data_type == onnx.TensorProto.INT8 for each in graph.initializer if len(each.dims) > 1)


@pytest.mark.parametrize(
    "case", cases([Row("nn.LSTM(4, 3, direction='bidirect')(nn.Linear(4, 4)(x))[0]", STEPS, free=(1,))])
)
def test_layers_become_modules(case, tmp_path):
    source = source_of(case.check(tmp_path, opsets=(11,)))
    assert "nn.LSTM(4, 3, batch_first=True, bidirectional=True" in source
    assert "nn.Linear(4, 4" in source


@pytest.mark.parametrize(
    ("case", "name", "operands", "attributes"),
    [
        pytest.param(cases([Row(code, *inputs, only="pir")])[0].values[0], name, operands, attributes, id=name)
        for name, operands, attributes, code, inputs in [
            (
                "sync_batch_norm_",
                "xyzyz",
                {"is_test": True},
                "F.batch_norm(x, y, z, y, z)",
                [IMAGE, floats(4), floats(4, seed=1) ** 2],
            ),
            (
                "rms_norm",
                "xy",
                {"epsilon": 0.01},
                "x * (x.square().mean(-1, keepdim=True) + 0.01).rsqrt() * y",
                [IMAGE, floats(5)],
            ),
            (
                "flash_attn",
                "xyz--",
                {"causal": True},
                ATTENTION.format("paddle.triu(paddle.full([3, 5], -1e9), 3)"),
                HEADS,
            ),
            (
                "flash_attn",
                "xyz-u",
                {"dropout": 0.1, "is_test": True},
                ATTENTION.format("u"),
                [*HEADS, floats(2, 1, 3, 5)],
            ),
        ]
    ],
)
def test_operators_that_only_a_gpu_build_writes(case, name, operands, attributes, tmp_path):
    """The operator takes the place of code that means the same, and which gives the answers."""
    program = json.loads(case.path().read_text())
    block = program["program"]["regions"][0]["blocks"][0]
    inputs, fetch = [op for op in block["ops"] if op["#"] == "1.data"], block["ops"][-1]
    ids = {each["AT"]["D"]: op["O"][0]["%"] for op in inputs for each in op["A"] if each["N"] == "name"}
    operator = {
        "#": f"1.{name}",
        "A": [
            {"N": key, "AT": {"#": "0.a_bool" if value is True else "0.a_f32", "D": value}}
            for key, value in attributes.items()
        ],
        "I": [{"%": ids.get(letter, 0)} for letter in operands],
        "O": [fetch["O"][0] | fetch["I"][0]],
    }
    block["ops"] = [*inputs, operator, fetch]
    (tmp_path / "model.json").write_text(json.dumps(program))
    check_model(tmp_path / "model.json", case.row.feeds, case.answers(), tmp_path)


@pytest.mark.parametrize("case", cases([Row("F.gelu(nn.Linear(6, 3)(x))", MATRIX)]))
def test_gelu_has_the_form_that_runtimes_fuse(case, tmp_path):
    case.check(tmp_path, opsets=(17,))
    nodes = onnx.load(tmp_path / "opset_17.onnx").graph.node
    assert sorted(node.op_type for node in nodes[-5:]) == ["Add", "Div", "Erf", "Mul", "Mul"]
