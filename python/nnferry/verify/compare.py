"""The test of "exact": equal shapes, types, integers and NaN positions, and floats that differ only by rounding."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnferry.verify.report import Difference

Array = NDArray[Any]

FULL_SHARE = 1e-3
_SHARES = {"float16": 1e-2, "bfloat16": 2.0**-6}
"""For bfloat16, whose step is up to 2**-7 of a value, that is two steps."""


@dataclass(frozen=True)
class Tolerance:
    share: float = FULL_SHARE
    """Of the expected tensor's largest value."""
    step: float = 0
    """A quantized value may be off by this much."""
    loose_types: bool = False
    """The result's framework lacks scalars and some element types, and holds their values in others."""


def share_for(*types: str) -> float:
    """For values that went through all of these types."""
    return max(_SHARES.get(name, FULL_SHARE) for name in types)


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "c" or "float" in dtype.name


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether numpy has it without `ml_dtypes`."""
    return dtype.type.__module__ == "numpy"


def describe(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        return f"{'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"
    if not isinstance(value, np.ndarray | np.generic):
        return "none" if value is None else type(value).__name__
    return f"{'string' if value.dtype.kind in 'OSU' else value.dtype.name}[{','.join(map(str, value.shape))}]"


def _texts(array: Array) -> Array:
    return np.array([each.decode(errors="replace") if isinstance(each, bytes) else each for each in array.flat], object)


def _compare_exactly(actual: Array, expected: Array, step: float) -> tuple[bool, float, str]:
    if expected.dtype.kind in "OSU":
        actual, expected = _texts(actual), _texts(expected)
    elif not is_native(expected.dtype):
        actual, expected = actual.astype(np.int64), expected.astype(np.int64)
    count = np.count_nonzero(actual != expected)
    if count == 0:
        return True, 0, "equal"
    detail = f"{count} of {expected.size} elements differ"
    if expected.dtype.kind == "O":
        return False, math.inf, detail
    gap = float(np.abs(actual.astype(np.float64) - expected.astype(np.float64)).max())
    scale = float(np.abs(expected.astype(np.float64)).max())
    return 0 < gap <= step, gap / scale if scale else math.inf, f"{detail}, by up to {gap:g}"


def _compare_floats(actual: Array, expected: Array, tolerance: Tolerance) -> tuple[bool, float, str]:
    share = max(tolerance.share, share_for(expected.dtype.name))
    wide = np.complex128 if "c" in (expected.dtype.kind, actual.dtype.kind) else np.float64
    actual, expected = actual.astype(wide).ravel(), expected.astype(wide).ravel()
    finite = np.isfinite(expected) & np.isfinite(actual)
    odd = ~finite & (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if odd.any():
        return False, math.inf, f"{odd.sum()} of {expected.size} elements are NaN or infinite in only one of them"
    scale = float(np.abs(expected[finite]).max(initial=0))
    gap = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    if scale == 0:
        return gap <= tolerance.step, math.inf if gap else 0, f"off by {gap:.2g} where it is 0" if gap else "equal"
    # Neighbouring levels are a step apart only up to rounding.
    limit = max(share, tolerance.step / scale + 1e-6)
    return gap / scale <= limit, gap / scale, f"error {gap / scale:.1e} of its largest value, limit {limit:.2g}"


def _compare_arrays(actual: Array, expected: Array, tolerance: Tolerance) -> tuple[bool, float, str]:
    if tolerance.loose_types and expected.ndim == 0 and actual.size == 1:
        actual = actual.reshape(())
    both_text = actual.dtype.kind in "OSU" and expected.dtype.kind in "OSU"
    # A type that numpy lacks comes from PyTorch in one that holds it.
    is_held = actual.dtype.kind not in "OSU" and (tolerance.loose_types or not is_native(expected.dtype))
    if actual.shape != expected.shape or not (actual.dtype == expected.dtype or both_text or is_held):
        return False, math.inf, f"the result gives {describe(actual)}"
    if is_float(expected.dtype):
        return _compare_floats(actual, expected, tolerance)
    return _compare_exactly(actual, expected, tolerance.step)


def _compare(actual: Any, expected: Any, tolerance: Tolerance) -> tuple[bool, float, str]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        if set(actual) != set(expected):
            return False, math.inf, "the result has other keys"
        return _compare(np.array([actual[key] for key in expected]), np.array(list(expected.values())), tolerance)
    if isinstance(expected, list) and isinstance(actual, list | tuple) and len(actual) == len(expected):
        items = (_compare(one, other, tolerance) for one, other in zip(actual, expected, strict=True))
        return max(items, key=lambda item: (not item[0], item[1]), default=(True, 0, "equal"))
    if isinstance(expected, np.ndarray | np.generic) and isinstance(actual, np.ndarray | np.generic):
        with np.errstate(all="ignore"):
            return _compare_arrays(np.asarray(actual), np.asarray(expected), tolerance)
    if expected is None and actual is None:
        return True, 0, "equal"
    return False, math.inf, f"the result gives {describe(actual)}"


def _is_flat(array: Array) -> bool:
    if array.size < 2:
        return array.size == 0
    return bool(np.all(array == array.flat[0]) or (array.dtype.kind == "f" and np.isnan(array).all()))


def compare(name: str, actual: Any, expected: Any, tolerance: Tolerance) -> Difference:
    is_flat = isinstance(expected, np.ndarray) and _is_flat(expected)
    return Difference(name, describe(expected), *_compare(actual, expected, tolerance), is_flat)
