"""Whether a result is the expected one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from nnferry.protos import as_strings

Array = npt.NDArray[Any]

_TOLERANCES = {"bfloat16": 2**-4, "float16": 1e-2}


def plain(value: Any) -> Any:
    """Lists, dicts, None and arrays, with strings as `str` objects."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key.decode() if isinstance(key, bytes) else key: plain(item) for key, item in value.items()}
    if value is None:
        return None
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    return as_strings(array) if array.dtype.kind in "OSU" else array


def arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from arrays_in(item)
    elif isinstance(value, np.ndarray):
        yield value


def is_inexact(array: Array) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _array_difference(actual: Array, expected: Array, rtol: float, atol: float) -> str:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if actual.dtype != object and actual.tobytes() == expected.tobytes():
        return ""
    if is_inexact(expected):
        # As ONNX's own runner does, allow bfloat16 two steps.
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            same = np.isclose(actual.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)
    else:
        same = actual == expected
    if np.all(same):
        return ""
    places = np.argwhere(~np.asarray(same))
    first = tuple(places[0].tolist())
    return (
        f"differs in {len(places)} of {expected.size} elements: {list(first)} is {actual[first]}, not {expected[first]}"
    )


def _difference(actual: Any, expected: Any, rtol: float, atol: float) -> str:
    if type(actual) is not type(expected):
        return f"is a {type(actual).__name__}, not a {type(expected).__name__}"
    if isinstance(expected, np.ndarray):
        return _array_difference(actual, expected, rtol, atol)
    if expected is None:
        return ""
    if len(actual) != len(expected):
        return f"has {len(actual)} items, not {len(expected)}"
    if isinstance(expected, dict) and actual.keys() != expected.keys():
        return "has other keys"
    for key in expected if isinstance(expected, dict) else range(len(expected)):
        if found := _difference(actual[key], expected[key], rtol, atol):
            return f"item {key} {found}"
    return ""


def difference(actual: Sequence[Any], expected: Sequence[Any], rtol: float, atol: float) -> str:
    """The first difference between two lists of outputs, or "". Only floats have a tolerance."""
    if len(actual) != len(expected):
        return f"there are {len(actual)} outputs, not {len(expected)}"
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if found := _difference(plain(ours), plain(theirs), rtol, atol):
            return f"output {number} {found}"
    return ""


def tolerances(model: onnx.ModelProto, inputs: list[list[Any]], answers: list[list[Any]]) -> dict[str, float]:
    """Those of the coarsest float type in the case. `atol` grows with the answers, within bounds."""
    names = {array.dtype.name for array in arrays_in([inputs, answers])}
    names |= {onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name for tensor in model.graph.initializer}
    coarse = max((_TOLERANCES.get(name, 0) for name in names), default=0)
    largest = 1.0
    for array in filter(is_inexact, arrays_in(answers)):
        sizes = np.abs(array if array.dtype.kind == "c" else array.astype(np.float64))
        largest = max(largest, float(sizes[np.isfinite(sizes)].max(initial=0)))
    return {"rtol": coarse or 1e-3, "atol": float(f"{(coarse or 1e-5) * min(largest, 16):.2g}")}
