"""Finds the first value that diverges.

The result lacks some of the source's values because they went wrong, and others because a fused call never makes them.
Both kinds are *lost*. Only a lost value from which other lost ones lead to a wrong output can be to blame. Such a value
went wrong if the result has a *counterpart* of it, which is a value of its size, made from what it is made from, that
matches nothing. A fresh conversion, where there is one, shows which values are there to be seen, and how closely.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from nnferry.verify.compare import Tolerance, compare
from nnferry.verify.matching import Matcher
from nnferry.verify.report import Divergence
from nnferry.verify.side import Feeds, RunFailed, Side, Trace

_RELATED = 0.5
_FULL_SHARE = 1e-3
_SHARES = {"float16": 1e-2, "bfloat16": 2.0**-6}
"""Values that differ by less than this share of the largest are taken for the same one, while looking for a fault."""


def _bits(numbers: Iterable[int]) -> int:
    return reduce(or_, (1 << number for number in numbers), 0)


def _lost_before(trace: Trace, ends: Iterable[int], is_found: Callable[[int], bool]) -> list[int]:
    """The steps from which a path with no found value on it leads to one of `ends`, in order."""
    lost, pending = set(), list(ends)
    while pending:
        number = pending.pop()
        if number not in lost and trace.steps[number].op and not is_found(number):
            lost.add(number)
            pending += trace.steps[number].parents
    return sorted(lost)


def _frontiers(trace: Trace, lost: list[int]) -> dict[int, frozenset[int]]:
    """For each lost step, the found ones that it is made from through lost ones alone."""
    frontiers: dict[int, frozenset[int]] = {}
    for number in lost:
        frontiers[number] = frozenset().union(*(frontiers.get(each, {each}) for each in trace.steps[number].parents))
    return frontiers


def _ends(trace: Trace, wrong: Collection[int]) -> list[int]:
    """The steps of the wrong outputs. Where that is not known, any step may be."""
    ends = [trace.outputs[slot] for slot in wrong] if trace.outputs else [None]
    return list(range(len(trace.steps))) if None in ends else [end for end in ends if end is not None]


@dataclass
class _Baseline:
    """What a right result shows of the source's steps."""

    errors: dict[int, float] = field(default_factory=dict)
    ops: dict[int, str] = field(default_factory=dict)

    def learn(self, trace: Trace) -> None:
        for step in trace.steps:
            for number, error in step.kept.errors.items():
                self.errors[number] = min(error, self.errors.get(number, math.inf))
                self.ops.setdefault(number, step.op)

    def limit(self, number: int, share: float) -> float:
        """Tighter than `share`, since an error may start small and grow."""
        if number in self.errors:
            return min(share, max(10 * self.errors[number], share / 50))
        return share / 10 if share == _FULL_SHARE else share


