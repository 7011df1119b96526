"""Measures the rounding noise of each element, as far as a comparison needs it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnferry.judge.noise import nudged
from nnferry.verify.compare import Trial
from nnferry.verify.report import Difference
from nnferry.verify.side import Feeds, RunFailed

_MOST_TRIALS = 32
_PATIENCE = 10
"""An element on the edge of a jump shows that in every second trial."""

Run = Callable[[Feeds], Sequence[Any]]
Outputs = tuple[Sequence[Any], Sequence[Any]]
"""As they are, and as they are in a run that rounds otherwise."""


def trials_of(run: Run, feeds: Feeds, plain: Sequence[Any], nudges: bool = True) -> Iterator[Outputs]:
    """With `nudges`, the inputs change in their last bit, and with them every rounding that follows."""
    random = np.random.default_rng(0)
    for _ in range(_MOST_TRIALS):
        with suppress(RunFailed):
            yield plain, run({name: nudged(x, random) if nudges else x for name, x in feeds.items()})


def within_noise(
    compare: Callable[[int, list[Trial]], Difference], count: int, trials: Iterator[Outputs]
) -> list[Difference]:
    """`compare` judges the output at a position. Limits only grow with each trial, so it stops when all
    agree, or when trials bring no more elements within them.
    """
    found = [compare(slot, []) for slot in range(count)]
    seen: list[Outputs] = []
    left = [sum(each.count for each in found)]
    while not all(each.same for each in found) and left.count(left[-1]) <= _PATIENCE and (trial := next(trials, None)):
        seen.append(trial)
        found = [
            each if each.same else compare(slot, [(plain[slot], other[slot]) for plain, other in seen])
            for slot, each in enumerate(found)
        ]
        left.append(sum(each.count for each in found))
    return found
