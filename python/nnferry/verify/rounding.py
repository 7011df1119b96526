"""Measures the source's own rounding error, which no result can be expected to repeat."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnferry.verify.compare import Tolerance, compare
from nnferry.verify.report import Run
from nnferry.verify.seeding import Sample
from nnferry.verify.side import RunFailed, Side

_TRIALS = 2
_REPEATED = 1e-4
"""Threads may add in another order from run to run."""
_MARGIN = 3
_MOST_ERROR = 0.05


def _nudged(value: Any, random: np.random.Generator) -> Any:
    """Each float moves to one of its neighbours. Whole numbers stay, since they may be sizes, indices or flags."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    towards = np.where(random.random(value.shape) < 0.5, -np.inf, np.inf).astype(value.dtype)
    return np.where(value == np.round(value), value, np.nextafter(value, towards))


def _errors(actual: Sequence[Any], expected: Sequence[Any]) -> list[float]:
    return [compare("", one, other, Tolerance()).error for one, other in zip(actual, expected, strict=True)]


def _noise(source: Side, sample: Sample) -> list[float]:
    """How far each output moves when the inputs change in their last bit."""
    random = np.random.default_rng(0)
    trials = [source.run({name: _nudged(x, random) for name, x in sample.feeds.items()}) for _ in range(_TRIALS)]
    return [max(errors) for errors in zip(*(_errors(trial, sample.expected) for trial in trials), strict=True)]


def weigh_noise(run: Run, source: Side, sample: Sample) -> None:
    """Accepts the float outputs that differ by little more than the source does from itself, and notes the others."""
    try:
        if max(_errors(source.run(sample.feeds), sample.expected)) > _REPEATED:
            run.notes.append("the source does not repeat its own outputs; cut it before what is random with --output")
            return
        noises = _noise(source, sample)
    except RunFailed:
        return
    for slot, (output, noise) in enumerate(zip(run.outputs, noises, strict=True)):
        if output.same or output.error >= _MARGIN * noise:
            continue
        expected = sample.expected[slot]
        is_accepted = isinstance(expected, np.ndarray) and expected.dtype.kind == "f" and output.error <= _MOST_ERROR
        run.outputs[slot] = replace(output, same=is_accepted)
        run.notes.append(
            f"the source's own {output.name} moves by {noise:.1e} when the inputs change in their last bit, so "
            + ("this is its rounding" if is_accepted else "it cannot be judged on these inputs")
        )
