"""The benchmark's models. Each is made once, and kept in a folder."""

import warnings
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


def chain(folder: Path, count: int) -> Path:
    """`count` nodes, in residual blocks that have weights of their own and read their input's shape."""
    path = folder / f"chain_{count}.onnx"
    if path.exists():
        return path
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
    first, last = (helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["batch", 8]) for i in (0, blocks))
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path
