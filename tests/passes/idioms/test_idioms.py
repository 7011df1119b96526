"""What exporters take apart comes back as one call, and what only looks like it is left alone.

Each table has the text that the call leaves in the code, the graphs that must have it, and near misses that must not.
Every row is held against ONNX Runtime at two sizes.
"""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from expressions import Input, as_inputs, model_of, op
from onnx import TensorProto
from support import assert_passes_ruff, assert_same, convert, floats, parse, run_module, run_onnxruntime, source_of

import nnferry

LOWEST = float(np.finfo(np.float32).min)
END = 2**63 - 1
ROWS = [("n", "s", 8)]
IMAGE = [("n", 4, 6, 6)]


@dataclass
class Row:
    name: str
    text: str
    is_found: bool
    function: object
    inputs: list


TABLE = []


def idiom(text, inputs, found, missed=None):
    """A graph is a function of `inputs`, or a function and its own inputs."""
    for is_found, graphs in ((True, found), (False, missed or {})):
        for name, graph in graphs.items():
            TABLE.append(Row(name, text, is_found, *(graph if isinstance(graph, tuple) else (graph, inputs))))


# Activations


def erf_gelu(x, root=2**0.5):
    return x * (op.Erf(x / root) + 1.0) * 0.5


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1.0 + op.Tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3.0)))


def with_inner_output(x):
    inner = op.Erf(x / math.sqrt(2))
    return x * (inner + 1.0) * 0.5, inner


idiom(
    "F.gelu(",
    ROWS,
    {
        "gelu": erf_gelu,
        "gelu, reordered": lambda x: (0.5 * x) * (1.0 + op.Erf(math.sqrt(0.5) * x)),
        "gelu by tanh": tanh_gelu,
        "gelu by tanh, factored": lambda x: 0.5 * x * (1.0 + op.Tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))),
    },
    {
        "gelu with a rounded root": lambda x: erf_gelu(x, 1.414),
        "gelu with another cubic": lambda x: tanh_gelu(x, 0.0447),
        "gelu of two values": lambda x: op.Neg(x) * (op.Erf(x / math.sqrt(2)) + 1.0) * 0.5,
        "gelu whose erf is an output": with_inner_output,
        "gelu whose half adds an axis": lambda x: x * (op.Erf(x / math.sqrt(2)) + 1.0) * np.full([1] * 4, 0.5, "f"),
    },
)
idiom(
    "F.silu(",
    ROWS,
    {"silu": lambda x: op.Sigmoid(x) * x},
    {"quick gelu": lambda x: x * op.Sigmoid(x * 1.702), "a gate": lambda x: op.Relu(x) * op.Sigmoid(x)},
)
idiom("F.mish(", ROWS, {"mish": lambda x: x * op.Tanh(op.Softplus(x))})
idiom(
    "F.hardswish(",
    ROWS,
    {
        "hard-swish by clip": lambda x: x * op.Clip(x + 3.0, 0.0, 6.0) / 6.0,
        "hard-swish by its gate": lambda x: x * op.HardSigmoid(x, alpha=1 / 6),
    },
    {
        "hard-swish with ONNX's default slope": lambda x: x * op.HardSigmoid(x),
        "hard-swish with a lower clip": lambda x: x * op.Clip(x + 3.0, 0.0, 5.0) / 6.0,
        "hard-swish with a rounded sixth": lambda x: x * op.Clip(x + 3.0, 0.0, 6.0) * 0.167,
    },
)
idiom("F.hardsigmoid(", ROWS, {"hard sigmoid": lambda x: op.Clip(x + 3.0, 0.0, 6.0) / 6.0})
idiom(
    "F.leaky_relu(",
    ROWS,
    {"leaky relu": lambda x: op.Max(x, x * 0.25)},
    {"a steep maximum": lambda x: op.Max(x, x * 1.5)},
)


def softmax(x, summed):
    powers = op.Exp(x - op.ReduceMax(x, [-1]))
    return powers / op.ReduceSum(powers, [summed])


