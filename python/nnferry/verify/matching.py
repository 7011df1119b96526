"""Recognises the source's inner values among the result's, by their elements alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnferry.verify.compare import Array, is_float, may_be_ties
from nnferry.verify.side import Trace

_PROBES = 256
_MASKED = -9e3
"""Attention masks add such numbers. They would set the scale for all the scores beside them."""


def _numbers(value: Any) -> Array | None:
    """The elements as finite real numbers in a row."""
    if not isinstance(value, np.ndarray | np.generic) or value.size == 0 or value.dtype.kind in "OSU":
        return None
    row = np.ravel(value)
    if row.dtype.kind == "c":
        row = row.real + 2 * row.imag
    row = row.astype(np.float32 if row.itemsize <= 4 and is_float(row.dtype) else np.float64, copy=False)
    return row if np.isfinite(row).all() else np.nan_to_num(row, nan=3e30, posinf=1e30, neginf=-1e30)


def _errors(actual: Array, expected: Array, scale: Any) -> Array:
    with np.errstate(all="ignore"):
        errors: Array = (np.abs(actual - expected) / np.maximum(scale, np.abs(expected))).max(axis=-1)
    return errors


@dataclass
class Sighting:
    """What is kept of one value of the result."""

    size: int = 0
    probes: Array = field(default_factory=lambda: np.empty(0))
    errors: dict[int, float] = field(default_factory=dict)
    """For each step of the source that it may be."""


class Matcher:
    def __init__(self, source: Trace, share: float) -> None:
        self._share = share
        self._source = source
        self._rows = {n: row for n, step in enumerate(source.steps) if (row := _numbers(step.kept)) is not None}
        self._scales = {
            n: max(float(np.abs(row[row > _MASKED]).max(initial=0)), 1e-30) for n, row in self._rows.items()
        }
        self._by_size: dict[int, list[int]] = defaultdict(list)
        for number, row in self._rows.items():
            self._by_size[row.size].append(number)
        # A few elements rule out most pairs, so that only the rest are compared in full.
        self._positions = {
            size: np.arange(size) if size <= _PROBES else np.random.default_rng(0).integers(size, size=_PROBES)
            for size in self._by_size
        }
        self._probes = {
            size: np.stack([self._rows[n][self._positions[size]] for n in group])
            for size, group in self._by_size.items()
        }

    def size_of(self, number: int) -> int:
        """0 for a step of the source whose value was not seen."""
        return self._rows[number].size if number in self._rows else 0

    def sight(self, value: Any) -> Sighting:
        row = _numbers(value)
        if row is None or row.size not in self._by_size:
            return Sighting()
        sighting = Sighting(row.size, probes := row[self._positions[row.size]])
        group = self._by_size[row.size]
        scales = np.array([self._scales[number] for number in group])[:, None]
        for number in np.compress(_errors(probes, self._probes[row.size], scales) <= self._share, group).tolist():
            error = float(_errors(row, self._rows[number], self._scales[number]))
            if error <= (self._share if is_float(self._source.steps[number].kept.dtype) else 0):
                sighting.errors[number] = error
        return sighting

    def distance(self, sighting: Sighting, number: int) -> float:
        """Roughly, between values of one size: 0 if they are equal, and about 1 if they are unrelated."""
        expected = self._rows[number][self._positions[sighting.size]].astype(np.float64)
        return float(np.linalg.norm(sighting.probes - expected) / max(float(np.linalg.norm(expected)), 1e-30))


class TieBreaker:
    """Rounds as the source did. A value half-way between two levels can go either way, and that spreads."""

    def __init__(self, source: Trace, steps: Mapping[str, float], is_fixed_point: bool = False) -> None:
        """With `is_fixed_point`, the source is TFLite: its kernels round twice, so any element may be one level off,
        and an image may have its channels elsewhere. Its trace has more forms of a value, named `NAME@...`.
        """
        self.ties, self._is_fixed_point = 0, is_fixed_point
        self._by_size: dict[int, list[tuple[Array, float]]] = defaultdict(list)
        for step in source.steps:
            name = step.name.partition("@")[0] if is_fixed_point else step.name
            if name in steps and isinstance(step.kept, np.ndarray):
                moves = [(-1, 1), (1, -1)] if is_fixed_point and step.kept.ndim > 3 else []
                forms = [step.kept, *(np.moveaxis(step.kept, *move) for move in moves)]
                self._by_size[step.kept.size] += [(each, steps[name]) for each in forms]
        self._probes = {
            size: np.stack([each.flat[:: _stride(size)].astype(np.float32) for each, _ in group])
            for size, group in self._by_size.items()
        }

    def _near(self, row: Array) -> Iterator[tuple[int, Array]]:
        """The source's values within one level of it, each with the number of elements that differ."""
        group, firsts = self._by_size[row.size], row[:: _stride(row.size)] - self._probes[row.size]
        for number in np.flatnonzero(np.ptp(firsts, axis=1) <= [2.02 * step for _, step in group]):
            (expected, step), first = group[number], firsts[number]
            # A layer counts its levels from the zero point.
            offset = 0 if is_float(expected.dtype) or self._is_fixed_point else np.median(first).round()
            if np.abs(first - offset).max() <= 1.01 * step:
                moved = expected.astype(np.float32) + offset if offset else expected
                gaps = np.abs(row - moved.ravel().astype(np.float32))
                if gaps.max() <= 1.01 * step:
                    yield int(np.count_nonzero(gaps > step / 100)), moved

    def __call__(self, value: Any) -> Array | None:
        """The source's nearest value, if this one differs from it by one level in a few elements."""
        row = _numbers(value)
        if row is None or row.size not in self._by_size or (self._is_fixed_point and (row[:_PROBES] % 1).any()):
            return None
        count, nearest = min(self._near(row), key=lambda found: found[0], default=(0, row))
        if count == 0 or not (self._is_fixed_point or may_be_ties(count, row.size)):
            return None
        self.ties += count
        return np.ascontiguousarray(nearest)


def _stride(size: int) -> int:
    """Odd, so that it does not stay in one channel."""
    return size // _PROBES | 1
