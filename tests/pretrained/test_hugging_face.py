"""Large pretrained files from Hugging Face, held against ONNX Runtime. Each test prints the errors that it measured.

An error is the largest difference, as a share of the expected tensor's largest value.
"""

import numpy as np
import onnx
import pytest
import recovery
import torch
from huggingface_hub import hf_hub_download
from onnx import helper
from support import assert_passes_ruff, assert_same, convert, floats, run_module, run_onnxruntime, source_of
from tokenizers import Tokenizer

import nnferry
from nnferry.verify import verify

MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices"
REVISIONS = {
    MINILM: "751bff37182d3f1213fa05d7196b954e230abad9",
    KOKORO: "1939ad2a8e416c0acfeecc08a694d14ef25f2231",
    PIPER: "787e2bde51f316fdd6727dbe37b765f37c766413",
}
EXACT = 1e-3
# In a quantized model a rounding tie flips a whole step, and the flip spreads.
AFTER_FLIPS = 5e-2


def download(repository, name):
    return hf_hub_download(repository, name, revision=REVISIONS[repository])


def sentences(*texts):
    tokenizer = Tokenizer.from_file(download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(list(texts))
    return [np.array([getattr(each, field) for each in encoded]) for field in ("ids", "attention_mask", "type_ids")]


def minilm_inputs():
    return [sentences("The ferry leaves at noon.", "Is there a later one, or should we drive?"), sentences("Yes.")]


def kokoro_inputs():
    """Symbols of its phoneme table, between two pads."""
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]])
    return [ids, 0.1 * floats(1, 256), np.ones(1, np.float32)]


def compare(label, actual, expected, tolerance):
    assert [each.shape for each in actual] == [each.shape for each in expected]
    pairs = [(a, e) for a, e in zip(actual, expected, strict=True) if np.any(e)]
    worst = max(np.nanmax(np.abs(a.astype(np.float64) - e)) / np.nanmax(np.abs(e)) for a, e in pairs)
    print(f"{label}: {len(expected)} tensors, largest error {worst:.1e}")
    if tolerance == AFTER_FLIPS:  # That is more than rounding, so no element has a limit of its own.
        assert worst <= tolerance
    else:
        assert_same(actual, expected, tolerance)


def check_whole(path, folder, input_lists, tolerance):
    package = convert(path, folder)
    assert_passes_ruff(package)
    module = package.load()
    for inputs in input_lists:
        compare("output", run_module(module, inputs), run_onnxruntime(path, inputs), tolerance)


def with_outputs(path, names):
    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def nodes_of(path, *ops):
    return [node for node in onnx.load(path).graph.node if node.op_type in ops]


def cut_apart(path, inputs, cuts):
    """Gives the users of each value in `cuts` what ONNX Runtime computed for it, so that no error passes a cut.

    Returns that model, its inputs, and what ONNX Runtime computes for those values and for the outputs, by name.
    """
    cuts = list(dict.fromkeys(cuts))
    names = cuts + [output.name for output in onnx.load(path).graph.output]
    model = with_outputs(path, names)
    expected = dict(zip(names, run_onnxruntime(model, inputs), strict=True))
    for node in model.graph.node:
        node.input[:] = [f"{name}.given" if name in cuts else name for name in node.input]
    for name in cuts:
        dtype = helper.np_dtype_to_tensor_dtype(expected[name].dtype)
        model.graph.input.append(helper.make_tensor_value_info(f"{name}.given", dtype, expected[name].shape))
    return model, inputs + [expected[name] for name in cuts], expected


def run_in_pieces(path, folder, inputs, cuts):
    """What the converted model and ONNX Runtime compute between the cuts, by name."""
    model, given, expected = cut_apart(path, inputs, cuts)
    return dict(zip(expected, run_module(convert(model, folder).load(), given), strict=True)), expected


def compare_named(label, actual, expected, names, tolerance):
    compare(label, [actual[name] for name in names], [expected[name] for name in names], tolerance)


def quantized_values(path):
    return [node.input[0] for node in nodes_of(path, "DynamicQuantizeLinear", "DynamicQuantizeLSTM")]


def kokoro_spectrum(path):
    """The phase of this value is ill-conditioned: one ulp in the weights moves the waveform by half its norm."""
    (node,) = nodes_of(path, "STFT")
    return node.output[0]