idiom("softmax(", ROWS, {"softmax": lambda x: softmax(x, -1)}, {"softmax on two axes": lambda x: softmax(x, 1)})


# Normalisations


def layer_norm(x, centred=(-1,), spread=(-1,)):
    x = x - op.ReduceMean(x, centred)
    return x / op.Sqrt(op.ReduceMean(x**2.0, spread) + 1e-3)


def rms_norm(x, axes=(-1,)):
    return x * op.Reciprocal(op.Sqrt(op.ReduceMean(x * x, axes) + 1e-3))


def tensorflow_layer_norm(x):
    mean = op.ReduceMean(x, [2])
    centred = x - mean
    gain = op.Reciprocal(op.Sqrt(op.ReduceMean(centred * centred, [2]) + 1e-3)) * floats(8)
    return x * gain + (floats(8, seed=1) - mean * gain)


def group_norm(x, ones=1.0):
    groups = op.InstanceNormalization(x.reshape(0, 2, -1), np.full(2, ones, "f"), np.zeros(2, "f"))
    return op.Reshape(groups, op.Shape(x)) * floats(4, 1, 1) + floats(4, 1, 1, seed=1)


def half_rms_norm(x):
    return op.Cast(rms_norm(op.Cast(x, to=TensorProto.FLOAT)), to=TensorProto.FLOAT16) * floats(8, dtype=np.float16)


idiom(
    "nn.LayerNorm(",
    ROWS,
    {
        "layer norm": lambda x: layer_norm(x) * floats(8) + floats(8, seed=1),
        "layer norm without a bias": lambda x: floats(8) * layer_norm(x),
        "layer norm on two axes": (lambda x: layer_norm(x, (2, 3), (-1, -2)) * floats(6, 6), IMAGE),
        "TensorFlow's layer norm": tensorflow_layer_norm,
    },
    {
        "layer norm across the channels": (lambda x: layer_norm(x, (1,), (1,)) * floats(4, 1, 1), IMAGE),
        "layer norm with means on two axes": lambda x: layer_norm(x, (1,), (2,)) * floats(8),
        "layer norm with a weight for each row": (lambda x: layer_norm(x) * floats(6, 1), IMAGE),
    },
)
idiom("F.layer_norm(", ROWS, {"bare layer norm": layer_norm, "layer norm of a free size": (layer_norm, [("n", "s")])})
idiom(
    "nn.RMSNorm(",
    ROWS,
    {
        "rms norm": lambda x: floats(8) * rms_norm(x),
        "rms norm in float16": (half_rms_norm, [Input(ROWS[0], np.float16)]),
    },
    {
        "rms norm across time": lambda x: floats(8) * rms_norm(x, (1,)),
        "rms norm with epsilon outside": lambda x: floats(8) * (x / (op.Sqrt(op.ReduceMean(x * x, [-1])) + 1e-3)),
    },
)
idiom("nn.GroupNorm(", IMAGE, {"group norm": group_norm}, {"group norm with a gain": lambda x: group_norm(x, 2.0)})


# Attention

HEADS = [("n", 2, 5, 4)] * 3
FLAGS = [*HEADS, Input(("n", 1, 5, 5), bool)]
BIASED = [*HEADS, ("n", 1, 5, 5)]
LOWER = np.tril(np.ones((5, 5), bool))


def attend(q, k, v, mask=lambda scores: scores, is_guarded=False, axis=-1, scale=0.5):
    weights = op.Softmax(mask(q @ k.permute(0, 1, 3, 2) * scale), axis=axis)
    return (op.Where(op.IsNaN(weights), 0.0, weights) if is_guarded else weights) @ v


def hiding(keep, fill):
    """Hides every key from the first query too."""
    return lambda scores: op.Where(op.And(keep, np.arange(5)[:, None] > 0), scores, fill)


def sinking(keep, fill):
    """The same by a sum, as the exporters write PyTorch's boolean mask."""
    return lambda scores: scores + op.Where(op.And(keep, np.arange(5)[:, None] > 0), 0.0, fill)


