"""Takes the rounding out of a quantized model, to judge `--dequantize` by.

A level stays a level, but becomes a float that is not rounded. It saturates only where that is the work of an
activation which the quantizer dropped, by the rule in docs/quantized.md.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nnferry.judge.editing import Editor, all_graphs, all_nodes, attributes_of, subgraphs
from nnferry.text import words

_LEVEL_TYPES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
_MOVES = words(
    "Cast Concat DepthToSpace DequantizeLinear Expand Flatten Gather Identity MaxPool Pad "
    "QuantizeLinear Reshape Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze "
    "Div Mul Sub QLinearMul QLinearConcat"
)
_MIXED = {
    "Concat": slice(None),
    "Clip": slice(None),
    "Max": slice(None),
    "Min": slice(None),
    "Where": slice(1, 3),
    "Pad": slice(0, 3, 2),
}
"""With the inputs that must have one type."""
_UNARY = words("QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid QLinearSoftmax")


def _activation(name: str, low: float, high: float, scale: float) -> tuple[float, float] | None:
    """The bounds of what the range from `low` to `high` stands for."""
    named = re.fullmatch(r"(?:/.*)?/([A-Za-z]+)[^/]*_output_[^/]*", name)
    op = named[1] if named else ""
    start, length = np.round(4 * low) / 4, np.round(4 * (high - low)) / 4
    if abs(high - low - length) < 1e-6 * length <= 64e-6 and abs(start - low) <= 0.51 * scale:
        return start, start + length
    return None if low else (0, 6 if op == "Clip" and high < 6 else np.inf)


class _Unrounder(Editor):
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        super().__init__(model)
        self._folder = str(folder)
        self._stored = {each.name: each for graph in all_graphs(self.model.graph) for each in graph.initializer}
        self._makers = {name: node.op_type for node in all_nodes(self.model) for name in node.output}
        self._stored |= {
            node.output[0]: node.attribute[0].t
            for node in all_nodes(self.model)
            if node.op_type == "Constant" and node.attribute[0].HasField("t")
        }
        products = [
            node.input for node in all_nodes(self.model) if node.op_type == "Mul" and node.input[1] in self._stored
        ]
        self._nudged = {
            x
            for x, factor in products
            if not self._stored[factor].dims and self.value(factor) == np.float32(1 + 2**-22)
        }
        """What Paddle's reader prepares for a QuantizeLinear."""
        self._levels: set[str] = set()
        self._reals: dict[tuple[str, str, str], str] = {}
        """By levels, scale and zero point. Beside a mask, a step is so large that levels in float32 keep nothing."""
        self._raw = {each.name for each in self.model.graph.input} | set(self._stored)
        """What is only moved about or scaled since it came in."""
        for graph in all_graphs(self.model.graph):
            del graph.value_info[:]
        for node in all_nodes(self.model):
            for graph in subgraphs(node):
                self._carry_floats(node, graph)

    def _carry_floats(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> None:
        for info, name in zip(graph.output[::-1], node.output[::-1], strict=False):
            if info.type.tensor_type.elem_type in _LEVEL_TYPES:
                graph.node.append(helper.make_node("Cast", [info.name], [self.fresh()], to=TensorProto.FLOAT))
                info.name, info.type.tensor_type.elem_type = graph.node[-1].output[0], TensorProto.FLOAT
                self._levels.add(name)
        for info in graph.input:
            if info.type.tensor_type.elem_type in _LEVEL_TYPES:
                info.type.tensor_type.elem_type = TensorProto.FLOAT
                self._levels.add(info.name)

    def whole(self, levels: str, code: int) -> str:
        """Rounded and saturated as that type, but still floats."""
        limits = np.iinfo(helper.tensor_dtype_to_np_dtype(code))
        nearest = self.op("Floor", self.op("Add", levels, np.float32(0.5)))
        return self.op("Min", self.op("Max", nearest, np.float32(limits.min)), np.float32(limits.max))

    def value(self, name: str) -> Any:
        return numpy_helper.to_array(self._stored[name], self._folder) if name in self._stored else None

    def floats(self, name: str) -> str:
        return self.op("Cast", name, to=TensorProto.FLOAT)

    def spread(self, name: str, trailing: int) -> str:
        """A list for one axis, which has so many after it."""
        stored = self._stored.get(name)
        is_list = trailing > 0 and stored is not None and np.prod(stored.dims) > 1
        return self.op("Reshape", self.floats(name), np.array([-1, *[1] * trailing])) if is_list else self.floats(name)

    def real(self, levels: str, scale: str, zero: str, *, trailing: int = 0) -> str:
        if known := self._reals.get((levels, scale, zero)):
            return known
        steps = self.op("Sub", self.floats(levels), self.spread(zero, trailing)) if zero else self.floats(levels)
        return self.op("Mul", steps, self.spread(scale, trailing)) if scale else steps

    def give_levels(self, node: onnx.NodeProto, x: str, scale: str, zero: str) -> None:
        step, middle = self.value(scale), self.value(zero) if zero else np.uint8(0)
        is_bounded = self._makers.get(
            node.input[0] if node.op_type == "QuantizeLinear" else node.output[0], ""
        ).endswith(("Sigmoid", "Softmax", "Tanh"))
        if (
            not is_bounded
            and node.output[0] not in self._raw
            and step is not None
            and middle is not None
            and step.size == 1
            and middle.dtype.kind in "iu"
        ):
            ends = np.iinfo(middle.dtype).min, np.iinfo(middle.dtype).max
            low, high = ((end - middle.item()) * step.item() for end in ends)
            if bounds := _activation(node.output[0], low, high, step.item()):
                x = self.op("Min", self.op("Max", x, np.float32(bounds[0])), np.float32(bounds[1]))
        is_plain = step is None or step.size == 1
        # With several scales, a pair of operators is simply left out.
        steps = self.op("Div", x, self.floats(scale)) if is_plain else x
        self.op("Add", steps, self.floats(zero) if zero and is_plain else np.float32(0), output=node.output[0])
        self._levels.add(node.output[0])
        self._reals[node.output[0], scale, zero] = x

    def product(self, node: onnx.NodeProto, x: tuple[str, str, str], weight: tuple[str, str, str]) -> str:
        settings = attributes_of(node)
        if "Conv" not in node.op_type:
            turned = settings.get("transB", 0)
            a, b = self.real(*x), self.real(*weight, trailing=turned)
            a = self.op("Transpose", a) if settings.get("transA") else a
            return self.op("MatMul", a, self.op("Transpose", b) if turned else b)
        rank = len(self._stored[weight[0]].dims) if weight[0] in self._stored else 4
        return self.in_layout(
            settings, self.real(*x), lambda x: self.op("Conv", x, self.real(*weight, trailing=rank - 1), **settings)
        )

    def in_layout(self, settings: dict[str, Any], x: str, compute: Any) -> str:
        if not settings.pop("channels_last", 0):
            return str(compute(x))
        return self.op("Transpose", compute(self.op("Transpose", x, perm=[0, 3, 1, 2])), perm=[0, 2, 3, 1])

    def layer(self, node: onnx.NodeProto, given: list[str]) -> None:
        """QLinearConv, QLinearMatMul and QGemm."""
        is_gemm, settings = node.op_type == "QGemm", attributes_of(node)
        bias, scale, zero = given[6:9] if is_gemm else (given[8], *given[6:8])
        y = self.product(node, (given[0], given[1], given[2]), (given[3], given[4], given[5]))
        if bias:
            trailing = 0 if is_gemm or settings.get("channels_last") else len(self._stored[given[3]].dims) - 2
            real = self.op(
                "Mul", self.spread(bias, trailing), self.op("Mul", given[1], self.spread(given[4], trailing))
            )
            y = self.op("Add", y, real)
        y = self.op("Mul", y, np.float32(settings.get("alpha", 1)), output="" if scale else node.output[0])
        if scale:
            self.give_levels(node, y, scale, zero)

    def unary(self, node: onnx.NodeProto, given: list[str]) -> None:
        op, settings, x = node.op_type.removeprefix("QLinear"), attributes_of(node), self.real(*given[:3])
        if op == "Softmax":
            is_old = settings.get("opset", 13) < 13
            axis = settings.get("axis", 1 if is_old else -1)
            y = self.op("Softmax", self.op("Flatten", x, axis=axis) if is_old else x, axis=-1 if is_old else axis)
            factor = self.op("Mul", self.op("Floor", self.op("Reciprocal", given[3])), given[3])
            y = self.op("Mul", self.op("Reshape", y, self.op("Shape", x)), factor)
        else:
            y = self.in_layout(settings, x, lambda x: self.op(op, x, **settings))
        self.give_levels(node, y, given[3], given[4])

    def fused(self, node: onnx.NodeProto, given: list[str]) -> None:
        """Those that quantize inside, or take levels and give real numbers."""
        settings, domain = attributes_of(node), "com.microsoft"
        if node.op_type == "QAttention":
            x, weight = self.real(given[0], given[3], given[6]), self.real(given[1], given[4], given[7])
            op, inputs = "Attention", [x, weight, given[2], given[5], given[8]]
        elif node.op_type == "DynamicQuantizeLSTM":
            weights = []
            for levels, scale, zero in ((given[1], *given[8:10]), (given[2], *given[10:12])):
                shape = np.array([self._stored[levels].dims[0], 1, -1])
                real = self.real(levels, self.op("Reshape", scale, shape), self.op("Reshape", zero, shape))
                weights.append(self.op("Transpose", real, perm=[0, 2, 1]))
            op, inputs, domain = "LSTM", [given[0], *weights, *given[3:8]], ""
        else:
            is_dynamic = node.op_type == "DynamicQuantizeMatMul"
            x = given[0] if is_dynamic else self.real(given[0], given[2], given[4])
            weight = self.real(given[1], *(given[2:4] if is_dynamic else (given[3], given[5])))
            op, inputs, domain = (
                "Add",
                [self.op("MatMul", x, weight), given[4 if is_dynamic else 6] or self.constant(np.float32(0))],
                "",
            )
        self.add(helper.make_node(op, inputs, node.output, domain=domain, **settings))

    def change(self, node: onnx.NodeProto) -> None:
        op, given, result = node.op_type, [*node.input, *[""] * 12], node.output[0]
        if op in _MOVES and self._raw.issuperset(filter(None, node.input)):
            self._raw.update(node.output)
        if op == "QuantizeLinear":
            self.give_levels(node, self.floats(given[0]), given[1], given[2])
        elif op == "DequantizeLinear" and given[0] in self._levels:
            scale = self.value(given[1])
            real = self.real(*given[:3]) if scale is None or scale.size == 1 else given[0]
            self.op("Cast", real, to=self.type_of(result) or TensorProto.FLOAT, output=result)
        elif op == "DynamicQuantizeLinear":
            for name, value in zip(node.output, (given[0], np.float32(1), np.float32(0)), strict=False):
                self.op("Identity", value, output=name)
            self._levels.add(result)
        elif op in ("MatMulInteger", "ConvInteger"):
            self.op("Identity", self.product(node, (given[0], "", given[2]), (given[1], "", given[3])), output=result)
            self._levels.add(result)
        elif op in ("QLinearConv", "QLinearMatMul", "QGemm"):
            self.layer(node, given)
        elif op in _UNARY:
            self.unary(node, given)
        elif op in ("QLinearAdd", "QLinearMul"):
            y = self.op(op[7:], self.real(*given[:3]), self.real(*given[3:6]))
            self.give_levels(node, y, given[6], given[7])
        elif op == "QLinearConcat":
            parts = [self.real(*given[i : i + 3]) for i in range(2, len(node.input), 3)]
            self.give_levels(node, self.op("Concat", *parts, **attributes_of(node)), given[0], given[1])
        elif op == "QLinearWhere":
            y = self.op("Where", given[0], self.real(*given[1:4]), self.real(*given[4:7]))
            self.give_levels(node, y, given[7], given[8])
        elif op in ("QAttention", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
            self.fused(node, given)
        else:
            self.pass_on(node)

    def pass_on(self, node: onnx.NodeProto) -> None:
        op = node.op_type
        if op == "Floor" and "quant" in node.output[0].lower() and self._makers.get(node.input[0]) == "Div":
            # A bias that is quantized when the model runs.
            node.op_type = "Identity"
            self._levels.add(node.output[0])
        elif op == "Max" and node.output[0] in self._nudged:
            # Paddle's quantizers saturate one level early.
            node.op_type = "Identity"
            del node.input[1:]
        elif op == "Cast" and node.input[0] in self._levels and attributes_of(node)["to"] != TensorProto.FLOAT:
            if (code := self.type_of(node.input[0])) in _LEVEL_TYPES:
                node.input[0] = self.whole(node.input[0], code)
            elif attributes_of(node)["to"] == TensorProto.INT32:
                node.attribute[0].i = TensorProto.FLOAT
                self._levels.add(node.output[0])
        elif subgraphs(node):
            node.input[:] = [self.floats(each) if self.type_of(each) in _LEVEL_TYPES else each for each in node.input]
        elif op not in ("Shape", "Cast") and not self._levels.isdisjoint(node.input):
            for slot in range(len(node.input))[slice(None) if op == "Add" else _MIXED.get(op, slice(0))]:
                node.input[slot] = node.input[slot] and self.floats(node.input[slot])
            self._levels.update(node.output)
        self.add(node)

    def run(self) -> onnx.ModelProto:
        integers = {each.name: self.type_of(each.name) for each in self.model.graph.output}

        def change(node: onnx.NodeProto) -> None:
            self.change(node)
            last = self._nodes[-1]
            for slot, name in enumerate(last.output):
                if name in self._levels and integers.get(name) in _LEVEL_TYPES:
                    last.output[slot] = self.fresh()
                    self.op("Cast", self.whole(last.output[slot], integers[name]), to=integers[name], output=name)

        return self.rewrite(change)


def unrounded(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """`folder` is where the model's external data is."""
    return _Unrounder(model, folder).run()
