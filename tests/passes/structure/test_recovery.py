"""The modules that come back from files without names, against those that the networks were written with."""

import ast
import re
import warnings

import numpy as np
import onnx
import published
import pytest
import recovery
import torch
import torchvision
import transformers
import zoo
from support import check, convert, floats, parse, source_of, with_weights, without_names
from torch import nn

import nnferry

IMAGE = (torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)),)
TOKENS = (torch.arange(1, 11).reshape(2, 5),)


def nameless(network, inputs, folder):
    """The package of the network's export without names. It is checked against the network."""
    recovery.mark_weights(network.eval())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, inputs, folder / "source.onnx", dynamo=False)
    package = convert(without_names(onnx.load(folder / "source.onnx")), folder)
    with torch.no_grad():
        expected = network(*inputs)
        torch.testing.assert_close(package.load()(*inputs), expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
    return package


def classes(package):
    """Each class, and whether it has a `forward`."""
    found = (each for each in ast.parse(source_of(package)).body if isinstance(each, ast.ClassDef))
    return {each.name: "def forward" in ast.unparse(each) for each in found}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet18", {"BasicBlock"}),
        ("mobilenet_v2", {"InvertedResidual"}),
        ("mobilenet_v3_small", {"InvertedResidual", "SqueezeExcite"}),
        ("regnet_y_400mf", {"Bottleneck", "SqueezeExcite"}),
        ("squeezenet1_1", {"Fire"}),
    ],
)
def test_blocks_come_back(name, expected, tmp_path):
    network = torchvision.models.get_model(name)
    package = nameless(network, IMAGE, tmp_path)
    score = recovery.score(network, package.load())
    assert score.found >= 0.8 * score.blocks > 0
    assert score.true >= 0.85 * score.classes
    assert expected <= set(classes(package))


@pytest.mark.parametrize("name", ["gpt2", "llama", "vit"])
def test_the_first_layer_has_the_class_of_the_others(name, tmp_path):
    subject = zoo.SUBJECTS[name](False)
    model = nameless(subject.module, subject.inputs(2, 9), tmp_path).load()
    layers = [type(each) for each in model.modules() if type(each).__name__.endswith("Layer")]
    assert len(layers) > 1
    assert len(set(layers)) == 1


def test_a_shared_layer_is_one_module_in_a_loop(tmp_path):
    config = transformers.AlbertConfig(vocab_size=100, embedding_size=16, **zoo.NARROW | {"num_hidden_layers": 4})
    network = zoo.FirstOutput(transformers.AlbertModel(config, add_pooling_layer=False), "input_ids")
    package = nameless(network, TOKENS, tmp_path)
    assert all(classes(package).values())
    assert "for _ in range(4):" in source_of(package)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.between = nn.Conv2d(3, 8, 3, 2), nn.Conv2d(8, 8, 1, 2)
        self.block = torchvision.models.resnet.BasicBlock(8, 8, norm_layer=lambda _: nn.Identity())

    def forward(self, x):
        return self.block(self.between(self.block(self.stem(x))))


def test_a_block_that_is_called_twice_keeps_its_class(tmp_path):
    network = Twice()
    package = nameless(network, IMAGE, tmp_path)
    assert classes(package)["BasicBlock"]
    assert len(list(package.load().parameters())) == len(list(network.parameters()))


def residual(x, y, first, second):
    return f"""{y}a = Conv<pads=[1, 1, 1, 1]>({x}, {first})
        {y}b = Relu({y}a)
        {y}c = Conv<pads=[1, 1, 1, 1]>({y}b, {second})
        {y}d = Add({y}c, {x})
        {y} = Relu({y}d)"""


def test_blocks_keep_their_class_inside_an_if(tmp_path):
    sides = [
        f"g{i} () => (float[1, 4, 5, 5] t{i}) {{ {residual('x', f's{i}', f'w{4 * i}', f'w{4 * i + 1}')}"
        f" {residual(f's{i}', f't{i}', f'w{4 * i + 2}', f'w{4 * i + 3}')} }}"
        for i in range(2)
    ]
    graph = f"g (float[1, 4, 5, 5] x, bool c) => (y) {{ y = If<then_branch={sides[0]}, else_branch={sides[1]}>(c) }}"
    model = with_weights(parse(graph), **{f"w{i}": floats(4, 4, 3, 3, seed=i) for i in range(8)})
    x = floats(1, 4, 5, 5)
    package = check(model, tmp_path, [x, np.array(True)], [x, np.array(False)])
    assert classes(package)["BasicBlock"]
    assert source_of(package).count("nn.Conv2d(") == 2


@pytest.mark.parametrize(
    ("nodes", "expected", "absent"),
    [
        ("a = Conv(x, w) y = Add(a, b)", "nn.Conv2d(4, 4, 3)", "Parameter"),
        ("a = Conv(x, w) y = Clip(a, zero, six)", "relu6", "clamp"),
        ("y = Slice(x, last, lowest, last, last)", "x.flip(", "slice_axes"),
    ],
)
def test_layers_are_whole(nodes, expected, absent, tmp_path):
    constants = "<float zero = {0}, float six = {6}, int64[1] last = {-1}, int64[1] lowest = {-9223372036854775807}>"
    model = parse(f"g (float[1, 4, n, m] x) => (y) {constants} {{ {nodes} }}")
    source = source_of(
        check(with_weights(model, w=floats(4, 4, 3, 3), b=floats(4, 1, 1)), tmp_path, [floats(1, 4, 5, 6)])
    )
    assert expected in source
    assert absent not in source


def test_keys_come_back_from_under_an_optimisers_marks(tmp_path):
    model = parse("g (float[1, 4, 5, 5] x) => (y) { a = Conv(x, w0) b = Relu(a) y = Conv(b, w1) }")
    names = ["ConvBnFusion_W_stage.0.weight_10", "ConvBnFusion_W_head.weight"]
    for node, name in zip(model.graph.node[::2], names, strict=True):
        node.input[1] = name
    with_weights(model, **{name: floats(4, 4, 1, 1, seed=len(name)) for name in names})
    assert list(check(model, tmp_path, [floats(1, 4, 5, 5)]).load().state_dict()) == ["stage.0.weight", "head.weight"]


@published.each_model
def test_published_files_are_above_the_floor(path, tmp_path):
    source = source_of(convert(path, tmp_path, **published.sizes_of(path)))
    nodes = sum(nnferry.inspect(path)["operators"].values())
    assert recovery.below_floor(source, nodes) == []
    assert not re.search(r"\b(x_\d\d+|[uvw]) = ", source)
