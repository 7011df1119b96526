"""Real files from many producers, and small models that trip other converters. They are not part of the project."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_passes_ruff, assert_same, convert, floats, run_module, run_onnxruntime

import nnferry
from nnferry.verify import verify

MODELS = Path(os.environ.get("NNFERRY_TEST_MODELS", "unset"))
pytestmark = pytest.mark.skipif(not MODELS.is_dir(), reason="NNFERRY_TEST_MODELS is not set")
SHAPES = json.loads((MODELS / "onnx" / "input-shapes.json").read_text()) if MODELS.is_dir() else {}
TRAPS = sorted(MODELS.parent.glob("traps/*.onnxtxt")) if MODELS.is_dir() else []


def real_inputs(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in constants]


def seeded(declared, shape, seed):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    if declared.name == "sr":
        return np.array(16000)
    if dtype.kind == "f":
        return floats(*shape, seed=seed, dtype=dtype)
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


def inputs_of(name, model):
    inputs = [seeded(*pair, seed=1) for pair in zip(real_inputs(model), SHAPES[name], strict=True)]
    # These take pixels. On noise around zero, ONNX Runtime itself is over 1e-3 from the result in float64.
    return [(128 + 50 * each).clip(0, 255) for each in inputs] if name.startswith(("candy", "yunet")) else inputs


@pytest.mark.parametrize("name", SHAPES)
def test_real_model(name, tmp_path):
    path = MODELS / "onnx" / f"{name}.onnx"
    package = convert(path, tmp_path)
    inputs = inputs_of(name, onnx.load(path))
    assert_same(run_module(package.load(), inputs), run_onnxruntime(path, inputs), 1e-2 if "fp16" in name else 1e-3)
    assert_passes_ruff(package)


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_trap(path, tmp_path):
    model, module = onnx.parser.parse_model(path.read_text()), convert(path, tmp_path).load()
    for size in (6, 7):
        shapes = [[dim.dim_value or size for dim in each.type.tensor_type.shape.dim] for each in real_inputs(model)]
        inputs = [seeded(*pair, seed=size) for pair in zip(real_inputs(model), shapes, strict=True)]
        assert_same(run_module(module, inputs), run_onnxruntime(model, inputs))


VERIFIED = [*sorted(MODELS.glob("onnx/*.onnx")), *sorted(MODELS.parent.glob("zoo/onnx/*/*.onnx"))]


@pytest.mark.parametrize("path", VERIFIED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_verify_accepts_it(path, tmp_path):
    nnferry.export(path, tmp_path / "package")
    # Of its large images, one is enough.
    given = {"inputImage": floats(1, 3, 720, 720)} if path.stem.startswith("candy") else None
    report = verify(path, tmp_path / "package", given)
    assert report.same, str(report)
