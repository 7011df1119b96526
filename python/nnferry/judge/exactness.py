"""Keeps ONNX Runtime from the kernels that do not compute what the operator's definition says."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from nnferry.judge.editing import Editor, all_nodes


@dataclass(frozen=True)
class _Product:
    """The positions of an integer product's factors, each with that of its zero point."""

    factors: tuple[tuple[int, int], ...]
    result_zero: int | None = None


_PRODUCTS = {
    "MatMulInteger": _Product(((0, 2), (1, 3))),
    "ConvInteger": _Product(((0, 2), (1, 3))),
    "QLinearMatMul": _Product(((0, 2), (3, 5)), 7),
    "QLinearConv": _Product(((0, 2), (3, 5)), 7),
    "QGemm": _Product(((0, 2), (3, 5)), 8),
    "MatMulIntegerToFloat": _Product(((0, 4), (1, 5))),
    "DynamicQuantizeMatMul": _Product(((1, 3),)),
    "QAttention": _Product(((0, 6), (1, 7))),
    "DynamicQuantizeLSTM": _Product(((1, 9), (2, 11))),
}
_TRANSFORMS = {"DFT": (0,), "STFT": (0, 2)}
"""With the positions of their real operands."""


def _shifted(editor: Editor, name: str, to: int, output: str = "") -> str:
    """From int8 to uint8 or back, with the same distance from the type's lowest number."""
    wide = editor.op("Cast", name, to=TensorProto.INT32)
    moved = editor.op("Add", wide, np.int32(128 if to == TensorProto.UINT8 else -128))
    return editor.op("Cast", moved, to=to, output=output)


def _in_uint8(editor: Editor, node: onnx.NodeProto, product: _Product) -> None:
    """With AVX2 but no VNNI, the kernels for int8 add pairs of products in 16 bits, and saturate."""
    given = [*node.input, *[""] * 12]
    for slot, zero in product.factors:
        if editor.type_of(given[slot], given[zero]) == TensorProto.INT8:
            node.input.extend([""] * (zero + 1 - len(node.input)))
            node.input[slot] = _shifted(editor, given[slot], TensorProto.UINT8)
            shifted_zero = given[zero] and _shifted(editor, given[zero], TensorProto.UINT8)
            node.input[zero] = shifted_zero or editor.constant(np.uint8(128))
    result_zero = product.result_zero
    if result_zero is None or editor.type_of(given[result_zero]) != TensorProto.INT8:
        return editor.add(node)
    node.input[result_zero] = _shifted(editor, given[result_zero], TensorProto.UINT8)
    result, node.output[0] = node.output[0], editor.fresh()
    editor.add(node)
    _shifted(editor, node.output[0], TensorProto.INT8, result)


def _in_float64(editor: Editor, node: onnx.NodeProto) -> None:
    """In float32, the error of a transform grows with its length, unless that is a power of two."""
    signal, result = node.input[0], node.output[0]
    for slot, name in enumerate(node.input):
        if name and slot in _TRANSFORMS[node.op_type]:
            node.input[slot] = editor.op("Cast", name, to=TensorProto.DOUBLE)
    node.output[0] = editor.fresh()
    editor.add(node)
    editor.op("CastLike", node.output[0], signal, output=result)


def made_exact(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that means the same, and that ONNX Runtime computes alike on every CPU."""
    if {*_PRODUCTS, *_TRANSFORMS, "MatMulNBits"}.isdisjoint(node.op_type for node in all_nodes(model)):
        return model
    editor = Editor(model)

    def change(node: onnx.NodeProto) -> None:
        if node.op_type in _PRODUCTS:
            return _in_uint8(editor, node, _PRODUCTS[node.op_type])
        if node.op_type in _TRANSFORMS:
            return _in_float64(editor, node)
        for attribute in node.attribute if node.op_type == "MatMulNBits" else ():
            if attribute.name == "accuracy_level":
                attribute.i = 0  # It only allows the activations to be rounded.
        editor.add(node)

    return editor.rewrite(change)
