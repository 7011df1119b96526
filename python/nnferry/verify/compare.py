"""The test of "exact": equal shapes, types, integers and NaN positions, and floats that differ only by rounding.

No element's limit depends on how large the others are. It comes from trials: runs that round otherwise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnferry.judge.noise import FULL, Precision, precision_of
from nnferry.verify.report import Difference

Array = NDArray[Any]
Trial = tuple[Any, Any]
"""A value as it is, and as it is in a run that rounds otherwise."""

_FEWEST_MOVED = 0.05
_MOST_TIES = 0.01
_FEWEST_FOR_A_TIE = 8


@dataclass(frozen=True)
class Tolerance:
    precision: Precision = FULL
    step: float = 0
    """A few elements of a quantized value may be off by this much."""
    loose_types: bool = False
    """The result's framework lacks scalars and some element types, and holds their values in others."""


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


def may_be_ties(count: int, size: int) -> bool:
    """Whether so many elements of a quantized value may all have stood half-way between two levels."""
    return count <= max(int(size >= _FEWEST_FOR_A_TIE), _MOST_TIES * size)


def low_decile(values: Array) -> float:
    """Of those that are above zero. It stands for an element whose own value happens to be 0."""
    positive = values[(values > 0) & np.isfinite(values)]
    return float(np.quantile(positive, 0.1, method="lower")) if positive.size else 0


def _row(array: Any, like: Array) -> Array:
    """The elements in a type that can be computed with."""
    row = np.ravel(array)
    if like.dtype.kind in "OSU":
        return np.array([each.decode(errors="replace") if isinstance(each, bytes) else each for each in row], object)
    if is_float(like.dtype):
        return row.astype(np.complex128 if "c" in (like.dtype.kind, row.dtype.kind) else np.float64)
    return row if is_native(like.dtype) else row.astype(np.int64)


def _gaps(one: Array, other: Array) -> Array:
    """Infinite where they differ, unless both are finite numbers."""
    if one.dtype.kind not in "fc" or other.dtype.kind not in "fc":
        return np.where(one == other, 0, math.inf)
    is_equal = (one == other) | (np.isnan(one) & np.isnan(other))
    return np.where(is_equal, 0, np.nan_to_num(np.abs(one - other), nan=math.inf, posinf=math.inf))


def _levels(row: Array) -> tuple[Any, ...]:
    others = row[row != row[0]] if row.size else row
    return (*row[:1].tolist(), *others[:1].tolist())


def _limits(wanted: Array, noise: Array, precision: Precision, is_quantized: bool) -> Array:
    if wanted.dtype.kind not in "fc":
        return noise
    # Where few elements move, they jump, as after a Round. That says nothing of the others.
    is_smooth = not is_quantized and np.count_nonzero(noise) >= _FEWEST_MOVED * noise.size
    floor = low_decile(noise) if is_smooth else 0
    sizes = np.nan_to_num(np.abs(wanted), posinf=0)
    limits: Array = precision.share * sizes + precision.margin * np.maximum(noise, floor) + precision.tiny
    return limits


