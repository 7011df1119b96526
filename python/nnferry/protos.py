"""What the backends and the cases share of ONNX's models and values. It needs no PyTorch."""

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper

from nnferry.errors import Error


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The graph's inputs, less those that are initializers."""
    constants = {tensor.name for tensor in model.graph.initializer}
    constants |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return [each for each in model.graph.input if each.name not in constants]


def type_of(value: Any, name: str) -> onnx.TypeProto:
    """That of an array, a `TensorProto` or a list. A sequence's elements get no shape."""
    if value is None or (isinstance(value, list) and not value):
        raise Error(f"{name!r} is empty, so its type has to be given")
    if isinstance(value, list):
        item = type_of(value[0], name)
        if item.HasField("tensor_type"):
            item.tensor_type.ClearField("shape")
        return helper.make_sequence_type_proto(item)
    if isinstance(value, onnx.TensorProto):
        return helper.make_tensor_type_proto(value.data_type, value.dims)
    array = np.asarray(value)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def as_strings(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """With `str` objects as its elements."""
    texts = [text.decode() if isinstance(text, bytes) else str(text) for text in array.flat]
    return np.array(texts, dtype=object).reshape(array.shape)
