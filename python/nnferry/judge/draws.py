"""Fixed random numbers, which a source and its result both take in place of their own. It needs only numpy."""

import functools
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["normal", "uniform", "gumbel"]

COUNT = 65_537
_STRIDE = 7_919


@functools.cache
def _numbers(kind: Kind) -> NDArray[np.float32]:
    random = np.random.default_rng(0)
    if kind == "uniform":
        return random.random(COUNT, np.float32)
    return (random.standard_normal(COUNT) if kind == "normal" else random.gumbel(size=COUNT)).astype(np.float32)


def numbers(kind: Kind, turn: int) -> NDArray[np.float32]:
    """For the model's draw with this number. A longer tensor takes them again from the start."""
    return np.roll(_numbers(kind), -turn * _STRIDE)
