"""Published TFLite models against LiteRT."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT, assert_is_formatted, assert_passes_ruff, convert, real_models, run_command, source_of
from tflite_files import Judge, Streamed, assert_agree, check_file, noise

import nnferry
from nnferry.verify import verify

EXACT = [
    "dtln_1_while",
    "dtln_quant_2",
    "kaz_keypoint",
    "mp_face_full_sparse",
    "mp_face_landmark",
    "mp_face_short",
    "mp_hair",
    "mp_hand_lite",
    "mp_selfie",
    "mp_two_signatures",
    "tflm_hello_int8",
    "tflm_lstm",
    "tflm_lstm_int8",
    "tflm_micro_speech",
    "tiny_ad_dynrange",
    "tiny_resnet",
]
ROUNDING = ["arm_dscnn_int16", "coral_mnv1_uint8", "coral_traffic_ssd", "lyra_encoder", "tiny_resnet_int8", "yamnet"]
"""In these, a level that falls the other way spreads. `verify` judges them operator by operator."""
SILENT = ["mww_okay_nabu", "tflm_keyword_svdf"]
"""On noise, their outputs never change."""


def published(name):
    return next(real_models("..", "zoo", "tflite", name).glob("*.tflite"))


@pytest.mark.parametrize("name", EXACT + SILENT)
def test_model(name, tmp_path):
    path, options = published(name), {"signature": "model_one"} if "signatures" in name else {}
    package = check_file(path, noise(Judge(path.read_bytes()), 3), tmp_path, tolerance=1e-4, **options)
    assert_passes_ruff(package)
    assert_is_formatted(package)


@pytest.mark.parametrize("suffix", ["", ".onnx"])
@pytest.mark.parametrize("name", ROUNDING)
def test_model_that_rounds(name, suffix, tmp_path):
    path, out = published(name), tmp_path / f"out{suffix}"
    nnferry.export(path, out)
    judge = Judge(path.read_bytes())
    values = dict(zip((each["name"] for each in judge.inputs), noise(judge, 1)[0], strict=True))
    report = verify(path, out, values)
    assert report.same, report.verdict()


@pytest.mark.parametrize("target", ["torch", "onnx"])
@pytest.mark.parametrize("name", SILENT)
def test_inner_values_of_a_stream(name, target, tmp_path):
    judge = Judge(published(name).read_bytes(), keeps_all=True)
    tensors = {
        each["index"]: each["name"] or f"tensor_{each['index']}" for each in judge.interpreter.get_tensor_details()
    }
    layers = [op for op in judge.interpreter._get_ops_details() if op["op_name"] in ("SVDF", "DEPTHWISE_CONV_2D")]
    inner = layers[0]["outputs"][0]
    run = Streamed(published(name), target, tmp_path, outputs=[tensors[inner]])
    for inputs in noise(judge, 12):
        judge(inputs)
        assert_agree(run(inputs, 1), [expected := judge.interpreter.get_tensor(inner)], steps=1)
    assert len(np.unique(expected)) > 1


@pytest.mark.parametrize("name", ["tiny_resnet_int8", "tiny_ad_dynrange", "mww_okay_nabu", "yamnet"])
def test_dequantized_models_have_only_float_weights(name, tmp_path):
    model = convert(published(name), tmp_path, dequantize=True).load()
    assert {each.dtype for each in model.parameters()} == {torch.float32}
    assert sum(each.numel() for each in model.parameters()) > published(name).stat().st_size / 4


@pytest.mark.parametrize("name", ["tiny_resnet_int8", "tiny_ad_dynrange"])
def test_dequantized_models_verify(name, tmp_path):
    nnferry.export(published(name), tmp_path / "out", dequantize=True)
    assert verify(published(name), tmp_path / "out").same


def test_labels_and_normalisation_are_kept(tmp_path):
    metadata = json.loads(run_command("inspect", published("yamnet"), "--json").stdout)["metadata"]
    assert [value.split("\n")[0] for key, value in metadata.items() if key.endswith(".labels")] == ["Speech"]
    assert "Speech, ... (521 lines)" in run_command("inspect", published("yamnet")).stdout
    assert convert(published("coral_mnv1_uint8"), tmp_path).METADATA["input.mean"] == "127.5"


def test_blazeface_is_short(tmp_path):
    source = source_of(convert(published("mp_face_short"), tmp_path))
    assert source.count("\n") < 125
    assert re.findall(r"^class (\w+)", source, re.MULTILINE) == ["SeparableConv", "Head", "Backbone", "Model"]
    assert "SeparableConv(28, 32, stride=2)" in source


def test_the_example_finds_a_face_and_trains(tmp_path):
    command = [sys.executable, ROOT / "examples" / "find_face.py", published("mp_face_short"), tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    before, after = map(float, re.search(r"from (\S+) to (\S+)$", done.stdout).groups())
    assert after < before