def adding(shown):
    return lambda scores: scores + np.where(shown, 0, -np.inf).astype("f")


def with_weights_output(q, k, v):
    weights = op.Softmax(q @ k.permute(0, 1, 3, 2))
    return weights @ v, weights


def for_each_window(mask):
    return lambda scores: (scores.reshape(-1, 3, 2, 5, 5) + mask).reshape(-1, 2, 5, 5)


def in_windows(x, mask):
    x = x.reshape(-1, 2, 5, 4)
    return attend(x, x, x, for_each_window(mask))


def repeated(x, is_interleaved=True):
    copies = op.Expand(op.Unsqueeze(x, [2 if is_interleaved else 1]), [1, 2, 2, 5, 4])
    return copies.reshape(0, 4, 5, 4)


idiom(
    "F.scaled_dot_product_attention(",
    HEADS,
    {
        "attention": attend,
        "attention with another scale": lambda q, k, v: attend(q, k, v, scale=0.3),
        "attention with scaled operands": lambda q, k, v: op.Softmax(q * 0.7 @ (k.permute(0, 1, 3, 2) * 0.7)) @ v,
        "attention on three axes": (lambda q, k, v: op.Softmax(q @ k.permute(0, 2, 1) / 3.0) @ v, ROWS * 3),
        "attention with a learned bias": lambda q, k, v: attend(q, k, v, lambda s: s + floats(2, 5, 5)),
        "attention with a guard": (lambda q, k, v, m: attend(q, k, v, sinking(m, -math.inf), True), FLAGS),
        "attention with the lowest float": (lambda q, k, v, m: attend(q, k, v, sinking(m, LOWEST)), FLAGS),
        "attention with -1e9": (lambda q, k, v, m: attend(q, k, v, sinking(m, -1e9)), FLAGS),
        "attention with a hidden row": (lambda q, k, v, m: attend(q, k, v, sinking(m, -math.inf)), FLAGS),
        "attention with a constant hidden row": lambda q, k, v: attend(q, k, v, adding(np.tril(LOWER, -1))),
        "attention with any mask": (lambda q, k, v, m: attend(q, k, v, lambda s: s + m), BIASED),
        "attention with any mask and a guard": (lambda q, k, v, m: attend(q, k, v, lambda s: s + m, True), BIASED),
        "attention whose mask takes the scores' shape": (
            lambda x, m: attend(x, x, x, lambda s: s + op.Where(op.Expand(m, op.Shape(s)), LOWEST, 0.0)),
            [("n", 2, "s", 4), Input(("n", 1, 1, "s"), bool)],
        ),
        "attention with a mask for each window": (lambda x: in_windows(x, floats(1, 3, 1, 5, 5)), [("n", 6, 5, 4)]),
        "attention whose mask widens the batch": (
            lambda q, k, v, m: attend(q, k, v, lambda s: s + m, True),
            [("one", 2, 5, 4)] * 3 + [("n", 1, 5, 5)],
        ),
    },
    {
        "attention that gives NaN for a hidden row": (lambda q, k, v, m: attend(q, k, v, hiding(m, -math.inf)), FLAGS),
        "attention that fills with the lowest float": (lambda q, k, v, m: attend(q, k, v, hiding(m, LOWEST)), FLAGS),
        "attention with a small fill": (lambda q, k, v, m: attend(q, k, v, hiding(m, -5.0)), FLAGS),
        "attention that fills above its mask": (
            lambda q, k, v, m: attend(q, k, v, lambda s: op.Where(m, s + np.full((5, 5), LOWEST, "f"), -1e9)),
            FLAGS,
        ),
        "attention with a mask for each image": (lambda x: in_windows(x, floats(2, 3, 1, 5, 5)), [(2, 6, 5, 4)]),
        "attention across the queries": lambda q, k, v: attend(q, k, v, axis=2),
        "attention with capped scores": lambda q, k, v: attend(q, k, v, op.Tanh),
        "attention whose weights are an output": with_weights_output,
    },
)
idiom(
    "is_causal=True",
    HEADS,
    {
        "causal attention": lambda q, k, v: attend(q, k, v, adding(LOWER)),
        "causal attention by a choice": lambda q, k, v: attend(q, k, v, lambda s: s + op.Where(LOWER, 0.0, -math.inf)),
        "causal attention of any length": (
            lambda x: attend(x, x, x, lambda s: s + op.Trilu(op.Expand(-math.inf, op.Shape(s, start=2)), 1)),
            [("n", 2, "s", 4)],
        ),
    },
    {
        "attention with a finite ceiling": lambda q, k, v: attend(q, k, v, lambda s: s + op.Where(LOWER, 0.0, -1e9)),
        "attention that looks ahead": lambda q, k, v: attend(q, k, v, adding(LOWER.T)),
        "attention in a window": lambda q, k, v: attend(q, k, v, adding(np.triu(LOWER, -2))),
        "attention one step ahead": lambda q, k, v: attend(q, k, v, adding(np.tri(5, k=1))),
        "attention that only prefers the past": lambda q, k, v: attend(q, k, v, lambda s: s + (LOWER - np.float32(1))),
    },
)
idiom(
    "enable_gqa=True",
    [("n", 4, 5, 4), *HEADS[1:]],
    {"grouped heads": lambda q, k, v: attend(q, repeated(k), repeated(v))},
    {"tiled heads": lambda q, k, v: attend(q, repeated(k, False), repeated(v, False))},
)


