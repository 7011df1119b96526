"""The two judges of a sweep. Each runs in a child process, since either may crash or hang."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from nnferry.cases.comparing import plain
from nnferry.cases.worker import describe
from nnferry.errors import Error
from nnferry.protos import fed_inputs

Run = Callable[[list[Any]], Any]
Verdict = list[list[Any]] | str
"""The outputs of each data set, or why there are none."""


def _has_type(value: Any, declared: onnx.TypeProto) -> bool:
    if declared.HasField("optional_type"):
        return value is None or _has_type(value, declared.optional_type.elem_type)
    if declared.HasField("sequence_type"):
        return isinstance(value, list) and all(_has_type(item, declared.sequence_type.elem_type) for item in value)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
    return isinstance(value, np.ndarray) and value.dtype == dtype


def _judge(prepare: Callable[[onnx.ModelProto], Run]) -> Callable[[bytes, list[list[Any]]], Verdict]:
    def answer(message: bytes, data_sets: list[list[Any]]) -> Verdict:
        try:
            model = onnx.ModelProto.FromString(message)
            run = prepare(model)
            answers = [plain(run(inputs)) for inputs in data_sets]
            for outputs in answers:
                for value, declared in zip(outputs, model.graph.output, strict=True):
                    if not _has_type(value, declared.type):
                        return f"{declared.name} does not have the type that the operator gives it"
        except Exception as error:  # noqa: BLE001
            return describe(error)
        return answers

    return answer


def onnxruntime() -> Callable[..., Verdict]:
    try:
        from nnferry.cases import runtime_backend
    except ModuleNotFoundError as error:
        raise Error(f"a sweep needs ONNX Runtime: pip install onnxruntime ({error})") from None
    return _judge(lambda model: runtime_backend.prepare(model).run)


def reference() -> Callable[..., Verdict]:
    from onnx.reference import ReferenceEvaluator

    def prepare(model: onnx.ModelProto) -> Run:
        evaluator = ReferenceEvaluator(model)
        names = [each.name for each in fed_inputs(model)]

        def run(inputs: list[Any]) -> Any:
            outputs: Any = evaluator.run(None, dict(zip(names, inputs, strict=True)))
            # Its Optional puts the value in a list, though its other operators take the value itself.
            return outputs[0] if model.graph.node[0].op_type == "Optional" else outputs

        return run

    return _judge(prepare)
