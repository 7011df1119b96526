"""Whole Paddle models, as ONNX and as PyTorch, against Paddle. NNFERRY_FULL_SIZE=1 adds the costly ones."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from paddle_judge import check_model
from paddle_zoo import IS_FULL, MODELS
from support import ROOT, assert_passes_ruff, real_models

import nnferry

CHOSEN = [model for model in MODELS if model.is_quick or IS_FULL]
TOLERANCE = 1e-3
SIZE_OPERATORS = {"Shape", "ConstantOfShape", "Range", "Identity"}


def lowest_opset_from_11(model, folder):
    try:
        nnferry.export(model.folder, folder / "probe.onnx", opset=11)
    except nnferry.Refusal as refusal:
        return int(re.search(r"the lowest opset that would work is (\d+)", str(refusal))[1])
    return 11


@pytest.mark.parametrize("model", CHOSEN, ids=str)
def test_model(model, tmp_path):
    answers = model.answers(CHOSEN)
    first, second = (outputs[0].ravel() for outputs in answers)
    assert np.abs(first - np.resize(second, first.size)).max() > 10 * TOLERANCE * np.abs(first).max()
    assert lowest_opset_from_11(model, tmp_path) == model.opset
    opsets = model.opset, 17
    assert_passes_ruff(
        check_model(model.folder, model.feeds, answers, tmp_path, opsets, TOLERANCE, inputs=model.inputs)
    )


@pytest.mark.parametrize("model", [each for each in CHOSEN if each.name in ("LeNet", "ppocr_v2_cls")], ids=str)
def test_fixed_sizes_leave_no_arithmetic_on_them(model, tmp_path):
    model.answers(CHOSEN)
    nnferry.export(model.folder, tmp_path / "fixed.onnx", inputs={"x": model.feeds[0][0].shape})
    assert not SIZE_OPERATORS & {node.op_type for node in onnx.load(tmp_path / "fixed.onnx").graph.node}


def test_ocr_example(tmp_path):
    models = [real_models("paddle", name) for name in ("ppocr_v3_det", "ppocr_v2_rec_en")]
    command = [sys.executable, ROOT / "examples" / "paddle_ocr.py", *models, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Converted without Paddle" in result.stdout