# Windows and layouts


def conv(x, **attributes):
    return op.Conv(x, floats(4, 4, 3, 3), **attributes)


def shuffle(x, order):
    return x.reshape(0, 1, 2, 2, 6, 6).permute(*order).reshape(0, 1, 12, 12)


AROUND = [0, 0, 1, 1, 0, 0, 1, 1]
idiom(
    "padding=",
    IMAGE,
    {
        "pad and convolution": lambda x: conv(op.Pad(x, AROUND)),
        "pad and average": lambda x: op.AveragePool(op.Pad(x, AROUND), kernel_shape=[3, 3]),
    },
    {
        "pad with ones": lambda x: conv(op.Pad(x, AROUND, 1.0)),
        "pad by reflection": lambda x: conv(op.Pad(x, AROUND, mode="reflect")),
        "pad that crops": lambda x: conv(op.Pad(x, [0, 0, -1, 1, 0, 0, -1, 1])),
        "pad and maximum": lambda x: op.MaxPool(op.Pad(x, AROUND), kernel_shape=[3, 3]),
        "pad that is an output": lambda x: (conv(padded := op.Pad(x, AROUND)), padded),
    },
)
idiom(
    "pixel_shuffle(",
    IMAGE,
    {"pixel shuffle": lambda x: shuffle(x, (0, 1, 4, 2, 5, 3))},
    {"pixel shuffle with rows for columns": lambda x: shuffle(x, (0, 1, 4, 3, 5, 2))},
)
idiom(
    "pixel_unshuffle(",
    IMAGE,
    {"pixel unshuffle": lambda x: x.reshape(0, 4, 3, 2, 3, 2).permute(0, 1, 3, 5, 2, 4).reshape(0, 16, 3, 3)},
)


# Indexing


def cut(x, start, end, axis, step=1):
    return op.Slice(x, [start], [end], [axis], [step])


