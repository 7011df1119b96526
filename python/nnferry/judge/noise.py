"""How far another right implementation may round each step. It needs only numpy."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Precision:
    """Of the coarsest float type that either side computes in."""

    step: float
    """The most by which a sum of products or a transcendental function is disturbed, as a share of its value."""
    margin: float
    """How many times its measured noise an element may be off."""
    share: float
    """By this share of itself, an element may be off in any case."""
    tiny: float
    """And by this, since it may underflow."""
    telling: float
    """An element whose limit is more than this share of itself proves nothing."""


FULL = Precision(step=2.0**-18, margin=8, share=2.0**-16, tiny=1e-36, telling=0.01)
_HALVES = {
    "float16": Precision(step=2.0**-11, margin=4, share=2.0**-9, tiny=2.0**-20, telling=0.1),
    "bfloat16": Precision(step=2.0**-8, margin=4, share=2.0**-6, tiny=1e-36, telling=0.25),
}
NEAR_ZERO = 2.0**-23
"""The error of fast forms of the sigmoid and its kin, however small the value."""


def precision_of(*types: str) -> Precision:
    return max((_HALVES.get(name, FULL) for name in types), key=lambda each: each.step)


def nudged(value: Any, random: np.random.Generator) -> Any:
    """Each float moves to one of its neighbours. Whole numbers stay, since they may be sizes, indices or flags."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    towards = np.where(random.random(value.shape) < 0.5, -np.inf, np.inf).astype(value.dtype)
    return np.where(value == np.round(value), value, np.nextafter(value, towards))
