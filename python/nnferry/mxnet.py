"""MXNet's own ONNX functions, with their signatures and return values. None of them needs onnx or torch."""

import importlib
import json
import logging
import re
import tempfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from nnferry import _native
from nnferry.files import export, inspect

__all__ = ["export_model", "get_model_metadata", "get_operator_support", "import_model", "import_to_gluon"]

_Path = str | PathLike[str]
_Shapes = Sequence[Sequence[int | str | None]]


def _mxnet() -> Any:
    return importlib.import_module("mxnet")


def import_model(model_file: _Path) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Imports an ONNX model as a Symbol, its weights and its auxiliary states.

    Raises:
        nnferry.Refusal: The model has no exact form in MXNet.
    """
    with tempfile.TemporaryDirectory() as folder:
        prefix = str(Path(folder, "model"))
        export(model_file, prefix, "mxnet")
        symbol, arg_params, aux_params = _mxnet().model.load_checkpoint(prefix, 0)
    return symbol, arg_params, aux_params


def import_to_gluon(model_file: _Path, ctx: Any) -> Any:
    """Imports an ONNX model as a `gluon.SymbolBlock` on one context or a list of them.

    The block takes the inputs that its outputs depend on, in the model's order.
    """
    mx = _mxnet()
    with tempfile.TemporaryDirectory() as folder:
        prefix = str(Path(folder, "model"))
        export(model_file, prefix, "mxnet")
        symbol, params = f"{prefix}-symbol.json", f"{prefix}-0000.params"
        used = mx.sym.load(symbol).list_inputs()
        names = [name for name, *_ in get_model_metadata(model_file)["input_tensor_data"] if name in used]
        return mx.gluon.SymbolBlock.imports(symbol, names, params if mx.nd.load(params) else None, ctx)


def get_model_metadata(model_file: _Path) -> dict[str, list[tuple[Any, ...]]]:
    """An ONNX model's inputs as `(name, shape, ONNX's type number)`, and its outputs as `(name, shape)`.

    The shapes are the declared ones, with 0 for a size that is free.
    """
    inputs, outputs = _native.mxnet.declared_interface(model_file)
    return {
        "input_tensor_data": [(name, tuple(shape), dtype) for name, shape, dtype in inputs],
        "output_tensor_data": [(name, tuple(shape)) for name, shape, _ in outputs],
    }


def get_operator_support(opset_version: int | None = None) -> list[str]:
    """The MXNet operators that `export_model` converts. The opset has no bearing: a model gets what it needs."""
    return sorted(["null", *(name for names in _native.mxnet.readable_operators() for name in names)])


def _checkpoint(sym: Any, params: Any, folder: Path) -> tuple[Path, Path]:
    """The two files, which are written into `folder` if objects are given."""
    if isinstance(sym, str | PathLike) and isinstance(params, str | PathLike):
        return Path(sym), Path(params)
    if isinstance(params, list | tuple) and len(params) == 2:
        params = {**params[0], **params[1]}
    if not hasattr(sym, "tojson") or not isinstance(params, Mapping):
        raise ValueError("sym and params must be two paths, or a Symbol with a dictionary or with [arg, aux]")
    (folder / "model.json").write_text(sym.tojson(), encoding="utf-8")
    _mxnet().nd.save(str(folder / "model.params"), dict(params))
    return folder / "model.json", folder / "model.params"


def _input_specs(names: list[str], shapes: _Shapes, types: Any) -> list[str]:
    import numpy as np

    types = types if isinstance(types, list | tuple) else [types] * len(shapes)
    if not len(names) == len(shapes) == len(types):
        raise ValueError(f"there are {len(shapes)} shapes and {len(types)} types for the inputs {', '.join(names)}")
    return [
        f"{name}:{','.join('?' if size is None else str(size) for size in shape)}:{np.dtype(dtype).name}"
        for name, shape, dtype in zip(names, shapes, types, strict=True)
    ]


def _exported_name(output: str) -> str:
    """`fc_output` is `fc`, `split_output1` is `split1`, and a recurrent layer's states are its outputs 1 and 2."""
    numbered = output.replace("_state_output", "_output1").replace("_statecell_output", "_output2")
    return re.sub(r"_output(\d*)$", r"\1", numbered)


def _with_named_heads(symbol: Path, names: list[str]) -> str:
    graph = json.loads(symbol.read_text(encoding="utf-8-sig"))
    first = len(graph["nodes"])
    heads = dict(zip(names, graph["heads"], strict=True))
    graph["nodes"] += [{"op": "_copy", "name": name, "inputs": [head]} for name, head in heads.items()]
    graph["heads"] = [[first + i, 0] for i in range(len(heads))]
    return json.dumps(graph)


def export_model(
    sym: Any,
    params: Any,
    in_shapes: _Shapes | None = None,
    in_types: Any = "float32",
    onnx_file_path: _Path = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: _Shapes | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: _Shapes | None = None,
) -> _Path:
    """Writes an MXNet model as ONNX, replacing what is there, and returns `onnx_file_path`.

    Args:
        sym: A symbol file or a Symbol.
        params: A params file; or for a Symbol, a dictionary or `[arg_params, aux_params]`.
        in_shapes: One for each input, in the symbol's order. Without them, shapes and types are inferred.
        in_types: A numpy type, or one for each input.
        verbose: Log the inputs.
        dynamic: Free the sizes that `dynamic_input_shapes` gives as None or as a name, or else all of them.
        run_shape_inference: Has no effect: the outputs' shapes are always inferred.
        input_type: The older name of `in_types`, as `input_shape` is of `in_shapes`. They take priority.

    Raises:
        nnferry.Refusal: The model has no exact form in ONNX.
    """
    shapes = in_shapes if input_shape is None else input_shape
    types = in_types if input_type is None else input_type
    if dynamic:
        shapes = dynamic_input_shapes or (shapes and [[None] * len(shape) for shape in shapes])
    with tempfile.TemporaryDirectory() as folder:
        symbol, weights = _checkpoint(sym, params, Path(folder))
        specs = [] if shapes is None else _input_specs(_native.mxnet.input_names(symbol, weights), shapes, types)
        if verbose:
            logging.getLogger(__name__).info("Converting %s with the inputs %s", symbol, specs)
        report = inspect(symbol, "onnx", weights=weights, inputs=specs)
        names = [] if report["problems"] else [_exported_name(output["name"]) for output in report["outputs"]]
        if names:
            text, symbol = _with_named_heads(symbol, names), Path(folder, "named.json")
            symbol.write_text(text, encoding="utf-8")
        export(symbol, onnx_file_path, "onnx", weights=weights, inputs=specs, outputs=names, force=True)
    return onnx_file_path