idiom(
    "[:, 1, 2:5:2, :3]",
    IMAGE,
    {
        "slices and an index": lambda x: cut(cut(op.Gather(x, 1, axis=1), 2, 5, 1, 2), 0, 3, 2),
        "a squeezed slice": lambda x: op.Squeeze(op.Slice(x, [1, 2, 0], [2, 5, 3], [1, 2, 3], [1, 2, 1]), [1]),
    },
)
idiom("[:, 2:]", IMAGE, {}, {"two slices of one axis": lambda x: cut(cut(x, 1, END, 1), 1, 2, 1)})
idiom(
    ".roll(",
    IMAGE,
    {"roll": lambda x: op.Concat(cut(x, -2, END, 2), cut(x, 0, -2, 2), axis=2)},
    {
        "roll with a gap": lambda x: op.Concat(cut(x, 3, END, 2), cut(x, 0, 2, 2), axis=2),
        "halves, one of them negated": lambda x: op.Concat(op.Neg(cut(x, 3, END, 3)), cut(x, 0, 3, 3), axis=3),
        "halves on another axis": lambda x: op.Concat(cut(x, 3, END, 2), cut(x, 0, 3, 2), axis=3),
    },
)
idiom(
    "torch.stack(",
    ROWS * 2,
    {"stack": lambda x, y: op.Concat(op.Unsqueeze(x, [1]), op.Unsqueeze(y, [-3]), axis=1)},
    {"new axes, joined on another": lambda x, y: op.Concat(op.Unsqueeze(x, [1]), op.Unsqueeze(y, [1]), axis=2)},
)


# Recurrent layers


def layer(x, inputs, seed, cell="LSTM", hidden=3, state=None, **attributes):
    rows = hidden * {"LSTM": 4, "GRU": 3}[cell]
    weights = floats(1, rows, inputs, seed=seed), floats(1, rows, hidden, seed=seed + 1), floats(1, 2 * rows, seed=seed)
    y, last = getattr(op, cell)(x, *weights, None, state, hidden_size=hidden, outputs=2, **attributes)
    return op.Squeeze(y, [1]), last


def stack(x, states=(None, None), between=lambda y: y, **options):
    first, first_state = layer(x, 8, 0, state=states[0], **options)
    second, second_state = layer(between(first), 3, 2, state=states[1], **options)
    return second, op.Concat(first_state, second_state, axis=0)


def stack_with_inner_output(x):
    first = layer(x, 8, 0)[0]
    return layer(first, 3, 2)[0], first


def encoder_and_decoder(x):
    first, state = layer(x, 8, 0)
    return layer(first, 3, 2, state=state)[0]


idiom(
    "num_layers=2",
    [("s", "n", 8)],
    {
        "two LSTMs": stack,
        "two GRUs": lambda x: stack(x, cell="GRU", linear_before_reset=1),
        "two LSTMs, batch first": (lambda x: stack(x.permute(1, 0, 2))[0].permute(1, 0, 2), ROWS),
        "two LSTMs with states": (
            lambda x, h: stack(x, (cut(h, 0, 1, 0), cut(h, 1, 2, 0))),
            [("s", "n", 8), (2, "n", 3)],
        ),
    },
    {
        "two LSTMs around an activation": lambda x: stack(x, between=op.Relu),
        "two LSTMs in reverse": lambda x: stack(x, direction="reverse"),
        "two GRUs that reset first": lambda x: stack(x, cell="GRU"),
        "two LSTMs of two widths": lambda x: layer(layer(x, 8, 0)[0], 3, 2, hidden=5)[0],
        "two LSTMs whose first is an output": stack_with_inner_output,
        "an LSTM that starts from another's state": encoder_and_decoder,
    },
)


def checked(function, inputs, folder):
    model = model_of(function, inputs)
    package = convert(model, folder)
    module = package.load()
    for sizes in ({"n": 1, "s": 3, "one": 1}, {"n": 3, "s": 7, "one": 1}):
        arguments = [each.sample(seed, **sizes) for seed, each in enumerate(as_inputs(inputs))]
        assert_same(run_module(module, arguments), run_onnxruntime(model, arguments))
    return package


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_idiom(row, tmp_path):
    package = checked(row.function, row.inputs, tmp_path)
    assert (row.text in source_of(package)) == row.is_found, source_of(package)
    if row.is_found:
        assert row.text not in source_of(convert(model_of(row.function, row.inputs), tmp_path, flat=True))
        assert_passes_ruff(package)


def wrapped_conv(x):
    return conv(x.permute(0, 3, 1, 2), pads=[1] * 4).permute(0, 2, 3, 1)


