"""ONNX Runtime as an `onnx.backend`: on the CPU, with its graph optimisations off, for every element type."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper
from onnx.backend import base

from nnferry.judge import sessions
from nnferry.protos import fed_inputs

onnxruntime.set_default_logger_severity(4)


def _session(model: onnx.ModelProto) -> Any:
    try:
        return sessions.start(model, threads=1)
    except Exception as error:
        raise NotImplementedError(str(error)) from error


@functools.cache
def newest_opset() -> int:
    """The newest that it loads."""
    for opset in range(onnx.defs.onnx_opset_version(), 7, -1):
        text = f'<ir_version: 8, opset_import: ["": {opset}]> g (float x) => (float y) {{ y = Neg(x) }}'
        try:
            _session(onnx.parser.parse_model(text))
        except NotImplementedError:
            continue
        return opset
    return 7


def _is_foreign(declared: onnx.ValueInfoProto) -> bool:
    """Whether it is a tensor of a type that numpy lacks, and that ONNX Runtime's Python interface cannot pass."""
    return bool(declared.type.tensor_type.elem_type >= TensorProto.BFLOAT16)


def _to_array(value: Any) -> Any:
    if value.element_type() < TensorProto.BFLOAT16:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), size) if (size := value.tensor_size_in_bytes()) else b""
    return numpy_helper.to_array(TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data))


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._session = _session(model)
        self._inputs = fed_inputs(model)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        feeds = {each.name: value for each, value in zip(self._inputs, inputs, strict=True)}
        if any(map(_is_foreign, [*self._inputs, *self._model.graph.output])):
            return self._run_as_constants(list(feeds.items()))
        return tuple(self._session.run(None, feeds))

    def _run_as_constants(self, feeds: Sequence[tuple[str, Any]]) -> tuple[Any, ...]:
        if not all(each.type.HasField("tensor_type") for each in [*self._inputs, *self._model.graph.output]):
            raise NotImplementedError("ONNX Runtime's Python interface has no sequences or optionals of this type")
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in feeds)
        return tuple(map(_to_array, _session(model).run_with_ort_values(None, {})))


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
    """Raises NotImplementedError for a model that it does not load."""
    return PreparedModel(model)
