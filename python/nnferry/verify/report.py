"""What a verification found, and its text."""

from dataclasses import dataclass, field
from typing import Any

from nnferry.errors import Error
from nnferry.text import printable


@dataclass(frozen=True)
class Difference:
    """How one value of the result stands to the source's."""

    name: str
    type: str
    """The source's, like `float32[1,1000]`."""
    same: bool
    error: float
    """The largest difference, as a share of the source's largest value. Infinite if there is nothing to measure."""
    detail: str
    levels: tuple[Any, ...] = ()
    """Up to two different ones of the source's elements, among those that a wrong result would have missed."""
    is_noisy: bool = False
    """Rounding decides some of its elements."""
    count: int = 0
    """How many elements are beyond their limits."""


@dataclass(frozen=True)
class Place:
    """Where the result computes a value."""

    file: str = ""
    line: int = 0
    code: str = ""
    callers: tuple[tuple[str, int], ...] = ()
    """The files and lines that led there, innermost first."""
    layer: str = ""
    """A submodule's path in PyTorch, and a node's name elsewhere."""
    weights: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        lines = [f"{self.file}:{self.line}: {self.code}"] if self.line else []
        lines += [f"called from {file}:{line}" for file, line in self.callers]
        if self.layer:
            lines.append(f"in {'layer' if self.line else 'node'} {self.layer}")
        if self.weights:
            lines.append(f"with {', '.join(self.weights)}")
        return lines


@dataclass(frozen=True)
class Divergence:
    """The first value of the source that the result gets wrong."""

    value: str
    node: str
    op: str
    detail: str
    place: Place | None
    fused: tuple[str, ...] = ()
    """The nodes before it whose values the result never holds. The fault may lie in one of them."""

    def lines(self) -> list[str]:
        rows = [("value", [f"{self.value}: {self.detail}"]), ("source", [f"node {self.node} ({self.op})"])]
        if self.fused:
            rows[1][1].append(f"computed together with {', '.join(self.fused[-6:])}")
        if self.place is not None:
            rows.append(("result", self.place.lines()))
        return [f"  {'' if i else head:8}{text}" for head, texts in rows for i, text in enumerate(texts)]


@dataclass
class Run:
    """Both models on one set of inputs."""

    inputs: dict[str, str]
    """Each input's type."""
    outputs: list[Difference] = field(default_factory=list)
    failure: str = ""
    """What the result raised."""
    notes: list[str] = field(default_factory=list)
    style: str = ""
    """How its seeded inputs differ from plain noise."""

    @property
    def same(self) -> bool:
        return not self.failure and all(output.same for output in self.outputs)

    def lines(self) -> list[str]:
        lines = ["inputs: " + (", ".join(f"{name} {type}" for name, type in self.inputs.items()) or "none")]
        lines[0] += f", {self.style}" if self.style else ""
        name_width = max((len(output.name) for output in self.outputs), default=0)
        type_width = max((len(output.type) for output in self.outputs), default=0)
        for output in self.outputs:
            verdict = "ok" if output.same else "DIFFERENT"
            lines.append(f"  {output.name:{name_width}}  {output.type:{type_width}}  {verdict}: {output.detail}")
        if self.failure:
            lines.append("  the result fails")
        return lines + [f"  note: {note}" for note in self.notes]


@dataclass
class Report:
    source: str
    """Its path, and what ran it."""
    result: str
    runs: list[Run]
    divergence: Divergence | None = None
    notes: list[str] = field(default_factory=list)
    also: list[str] = field(default_factory=list)
    """The styles of further inputs on which the two agree."""

    @property
    def same(self) -> bool:
        return all(run.same for run in self.runs)

    def table(self) -> str:
        """Each output's error in each run."""
        lines = [f"source: {self.source}", f"result: {self.result}"]
        lines += [line for run in self.runs for line in run.lines()]
        lines += [f"they also agree on inputs {'; '.join(self.also)}"] if self.also else []
        return "\n".join(map(printable, lines + [f"note: {note}" for note in self.notes]))

    def verdict(self) -> str:
        if self.same:
            return "verified: the result computes what the source computes on these inputs"
        run = next(run for run in self.runs if not run.same)
        wrong = ", ".join(output.name for output in run.outputs if not output.same)
        lines = [
            f"the result fails: {run.failure}" if run.failure else f"the result differs from the source in {wrong}"
        ]
        if self.divergence is not None:
            lines += ["The first value that diverges:", *self.divergence.lines()]
        return "\n".join(map(printable, lines))

    def __str__(self) -> str:
        return f"{self.table()}\n{self.verdict()}"


class NoVerdict(Error):
    """The two do not differ, but that proves nothing."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report