def channels_last(x):
    first = op.Relu(wrapped_conv(x) + floats(4))
    second = op.Pad(
        op.Concat(*op.Split(wrapped_conv(first) * first, num_outputs=2, axis=3, outputs=2)[::-1], axis=-1),
        [0, 1, 2, 0] * 2,
        1.0,
    )
    return wrapped_conv(op.Softmax(second) - op.ReduceMean(second, [1, 2]))


def through(x, *types):
    for each in types:
        x = op.Cast(x, to=each)
    return op.Neg(x)


def heads_and_back(x):
    heads = op.Relu(x.reshape(x.size(0), x.size(1), 2, 4))
    return heads.reshape(x.size(0), x.size(1), 8)


def filled(x, first, second):
    x = op.Round(x)
    return op.Where(op.Equal(x, second), 5.0, op.Where(op.Not(op.Equal(x, first)), -100.0, x))


LEFT = {
    "a fill and its opposite": (lambda x: filled(x, 0.0, 0.0), ROWS, "masked_fill(", 1),
    "fills that leave a gap": (lambda x: filled(x, 0.0, 1.0), ROWS, "where(", 2),
    "transposes that cancel": (lambda x: op.Neg(x.permute(1, 2, 0).permute(2, 0, 1)), ROWS, ".permute(", 0),
    "transposes that add up": (lambda x: x.permute(1, 2, 0).permute(1, 2, 0), ROWS, ".permute(", 1),
    "channels last": (channels_last, [("n", 6, 6, 4)], ".permute(", 2),
    "casts that cancel": (lambda x: through(x, TensorProto.DOUBLE, TensorProto.FLOAT), ROWS, "float64", 0),
    "casts that round": (lambda x: through(x, TensorProto.INT32, TensorProto.FLOAT), ROWS, "int32", 1),
    "a product with one": (lambda x: op.Neg(x * 1.0), ROWS, " * ", 0),
    "a sum with zero, which changes -0": (lambda x: 1.0 / (op.Neg(op.Relu(x) + 0.0) + 0.0), ROWS, " + 0", 2),
    "sizes that the shapes tell": (heads_and_back, ROWS, ".reshape(", 1),
    "rows for a linear layer": (
        lambda x: op.Gemm(x.reshape(-1, 8), floats(8, 3)).reshape(x.size(0), x.size(1), 3),
        ROWS,
        "reshape(",
        0,
    ),
    "one value, made twice": (lambda x: op.Exp(x) - op.Tanh(op.Exp(x)), ROWS, "exp(", 1),
    "two values, made alike": (lambda x: op.Elu(x, alpha=0.5) - op.Elu(x, alpha=0.25), ROWS, "elu(", 2),
}


@pytest.mark.parametrize("name", LEFT)
def test_what_is_left(name, tmp_path):
    function, inputs, text, count = LEFT[name]
    source = source_of(checked(function, inputs, tmp_path))
    assert source.count(text) == count, source


def test_random_numbers_are_not_shared(tmp_path):
    model = model_of(lambda x: op.RandomNormalLike(x) - op.RandomNormalLike(x), [(64,)])
    assert run_module(convert(model, tmp_path).load(), [floats(64)])[0].std() > 0.5


def test_idiom_in_a_branch(tmp_path):
    model = parse("""g (float[n] x, bool c) => (float[n] y) {
        y = If(c) <then_branch = a () => (float[n] z) { s = Sigmoid(x) z = Mul(x, s) },
                   else_branch = b () => (float[n] z) { z = Neg(x) }>
    }""")
    package = convert(model, tmp_path)
    assert "F.silu(" in source_of(package)
    for arguments in ([floats(3), np.array(True)], [floats(3), np.array(False)]):
        assert_same(run_module(package.load(), arguments), run_onnxruntime(model, arguments))


def test_a_file_cannot_use_the_internal_operators(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = nnferry.Attention(x) }")
    model.opset_import.add(domain="nnferry", version=1)
    with pytest.raises(nnferry.Refusal, match="converter's own use"):
        convert(model, tmp_path)
