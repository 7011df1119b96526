"""What `paddle2onnx.command` has in releases 0.9 to 1.3."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nnferry.errors import Error
from nnferry.files import source_options
from nnferry.paddle2onnx.convert import File, convert


def c_paddle_to_onnx(
    model_file: File,
    params_file: File | None = "",
    save_file: File | None = None,
    opset_version: int = 7,
    auto_upgrade_opset: bool = True,
    verbose: bool = True,
    enable_onnx_checker: bool = True,
    enable_experimental_op: bool = True,
    enable_optimize: bool = True,
    deploy_backend: str = "onnxruntime",
    calibration_file: str = "",
    external_file: str = "",
    export_fp16_model: bool = False,
    custom_ops: Mapping[str, str] | None = None,
) -> bytes | None:
    """As `export`, with the arguments in this function's own order."""
    given = {
        "deploy_backend": deploy_backend,
        "calibration_file": calibration_file,
        "external_file": external_file,
        "export_fp16_model": export_fp16_model,
        "custom_op_info": custom_ops,
    }
    return convert(model_file, save_file, opset_version, auto_upgrade_opset, source_options(params_file or None), given)


def program2onnx(
    model_dir: File,
    save_file: File,
    model_filename: str | None = None,
    params_filename: str | None = None,
    opset_version: int = 9,
    enable_onnx_checker: bool = False,
    operator_export_type: str = "ONNX",
    input_shape_dict: Mapping[str, Sequence[int | None]] | None = None,
    output_names: Mapping[str, str] | Sequence[str] | None = None,
    auto_update_opset: bool = True,
) -> None:
    """As the command `nnferry paddle2onnx`."""
    if operator_export_type != "ONNX":
        raise Error(f"operator_export_type={operator_export_type!r} cannot be honoured: nnferry does not run Paddle")
    inputs: dict[str, list[int | str]] = {
        name: ["?" if size is None or size < 0 else size for size in sizes]
        for name, sizes in (input_shape_dict or {}).items()
    }
    native = source_options(Path(model_dir, params_filename) if params_filename else None, inputs)
    native.output_names = (
        list(output_names.items()) if isinstance(output_names, Mapping) else [("", each) for each in output_names or ()]
    )
    convert(Path(model_dir, model_filename or ""), save_file, opset_version, auto_update_opset, native, {})
