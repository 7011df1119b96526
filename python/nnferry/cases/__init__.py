"""Test cases for single operators, in the form of ONNX's backend test. Using them needs the `onnx` package."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from nnferry import _native
from nnferry.errors import Error

if TYPE_CHECKING:
    import onnx
    from onnx.backend.test.case.test_case import TestCase

__all__ = ["InvalidCase", "collect_testcases", "expect", "forget_testcases"]

_expected: dict[str, tuple[str, TestCase]] = {}
"""By name, the cases that `expect` has made, each with its operator."""


class InvalidCase(Error, ValueError):
    """The arguments of `expect` make no case."""


def _declare(
    names: Iterable[str], values: Sequence[Any], types: Sequence[onnx.TypeProto | None] | None, what: str
) -> list[onnx.ValueInfoProto]:
    from onnx import helper

    from nnferry.protos import type_of

    present = list(dict.fromkeys(filter(None, names)))
    types = [None] * len(values) if types is None else types
    if len(present) != len(values):
        raise InvalidCase(f"the node has {len(present)} {what}s, but {len(values)} are given")
    if len(types) != len(values):
        raise InvalidCase(f"there are {len(types)} types for {len(values)} {what}s")
    try:
        return [
            helper.make_value_info(name, type_of(value, name) if given is None else given)
            for name, value, given in zip(present, values, types, strict=True)
        ]
    except Error as error:
        raise InvalidCase(str(error)) from None


def _decode(messages: list[bytes], infos: Iterable[onnx.ValueInfoProto]) -> list[Any]:
    from onnx import OptionalProto, SequenceProto, TensorProto, numpy_helper

    def decode(message: bytes, declared: onnx.TypeProto) -> Any:
        if declared.HasField("sequence_type"):
            return numpy_helper.to_list(SequenceProto.FromString(message))
        if declared.HasField("optional_type"):
            return numpy_helper.to_optional(OptionalProto.FromString(message))
        return numpy_helper.to_array(TensorProto.FromString(message))

    return [decode(message, info.type) for message, info in zip(messages, infos, strict=True)]


def _test_case(case: _native.cases.Case) -> TestCase:
    from onnx import ModelProto
    from onnx.backend.test.case.test_case import TestCase

    model = ModelProto.FromString(case.model)
    graph = model.graph
    data_sets = [(_decode(inputs, graph.input), _decode(outputs, graph.output)) for inputs, outputs in case.data_sets]
    return TestCase(case.name, case.name, None, None, model, data_sets, "node", case.rtol, case.atol)


def expect(
    node_op: onnx.NodeProto,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    name: str,
    *,
    rtol: float = 1e-3,
    atol: float = 1e-7,
    input_type_protos: Sequence[onnx.TypeProto | None] | None = None,
    output_type_protos: Sequence[onnx.TypeProto | None] | None = None,
    opset_imports: Sequence[onnx.OperatorSetIdProto] | None = None,
    **model_fields: Any,
) -> list[TestCase]:
    """Makes a case of one node, and one more for each function body of its operator.

    It returns them, and `collect_testcases` lists them from then on.

    Args:
        inputs: A value for each input that is not omitted: an array, a `TensorProto`, a list, or `None`.
        outputs: The answers, likewise.
        input_type_protos: Types in place of the values' own. An optional and an empty sequence need one.
        opset_imports: Without them, the version that last changed the operator.
        model_fields: Go to `onnx.helper.make_model`. Without `ir_version`, that follows from the opsets.

    Raises:
        InvalidCase: The name is taken, or the node does not fit its operator or its values. It is a `ValueError`.
    """
    from onnx import helper

    declared_inputs = _declare(node_op.input, inputs, input_type_protos, "input")
    declared_outputs = _declare(node_op.output, outputs, output_type_protos, "output")
    graph = helper.make_graph([node_op], name, declared_inputs, declared_outputs)
    model = helper.make_model(graph, **{"ir_version": 0, "opset_imports": opset_imports or [], **model_fields})
    try:
        family = [_test_case(case) for case in _native.cases.family_of(model.SerializeToString())]
    except Error as error:
        raise InvalidCase(str(error)) from None
    for case in family:
        if case.name in _expected:
            raise InvalidCase(f"there already is a case named {case.name}")
        case.data_sets, case.rtol, case.atol = [(inputs, outputs)], rtol, atol
    _expected.update({case.name: (node_op.op_type, case) for case in family})
    return family


def collect_testcases(op_type: str | None = None, folder: str | PathLike[str] | None = None) -> list[TestCase]:
    """The cases for one operator or for all: the shipped ones and those that `expect` has made.

    A case from `expect` takes the place of a shipped one with its name. With a `folder`, the cases are those of the
    `.onnxtxt` files in it instead.
    """
    cases = {case.name: _test_case(case) for case in _native.cases.collect(op_type, folder)}
    if folder is None:
        cases.update({name: case for name, (op, case) in _expected.items() if op_type in (None, op)})
    return list(cases.values())


def forget_testcases() -> None:
    """Forgets the cases that `expect` has made, so that their names are free again."""
    _expected.clear()
