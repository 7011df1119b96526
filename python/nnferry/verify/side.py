"""A model in its framework, as the comparison sees it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from nnferry.verify.report import Place

Feeds = Mapping[str, Any]
Digest = Callable[[Any], Any]
"""Is shown each value of a run, in order, and returns what to keep of it. A value that cannot be had is None."""

_SIZE_OPS = {"Shape", "Size", "shape", "shape64", "numel", "size", "shape_array", "size_array", "SHAPE"}


class RunFailed(Exception):
    """The model does not run on these inputs."""


@dataclass
class Step:
    """One value of a run."""

    name: str
    op: str
    """Empty for an input."""
    parents: tuple[int, ...]
    """The earlier steps from whose elements it is made."""
    kept: Any
    place: Place


@dataclass
class Trace:
    """The values of a run that depend on the inputs' elements, in the order in which they are made."""

    steps: list[Step] = field(default_factory=list)
    outputs: list[int | None] = field(default_factory=list)
    """The step that each output is. Empty if the run failed."""


class Side(Protocol):
    title: str
    """What runs it."""

    def run(self, feeds: Feeds) -> list[Any]: ...

    def trace(self, feeds: Feeds, digest: Digest) -> Trace: ...

    def process_id(self) -> int: ...


@runtime_checkable
class Probed(Protocol):
    """A side that can be looked into."""

    branches: list[str]
    """A label for each branch of its conditions."""

    def run_disturbed(self, feeds: Feeds, step: float, spares_quantizers: bool) -> list[Any]:
        """Each call rounds otherwise: see `nnferry.judge.disturbing`."""

    def branches_taken(self, feeds: Feeds) -> set[str]: ...


@dataclass
class Node:
    name: str
    op: str
    inputs: list[str]
    outputs: list[str]


def trace_graph(
    nodes: Iterable[Node], outputs: Iterable[str], feeds: Feeds, values: Callable[[str], Any], digest: Digest
) -> Trace:
    """For a framework that runs a graph whose values have names of their own."""
    steps = [Step(name, "", (), digest(value), Place()) for name, value in feeds.items()]
    numbers = {name: number for number, name in enumerate(feeds)}
    for node in nodes:
        parents = tuple(numbers[name] for name in node.inputs if name in numbers)
        for name in node.outputs if parents and node.op not in _SIZE_OPS else ():
            numbers[name] = len(steps)
            steps.append(Step(name, node.op, parents, digest(values(name)), Place(layer=node.name or name)))
    return Trace(steps, [numbers.get(name) for name in outputs])
