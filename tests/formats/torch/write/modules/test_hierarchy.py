"""The classes, names and layout of the generated code. `test_architectures.py` has those of well-known networks."""

import ast
import keyword
import os
import pickle
import random
import warnings

import numpy as np
import onnx
import pytest
import torch
import torchvision
import zoo
from onnx import helper
from support import (
    assert_is_formatted,
    assert_passes_ruff,
    assert_same,
    check,
    convert,
    floats,
    parse,
    run_module,
    run_onnxruntime,
    source_of,
    with_weights,
    without_names,
)
from torch import nn

import nnferry

IS_FULL = os.environ.get("NNFERRY_FULL_SIZE") == "1"
X = [floats(2, 4)]


def exported(module, folder, *inputs, dynamo=False):
    """`module` gets seeded weights, no two of them equal."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(0.3 * torch.randn(parameter.shape, generator=generator))
    path = folder / "source.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), tuple(map(torch.from_numpy, inputs)), path, dynamo=dynamo, verbose=False)
    return onnx.load(path)


def without_scopes(model):
    """As PyTorch exported it before version 1.13: only the weights have names."""
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
    return model


def shapes(module):
    return {key: tuple(tensor.shape) for key, tensor in module.state_dict().items()}


def classes(package):
    return [each.name for each in ast.parse(source_of(package)).body if isinstance(each, ast.ClassDef)]


class Residual(nn.Module):
    def __init__(self, width, slope=0.1):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, width), nn.Linear(width, 4)
        self.slope = slope

    def forward(self, x):
        return x + self.down(nn.functional.leaky_relu(self.up(self.norm(x)), self.slope))


class Stack(nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.stem, self.layers, self.head = nn.Linear(4, 4), nn.ModuleList(blocks), nn.Linear(4, 3)

    def forward(self, x):
        x = self.stem(x)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class CalledTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.between = Residual(6), nn.Linear(4, 4)

    def forward(self, x):
        return self.block(self.between(self.block(x)))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleDict({"left": Residual(5), "right": nn.Sequential(nn.Linear(4, 4), nn.Tanh())})
        self.scale = nn.Parameter(torch.ones(4))
        self.register_buffer("shift", torch.arange(4.0) + 0.5)

    def forward(self, x):
        return self.heads["left"](x) * self.scale + self.heads["right"](x + self.shift)


class Activated(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(depth))
        self.norms = nn.ModuleList(nn.LayerNorm(4) for _ in range(depth))

    def forward(self, x):
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(x + torch.tanh(layer(x)))
        return x


def perceptron():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))


MODULES = {
    "stack": lambda: Stack([Residual(6), Residual(7), Residual(6, 0.2)]),
    "called twice": CalledTwice,
    "branches": Branches,
    "sequential": perceptron,
    "two lists": lambda: Activated(3),
}


@pytest.mark.parametrize("form", ["torchscript", "dynamo", "no scopes"])
@pytest.mark.parametrize("name", MODULES)
def test_state_dict_is_the_originals(name, form, tmp_path):
    original = MODULES[name]()
    model = exported(original, tmp_path, *X, dynamo=form == "dynamo")
    package = check(without_scopes(model) if form == "no scopes" else model, tmp_path, X)
    assert shapes(package.load()) == shapes(original) == shapes(nnferry.convert(model))

    # So a checkpoint of the original loads, with no other file.
    with torch.no_grad():
        for parameter in original.parameters():
            parameter.mul_(0.5)
    fresh = package.Model().eval()
    fresh.load_state_dict(original.state_dict())
    assert_same(run_module(fresh, X), run_module(original, X))
    assert_is_formatted(package)


@pytest.mark.parametrize("rename", [lambda model: model, without_scopes, without_names])
@pytest.mark.parametrize("make", [lambda depth: Stack([Residual(6) for _ in range(depth)]), Activated])
def test_code_does_not_grow_with_depth(make, rename, tmp_path):
    sources = [source_of(check(rename(exported(make(depth), tmp_path, *X)), tmp_path, X)) for depth in (4, 9)]
    assert sources[0].count("\n") == sources[1].count("\n")
    assert "range(9)" in sources[1]


@pytest.mark.parametrize("dynamo", [False, True] if IS_FULL else [False])
@pytest.mark.parametrize("name", ["vit", "bert", "llama"])
def test_a_transformers_code_does_not_grow_with_depth(name, dynamo, tmp_path, monkeypatch):
    lengths, path = [], tmp_path / "model.onnx"
    for depth in (3, 5):
        monkeypatch.setitem(zoo.NARROW, "num_hidden_layers", depth)
        subject = zoo.build(name)
        zoo.export(subject, path, dynamo)
        inputs = [each.numpy() for each in subject.inputs(2, 5)]
        packages = [check(model, tmp_path, inputs, tolerance=1e-4) for model in (path, without_names(onnx.load(path)))]
        assert all(f"range({depth})" in source_of(package) for package in packages)
        lengths.append([source_of(package).count("\n") for package in packages])
    assert lengths[0] == lengths[1]


def test_dense_layers_share_a_class(tmp_path):
    image = floats(1, 3, 32, 32)
    original = torchvision.models.DenseNet(2, (5,), 4, num_classes=3)
    package = check(exported(original, tmp_path, image), tmp_path, [image], tolerance=1e-4)
    assert classes(package) == ["Denselayer", "Denseblock", "Features", "Model"]


def test_what_differs_is_an_argument(tmp_path):
    package = check(exported(MODULES["stack"](), tmp_path, *X, dynamo=True), tmp_path, X)
    assert classes(package) == ["Residual", "Model"]
    assert "Residual(6), Residual(7), Residual(6, negative_slope=0.2)" in source_of(package)


def test_activations_return_to_their_sequential(tmp_path):
    original = nn.Sequential(perceptron(), nn.Sequential(nn.Linear(2, 2), nn.Sigmoid()))
    module = check(without_scopes(exported(original, tmp_path, *X)), tmp_path, X).load()
    kinds = [[type(layer).__name__ for layer in part] for part in module]
    assert kinds == [["Linear", "ReLU", "Identity", "Linear", "Tanh", "Linear"], ["Linear", "Sigmoid"]]


@pytest.mark.parametrize("dynamo", [False, True])
def test_tied_weights_are_tied_again(dynamo, tmp_path):
    original = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    original[1].weight = original[0].weight
    tokens = np.array([[1, 8, 3]])
    module = check(exported(original, tmp_path, tokens, dynamo=dynamo), tmp_path, [tokens]).load()
    assert module[1].weight is module[0].weight


def test_a_table_that_differs_in_its_last_element_is_not_tied(tmp_path):
    model = parse("g (int64[n] i) => (y) { e = Gather (table, i)  y = MatMul (e, head) }")
    head = floats(900, 4).T.copy()
    head[-1, -1] += 1
    module = check(with_weights(model, table=floats(900, 4), head=head), tmp_path, [np.array([899, 2])]).load()
    assert len(list(module.parameters())) == 2


def test_equal_fresh_tensors_stay_separate_parameters(tmp_path):
    original, path = Stack([Residual(6), Residual(6)]).eval(), tmp_path / "fresh.onnx"
    torch.onnx.export(original, (torch.zeros(2, 4),), path, dynamo=False)
    module = check(path, tmp_path, X).load()
    assert dict(module.named_parameters()).keys() == dict(original.named_parameters()).keys()


def test_equal_folded_biases_stay_separate(tmp_path):
    original = nn.Sequential(
        *(layer for _ in range(3) for layer in (nn.Conv2d(2, 2, 1, bias=False), nn.BatchNorm2d(2)))
    )
    path, image = tmp_path / "fresh.onnx", floats(1, 2, 3, 3)
    torch.onnx.export(original.eval(), (torch.from_numpy(image),), path, dynamo=False)
    names = [name for name, _ in check(path, tmp_path, [image]).load().named_parameters()]
    assert names == [f"{index}.{name}" for index in (0, 2, 4) for name in ("weight", "bias")]


def test_flat_is_one_class(tmp_path):
    model = exported(MODULES["stack"](), tmp_path, *X)
    package = convert(model, tmp_path, flat=True)
    assert classes(package) == ["Model"]
    assert "layers_0_up.weight" in package.load().state_dict()
    assert_same(run_module(package.load(), X), run_onnxruntime(model, X))


def test_forward_tells_inputs_and_outputs(tmp_path):
    model = parse('g (float[batch, 4] "in/put", int64[] n) => (y, z) { y = Relu ("in/put")  z = NonZero (y) }')
    lines = [line.strip() for line in convert(model, tmp_path).Model.forward.__doc__.strip().splitlines()]
    assert lines[2:] == ["Args:", "in_put: float32[batch, 4]", "n: int64", "", "Returns:", *lines[-2:]]
    assert lines[-2:] == ["y: float32[batch, 4]", "z: int64[2, ?]"]


def test_nested_buffers_of_a_graph_module_pickle():
    model = parse("g (float[4] x) => (y) { y = DequantizeLinear (q, x) }")
    model.graph.initializer.append(helper.make_tensor("a.b.weight", onnx.TensorProto.FLOAT8E4M3FN, [5, 4], range(20)))
    model.graph.node[0].input[0] = "a.b.weight"
    module = nnferry.convert(model)
    assert list(module.state_dict()) == ["a.b.weight"]
    assert_same(run_module(pickle.loads(pickle.dumps(module)), [floats(4)]), run_module(module, [floats(4)]))


AWKWARD = [*keyword.kwlist[:8], "self", "forward", "training", "weight", "_modules", "__x", "Model", "ops", "nn", "F"]
AWKWARD += ["append", "x", "torch", "range", "load", "layer", "Tensor", "007", "99999999999", "é", '"""', "a b"]


