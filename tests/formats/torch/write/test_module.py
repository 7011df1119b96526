"""What the generated module is like: its parameters, its layers, its names and its use of memory."""

import ast
import keyword
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from support import (
    assert_passes_ruff,
    assert_same,
    check,
    convert,
    floats,
    ints,
    parse,
    run_module,
    source_of,
    with_weights,
)
from torch import nn
from torch.overrides import TorchFunctionMode

X = [floats(2, 4)]
MASK = np.triu(np.full((2, 4), -1e9, np.float32), 1)


def stored(package):
    with safetensors.safe_open(Path(package.__file__).with_name("weights.safetensors"), "pt") as file:
        return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


@pytest.mark.parametrize(
    ("nodes", "constant", "is_weight"),
    [
        ("y = Add (x, c)", floats(4), True),
        ("y = Mul (x, c)", np.ones(4, np.float32), True),
        ("y = Add (x, c)", np.zeros(4, np.float32), True),
        ("y = PRelu (x, c)", floats(1), True),
        ("t = Transpose (c) y = MatMul (x, t)", floats(3, 4), True),
        ("t = Cast <to = 1> (c) y = MatMul (x, t)", floats(4, 3, dtype=np.float16), True),
        ("t = MatMul (x, c) y = ArgMax (t)", floats(4, 3), True),
        ("y = Mul (x, c)", floats(), False),
        ("y = Add (x, c)", MASK, False),
        ("y = Mul (x, c)", np.tri(2, 4, dtype=np.float32), False),
        ("y = Less (x, c)", floats(4), False),
        ("s = Shape (x) p = Cast <to = 1> (s) a = Mul (p, c) y = Cos (a)", floats(3, 2), False),
    ],
)
@pytest.mark.parametrize("place", ["initializer", "node"])
def test_weights_are_told_from_constants(nodes, constant, is_weight, place, tmp_path):
    model = parse(f"g (float[n, 4] x) => (y) {{ {nodes} }}")
    if place == "node":
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(constant))
        )
    else:
        with_weights(model, c=constant)
    module = check(model, tmp_path, X).load()
    assert [parameter.numel() for parameter in module.parameters()] == [constant.size] * is_weight


def test_weights_inside_branches_and_functions_are_stored_once(tmp_path):
    function = """<domain: "test", opset_import: ["": 21]>
        Scale (v) => (r) { w = Constant <value = float[4] {1.1, 2.3, 3.7, 5.2}> ()  r = Mul (v, w) }"""
    graph = """g (float[n, 4] x, bool c) => (y) {
        y = If (c) <then_branch = a () => (p) <float[4] b = {4.1, 2.2, 1.3, 7.4}> { p = Add (x, b) },
                    else_branch = e () => (q) { t = test.Scale (x)  q = test.Scale (t) }> }"""
    package = check(parse(graph, functions=function), tmp_path, [*X, np.array(True)], [*X, np.array(False)])
    assert len(list(package.load().parameters())) == len(stored(package)) == 2


def test_tied_weights_stay_tied(tmp_path):
    model = parse("g (int64[n] ids) => (y) { e = Gather (table, ids)  t = Transpose (table)  y = MatMul (e, t) }")
    package = check(with_weights(model, table=floats(9, 4)), tmp_path, [ints(1, -2, 8)])
    assert len(stored(package)) == 1
    for module in (package.load(), package.load().double(), package.load("meta"), package.Model()):
        assert [type(layer) for layer in module.children()] == [nn.Embedding, nn.Linear]
        assert module.embedding.weight is module.linear.weight


def test_a_weight_used_in_two_layouts_is_stored_once(tmp_path):
    model = parse("g (float[n, 4] x) => (y) { h = MatMul (x, w)  y = Gemm <transB = 1> (h, w) }")
    assert len(stored(check(with_weights(model, w=floats(4, 3)), tmp_path, X))) == 1


@pytest.mark.parametrize(
    ("producer", "name", "shape"),
    [("pytorch", "fc.weight", (4, 1)), ("pytorch", "onnx::MatMul_7", (1, 4)), ("tf2onnx", "fc.weight", (1, 4))],
)
def test_layout_of_a_linear_layer(producer, name, shape, tmp_path):
    model = parse(f'g (float[n, 4] x) => (y) {{ t = MatMul (x, "{name}")  y = Add ("fc.bias", t) }}')
    model.producer_name = producer
    package = check(with_weights(model, **{name: floats(4, 1), "fc.bias": floats(1)}), tmp_path, X)
    assert {key: value.shape for key, value in package.load().named_parameters()} == {
        "fc.weight": shape,
        "fc.bias": (1,),
    }


