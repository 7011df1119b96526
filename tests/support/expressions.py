"""Writes a small graph as a Python expression: `lambda x: op.Relu(x @ floats(4, 3) + 0.5)`.

A float is a float32 constant, an int or a list of them an int64 one, and an array an initializer.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import floats


def _binary(name, is_reflected=False):
    return lambda a, b: getattr(op, name)(*((b, a) if is_reflected else (a, b)))


@dataclass(eq=False)
class Node:
    op: str
    inputs: tuple
    attributes: dict
    outputs: int


@dataclass(eq=False)
class Value:
    node: Node = None
    slot: int = 0

    __array_ufunc__ = None
    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", True)
    __pow__ = _binary("Pow")

    def permute(self, *order):
        return op.Transpose(self, perm=order)

    def reshape(self, *sizes):
        if any(isinstance(size, Value) for size in sizes):
            sizes = op.Concat(*(size if isinstance(size, Value) else [size] for size in sizes), axis=0)
        return op.Reshape(self, sizes)

    def size(self, axis):
        """As a list of one number."""
        return op.Gather(op.Shape(self), [axis])


class _Operators:
    def __getattr__(self, name):
        def call(*inputs, outputs=1, **attributes):
            node = Node(name, inputs, attributes, outputs)
            return Value(node) if outputs == 1 else [Value(node, slot) for slot in range(outputs)]

        return call


op = _Operators()


@dataclass
class Input:
    """A size that is a string is free."""

    dims: tuple
    dtype: type = np.float32

    def sample(self, seed, **sizes):
        shape = [sizes.get(dim, dim) for dim in self.dims]
        if np.issubdtype(self.dtype, np.floating):
            return floats(*shape, seed=seed, dtype=self.dtype) * self.dtype(2)
        return np.random.default_rng(seed).integers(0, 2, shape).astype(self.dtype)


def as_inputs(specs):
    return [spec if isinstance(spec, Input) else Input(spec) for spec in specs]


def model_of(function, inputs, opset=18):
    """The nodes are named like `Relu_3`."""
    arguments = [Value() for _ in inputs]
    names = {argument: f"x{i}" for i, argument in enumerate(arguments)}
    nodes, constants, outputs_of, serial = [], [], {}, itertools.count()

    def name_of(value):
        if value is None:
            return ""
        if not isinstance(value, Value):
            array = np.asarray(value, np.float32 if isinstance(value, float) else None)
            constants.append(numpy_helper.from_array(array, f"c{next(serial)}"))
            return constants[-1].name
        node = value.node
        if node is not None and node not in outputs_of:
            operands = [name_of(each) for each in node.inputs]
            outputs_of[node] = [f"v{next(serial)}" for _ in range(node.outputs)]
            label = f"{node.op}_{len(nodes)}"
            nodes.append(helper.make_node(node.op, operands, outputs_of[node], label, **node.attributes))
        return names[value] if node is None else outputs_of[node][value.slot]

    results = function(*arguments)
    results = [name_of(each) for each in (results if isinstance(results, tuple | list) else [results])]
    declared = [
        helper.make_tensor_value_info(names[argument], helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype)), each.dims)
        for argument, each in zip(arguments, as_inputs(inputs), strict=True)
    ]
    graph = helper.make_graph(nodes, "case", declared, [onnx.ValueInfoProto(name=name) for name in results], constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
