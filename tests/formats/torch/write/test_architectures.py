"""Whole networks from both of PyTorch's exporters. NNFERRY_FULL_SIZE=1 tests them at their real sizes."""

import os
from dataclasses import dataclass

import onnx
import pytest
import torch
import zoo
from support import (
    assert_is_formatted,
    assert_passes_ruff,
    assert_same,
    convert,
    run_module,
    run_onnxruntime,
    source_of,
)
from torch import nn

from nnferry.values import to_numpy

IS_FULL = os.environ.get("NNFERRY_FULL_SIZE") == "1"


@dataclass
class Converted:
    subject: zoo.Subject
    path: object
    package: object


def check_matches_at_other_sizes(each):
    module = each.package.load()
    for batch, length in [(1, 5), (3, 14)]:
        inputs = to_numpy(each.subject.inputs(batch, length, seed=batch))
        expected = run_onnxruntime(each.path, inputs)
        assert_same(run_module(module, inputs), expected, 1e-4)
    first, second = expected[0][:2]
    assert abs(first - second).max() > 1e-2 * abs(first).max(), "the output does not depend on the input"


def check_trains_every_weight(each):
    module = each.package.load().train()
    output = module(*each.subject.inputs(2, 6))
    (output * torch.randn_like(output)).sum().backward()
    assert [name for name, parameter in module.named_parameters() if parameter.grad is None] == []

    # Whatever is not a parameter must be a mask or a table of frequencies or indices.
    stored = sum(parameter.numel() for parameter in module.parameters())
    original = each.subject.module
    folded = sum(layer.weight.numel() for layer in original.modules() if isinstance(layer, nn.BatchNorm2d))
    assert stored >= sum(parameter.numel() for parameter in original.parameters()) - folded
    frequencies = [value for name, value in original.named_buffers() if name.endswith("inv_freq")]
    for parameter in module.parameters():
        assert parameter.min() > -50
        assert not any(torch.equal(parameter.flatten(), value) for value in frequencies)


def check_has_real_layers(each):
    def count(module, *kinds):
        return sum(type(layer).__name__ in kinds for layer in module.modules())

    module, original = each.package.load(), each.subject.module
    assert count(module, "Linear", "TransposedLinear") == count(original, "Linear", "Conv1D")
    for kind in ("Conv2d", "LayerNorm"):
        assert count(module, kind) == count(original, kind)
    assert count(module, "Embedding") == count(original, "Embedding")
    assert count(module, "LSTM") == count(original, "LSTM")


def check_has_original_names(each):
    module, original = each.package.load(), each.subject.module
    assert zoo.exported_parameters(original).items() - zoo.exported_parameters(module).items() == set()

    def tied(root):
        return dict(root.named_parameters(remove_duplicate=False)).keys() - dict(root.named_parameters()).keys()

    assert tied(module) == tied(original)


def check_follows_device_and_dtype(each):
    inputs = each.subject.inputs(2, 7)
    with torch.no_grad():
        expected = each.package.load()(*inputs)
        on_meta = each.package.load().to("meta")(*(x.to("meta") for x in inputs))
        wide = each.package.load().double()(*(x.double() if x.is_floating_point() else x for x in inputs))
    assert (on_meta.device.type, on_meta.shape) == ("meta", expected.shape)
    assert wide.dtype == torch.float64
    assert_same(wide.float().numpy(), expected.numpy(), 1e-4)


def check_source(each):
    assert_passes_ruff(each.package)
    assert_is_formatted(each.package)
    for read_from_tensor in (".item()", ".tolist()"):
        assert read_from_tensor not in source_of(each.package)


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", zoo.SUBJECTS)
def test_architecture(name, dynamo, tmp_path):
    subject, path = zoo.build(name, IS_FULL), tmp_path / "model.onnx"
    zoo.export(subject, path, dynamo)
    batch = onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0]
    assert batch.dim_param, "the exporter froze the batch size"
    each = Converted(subject, path, convert(path, tmp_path))
    check_matches_at_other_sizes(each)
    check_trains_every_weight(each)
    check_has_real_layers(each)
    check_has_original_names(each)
    check_follows_device_and_dtype(each)
    check_source(each)