def test_running_statistics_are_buffers(tmp_path):
    model = parse("g (float[n, 4] x) => (y) { y = BatchNormalization (x, scale, bias, mean, variance) }")
    with_weights(model, scale=floats(4), bias=floats(4, seed=1), mean=floats(4, seed=2), variance=abs(floats(4)))
    (norm,) = check(model, tmp_path, X).load().children()
    assert isinstance(norm, nn.BatchNorm1d)
    assert [name for name, _ in norm.named_parameters()] == ["weight", "bias"]


def test_a_model_without_floats_follows_device_and_dtype(tmp_path):
    package = check(parse("g (int64[n] x) => (y) { t = Cast <to = 1> (x)  y = Sqrt (t) }"), tmp_path, [ints(1, 4)])
    assert package.load().double()(torch.tensor([1, 4])).dtype == torch.float64


def test_load_draws_no_random_numbers_and_imports_no_converter(tmp_path):
    package = convert(with_weights(parse("g (float[n, 4] x) => (y) { y = MatMul (x, w) }"), w=floats(4, 3)), tmp_path)
    folder = Path(package.__file__).parent
    script = f"""
import sys, torch, {folder.name} as package
state = torch.get_rng_state()
model = package.load()
assert torch.equal(state, torch.get_rng_state()) and not model.training
assert not {{"onnx", "nnferry"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=folder.parent, check=True)


def test_dead_tensors_are_freed(tmp_path):
    steps = "\n".join(
        f"a{i} = Relu (v{i})  b{i} = Tanh (a{i})  c{i} = Mul (a{i}, b{i})  v{i + 1} = Add (c{i}, b{i})"
        for i in range(30)
    )
    module = convert(parse(f"g (float[n, 4] v0) => (v30) {{ {steps} }}"), tmp_path).load()
    made, alive = [], []

    class Census(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            made.append(weakref.ref(result))
            alive.append(sum(each() is not None for each in made))
            return result

    x = torch.ones(2, 4)
    with torch.no_grad(), Census():
        module(x)
    assert len(made) == 120
    assert max(alive) <= 4


AWKWARD = [*keyword.kwlist, *dir(nn.Module()), "self", "torch", "ops", "x", "dtype", "a.b", "0", '"""', "\n", "ﬁ", "fi"]


@given(
    st.lists(st.one_of(st.sampled_from(AWKWARD), st.text(min_size=1)), min_size=5, max_size=5, unique=True), st.text()
)
def test_names_and_strings_from_a_model_stay_text(tmp_path, names, text):
    x, w, label, hidden, dim = names
    nodes = [
        helper.make_node("Add", [x, w], [hidden], name=text),
        helper.make_node("Shape", [hidden], [dim]),
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in (hidden, label, dim)]
    graph = helper.make_graph(nodes, text, [helper.make_tensor_value_info(x, 1, [dim, 4])], outputs, doc_string=text)
    strings = np.array([text], object)
    package = convert(with_weights(helper.make_model(graph), **{w: floats(4), label: strings}), tmp_path)
    assert_same(run_module(package.load(), X), [X[0] + floats(4), strings, ints(2, 4)])
    assert source_of(package).isascii()
    assert [type(each) for each in ast.parse(source_of(package)).body[-3:]] == [ast.ClassDef, *[ast.FunctionDef] * 2]


def test_every_attribute_of_a_module_is_avoided(tmp_path):
    # transformers adds smart_apply to the class, once another test has built one of its models.
    names = [name for name in dir(nn.Module()) if not name.startswith("_") and name != "smart_apply"]
    steps = " ".join(f'v{i + 1} = Add (v{i}, "{name}")' for i, name in enumerate(names))
    model = parse(f"g (float[n, 4] v0) => (v{len(names)}) {{ {steps} }}")
    package = check(with_weights(model, **{name: floats(4, seed=i) for i, name in enumerate(names)}), tmp_path, X)
    assert not set(names) & set(stored(package))
    assert_passes_ruff(package)