class _Search:
    def __init__(
        self, source: Trace, result: Trace, matcher: Matcher, baseline: _Baseline, share: float, wrong: Collection[int]
    ) -> None:
        self._source, self._result, self._matcher, self._baseline = source, result, matcher, baseline
        self._matches = [
            _bits(number for number, error in step.kept.errors.items() if error <= baseline.limit(number, share))
            for step in result.steps
        ]
        found = reduce(or_, self._matches, 0)
        self.lost = _lost_before(source, _ends(source, wrong), lambda number: bool(found >> number & 1))
        self._strays = _lost_before(result, _ends(result, wrong), lambda number: bool(self._matches[number]))
        self._frontiers = _frontiers(source, self.lost)
        self._stray_frontiers = _frontiers(result, self._strays)
        self._ancestors: list[int] = []
        for number, step in enumerate(source.steps):
            self._ancestors.append(reduce(or_, (self._ancestors[each] for each in step.parents), 1 << number))
        names = {step.name for step in result.steps}
        self._visible = [n for n in self.lost if n in baseline.errors or source.steps[n].name in names]

    def _follows(self, stray: int, number: int) -> bool:
        """Whether the result's step uses something that the source's uses, and nothing that did not lead to it."""
        matches = [self._matches[each] for each in self._stray_frontiers[stray]]
        frontier = _bits(self._frontiers[number])
        return any(each & frontier for each in matches) and all(each & self._ancestors[number] for each in matches)

    def _counterpart(self, number: int) -> int | None:
        size, steps = self._matcher.size_of(number), self._result.steps
        strays = [each for each in self._strays if 0 < size == steps[each].kept.size and self._follows(each, number)]
        name, op = self._source.steps[number].name, self._baseline.ops.get(number)
        return min(strays, key=lambda each: (steps[each].name != name, steps[each].op != op), default=None)

    def lost_ancestors(self, number: int) -> list[int]:
        lost = set(self.lost)
        return _lost_before(self._source, self._source.steps[number].parents, lambda each: each not in lost)

    def _closest(self, number: int, stray: int) -> int:
        """A fused call's value is that of the last node that it covers."""
        sighting = self._result.steps[stray].kept
        rivals = [
            each
            for each in self.lost
            if self._matcher.size_of(each) == sighting.size and self._frontiers[each] == self._frontiers[number]
        ]
        best = min(rivals, key=lambda each: self._matcher.distance(sighting, each))
        # A later node that changes little is no better a guess than the first.
        is_better = self._matcher.distance(sighting, best) < _RELATED * min(1, self._matcher.distance(sighting, number))
        return best if is_better else number

    def run(self) -> tuple[int, int | None, bool]:
        """The source's step, the result's step that is to blame, and whether that is its counterpart."""
        for number in self._visible:
            if (stray := self._counterpart(number)) is not None:
                # The result may have dropped a value before this one, or given it another size.
                earlier = [each for each in self.lost_ancestors(number) if each in self._visible]
                if not earlier:
                    return number, stray, True
                return (
                    earlier[0],
                    next((each for each in self._strays if self._follows(each, earlier[0])), stray),
                    False,
                )
        for number in self.lost if not self._visible else ():
            if (stray := self._counterpart(number)) is not None:
                return self._closest(number, stray), stray, True
        number = (self._visible or self.lost)[0]
        strays = itertools.chain((each for each in self._strays if self._follows(each, number)), self._strays)
        return number, next(strays, None), False


def _measure(result: Side, feeds: Feeds, stray: int, expected: Any) -> str:
    """Runs the result once more, since no whole value was kept of it."""
    count = itertools.count()
    actual = result.trace(feeds, lambda value: np.array(value) if next(count) == stray else None).steps[stray].kept
    error = compare("", actual.reshape(expected.shape), expected, Tolerance(loose_types=True)).error
    return f"error {error:.1e} of its largest value" if error < math.inf else "it has other elements"


def locate(
    source: Trace, result: Side, fresh: Side | None, feeds: Feeds, wrong: Collection[int], half_types: Iterable[str]
) -> Divergence | None:
    """`source` holds its values, and `wrong` are the positions of the outputs that differ."""
    share = max(_SHARES.get(name, _FULL_SHARE) for name in half_types)
    matcher, baseline = Matcher(source, share), _Baseline()
    try:
        trace = result.trace(feeds, matcher.sight)
        baseline.learn(fresh.trace(feeds, matcher.sight) if fresh else Trace())
        search = _Search(source, trace, matcher, baseline, share, wrong)
        if not search.lost:
            return None
        number, stray, is_counterpart = search.run()
        step, detail = source.steps[number], "the result has no such value"
        if stray is not None and is_counterpart:
            detail = _measure(result, feeds, stray, step.kept)
    except RunFailed:
        return None
    nodes = dict.fromkeys(source.steps[each].place.layer for each in search.lost_ancestors(number))
    place = None if stray is None else trace.steps[stray].place
    return Divergence(step.name, step.place.layer, step.op, detail, place, tuple(nodes))
