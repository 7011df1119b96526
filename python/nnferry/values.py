"""Between ONNX's values, as numpy holds them, and those of the generated code."""

from typing import Any

import numpy as np
import onnx
import torch

from nnferry.protos import as_strings


def to_torch(value: Any) -> Any:
    """Tensors become torch's, of the type that holds their elements. Strings stay in arrays."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [to_torch(item) for item in value]
    if value is None or isinstance(value, dict | torch.Tensor):
        return value
    array = np.array(value, order="C")
    name = array.dtype.name
    if array.dtype.kind in "OSU":
        return as_strings(array)
    if name in ("int4", "int2", "uint4", "uint2"):
        return torch.from_numpy(array.astype(f"{name[:-1]}8"))
    if name.startswith(("float4_", "float6_")):
        return torch.from_numpy(array.astype(np.float32))
    if name.startswith(("float8_", "bfloat16")):
        return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, name))
    return torch.from_numpy(array)


def to_numpy(value: Any, declared: onnx.TypeProto | None = None) -> Any:
    """The reverse of `to_torch`. Only the `declared` type can tell a packed type from the one that holds it."""
    declared = declared or onnx.TypeProto()
    if declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if isinstance(value, list | tuple):
        return [to_numpy(item, declared.sequence_type.elem_type) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach().cpu().resolve_conj()
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("float8_", "bfloat16")):
        return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy().view(name)
    if declared.tensor_type.elem_type:
        wanted = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
        if to_torch(np.zeros(0, wanted)).dtype == tensor.dtype:
            return tensor.numpy().astype(wanted, copy=False)
    return tensor.numpy()
