"""Changes a copy of a model node by node, with operators that every opset has."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

_Message = TypeVar("_Message", onnx.ModelProto, onnx.NodeProto)
_serial = itertools.count()


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for node in itertools.chain(model.graph.node, *(function.node for function in model.functions)):
        yield node
        yield from (inner for top in subgraphs(node) for graph in all_graphs(top) for inner in graph.node)


def uses(node: onnx.NodeProto) -> list[str]:
    """With the names that its subgraphs use, some of which are their own."""
    names = list(node.input)
    for graph in subgraphs(node):
        names += [name for inner in graph.node for name in uses(inner)] + [each.name for each in graph.output]
    return [name for name in names if name]


def copy_of(message: _Message) -> _Message:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _element_types(model: onnx.ModelProto) -> dict[str, int]:
    with suppress(onnx.shape_inference.InferenceError, ValueError):
        model = onnx.shape_inference.infer_shapes(model)
    types: dict[str, int] = {}
    for graph in all_graphs(model.graph):
        types |= {
            each.name: each.type.tensor_type.elem_type for each in [*graph.input, *graph.value_info, *graph.output]
        }
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return types


class Editor:
    """`model` is the copy, with its functions expanded."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model: onnx.ModelProto = onnx.inliner.inline_local_functions(model) if model.functions else copy_of(model)
        self.opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
        if not self.opset:
            self.opset = 13
            self.model.opset_import.add(domain="", version=self.opset)
        self._types = _element_types(self.model)
        self._nodes: list[onnx.NodeProto] = []

    def type_of(self, *names: str) -> int:
        """Of values that share their element type. 0 if inference does not tell."""
        return max(self._types.get(name, 0) for name in names)

    def fresh(self) -> str:
        return f"nnferry_{next(_serial)}"

    def add(self, node: onnx.NodeProto) -> None:
        self._nodes.append(node)

    def op(self, op_type: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """An input that is not a name is a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.add(helper.make_node(op_type, names, [output or self.fresh()], **attributes))
        return str(self._nodes[-1].output[0])

    def constant(self, value: Any) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def rewrite(self, change: Callable[[onnx.NodeProto], None]) -> onnx.ModelProto:
        """`change` gets each node, and adds it or what replaces it."""
        self._rewrite(self.model.graph, change)
        return self.model

    def _rewrite(self, graph: onnx.GraphProto, change: Callable[[onnx.NodeProto], None]) -> None:
        outer, self._nodes = self._nodes, []
        for node in list(map(copy_of, graph.node)):
            for inner in subgraphs(node):
                self._rewrite(inner, change)
            change(node)
        del graph.node[:]
        graph.node.extend(self._nodes)
        self._nodes = outer