class RandomGraph:
    """Blocks of random nodes, repeated under random scopes. The scopes and keys need not make sense."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.weights, self.values, self.keys = [], {}, ["x"], []
        self.style = self.random.choice(["torchscript", "dynamo", "keys", "none"])

    def name(self, choose):
        return choose.choice(AWKWARD if choose.random() < 0.2 else ["a", "b", "conv", "layers", "0", "1", "2"])

    def weight(self, scope, last, *shape):
        same = [key for key, value in self.weights.items() if value.shape == shape and value.dtype == np.float32]
        if same and self.random.random() < 0.06:
            return self.random.choice(same)
        key = ".".join([*scope, last])
        if self.style == "none" or key in self.weights or key == "x":
            key = f"onnx::Weight_{len(self.weights)}"
        self.weights[key] = 0.4 * floats(*shape, seed=len(self.weights))
        return key

    def constant(self, value):
        name = f"onnx::Constant_{len(self.weights)}"
        self.weights[name] = value
        return name

    def add(self, scope, op, *inputs, **attributes):
        number = len(self.nodes)
        name = "/".join(["", *scope, f"{op}_{number}"]) if self.style == "torchscript" else f"node_{number}"
        self.nodes.append(helper.make_node(op, inputs, [str(number + 1000)], name, **attributes))
        if self.style == "dynamo":
            paths = [".".join(scope[:length]) for length in range(len(scope) + 1)]
            kinds = [f"m.{part}" for part in ["Root", *scope, op]]
            entries = {"name_scopes": repr([*paths, name]), "class_hierarchy": repr(kinds)}
            helper.set_metadata_props(self.nodes[-1], {f"pkg.torch.onnx.{key}": v for key, v in entries.items()})
        return self.nodes[-1].output[0]

    def body(self, scope, x, inputs=""):
        matrix = self.weight(scope, "weight", 4, 4)
        outputs = "go, out" if inputs else "out"
        text = f"g ({inputs}) => ({outputs}) {{ {'go = Identity (on)' if inputs else ''} out = MatMul (a, w) }}"
        graph = onnx.parser.parse_graph(text)
        graph.node[-1].input[:] = ["carried" if inputs else x, matrix]
        return graph

    def step(self, scope, choose):
        x = self.values[-1]
        other = self.values[-min(len(self.values), choose.choice([1, 2, 2, 3, 5]))]
        other = self.random.choice(self.values) if self.random.random() < 0.08 else other
        own = [*scope, self.name(choose)]
        match choose.randrange(11):
            case 0 | 1 | 2:
                return self.add(own, "Gemm", x, self.weight(own, "weight", 4, 4), self.weight(own, "bias", 4), transB=1)
            case 3:
                return self.add(own, choose.choice(["Tanh", "Relu", "Sigmoid", "Softmax"]), x)
            case 4 | 5:
                return self.add(scope, choose.choice(["Add", "Sub", "Max"]), x, other)
            case 6:
                return self.add(scope, "Mul", x, self.weight(scope, self.name(choose), 4))
            case 7:
                factor = np.float32(self.random.choice([-0.5, 0.5, 0.75]))
                return self.add(scope, choose.choice(["Mul", "Add"]), x, self.constant(factor))
            case 8:
                ones = self.add(scope, "ConstantOfShape", self.add(scope, "Shape", other))
                return self.add(scope, "Add", self.add(scope, "Cos", ones), x)
            case 9:
                is_positive = self.add(
                    scope, "Greater", self.add(scope, "ReduceSum", "x"), self.constant(np.float32(0))
                )
                return self.add(
                    scope, "If", is_positive, then_branch=self.body(own, x), else_branch=self.body(own, other)
                )
        body = self.body(own, x, "int64 i, bool on, float[n, 4] carried")
        return self.add(scope, "Loop", self.constant(np.int64(2)), self.constant(np.array(True)), x, body=body)

    def block(self, scope, seed):
        choose = random.Random(seed)
        for _ in range(choose.randint(1, 4)):
            kind, inner, inner_seed = choose.random(), [*scope, self.name(choose)], choose.random()
            if kind < 0.55 or len(scope) > 2:
                self.values.append(self.step(scope, choose))
            elif kind < 0.75:
                self.block(inner, inner_seed)
            else:
                for index in range(choose.randint(1, 4)):
                    self.block([*inner, str(index)], inner_seed)

    def model(self):
        for _ in range(3):
            self.block([], self.random.random())
        outputs = {self.values[-1]: None, self.random.choice(self.values[1:]): None}
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 4])],
            [onnx.ValueInfoProto(name=name) for name in outputs],
        )
        opsets = [helper.make_opsetid("", 21)]
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets, producer_name="pytorch")
        return with_weights(model, **self.weights)


@pytest.mark.parametrize("batch", range(20 if IS_FULL else 2))
def test_any_scopes_and_keys_give_the_same_results(batch, tmp_path):
    packages = []
    for seed in range(50 * batch, 50 * (batch + 1)):
        print("seed", seed)
        model = RandomGraph(seed).model()
        packages.append(check(model, tmp_path, X, [-floats(2, 4)[:1]], tolerance=1e-4))
        graph_module = nnferry.convert(model)
        assert shapes(graph_module) == shapes(packages[-1].load())
        results = graph_module(torch.from_numpy(X[0]))
        first = results[0] if isinstance(results, list) else results
        assert_same(first.detach().numpy(), run_module(packages[-1].load(), X)[0])
    assert_passes_ruff(*packages)
    assert_is_formatted(*packages)
