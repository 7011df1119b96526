"""The graph tells who exported it, whatever an optimiser has written as the producer's name."""

import onnx
import pytest
import torch
import zoo
from support import check, convert, floats, parse, source_of, with_weights
from torch import nn


def without_annotations(model):
    graph = model.graph
    for each in (model, graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del each.metadata_props[:]


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["bert", "resnet50"])
def test_the_producers_name_changes_nothing(name, dynamo, tmp_path):
    zoo.export(zoo.build(name), tmp_path / "model.onnx", dynamo)
    model = onnx.load(tmp_path / "model.onnx")
    for change in (lambda model: None, without_annotations):
        change(model)
        model.producer_name = "pytorch"
        expected = convert(model, tmp_path)
        model.producer_name, model.graph.name = "onnx.quantize", "optimized"
        actual = convert(model, tmp_path)
        assert source_of(actual) == source_of(expected)
        assert list(actual.load().state_dict()) == list(expected.load().state_dict())


def test_names_alone_do_not_make_a_file_dynamos(tmp_path):
    """Only that exporter proves that two sizes of one name are equal."""
    model = parse("g (float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { c = Add(a, b) y = Mul(c, val_0) }")
    for index, node in enumerate(model.graph.node):
        node.name = f"node_{node.op_type}_{index}"
    check(with_weights(model, val_0=floats(2)), tmp_path, [floats(3, 2), floats(1, 2)])


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix_weight, self.mix_bias = nn.Parameter(torch.randn(6, 4)), nn.Parameter(torch.randn(6))

    def forward(self, x):
        return nn.functional.linear(x, self.mix_weight, self.mix_bias)


@pytest.mark.filterwarnings("ignore")
def test_a_transposed_weight_is_named_after_the_bias_beside_it(tmp_path):
    original = nn.Sequential(Packed(), nn.ReLU())
    torch.onnx.export(original, (torch.randn(2, 3, 4),), tmp_path / "model.onnx", dynamo=False)
    package = check(tmp_path / "model.onnx", tmp_path, [floats(2, 3, 4)])
    torch.testing.assert_close(package.load().state_dict(), original.state_dict())
