"""`half()`, `bfloat16()` and autocast cost no more than they do in the original."""

import copy
import functools

import node_cases
import numpy as np
import onnx
import published
import pytest
import torch
import transformers
import zoo
from support import assert_is_formatted, check, convert, floats, parse, run_onnxruntime, source_of, with_weights
from test_ops_microsoft import ROTARY_AND_GROUPED
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import nnferry
from nnferry.values import to_torch

MODES = ["half", "bfloat16", "autocast"]
LARGEST = float(np.finfo(np.float32).max)


def lowered(values, dtype):
    return tree_map(lambda x: x.to(dtype) if getattr(x, "dtype", None) == torch.float32 else x, values)


@functools.cache
def onednn_takes_autocast():
    """On a CPU without bfloat16, PyTorch's own `nn.LSTM` does not: see docs/precision.md."""
    try:
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            nn.LSTM(2, 2)(torch.zeros(2, 2, 2))
    except RuntimeError:
        return False
    return True


def run(module, inputs, mode):
    kernels = torch.backends.mkldnn.flags(mode != "autocast" or onednn_takes_autocast(), allow_tf32=None)
    with kernels, torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=mode == "autocast"):
        if mode in (None, "autocast"):
            return module(*inputs)
        dtype = getattr(torch, mode)
        return copy.deepcopy(module).to(dtype)(*lowered(list(inputs), dtype))


def error(module, inputs, mode):
    exact = run(module, inputs, None)
    return float((run(module, inputs, mode).float() - exact).norm() / exact.norm())


def sharp_llama():
    """Its attention is sharp, so that an angle which is off shows."""
    subject = zoo.build("llama")
    for name, parameter in subject.module.named_parameters():
        parameter.data *= 8 if "q_proj" in name or "k_proj" in name else 1
    return subject


def eager_gpt2():
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, attn_implementation="eager"))
    return zoo.Subject(zoo.FirstOutput(model, *zoo.TEXT, use_cache=False).eval(), zoo.TEXT)


