"""The commands `nnferry convert` and `nnferry inspect`, as functions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from nnferry import _native
from nnferry.custom import CustomOps, describe

Target = Literal["torch", "onnx", "mxnet"]
Inputs = Mapping[str, Sequence[int | str]] | Iterable[str]


def _as_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _input_specs(inputs: Inputs) -> list[str]:
    if isinstance(inputs, Mapping):
        return [f"{name}:{','.join(map(str, dims))}" for name, dims in inputs.items()]
    return _as_list(inputs)


def export(
    src: str | PathLike[str],
    out: str | PathLike[str],
    to: Target | None = None,
    *,
    inputs: Inputs = (),
    outputs: Iterable[str] = (),
    custom_ops: CustomOps | None = None,
    force: bool = False,
) -> None:
    """Converts the model in the file or folder `src`, and writes it to `out`.

    Args:
        to: The target. Without it, an `out` that ends in `.onnx` means ONNX and any other PyTorch.
        inputs: Fixes or frees dimensions: `{"image": ["batch", 3, 224, 224]}` or `["image:batch,3,224,224"]`.
        outputs: The values to cut the graph at.
        custom_ops: Functions that the generated code calls for operators: `{"domain::Name": "file.py:function"}`.
        force: Replace what an earlier conversion wrote.

    Raises:
        Refusal: The model has no exact form in the target.
        Error: The input is bad, or the output cannot be written. In both cases `out` is as it was.
    """
    custom = [each.spec(operator, each.reference()) for operator, each in describe(custom_ops).items()]
    _native.export(src, out, to, _input_specs(inputs), _as_list(outputs), custom, force)


def inspect(
    src: str | PathLike[str],
    to: Target | None = None,
    *,
    inputs: Inputs = (),
    outputs: Iterable[str] = (),
    custom_ops: CustomOps | None = None,
) -> dict[str, Any]:
    """Describes a model and lists all that the target would refuse, as `nnferry inspect --json` does."""
    # Nothing is written, so it does not matter whether a function could be imported.
    custom = [
        each.spec(operator, each.function if isinstance(each.function, str) else "caller:function")
        for operator, each in describe(custom_ops).items()
    ]
    report: dict[str, Any] = json.loads(_native.inspect(src, to, _input_specs(inputs), _as_list(outputs), custom))
    return report
