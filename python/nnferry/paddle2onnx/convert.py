"""`paddle2onnx.export`, with the arguments of its releases 1.0 to 2.1."""

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from nnferry import _native
from nnferry.errors import Error
from nnferry.files import source_options

File = str | PathLike[str]

# The arguments after `auto_upgrade_opset`, in the order of 2.x. Release 1.x lacks the first and the last.
_DEFAULTS: dict[str, Any] = {
    "dist_prim_all": False,
    "verbose": False,
    "enable_onnx_checker": True,
    "enable_experimental_op": True,
    "enable_optimize": True,
    "custom_op_info": None,
    "deploy_backend": "onnxruntime",
    "calibration_file": "",
    "external_file": "",
    "export_fp16_model": False,
    "optimize_tool": "polygraphy",
}


def _bind(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    # The fifth is a flag in 2.x, and the custom operators in 1.x.
    is_second_release = len(arguments) > 4 and isinstance(arguments[4], bool)
    names = list(_DEFAULTS) if is_second_release else list(_DEFAULTS)[1:-1]
    if len(arguments) > len(names):
        raise TypeError("export() got too many positional arguments")
    given = dict(zip(names, arguments, strict=False))
    for name in keywords:
        if name not in _DEFAULTS or name in given:
            raise TypeError(f"export() got {'a repeated' if name in given else 'an unexpected'} argument {name!r}")
    return _DEFAULTS | given | dict(keywords)


def _refuse_unhonoured(options: Mapping[str, Any], data_name: str) -> None:
    limits: list[tuple[str, list[object], str]] = [
        ("dist_prim_all", [False], "nnferry does not run Paddle, and converts whole operators"),
        ("calibration_file", [None, "", "calibration.cache"], "the scales are in the model's own nodes"),
        ("external_file", [None, "", "external_data", data_name], f"weights above 2 GB go to {data_name}"),
    ]
    for name, accepted, reason in limits:
        if (options[name] and Path(options[name]).name if name.endswith("file") else options[name]) not in accepted:
            raise Error(f"{name}={options[name]!r} cannot be honoured: {reason}")


def _refuse_backend(backend: str, program: File, native: _native.Options) -> None:
    """paddle2onnx's backends differ in how they spell quantization, and TensorRT's has a plugin for suppression."""
    if backend not in ("onnxruntime", "tensorrt", "rknn", "others"):
        raise Error(f"deploy_backend is onnxruntime, tensorrt, rknn or others, not {backend!r}")
    for name in json.loads(_native.inspect(program, native))["operators"] if backend != "onnxruntime" else ():
        if "quantize" in name or (backend == "tensorrt" and name.startswith("multiclass_nms")):
            raise Error(f"deploy_backend={backend!r} cannot be honoured for {name}: nnferry writes standard ONNX")


def _renamed(info: Mapping[str, str] | Iterable[Sequence[str]] | None) -> dict[str, str]:
    pairs = info.items() if isinstance(info, Mapping) else info or ()
    return {name: target or name for name, target in pairs}


def convert(
    program: File,
    save_file: File | None,
    opset_version: int,
    auto_upgrade_opset: bool,
    native: _native.Options,
    given: Mapping[str, Any],
) -> bytes | None:
    """`given` has later arguments of `export`."""
    options = _DEFAULTS | dict(given)

    def write(out: Path) -> None:
        _refuse_unhonoured(options, f"{out.name}.data")
        native.set_target("onnx")
        native.force = True
        native.renamed_ops = _renamed(options["custom_op_info"])
        native.onnx = _native.OnnxOptions(opset_version, False, False, bool(options["export_fp16_model"]), False, False)
        native.onnx.raise_opset = bool(auto_upgrade_opset)
        _refuse_backend(options["deploy_backend"].lower(), program, native)
        _native.export(program, out, native)

    if save_file is not None:
        write(Path(save_file))
        return None
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "model.onnx"))
        if Path(folder, "model.onnx.data").exists():
            raise Error("the model is larger than 2 GB, which one message cannot hold: pass save_file")
        return Path(folder, "model.onnx").read_bytes()


def export(
    model_filename: File | None = None,
    params_filename: File | None = None,
    save_file: File | None = None,
    opset_version: int = 7,
    auto_upgrade_opset: bool = True,
    *arguments: Any,
    model_file: File | None = None,
    params_file: File | None = None,
    **keywords: Any,
) -> bytes | None:
    """Converts a Paddle model to ONNX. Returns the model's bytes, unless it writes them to `save_file`.

    `model_file` and `params_file` are the names that release 1.0 had for the first two arguments. Without weights, they
    are found beside the program. Of the other arguments, `custom_op_info` and `export_fp16_model` have their effect.
    The result is always folded and checked, so the ones about that and about logging have none.

    Raises:
        Refusal: The model has no exact form in ONNX, or none at `opset_version` without `auto_upgrade_opset`.
        Error: The files are bad, or an argument asks for what nnferry does not do.
    """
    options = _bind(arguments, keywords)
    program = model_filename or model_file
    if not program:
        raise TypeError("export() needs model_filename")
    native = source_options(params_filename or params_file or None)
    return convert(program, save_file, opset_version, auto_upgrade_opset, native, options)
