"""The two judges of a sweep. Each runs in a child process, since either may crash or hang."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from nnferry.cases.comparing import difference, plain, tolerances
from nnferry.cases.worker import Lost, Worker, describe
from nnferry.errors import Error
from nnferry.judge.disturbing import disturbed, fresh_noise
from nnferry.judge.noise import nudged
from nnferry.protos import fed_inputs

Run = Callable[[list[Any]], Any]
Prepare = Callable[[onnx.ModelProto], Run]
Verdict = list[list[Any]] | str
"""The outputs of each data set, or why there are none."""

_TRIALS = 4
_STEP = 2.0**-21
"""The sums in a drawn graph are short."""


def verdict_of(judge: Worker) -> Any:
    """On its last job. If its process died or hung, that is the reason why there is no answer."""
    try:
        return judge.result()
    except Lost as lost:
        return str(lost)


def _has_type(value: Any, declared: onnx.TypeProto) -> bool:
    if declared.HasField("optional_type"):
        return value is None or _has_type(value, declared.optional_type.elem_type)
    if declared.HasField("sequence_type"):
        return isinstance(value, list) and all(_has_type(item, declared.sequence_type.elem_type) for item in value)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
    return isinstance(value, np.ndarray) and value.dtype == dtype


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except Exception as error:  # noqa: BLE001
        return describe(error)


def _judge(prepare: Prepare, prepare_for_graph: Prepare | None = None) -> Callable[..., Any]:
    def answer(message: bytes, data_sets: list[list[Any]], is_graph: bool = False) -> Any:
        """A `Verdict`. For a graph, each data set has its outputs or the reason why it has none."""
        model = onnx.ModelProto.FromString(message)
        if isinstance(run := _attempt(prepare_for_graph if is_graph and prepare_for_graph else prepare, model), str):
            return run

        def outputs_for(inputs: list[Any]) -> Any:
            outputs = plain(run(inputs))
            for value, declared in zip(outputs, model.graph.output, strict=True):
                if not _has_type(value, declared.type):
                    return f"{declared.name} does not have the type that the operator gives it"
            return outputs

        answers = [_attempt(outputs_for, inputs) for inputs in data_sets]
        return answers if is_graph else next((each for each in answers if isinstance(each, str)), answers)

    return answer


def onnxruntime() -> Callable[..., Any]:
    try:
        from nnferry.cases import runtime_backend
    except ModuleNotFoundError as error:
        raise Error(f"a sweep needs ONNX Runtime: pip install onnxruntime ({error})") from None

    def prepare_steady(model: onnx.ModelProto) -> Run:
        """A graph can magnify rounding beyond any tolerance. Such a data set has no one answer."""
        exact, rough = (runtime_backend.prepare(each).run for each in (model, disturbed(model, _STEP)))

        def run(inputs: list[Any]) -> Any:
            outputs, random = list(exact(inputs)), np.random.default_rng(0)
            limits = {name: limit / 2 for name, limit in tolerances(model, [inputs], [outputs]).items()}
            for _ in range(_TRIALS):
                others = [*(nudged(each, random) for each in inputs), *fresh_noise(random).values()]
                if found := difference(rough(others), outputs, **limits):
                    raise ArithmeticError(f"rounding decides it: with other roundings, {found}")
            return outputs

        return run

    return _judge(lambda model: runtime_backend.prepare(model).run, prepare_steady)


def reference() -> Callable[..., Any]:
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
