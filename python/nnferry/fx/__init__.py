"""Converts a model into a `torch.fx.GraphModule`. PyTorch is imported only when that is asked for."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from nnferry import _native
from nnferry.custom import CustomOps, describe

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.fx import GraphModule


def convert(
    model_or_path: str | os.PathLike[str] | ModelProto | None = None,
    save_input_names: bool = False,
    attach_onnx_mapping: bool = False,
    *,
    custom_ops: CustomOps | None = None,
    onnx_model_or_path: str | os.PathLike[str] | ModelProto | None = None,
) -> GraphModule:
    """The model as a trainable module, in eval mode. It returns one output as it is, and several as a list.

    Args:
        model_or_path: A `ModelProto`, which is left unchanged, or the path of a model.
        save_input_names: Name the arguments as the model does, not `input_1`, `input_2`, ...
        attach_onnx_mapping: Give each submodule an `onnx_mapping` with its node's `inputs` and `outputs`.
        custom_ops: Functions for operators, by `domain::Name`.
        onnx_model_or_path: onnx2torch's name for the first argument.

    Raises:
        Refusal: The model has no exact form in PyTorch. This is a `NotImplementedError`.
        Error: The model cannot be read.
        ValueError: An input's name is to be saved, but cannot be an argument's.
    """
    model = onnx_model_or_path if model_or_path is None else model_or_path
    source: str | bytes
    if isinstance(model, str | os.PathLike):
        source = os.fspath(model)
    elif model is not None and hasattr(model, "SerializeToString"):
        source = model.SerializeToString()
    else:
        raise TypeError(f"expected a path or a ModelProto, not {type(model).__name__}")
    custom = describe(custom_ops)
    functions = [each.load() for each in custom.values()]
    translation = _native.translate(source, [each.spec(operator, "custom") for operator, each in custom.items()])

    from nnferry.fx.assembly import assemble

    return assemble(translation, functions, save_input_names, attach_onnx_mapping)
