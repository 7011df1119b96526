"""Pack, Unpack and DequantizePacked. ONNX Runtime lacks them, so ONNX's reference evaluator is the judge."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from support import Case, assert_passes_ruff, convert, run_module

import nnferry


def check_exactly(case, folder, form="inputs"):
    model, inputs = case.model(form)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, {f"in{i}": value for i, value in enumerate(inputs)})
    package = convert(model, folder)
    np.testing.assert_array_equal(run_module(package.load(), inputs)[0], expected, strict=True)
    return expected, package


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "layout",
    [
        {"bits": 1},
        {"bits": 5, "axis": 0},
        {"bits": 8, "axis": -2},
        {"radix": 3, "group_size": 5},
        {"radix": 3, "group_size": 39},
        {"radix": 255, "group_size": 7, "axis": 1},
    ],
    ids=str,
)
def test_pack_and_unpack(layout, word, tmp_path):
    x = np.random.default_rng(0).integers(0, layout.get("radix") or 2 ** layout["bits"], (3, 9, 41), np.uint8)
    packed, _ = check_exactly(Case("Pack", [x], {**layout, "output_type": word}, opset=29), tmp_path, "free")
    count = np.array(x.shape[layout.get("axis", -1)])
    for form in ("inputs", "constants"):
        check_exactly(Case("Unpack", [packed, count], layout, opset=29), tmp_path, form)


def test_every_gguf_format(tmp_path):
    packages = []
    for name, kind in GGUF_FORMATS.items():
        elements, size = GGUF_BLOCK_SIZES[kind]
        count = 4096 // elements if elements == 256 else 1024
        x = np.random.default_rng(size).integers(0, 256, count * size, np.uint8)
        for blocks in (x, x[:size]):
            attributes = {"format": name, "shape": [len(blocks) // size, elements]}
            packages.append(check_exactly(Case("DequantizePacked", [blocks], attributes, opset=29), tmp_path)[1])
    assert_passes_ruff(*packages)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Pack", {"bits": 9}),
        ("Pack", {"radix": 3}),
        ("Pack", {"radix": 3, "group_size": 40}),
        ("DequantizePacked", {"format": "gguf:q9_9", "shape": [32]}),
        ("DequantizePacked", {"format": "gguf:q4_0", "shape": [31]}),
        ("DequantizePacked", {"format": "gguf:q4_0", "shape": [64]}),
    ],
)
def test_malformed_nodes_are_refused(op, attributes, tmp_path):
    with pytest.raises(nnferry.Refusal):
        convert(Case(op, [np.zeros(18, np.uint8)], attributes, opset=29).model()[0], tmp_path)
