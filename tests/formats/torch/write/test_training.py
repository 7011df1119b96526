"""The right things train: weights do, and tables and what no gradient reaches do not."""

import json

import numpy as np
import onnx
import peft
import pytest
import torch
import zoo
from paddle_judge import Row, cases
from support import check, convert, floats, parse, real_models, run_command, source_of, with_weights

import nnferry

RANDOM = np.random.default_rng(0)


def priors(sizes=((20, 3), (10, 2), (5, 2))):
    """Centres and sizes as a share of the image, for several anchors in each cell."""
    rows = [
        ((x + 0.5) / n, (y + 0.5) / n, 0.7 * (k + 1) / n, 0.9 * (k + 1) / n)
        for n, count in sizes
        for y in range(n)
        for x in range(n)
        for k in range(count)
    ]
    return np.float32(rows)


def sinusoids(length, width, dtype=np.float32):
    angles = np.arange(length, dtype=np.float32)[:, None] / np.float32(1e4 ** (np.arange(0, width, 2) / width))
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, width).astype(dtype)


def fourier(size, is_windowed=True):
    basis = np.fft.fft(np.eye(size))[: size // 2 + 1]
    return np.float32(np.concatenate([basis.real, basis.imag]) * (np.hanning(size + 1)[:-1] if is_windowed else 1))


def relative_bias(window):
    cells = np.argwhere(np.ones((window, window)))
    rows, columns = (cells[:, None] - cells[None] + window - 1).transpose(2, 0, 1)
    return floats(3, 2 * window, 2 * window)[:, rows, columns]


def as_bfloat16(x):
    return torch.from_numpy(np.float32(x)).bfloat16().float().numpy()


CELLS = np.float32(np.concatenate([np.argwhere(np.ones((n, n))) for n in (16, 8, 4)]))
TABLES = {
    "anchor points": CELLS.T + np.float32(0.5),
    "strides": np.repeat(np.float32([8, 16, 32]), [256, 64, 16])[None],
    "strides as a share": np.repeat(np.float32([8, 16, 32]) / 640, [1600, 400, 100])[None],
    "one stride": np.full((20, 20), 8, np.float32),
    "anchors": np.float32([[10, 13], [16, 30], [33, 23]]),
    "prior boxes": priors(),
    "prior centres": priors()[:, :2],
    "prior sizes": priors()[:, 2:],
    "harmonics": np.arange(1, 10, dtype=np.float32),
    "slopes": np.float32(2.0 ** -np.array([1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5])),
    "frequencies": np.float32(1e4 ** -(np.arange(20) / 20)),
    "coordinates": np.linspace(-1, 1, 30, dtype=np.float32),
    "window": np.float32(np.hamming(400)),
    "sinusoids": sinusoids(50, 32),
    "wide sinusoids": sinusoids(1500, 384),
}
WEIGHTS = {
    "gains": 1 + floats(64) / 50,
    "barely trained gains": 1 + floats(512) / 1e5,
    "rounded gains": as_bfloat16(1 + floats(512) / 300),
    "layer scale": np.full(64, 0.25, np.float32),
    "positions": floats(50, 32),
    "trained sinusoids": sinusoids(50, 32) + floats(50, 32) / 100,
    "smooth positions": np.cumsum(np.cumsum(floats(50, 32), 0), 0) / 100,
    "dequantized positions": np.round(floats(50, 32) * 3) * np.float32(0.013),
    "pruned positions": floats(50, 32) * (RANDOM.random((50, 32)) < 0.1),
    **{f"relative bias {window}": relative_bias(window) for window in (3, 4, 6, 7)},
}


def trainable(package):
    return {key: each.numel() for key, each in package.load().named_parameters() if each.requires_grad}


@pytest.mark.parametrize("name", [*TABLES, *WEIGHTS])
def test_regular_tables_are_buffers(name, tmp_path):
    table = (TABLES | WEIGHTS)[name]
    model = parse(f"g (float{list(table.shape)} x) => (y) {{ y = Mul (x, c) }}")
    package = check(with_weights(model, c=table), tmp_path, [floats(*table.shape)])
    assert trainable(package) == ({"c": table.size} if name in WEIGHTS else {})


KERNELS = {
    "fourier": ("Conv", fourier(64)[:, None], False),
    "plain fourier": ("MatMul", fourier(32, False).T, False),
    "inverse fourier": (
        "ConvTranspose",
        np.float32(np.linalg.pinv(fourier(20, False)).T * np.hanning(20))[:, None],
        False,
    ),
    "expectation": ("Conv", np.arange(16, dtype=np.float32).reshape(1, 16, 1), False),
    "sinusoids": ("Gather", sinusoids(50, 32), False),
    "counts": ("MatMul", np.arange(256, dtype=np.float32).reshape(16, 16), True),
    "one frequency": ("MatMul", np.float32(np.sin(np.arange(256) * 1.3)).reshape(16, 16), True),
    "ternary": ("MatMul", np.sign(np.round(floats(16, 16))), True),
    "ternary embedding": ("Gather", np.sign(np.round(floats(16, 16))), True),
}


@pytest.mark.parametrize("key", ["basis", "layer.weight"])
@pytest.mark.parametrize("name", KERNELS)
def test_a_fixed_basis_does_not_train(name, key, tmp_path):
    op, kernel, trains = KERNELS[name]
    x = {"Gather": np.array([1, 3]), "MatMul": floats(2, kernel.shape[0])}.get(op)
    x = floats(1, kernel.shape[op == "Conv"], 70) if x is None else x
    operands = f'"{key}", x' if op == "Gather" else f'x, "{key}"'
    model = parse(f"g ({'int64' if op == 'Gather' else 'float'}{list(x.shape)} x) => (y) {{ y = {op} ({operands}) }}")
    package = check(with_weights(model, **{key: kernel}), tmp_path, [x])
    assert list(trainable(package).values()) == [kernel.size] * trains
    # One that the file calls a parameter keeps its place in the state dict.
    assert len(package.load().state_dict()) == (trains or key != "basis")


def test_published_priors_and_bases_stay_as_they_are(tmp_path):
    for name, tables in {"ultraface_rfb320": 3, "silero_vad": 2}.items():
        model = convert(real_models("onnx", f"{name}.onnx"), tmp_path).load()
        assert len([each for each in model.buffers() if each.numel() > 8000]) == tables


PADDLE_ROWS = [
    Row("(x + weight(3), paddle.zeros([2, 3]) + paddle.to_tensor([0.3, 0.1, 0.7]))", floats(2, 3)),
    Row(
        "x + weight(3) * paddle.static.create_global_var([3], 0.3, 'float32', True, name='eager_tmp_0')",
        floats(2, 3),
        only="legacy",
    ),
    Row("x * weight(3, values=np.float32([8, 16, 32]))", floats(2, 3)),
]


@pytest.mark.parametrize("case", cases(PADDLE_ROWS))
def test_paddle_says_what_is_a_parameter(case, tmp_path):
    assert list(trainable(convert(case.path(), tmp_path)).values()) == [3]


def test_mxnet_says_what_is_a_parameter(tmp_path):
    model = parse("g (float[2, 3] x) => (y) { a = Mul (x, steps)  y = Add (a, anchors) }")
    onnx.save(with_weights(model, steps=np.float32([1, 2, 4]), anchors=floats(3)), tmp_path / "model.onnx")
    nnferry.export(tmp_path / "model.onnx", tmp_path / "net", to="mxnet")
    path = tmp_path / "net-symbol.json"
    assert trainable(convert(path, tmp_path)) == {"steps": 3, "anchors": 3}
    symbol = json.loads(path.read_text())
    (anchors,) = (node for node in symbol["nodes"] if node["name"] == "anchors")
    anchors.setdefault("attrs", {})["__init__"] = "Constant_anchors_1400"
    path.write_text(json.dumps(symbol))
    assert trainable(convert(path, tmp_path)) == {"steps": 3}


TWO_LAYERS = """g (float[n, 4] x) => (y) {{
    a = Gemm <transB = 1> (x, "a.weight", "b.bias")  m = LayerNormalization (a, gain, shift)
    b = Gemm <transB = 1> (m, "{}.weight", "b.bias")  y = LayerNormalization (b, gain, shift) }}"""


@pytest.mark.parametrize("producer", ["pytorch", "onnxsim", ""])
@pytest.mark.parametrize(
    ("second", "gain", "vectors"),
    [("b", np.ones(4, np.float32), 6), ("b", floats(4), 5), ("a", np.ones(4, np.float32), 3)],
    ids=["merged", "tied gain", "called twice"],
)
def test_merged_vectors_are_separate_again(producer, second, gain, vectors, tmp_path):
    model = parse(TWO_LAYERS.format(second))
    model.producer_name = producer
    tensors = {"a.weight": floats(4, 4), "b.weight": floats(4, 4, seed=1), "b.bias": floats(4, seed=2)}
    package = check(with_weights(model, **tensors, gain=gain, shift=np.zeros(4, np.float32)), tmp_path, [floats(2, 4)])
    found = trainable(package)
    assert list(found.values()).count(4) == vectors
    assert second == "a" or {"a.weight", "a.bias", "b.weight", "b.bias"} <= set(found)


PARTLY_CUT_OFF = """g (float[n, 4] x) => (y, label) {
    h = MatMul (x, "trunk.weight")  d = MatMul (h, "steps.first.weight")  e = Mul (d, "steps.gain")
    c = Ceil (e)  s = Sin (h)  y = Mul (s, c)  k = MatMul (h, "head.weight")  label = ArgMax (k) }"""


def test_what_no_gradient_reaches_is_frozen(tmp_path):
    model = parse(PARTLY_CUT_OFF)
    model.producer_name = "pytorch"
    names = ("trunk.weight", "steps.first.weight", "head.weight")
    with_weights(model, **{name: floats(4, 4, seed=i) for i, name in enumerate(names)}, **{"steps.gain": floats(4)})
    package = check(model, tmp_path, [floats(2, 4)])
    for module in (package.load(), package.Model(), nnferry.convert(model)):
        assert [key for key, each in module.named_parameters() if each.requires_grad] == ["trunk.weight"]
    assert "self.steps.requires_grad_(False)" in source_of(package)


def test_the_command_counts_parameters_and_tables(tmp_path):
    model = parse("g (float[n, 40] x) => (y, z) { h = MatMul (x, w)  y = Mul (h, c)  k = Add (h, b)  z = Floor (k) }")
    tensors = {"w": floats(40, 30), "b": floats(2, 30), "c": np.arange(30, dtype=np.float32)}
    onnx.save(with_weights(model, **tensors), tmp_path / "model.onnx")
    result = run_command("convert", "model.onnx", "-o", "out", cwd=tmp_path)
    assert result.stdout == "out: 1,260 parameters (60 frozen), 1 fixed table\n"


@pytest.mark.parametrize(("name", "targets"), [("gpt2", ["c_attn", "c_proj"]), ("llama", ["q_proj", "v_proj"])])
def test_lora_trains_merges_and_saves(name, targets, tmp_path):
    subject = zoo.build(name)
    zoo.export(subject, tmp_path / "model.onnx", False)
    package, inputs = convert(tmp_path / "model.onnx", tmp_path), subject.inputs(2, 7)
    config = peft.LoraConfig(r=2, target_modules=targets, fan_in_fan_out=name == "gpt2")
    adapted = peft.get_peft_model(package.load(), config)
    with torch.autocast("cpu", torch.bfloat16):
        adapted(*inputs).float().square().mean().backward()
    torch.optim.AdamW(adapted.parameters(), lr=0.3).step()
    expected = adapted(*inputs)
    assert (expected - subject.module(*inputs)).abs().max() > 1e-2
    with pytest.raises(ValueError, match="merge any adapters"):
        package.save(adapted)
    package.save(adapted.merge_and_unload())
    torch.testing.assert_close(package.load()(*inputs), expected, rtol=1e-4, atol=1e-5)