def _compare_elements(actual: Array, expected: Array, tolerance: Tolerance, trials: Sequence[Trial]) -> Difference:
    got, wanted = _row(actual, expected), _row(expected, expected)
    precision = max(tolerance.precision, precision_of(expected.dtype.name), key=lambda each: each.step)
    gaps, noise = _gaps(got, wanted), np.zeros(wanted.size)
    for plain, other in trials:
        if np.size(plain) == np.size(other) == wanted.size:
            noise = np.maximum(noise, _gaps(_row(other, expected), _row(plain, expected)))
    limits = _limits(wanted, noise, precision, tolerance.step > 0)
    wrong = gaps > limits
    is_inexact = wanted.dtype.kind in "fc"
    is_number = np.isfinite(wanted) if is_inexact else np.ones(wanted.size, bool)
    scale = 0.0
    if wanted.dtype.kind != "O":
        if not is_inexact:
            gaps = np.where(gaps > 0, np.maximum(np.abs(got.astype(np.float64) - wanted.astype(np.float64)), 1), 0)
        scale = float(np.abs(wanted[is_number] if is_inexact else wanted.astype(np.float64)).max(initial=0))
    gap, count = float(gaps.max(initial=0)), int(np.count_nonzero(wrong))
    # Neighbouring levels are a step apart only up to rounding.
    are_ties = gaps[wrong].max(initial=0) <= 1.001 * tolerance.step and may_be_ties(count, wanted.size)
    error = gap / scale if scale else math.inf if gap else 0
    found = Difference("", "", count == 0 or bool(are_ties), error, "equal")
    if count > 0:
        worst = int(np.argmax(np.where(wrong, gaps / np.maximum(limits, 1e-300) if is_inexact else gaps, -1)))
        place = ",".join(map(str, np.unravel_index(worst, expected.shape)))
        shown = [
            f"{row[worst]:.7g}" if is_inexact else repr(row[worst : worst + 1].tolist()[0]) for row in (got, wanted)
        ]
        bound = f" ± {limits[worst]:.1g}" if is_inexact and is_number[worst] else ""
        detail = f"{count} of {wanted.size} elements differ: [{place}] is {shown[0]}, not {shown[1]}{bound}"
        found = replace(found, detail=detail, count=count)
    elif gap > 0:
        detail = (
            f"error {error:.1e} of its largest value" if is_inexact and error < math.inf else "some elements differ"
        )
        found = replace(found, detail=f"{detail}, all within rounding")
    if is_inexact:
        is_exact_zero = (wanted == 0) & (noise == 0) & (gaps == 0)
        is_telling = is_number & ((limits <= precision.telling * np.abs(wanted)) | is_exact_zero)
    else:
        is_telling = noise == 0
    has_drowned = bool((is_number & ~is_telling).any())
    return replace(found, levels=_levels(wanted[is_telling]), is_noisy=has_drowned)


def _misfit(actual: Any, trials: Sequence[Trial]) -> Difference:
    if any(describe(plain) != describe(other) for plain, other in trials):
        return Difference("", "", True, math.inf, f"the result gives {describe(actual)}; rounding decides", (), True)
    return Difference("", "", False, math.inf, f"the result gives {describe(actual)}")


def _compare_arrays(actual: Array, expected: Array, tolerance: Tolerance, trials: Sequence[Trial]) -> Difference:
    if tolerance.loose_types and expected.ndim == 0 and actual.size == 1:
        actual = actual.reshape(())
    both_text = actual.dtype.kind in "OSU" and expected.dtype.kind in "OSU"
    # A type that numpy lacks comes from PyTorch in one that holds it.
    is_held = actual.dtype.kind not in "OSU" and (tolerance.loose_types or not is_native(expected.dtype))
    if not (actual.dtype == expected.dtype or both_text or is_held) or actual.ndim != expected.ndim:
        return _misfit(actual, ())
    if actual.shape != expected.shape:
        return _misfit(actual, trials)
    found = _compare_elements(actual, expected, tolerance, trials)
    if not found.same and any(np.shape(plain) != np.shape(other) for plain, other in trials):
        return replace(found, same=True, levels=(), is_noisy=True)  # Rounding decides which rows there are.
    return found


def _compare(actual: Any, expected: Any, tolerance: Tolerance, trials: Sequence[Trial]) -> Difference:
    if isinstance(expected, dict) and isinstance(actual, dict):
        if set(actual) != set(expected):
            return Difference("", "", False, math.inf, "the result has other keys")

        def values(mapping: Any) -> Array:
            return np.array([mapping[key] for key in expected])

        return _compare(values(actual), values(expected), tolerance, [(values(a), values(b)) for a, b in trials])
    if isinstance(expected, list) and isinstance(actual, list | tuple) and len(actual) == len(expected):
        alike = [trial for trial in trials if len(trial[0]) == len(trial[1]) == len(expected)]
        items = [
            _compare(actual[i], expected[i], tolerance, [(a[i], b[i]) for a, b in alike]) for i in range(len(expected))
        ]
        worst = max(items, key=lambda item: (not item.same, item.error), default=Difference("", "", True, 0, "equal"))
        return replace(worst, levels=tuple(dict.fromkeys(level for item in items for level in item.levels))[:2])
    if isinstance(expected, np.ndarray | np.generic) and isinstance(actual, np.ndarray | np.generic):
        with np.errstate(all="ignore"):
            return _compare_arrays(np.asarray(actual), np.asarray(expected), tolerance, trials)
    if expected is None and actual is None:
        return Difference("", "", True, 0, "equal")
    return _misfit(actual, trials if isinstance(expected, list) else ())


def compare(name: str, actual: Any, expected: Any, tolerance: Tolerance, trials: Sequence[Trial] = ()) -> Difference:
    return replace(_compare(actual, expected, tolerance, trials), name=name, type=describe(expected))
