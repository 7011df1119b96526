"""Replaces a model's random operators by the fixed numbers of `draws`."""

import itertools

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from nnferry.judge import draws
from nnferry.judge.editing import Editor, all_graphs, all_nodes, attributes_of

_DRAWING = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
_OLDEST_OPSET = 9


def _may_drop(node: onnx.NodeProto) -> bool:
    return node.op_type == "Dropout" and len(node.input) > 2 and bool(node.input[2])


def is_random(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _DRAWING or _may_drop(node) for node in all_nodes(model))


def draws_in_order(model: onnx.ModelProto) -> bool:
    """Whether each random node runs just once, so that a result's draws can be matched with them by counting."""
    inner = itertools.islice(all_graphs(model.graph), 1, None)
    return not any(node.op_type in _DRAWING for graph in inner for node in graph.node)


class _Dealer:
    def __init__(self, model: onnx.ModelProto, counts_turns: bool) -> None:
        self.editor = Editor(model)
        self._turns = itertools.count(0, int(counts_turns))

    def _numbers(self, kind: draws.Kind, shape: str, turn: int) -> str:
        op = self.editor.op
        ones = op("ConstantOfShape", shape, value=numpy_helper.from_array(np.array([1], np.float32)))
        places = op("NonZero", op("Reshape", ones, np.array([-1], np.int64)))
        count = np.int64(draws.COUNT)
        wrapped = op("Sub", places, op("Mul", op("Div", places, count), count))
        return op("Reshape", op("Gather", draws.numbers(kind, turn), wrapped), op("Shape", ones))

    def _multinomial(self, logits: str, count: int) -> str:
        """The largest of the logits, each with Gumbel noise, has their distribution."""
        op = self.editor.op
        rows = op("Reshape", op("Cast", logits, to=TensorProto.FLOAT), np.array([0, 1, -1], np.int64))
        shape = op("Mul", op("Shape", rows), np.array([1, count, 1], np.int64))
        return op("ArgMax", op("Add", rows, self._numbers("gumbel", shape, next(self._turns))), axis=2, keepdims=0)

    def _dropout(self, node: onnx.NodeProto) -> None:
        op, x = self.editor.op, node.input[0]
        ratio = op("Cast", node.input[1] or np.float32(0.5), to=TensorProto.FLOAT)
        ratio = op("Mul", ratio, op("Cast", node.input[2], to=TensorProto.FLOAT))
        dropped = op("Less", self._numbers("uniform", op("Shape", x), 0), ratio)
        kept = op("Not", dropped, output=node.output[1] if len(node.output) > 1 else "")
        factor = op("Div", op("Cast", kept, to=TensorProto.FLOAT), op("Sub", np.float32(1), ratio))
        op("Mul", x, op("Cast", factor, to=self.editor.type_of(x) or TensorProto.FLOAT), output=node.output[0])

    def change(self, node: onnx.NodeProto) -> None:
        if _may_drop(node):
            return self._dropout(node)
        if node.op_type not in _DRAWING:
            return self.editor.add(node)
        op, given = self.editor.op, attributes_of(node)
        dtype = self.editor.type_of(*node.output, *node.input) or TensorProto.FLOAT
        if node.op_type == "Multinomial":
            result, dtype = self._multinomial(node.input[0], given.get("sample_size", 1)), TensorProto.INT32
        else:
            shape = op("Shape", node.input[0]) if node.input else self.editor.constant(np.int64(given["shape"]))
            result = self._numbers("normal" if "Normal" in node.op_type else "uniform", shape, next(self._turns))
        if node.op_type == "Bernoulli":
            result = op("Less", result, op("Cast", node.input[0], to=TensorProto.FLOAT))
        elif node.op_type != "Multinomial":
            offset = given.get("mean", given.get("low", 0))
            factor = given.get("scale", 1) if "Normal" in node.op_type else given.get("high", 1) - offset
            result = op("Add", op("Mul", result, np.float32(factor)), np.float32(offset))
        op("Cast", result, to=given.get("dtype", dtype), output=node.output[0])


def dealt(model: onnx.ModelProto, counts_turns: bool) -> onnx.ModelProto:
    """Without `counts_turns`, every node gets the same numbers. A model before opset 9 keeps its own."""
    dealer = _Dealer(model, counts_turns)
    return dealer.editor.rewrite(dealer.change) if dealer.editor.opset >= _OLDEST_OPSET else model
