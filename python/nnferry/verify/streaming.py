"""Calls a result with states several times over, as its source's framework does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnferry.verify.outline import Outline
from nnferry.verify.side import Digest, Feeds, Trace

CALLS = 4
"""Each has the same inputs. The outputs of the last are compared."""


class Streaming:
    def __init__(self, side: Any, source: Outline) -> None:
        self._side, self._states, self._count = side, source.states, len(source.outputs)
        self.title = f"{side.title}, {CALLS} calls in a row"

    def _first(self, feeds: Feeds) -> dict[str, Any]:
        """A state's free size is the batch."""
        batch = next((len(value) for value in feeds.values() if value.ndim), 1)
        first = dict(feeds)
        for state in self._states:
            shape = [dim if isinstance(dim, int) else batch for dim in state.input.dims or ()]
            first[state.input.name] = np.resize(np.array(state.initial, state.input.dtype), shape)
        return first

    def _last(self, feeds: Feeds, run: Callable[[Feeds], list[Any]]) -> dict[str, Any]:
        current = self._first(feeds)
        for _ in range(CALLS - 1):
            current.update(zip((state.input.name for state in self._states), run(current)[self._count :], strict=True))
        return current

    def _through(self, feeds: Feeds, run: Callable[[Feeds], list[Any]]) -> list[Any]:
        return run(self._last(feeds, run))[: self._count]

    def run(self, feeds: Feeds) -> list[Any]:
        return self._through(feeds, self._side.run)

    def run_amended(self, feeds: Feeds, amend: Callable[[Any], Any]) -> list[Any]:
        run = getattr(self._side, "run_amended", None)
        return self._through(feeds, lambda given: run(given, amend)) if run else self.run(feeds)

    def trace(self, feeds: Feeds, digest: Digest) -> Trace:
        trace: Trace = self._side.trace(self._last(feeds, self._side.run), digest)
        del trace.outputs[self._count :]
        return trace

    def process_id(self) -> int:
        return int(self._side.process_id())