def kokoro_angle(path):
    """The source's sines take thousands of radians, where one ulp is about 1e-3."""
    (node,) = [node for node in nodes_of(path, "Sin") if "m_source" in node.name]
    return node.input[0]


def test_minilm(tmp_path):
    check_whole(download(MINILM, "onnx/model.onnx"), tmp_path, minilm_inputs(), EXACT)


def test_quantized_minilm(tmp_path):
    path = download(MINILM, "onnx/model_quantized.onnx")
    actual, expected = run_in_pieces(path, tmp_path, minilm_inputs()[0], quantized_values(path))
    compare_named("layers", actual, expected, expected, EXACT)
    check_whole(path, tmp_path, minilm_inputs(), AFTER_FLIPS)


def test_dequantized_minilm_has_the_float_models_keys_and_trains(tmp_path):
    model = convert(download(MINILM, "onnx/model_quantized.onnx"), tmp_path, dequantize=True).load()
    assert (
        model.state_dict().keys() == convert(download(MINILM, "onnx/model.onnx"), tmp_path).load().state_dict().keys()
    )
    inputs = [torch.from_numpy(each) for each in minilm_inputs()[0]]
    optimizer, losses = torch.optim.AdamW(model.parameters(), 2e-5), []
    for _ in range(10):
        loss = 1 - torch.cosine_similarity(*model(*inputs)[:, 0], dim=0)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}")
    assert losses[-1] < losses[0] / 2
    assert all(each.grad is not None for each in model.parameters())


def test_quantized_kokoro_is_above_the_floor(tmp_path):
    assert recovery.below_floor(source_of(convert(download(KOKORO, "onnx/model_quantized.onnx"), tmp_path)), 3000) == []


def test_piper(tmp_path):
    path = download(PIPER, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    without_noise = np.array([0, 1, 0], np.float32)
    texts = [np.random.default_rng(length).integers(1, 130, (1, length)) for length in (31, 8)]
    check_whole(path, tmp_path, [[ids, np.array([ids.size]), without_noise] for ids in texts], EXACT)


def test_kokoro(tmp_path):
    path, inputs = download(KOKORO, "onnx/model.onnx"), kokoro_inputs()
    model, given, _ = cut_apart(path, inputs, [kokoro_angle(path), kokoro_spectrum(path)])
    check_whole(model, tmp_path, [given], EXACT)


def test_quantized_kokoro(tmp_path):
    path, inputs = download(KOKORO, "onnx/model_quantized.onnx"), kokoro_inputs()
    # These quantize their state at each step, where no cut can stop a flip.
    recurrent = [node.output[0] for node in nodes_of(path, "DynamicQuantizeLSTM")]
    cuts = [*quantized_values(path), *recurrent, kokoro_angle(path), kokoro_spectrum(path)]
    actual, expected = run_in_pieces(path, tmp_path, inputs, cuts)
    compare_named("recurrent layers", actual, expected, recurrent, AFTER_FLIPS)
    compare_named("other layers", actual, expected, [name for name in expected if name not in recurrent], EXACT)


@pytest.mark.parametrize("name", ["onnx/model.onnx", "onnx/model_quantized.onnx"])
def test_kokoro_converts_as_it_is(name, tmp_path):
    path, inputs = download(KOKORO, name), kokoro_inputs()
    package = convert(path, tmp_path)
    assert_passes_ruff(package)
    (actual,), (expected,) = run_module(package.load(), inputs), run_onnxruntime(path, inputs)
    # Durations are rounded to whole frames, which a flip in a quantized layer can change.
    print(f"samples: {actual.size}, expected {expected.size}")
    assert actual.size == pytest.approx(expected.size, rel=AFTER_FLIPS if "quantized" in name else 0)
    # The phase of a silent frame is rounding noise, so the samples cannot be compared. But it must not be 0 / 0.
    assert np.isfinite(actual).all()


@pytest.mark.parametrize(
    ("repository", "name"),
    [
        (MINILM, "onnx/model.onnx"),
        (MINILM, "onnx/model_quantized.onnx"),
        (PIPER, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    ],
)
def test_verify_accepts_it(repository, name, tmp_path):
    nnferry.export(path := download(repository, name), tmp_path / "package")
    assert verify(path, tmp_path / "package").same
