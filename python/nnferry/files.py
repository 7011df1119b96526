"""The commands `nnferry convert` and `nnferry inspect`, as functions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from nnferry import _native
from nnferry.custom import CustomOps, describe

Target = Literal["torch", "onnx", "mxnet"]
Inputs = Mapping[str, Sequence[int | str]] | Iterable[str]
Constants = Mapping[str, Any] | Iterable[str]


def as_list(names: Iterable[str]) -> list[str]:
    """A lone string is one name, and not its letters."""
    return [names] if isinstance(names, str) else list(names)


def _input_specs(inputs: Inputs) -> list[str]:
    if isinstance(inputs, Mapping):
        return [f"{name}:{','.join(map(str, dims))}" for name, dims in inputs.items()]
    return as_list(inputs)


def constant_specs(constants: Constants) -> list[str]:
    if not isinstance(constants, Mapping):
        return as_list(constants)
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in constants.items()}
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for name, value in plain.items()
    ]


def source_options(
    weights: str | PathLike[str] | None = None,
    inputs: Inputs = (),
    outputs: Iterable[str] = (),
    constants: Constants = (),
    lengths: bool = False,
    signature: str | None = None,
    channels_first: bool = False,
) -> _native.Options:
    """The options that decide what the model takes and gives."""
    options = _native.Options()
    options.weights, options.inputs, options.outputs = weights, _input_specs(inputs), as_list(outputs)
    options.constants = constant_specs(constants)
    options.lengths, options.signature, options.channels_first = lengths, signature or "", channels_first
    return options


def export(
    src: str | PathLike[str],
    out: str | PathLike[str],
    to: Target | None = None,
    *,
    weights: str | PathLike[str] | None = None,
    inputs: Inputs = (),
    outputs: Iterable[str] = (),
    custom_ops: CustomOps | None = None,
    renamed_ops: Mapping[str, str] | None = None,
    constants: Constants = (),
    lengths: bool = False,
    signature: str | None = None,
    channels_first: bool = False,
    dequantize: bool = False,
    dynamic_batch: bool = False,
    flat: bool = False,
    opset: int | None = None,
    inline: bool = False,
    simplify: bool = False,
    fp16: bool = False,
    keep_float32: Iterable[str] = (),
    allow_lossy_casts: bool = False,
    external_data: bool = False,
    force: bool = False,
) -> None:
    """Converts the model in the file or folder `src`, and writes it to `out`.

    Args:
        to: The target. Without it, an `out` that ends in `.onnx` means ONNX and any other PyTorch.
        weights: The weights of a Paddle or MXNet program, if they are not found beside it.
        inputs: Fixes or frees dimensions: `{"image": ["batch", 3, 224, 224]}` or `["image:batch,3,224,224"]`.
        outputs: The values to cut the graph at.
        custom_ops: Functions that the generated code calls for operators: `{"domain::Name": "file.py:function"}`.
        renamed_ops: Custom Paddle operators, and the custom ONNX ones that stand for them: `{"op": "domain::Name"}`.
        constants: Makes inputs constants, as `--set` does: `{"sr": 16000}` or `["sr=16000"]`.
        lengths: For Paddle: take batches of sequences, with their lengths as inputs.
        signature: For TFLite: the one to convert, if there are several.
        channels_first: For TFLite: take and give images with their channels first.
        dequantize: Give the float model of a quantized one.
        dynamic_batch: Free a batch size that the export froze.
        flat: For PyTorch: write one class that follows the graph node by node.
        opset: For ONNX, as are the next six: the opset to move the model to, from 7 up.
        inline: Expand the model's own functions.
        simplify: Fold, merge and fuse nodes.
        fp16: Store and compute in float16. Inputs and outputs keep their types.
        keep_float32: With `fp16`: the names of nodes that stay float32.
        allow_lossy_casts: Compute in a narrower type where the opset lacks the right one.
        external_data: Put the weights in `OUT.data`, even below 2 GB.
        force: Replace what an earlier conversion wrote. A package's changed files are kept, with a warning.

    Raises:
        Refusal: The model has no exact form in the target.
        Error: The input is bad, or the output cannot be written. In both cases `out` is as it was.
    """
    options = source_options(weights, inputs, outputs, constants, lengths, signature, channels_first)
    if to is not None:
        options.set_target(to)
    options.renamed_ops, options.dequantize = dict(renamed_ops or {}), dequantize
    options.dynamic_batch, options.flat, options.force = dynamic_batch, flat, force
    options.custom_ops = [each.spec(operator, each.reference()) for operator, each in describe(custom_ops).items()]
    options.onnx = _native.OnnxOptions(opset, inline, simplify, fp16, allow_lossy_casts, external_data)
    options.onnx.float32_nodes = as_list(keep_float32)
    _native.export(src, out, options)


def inspect(
    src: str | PathLike[str],
    to: Target | None = None,
    *,
    weights: str | PathLike[str] | None = None,
    inputs: Inputs = (),
    outputs: Iterable[str] = (),
    custom_ops: CustomOps | None = None,
    renamed_ops: Mapping[str, str] | None = None,
    constants: Constants = (),
    lengths: bool = False,
    signature: str | None = None,
    channels_first: bool = False,
    dequantize: bool = False,
    dynamic_batch: bool = False,
    flat: bool = False,
    opset: int | None = None,
    inline: bool = False,
    simplify: bool = False,
    fp16: bool = False,
    keep_float32: Iterable[str] = (),
    allow_lossy_casts: bool = False,
    external_data: bool = False,
    nodes: bool = False,
    tree: bool = False,
) -> dict[str, Any]:
    """Describes a model and lists all that the target would refuse, as `nnferry inspect --json` does."""
    options = source_options(weights, inputs, outputs, constants, lengths, signature, channels_first)
    if to is not None:
        options.set_target(to)
    options.renamed_ops, options.dequantize = dict(renamed_ops or {}), dequantize
    options.dynamic_batch, options.flat = dynamic_batch, flat
    # Nothing is written, so it does not matter whether a function could be imported.
    options.custom_ops = [
        each.spec(operator, each.function if isinstance(each.function, str) else "caller:function")
        for operator, each in describe(custom_ops).items()
    ]
    options.onnx = _native.OnnxOptions(opset, inline, simplify, fp16, allow_lossy_casts, external_data)
    options.onnx.float32_nodes = as_list(keep_float32)
    options.lists_nodes, options.lists_modules = nodes, tree
    report: dict[str, Any] = json.loads(_native.inspect(src, options))
    return report