class Careful(nn.Module):
    """Its author took care: of a table of angles, of a statistic, and of a fill."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(100, 16), nn.Linear(16, 16)

    def forward(self, tokens):
        x = self.embed(tokens)
        with torch.autocast("cpu", enabled=False):
            angles = torch.arange(tokens.shape[1]).float()[:, None] @ (0.7 ** torch.arange(16.0))[None]
        x = self.head(x + angles.sin().to(x.dtype))
        total = (x.float() + 300).cumsum(1)
        x = (total - 300 * torch.ones_like(total).cumsum(1)).to(x.dtype)
        return x.masked_fill(tokens[..., None] < 9, torch.finfo(x.dtype).min).softmax(1)


SUBJECTS = {"llama": sharp_llama, "gpt2": eager_gpt2, "careful": lambda: zoo.Subject(Careful().eval(), ("tokens",))}


# The dynamo exporter drops the casts that show an author's care.
@pytest.mark.parametrize(("name", "dynamo"), [*((name, False) for name in SUBJECTS), ("llama", True), ("gpt2", True)])
def test_long_sequences_lose_no_more_than_in_the_original(name, dynamo, tmp_path):
    torch.manual_seed(0)
    subject = SUBJECTS[name]()
    zoo.export(subject, tmp_path / "model.onnx", dynamo)
    inputs = subject.inputs(2, 1024)
    package = convert(tmp_path / "model.onnx", tmp_path)
    assert_is_formatted(package)
    assert ("full_precision" in source_of(package)) == (name == "careful")
    for mode in MODES:
        limit = 1.5 * error(subject.module, inputs, mode)
        for module in (package.load(), nnferry.convert(tmp_path / "model.onnx")):
            assert 0 < error(module, inputs, mode) <= limit, mode


POSITIONS = "n = Size (x)  i = Range (zero, n, one)  p = Cast <to = 1> (i)  c = Unsqueeze (p, last)"
FREQUENCIES = np.float32(0.8 ** np.arange(8))
SPECTRUM = np.float32(np.cos(np.outer(np.arange(16), np.arange(32)) * np.pi / 16))
TIMES = np.float32([7, 240, 896, 1024])  # All types hold these.
QUANTIZED = "q = QuantizeLinear (x, k, z)  d = DequantizeLinear (q, k, z)"
# Nodes from x to y, the constant k, and x. In 16 bits throughout, each is far off, NaN, or an error.
FRAGILE = {
    "angles by a product": (f"{POSITIONS}  a = MatMul (c, k)  y = Sin (a)", FREQUENCIES[None], floats(3000)),
    "angles by a longer product": (
        f"{POSITIONS}  t = Concat <axis = 1> (c, c)  a = MatMul (t, k)  y = Cos (a)",
        np.stack([FREQUENCIES] * 2),
        floats(3000),
    ),
    "angles from a branch": (
        f"""{POSITIONS}  b = Greater (n, one)
        a = If (b) <then_branch = t () => (u) {{ u = Mul (c, k) }}, else_branch = e () => (v) {{ v = Add (c, k) }}>
        y = Sin (a)""",
        FREQUENCIES,
        floats(3000),
    ),
    "angles of times": ("c = Unsqueeze (x, last)  a = Mul (c, k)  y = Sin (a)", FREQUENCIES, TIMES),
    "a phase": ("s = Mul (x, k)  a = CumSum (x, zero)  y = Sin (a)", np.float32(1), np.full(3000, 0.75, np.float32)),
    "a bias by position": (
        f"{POSITIONS}  b = Mul (p, k)  s = Add (x, b)  y = Softmax (s)",
        np.float32(0.25),
        floats(3000) / 2,
    ),
    "the largest bound": ("y = Clip (x, , k)", np.float32(LARGEST), floats(9)),
    "a huge bound": ("y = Max (x, k)", np.float32(-1e9), floats(9)),
    "a huge fill": ("m = Less (x, half)  w = Where (m, k, x)  y = Softmax (w)", np.float32(-1e9), floats(9)),
    "all filled": ("m = Equal (x, x)  w = Where (m, k, x)  y = Softmax (w)", np.float32(-LARGEST), floats(9)),
    "a table of fills": ("w = Add (x, k)  y = Softmax (w)", np.full(9, -1e30, np.float32), floats(9)),
    "a tiny factor": ("a = Mul (x, k)  b = Relu (a)  y = Div (b, k)", np.float32(1e-8), floats(9)),
    "a huge factor": ("a = Abs (x)  b = Mul (a, k)  c = Add (b, half)  y = Log (c)", np.float32(2**20), floats(9)),
    "an epsilon": ("a = Relu (x)  b = Add (a, k)  y = Div (a, b)", np.float32(1e-12), floats(9)),
    "squares": ("s = Mul (x, x)  t = ReduceSum (s)  r = Sqrt (t)  y = Div (x, r)", np.float32(1), 300 * floats(9)),
    "a spectrum": ("s = MatMul (k, x)  t = Mul (s, s)  u = Add (t, half)  y = Log (u)", SPECTRUM, np.full(32, 16, "f")),
    "a tiny scale": (f"{QUANTIZED}  y = Div (d, k)", np.float32(1e-8), np.float32([0, 2**-20, 2**-19])),
    "a scale that is computed": (
        "a = Abs (x)  s = ReduceMax <keepdims = 0> (a)  w = DequantizeLinear (bytes, s)  v = DequantizeLinear (k, half)"
        + "  y = MatMul (w, v)",
        np.uint8([3, 1, 2]),
        floats(9),
    ),
    "integer sums": (
        """q, s, o = DynamicQuantizeLinear (x)  m = MatMulInteger (q, bytes, o)  f = Cast <to = 1> (m)
        t = Mul (s, k)  y = Mul (f, t)""",
        floats(3) / 1e4,
        np.abs(floats(40)),
    ),
}


def fragile(name):
    nodes, constant, x = FRAGILE[name]
    others = {"zero": 0, "one": 1, "last": [-1], "half": np.float32(0.5), "z": np.uint8(0)}
    others = {key: value for key, value in (others | {"bytes": np.full((40, 3), 99, np.uint8)}).items() if key in nodes}
    return with_weights(parse(f"g (float[n] x) => (float[] y) {{ {nodes} }}"), k=constant, **others), x


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", FRAGILE)
def test_fragile_steps_stay_float32(name, mode, tmp_path):
    model, x = fragile(name)
    module, inputs = check(model, tmp_path, [x], tolerance=1e-3).load(), to_torch([x])
    assert error(module, inputs, mode) < (0.002 if mode == "half" else 0.01)
    assert mode == "autocast" or run(module, inputs, mode).dtype == getattr(torch, mode)
    assert run(module, inputs, "double").dtype == torch.float64


@pytest.mark.parametrize("name", ["a spectrum", "a huge bound", "all filled"])
def test_a_graph_module_can_still_be_traced(name):
    model, x = fragile(name)
    module, x = nnferry.convert(model), torch.from_numpy(x)
    assert torch.equal(torch.fx.symbolic_trace(module)(x), module(x))


@pytest.mark.parametrize("name", FRAGILE)
def test_fp16_keeps_the_same_steps(name, tmp_path):
    model, x = fragile(name)
    onnx.save(model, tmp_path / "model.onnx")
    nnferry.export(tmp_path / "model.onnx", tmp_path / "half.onnx", fp16=True)
    (expected,), (actual,) = (run_onnxruntime(tmp_path / f"{each}.onnx", [x]) for each in ("model", "half"))
    assert np.linalg.norm(actual - expected) < 0.002 * np.linalg.norm(expected)


def test_a_fill_meets_scores_that_autocast_has_lowered(tmp_path):
    model = parse("g (float[n, 4] x, bool[3] m) => (y) { s = MatMul (x, w)  f = Where (m, s, k)  y = Softmax (f) }")
    package = convert(with_weights(model, w=floats(4, 3), k=np.float32(-LARGEST)), tmp_path)
    inputs = torch.randn(2, 4), torch.tensor([True, False, True])
    with torch.autocast("cpu", torch.float16):
        assert torch.equal(package.load()(*inputs) > 0, inputs[1].expand(2, 3))
    assert "torch.finfo(" in source_of(package)


@pytest.mark.parametrize("mode", [*MODES, "float"])
def test_a_half_model_with_float32_layers(mode, tmp_path):
    model = parse("""g (float16[n, 8] x) => (float16[n, 8] y) {
        h = MatMul (x, w)  a = Cast <to = 1> (h)  b = LayerNormalization (a, gain)  c = Mul (b, more)
        d = Add (c, table)  e = Cast <to = 10> (d)  y = Mul (e, steps) }""")
    tensors = {"w": floats(8, 8, dtype=np.float16), "gain": floats(8), "more": floats(8, seed=1)}
    with_weights(model, **tensors, table=np.arange(8, dtype=np.float32), steps=np.arange(8, dtype=np.float16))
    x = floats(3, 8, dtype=np.float16)
    module = check(model, tmp_path, [x]).load()
    x, expected = torch.from_numpy(x), module(torch.from_numpy(x)).float()
    actual = run(module, [x if mode == "autocast" else x.to(getattr(torch, mode))], mode)
    assert (actual - expected).norm() < 0.02 * expected.norm()


def test_tables_keep_their_type_in_any_part_of_the_model(tmp_path):
    zoo.export(zoo.build("llama"), tmp_path / "model.onnx", False)
    model = convert(tmp_path / "model.onnx", tmp_path).load()
    (before,) = model.model.model.rotary_emb.buffers()
    (after,) = model.model.model.rotary_emb.half().bfloat16().float().buffers()
    assert after is before
    (moved,) = model.to("meta", torch.half).model.model.rotary_emb.buffers()
    assert (moved.device.type, moved.dtype) == ("meta", torch.float32)


@pytest.mark.parametrize("case", ROTARY_AND_GROUPED, ids=str)
def test_attention_with_a_cache_under_autocast(case, tmp_path):
    model, inputs = case.model()
    module, inputs = convert(model, tmp_path).load(), to_torch(inputs)
    # As the layers before it leave them.
    fresh = 3 if case.op == "GroupQueryAttention" and case.inputs[1] is not None else 1
    inputs[:fresh] = lowered(inputs[:fresh], torch.bfloat16)
    expected = tree_leaves(run(module, tree_map(lambda x: x.float() if x.is_floating_point() else x, inputs), None))
    torch.testing.assert_close(tree_leaves(run(module, inputs, "autocast"))[0].float(), expected[0], rtol=0, atol=0.06)


def test_no_operator_raises_in_any_mode(tmp_path):
    failures = []
    for name, model, inputs in node_cases.float32_samples():
        module, inputs = convert(model, tmp_path).load(), to_torch(inputs)
        runs = [(inputs, mode) for mode in (*MODES, "double")]
        runs.append(([*lowered(inputs[:1], torch.bfloat16), *inputs[1:]], "autocast"))
        runs.append(([*inputs[:1], *lowered(inputs[1:], torch.bfloat16)], "autocast"))
        for given, mode in runs:
            try:
                run(module, given, mode)
            except RuntimeError as fault:
                failures.append(f"{name}, {mode}: {fault}")
    assert failures == []


@published.each_model
def test_a_published_model_runs_in_every_mode(path, tmp_path):
    package, inputs = published.converted(path, tmp_path)
    module = package.load()
    expected = tree_leaves(run(module, inputs, None))
    for mode in MODES:
        dtype = None if mode == "autocast" else getattr(torch, mode)
        given = [x.to(dtype) if dtype and torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]
        for result, exact in zip(tree_leaves(run(module, given, mode)), expected, strict=True):
            assert result.ndim == exact.ndim
            assert result.dtype == (dtype or result.dtype if exact.is_floating_point() else exact.dtype)
