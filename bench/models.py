"""The benchmark's models. Each is made once, and kept in a folder."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnx import helper, numpy_helper


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.bert(input_ids)[0]
        return hidden


def bert_base(folder: Path) -> Path:
    """At opset 14, which both peers take. The exporter transposes three quarters of its weights."""
    path = folder / "bert_base.onnx"
    if not path.exists():
        torch.manual_seed(0)
        model = Encoder().eval()
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for parameter in model.parameters():  # The exporter would merge identical tensors.
                parameter.add_(0.01 * torch.randn_like(parameter))
            tokens = torch.ones(2, 16, dtype=torch.int64)
            axes = {"input_ids": {0: "batch", 1: "sequence"}}
            partial = path.with_suffix(".partial")
            torch.onnx.export(
                model, (tokens,), partial, input_names=["input_ids"], dynamic_axes=axes, dynamo=False, opset_version=14
            )
            partial.rename(path)
    return path


def _saved(path: Path, make: Callable[[], onnx.GraphProto]) -> Path:
    if not path.exists():
        onnx.save(helper.make_model(make(), ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


def _rows(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 8])


def chain(folder: Path, count: int) -> Path:
    """`count` nodes, in residual blocks that have weights of their own and read their input's shape."""

    def make() -> onnx.GraphProto:
        random = np.random.default_rng(0)
        nodes, weights = [], []
        blocks = count // 8
        for i in range(blocks):
            for name, shape in ((f"w{i}", (8, 8)), (f"b{i}", (8,))):
                weights.append(numpy_helper.from_array(random.standard_normal(shape, dtype=np.float32), name))
            nodes += [
                helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"product{i}"]),
                helper.make_node("Add", [f"product{i}", f"b{i}"], [f"linear{i}"]),
                helper.make_node("Tanh", [f"linear{i}"], [f"active{i}"]),
                helper.make_node("Transpose", [f"active{i}"], [f"turned{i}"], perm=[1, 0]),
                helper.make_node("Shape", [f"x{i}"], [f"shape{i}"]),
                helper.make_node("Reshape", [f"turned{i}", f"shape{i}"], [f"mixed{i}"]),
                helper.make_node("Add", [f"mixed{i}", f"x{i}"], [f"sum{i}"]),
                helper.make_node("Sigmoid", [f"sum{i}"], [f"x{i + 1}"]),
            ]
        return helper.make_graph(nodes, "chain", [_rows("x0")], [_rows(f"x{blocks}")], weights)

    return _saved(folder / f"chain_{count}.onnx", make)


def _matrices(names: Iterable[str]) -> list[onnx.TensorProto]:
    random = np.random.default_rng(0)
    return [numpy_helper.from_array(random.standard_normal((8, 8), dtype=np.float32), name) for name in names]


def branches(folder: Path, count: int) -> Path:
    """`count` layers side by side, each in a module of its own, whose results are joined."""

    def make() -> onnx.GraphProto:
        nodes = [
            helper.make_node("MatMul", ["x", f"heads.{i}.w"], [f"y{i}"], f"/heads.{i}/MatMul") for i in range(count)
        ]
        nodes.append(helper.make_node("Concat", [f"y{i}" for i in range(count)], ["y"], "/Concat", axis=0))
        weights = _matrices(f"heads.{i}.w" for i in range(count))
        return helper.make_graph(nodes, "branches", [_rows("x")], [_rows("y")], weights)

    return _saved(folder / f"branches_{count}.onnx", make)


def conditions(folder: Path, count: int) -> Path:
    """`count` Ifs, each of which takes the result of the one before."""

    def branch(op: str, i: int) -> onnx.GraphProto:
        return helper.make_graph([helper.make_node(op, [f"x{i}"], [f"{op}{i}"])], op, [], [_rows(f"{op}{i}")])

    def make() -> onnx.GraphProto:
        nodes = [
            helper.make_node("If", ["flag"], [f"x{i + 1}"], then_branch=branch("Relu", i), else_branch=branch("Neg", i))
            for i in range(count)
        ]
        flag = helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, [])
        return helper.make_graph(nodes, "conditions", [_rows("x0"), flag], [_rows(f"x{count}")])

    return _saved(folder / f"conditions_{count}.onnx", make)


def outputs(folder: Path, count: int) -> Path:
    """A chain of `count` layers, each of which is an output."""

    def make() -> onnx.GraphProto:
        nodes = []
        for i in range(count):
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"product{i}"]))
            nodes.append(helper.make_node("Tanh", [f"product{i}"], [f"x{i + 1}"]))
        results = [_rows(f"x{i + 1}") for i in range(count)]
        return helper.make_graph(nodes, "outputs", [_rows("x0")], results, _matrices(f"w{i}" for i in range(count)))

    return _saved(folder / f"outputs_{count}.onnx", make)
