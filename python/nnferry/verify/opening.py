"""Tells what the two paths hold, and starts the frameworks that run them."""

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnferry import _native
from nnferry.errors import Error
from nnferry.files import export
from nnferry.verify.foreign_side import ForeignSide
from nnferry.verify.frameworks import require
from nnferry.verify.outline import Input, Outline, read_outline
from nnferry.verify.request import Request
from nnferry.verify.side import Side
from nnferry.verify.streaming import CALLS, Streaming


@dataclass
class Target:
    """A result, and what its files say of it."""

    format: str
    files: list[str]
    inputs: list[Input] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    half_type: str = ""
    options: dict[str, Any] | None = None
    """Those that a package was converted with, if it has a record of them."""


def _mxnet_inputs(symbol: Path) -> list[Input]:
    """The variables that declare a shape."""
    try:
        nodes = json.loads(symbol.read_text("utf-8-sig"))["nodes"]
        shapes = {node["name"]: node.get("attrs", {}).get("__shape__") for node in nodes if node["op"] == "null"}
        return [
            Input(name, "", [max(int(dim), 0) or "" for dim in shape.strip("()[]").split(",") if dim.strip()])
            for name, shape in shapes.items()
            if shape
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Error(f"{symbol} is not an MXNet symbol: {error!r}") from None


def find_result(out: Path) -> Target:
    if found := _native.verify.find_result(out):
        name, files = found
        inputs = _mxnet_inputs(Path(files[0])) if name == "mxnet" else []
        return Target(name, files, inputs, options=_native.verify.recorded_options(out) if name == "torch" else None)
    if not out.exists():
        raise Error(f"there is no result at {out}: no package, no ONNX file and no {out.name}-symbol.json")
    outline = read_outline(out)
    if outline.framework != "onnx":
        raise Error(f"{out} is a {outline.format} model that nnferry did not write; the source comes first")
    return Target("onnx", outline.files, outline.inputs, outline.outputs, outline.half_type)


def _spec(name: str, dims: Any) -> str:
    return f"{name}:{','.join(str(dim) or '?' for dim in dims)}"


def declared_inputs(request: Request) -> list[Input]:
    """The inputs without `--input`, if the file says enough of them."""
    with suppress(Error):
        return read_outline(request.source, **request.reading(inputs=())).inputs if request.inputs else []
    return []


def _take_recorded(request: Request, options: Mapping[str, Any]) -> None:
    """What the request says itself goes first."""
    given = set(map(_native.verify.input_name, request.inputs))
    request.inputs += [spec for spec in options["inputs"] if _native.verify.input_name(spec) not in given]
    request.outputs = request.outputs or options["outputs"]
    request.dynamic_batch |= options["dynamic_batch"]
    request.dequantize |= options["dequantize"]
    request.constants = request.constants or options["constants"]
    request.lengths |= options["lengths"]
    request.signature = request.signature or options["signature"]
    request.channels_first |= options["channels_first"]
    request.flat = options["flat"]
    if options["weights"] and not request.weights:
        folder = request.source if request.source.is_dir() else request.source.parent
        request.weights = Path(os.path.normpath(folder.absolute() / options["weights"]))


def _link_lengths(inputs: list[Input]) -> None:
    """The levels of one input's lengths follow each other, outermost first."""
    for each, following in zip(inputs, [*inputs[1:], None], strict=True):
        stem, mark, level = each.name.rpartition("_lengths")
        if mark and any(other.name == stem for other in inputs):
            each.divides = following.name if level and following else stem


def read_source(request: Request, target: Target, values: Mapping[str, Any] | None) -> Outline:
    """Completes the request with what the result and the values show of the conversion's options."""
    if target.options:
        _take_recorded(request, target.options)

    def read() -> Outline:
        return read_outline(request.source, **request.reading())

    shapes: dict[str, Any] = {each.name: each.dims for each in target.inputs if each.dims is not None}
    shapes.update({name: value.shape for name, value in (values or {}).items() if isinstance(value, np.ndarray)})
    try:
        outline = read()
    except Error as error:
        # An MXNet file has no shapes, and some of its operators cannot be read without them.
        request.inputs = request.inputs or [_spec(*each) for each in shapes.items()]
        with suppress(Error):
            return read()
        raise error from None
    if not request.outputs and target.outputs and target.outputs != outline.result_outputs():
        with suppress(Error):
            outline = read_outline(request.source, **request.reading(outputs=target.outputs))
            request.outputs = target.outputs
    request.inputs += [
        _spec(each.name, shapes[each.name])
        for each in outline.inputs
        if each.dims is None and each.name in shapes and not each.is_sequence
    ]
    if request.lengths:
        _link_lengths(outline.inputs)
    return outline


def require_frameworks(source: Outline, target: Target) -> None:
    modules = ["onnx", "onnxruntime"] if "onnx" in (source.framework, target.format) else []
    require("Running these models", *modules, *(["torch", "safetensors"] if target.format == "torch" else []))


def _starts_inside(request: Request, source: Outline) -> bool:
    """For a source that is no ONNX model: whether `--input` cuts it."""
    if source.framework == "mxnet":
        nodes = json.loads(Path(source.files[0]).read_text("utf-8-sig"))["nodes"]
        own = {node["name"] for node in nodes if node["op"] == "null"}
    else:
        own = {each.name for each in declared_inputs(request)}
    return bool(own) and not own.issuperset(each.name for each in source.inputs)


def _streamed(side: Side, source: Outline) -> Side:
    return Streaming(side, source) if source.states else side


def open_source(request: Request, source: Outline, stack: ExitStack) -> Side:
    fixed = {name: np.array(values, dtype).reshape(dims) for name, (dtype, dims, values) in source.constants.items()}
    file, outputs = Path(source.files[0]), source.outputs
    if source.framework != "onnx":
        starts_inside = _starts_inside(request, source)
        if starts_inside and source.framework != "tflite":
            raise Error(
                f"{source.format} cannot start at an inner value, so the cut model has nothing to be compared with"
            )
        if not (request.dequantize and source.steps):
            python = request.pythons.get(source.framework)
            names = {"inputs": [each.name for each in source.inputs], "outputs": source.outputs}
            options = request.reading(weights=None) | names
            if source.framework == "tflite":
                options |= {
                    "calls": CALLS if source.states else 1,
                    "dequantize": request.dequantize,
                    "fixed": list(fixed),
                    "starts_inside": starts_inside,
                    "turned": [key.removesuffix(".layout") for key in source.metadata if key.endswith(".layout")],
                }
            return stack.enter_context(
                ForeignSide(source.framework, python, source.files, request.outputs, True, fixed, options)
            )
        # Its own framework cannot run it without rounding.
        file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nnferry-")), "source.onnx")
        export(request.source, file, **request.reading(constants=()))
        outputs = read_outline(file).outputs
    require("Running these models", "onnx", "onnxruntime")
    from nnferry.verify.onnx_side import OnnxSide

    types = {each.name: each.dtype for each in source.inputs}
    return _streamed(OnnxSide(file, outputs, types, fixed=fixed, unrounds=request.dequantize), source)


def _open_package(folder: Path, source: Outline, counts_turns: bool | None) -> Side:
    from nnferry.verify.torch_side import TorchSide

    return _streamed(TorchSide(folder, source.result_inputs(), source.result_outputs(), counts_turns), source)


def open_result(request: Request, target: Target, source: Outline, counts_turns: bool | None, stack: ExitStack) -> Side:
    if target.format == "torch":
        return _open_package(Path(target.files[0]), source, counts_turns)
    if target.format == "onnx":
        from nnferry.verify.onnx_side import AmendableOnnxSide, OnnxSide

        _check_count(len(target.outputs), source)
        kind = AmendableOnnxSide if source.framework == "tflite" else OnnxSide
        return _streamed(kind(Path(target.files[0]), target.outputs, counts_turns=counts_turns), source)
    side = stack.enter_context(ForeignSide("mxnet", request.pythons["mxnet"], target.files, [], is_judge=False))
    _check_count(side.output_count, source)
    return _streamed(side, source)


def _check_count(count: int, source: Outline) -> None:
    if count != len(source.result_outputs()):
        raise Error(
            f"the result has {count} outputs and the source {len(source.outputs)}; "
            "if it was cut with --output, give verify the same"
        )


def convert_afresh(request: Request, source: Outline, counts_turns: bool | None, folder: Path) -> Side | None:
    """The package as it was before any edits, if it needs no options that `verify` lacks."""
    with suppress(Error):
        export(request.source, folder, "torch", dequantize=request.dequantize, flat=request.flat, **request.reading())
        return _open_package(folder, source, counts_turns)
    return None
