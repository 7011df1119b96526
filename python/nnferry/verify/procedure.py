"""The order of a verification: open both models, get inputs, run, compare, and explain a difference."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.verify import opening
from nnferry.verify.compare import Tolerance, compare, describe, share_for
from nnferry.verify.given import fit_values, read_arrays
from nnferry.verify.locate import locate
from nnferry.verify.matching import TieBreaker
from nnferry.verify.outline import Input, Outline
from nnferry.verify.report import Difference, Report, Run
from nnferry.verify.request import Request
from nnferry.verify.rounding import weigh_noise
from nnferry.verify.seeding import Sample, make_feeds, narrowed, seed_samples
from nnferry.verify.side import RunFailed, Side, Trace


def _joined(parts: Sequence[Any], like: Any) -> Any:
    """Puts the outputs for parts of a batch together, along the axis on which `like` is longer."""
    if not all(isinstance(each, np.ndarray) for each in [*parts, like]) or like.ndim != parts[0].ndim:
        return parts[0]
    axes = [axis for axis in range(like.ndim) if like.shape[axis] == sum(part.shape[axis] for part in parts)]
    with suppress(ValueError):
        return np.concatenate(parts, next(iter(axes), 0))
    return parts[0]


class _Verification:
    def __init__(self, request: Request, stack: ExitStack) -> None:
        self._request = request
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nnferry-")))
        self._values = read_arrays(request.values) if isinstance(request.values, Path) else request.values
        self._target = opening.find_result(request.out)
        self._outline: Outline = opening.read_source(request, self._target, self._values)
        opening.require_frameworks(self._outline, self._target)
        self._source = opening.open_source(request, self._outline, stack)
        self._result = opening.open_result(request, self._target, self._outline, stack)
        self._share = share_for(self._outline.half_type, self._target.half_type)

    def _samples(self, specs: list[Input]) -> list[Sample]:
        if self._values is None:
            declared = opening.declared_inputs(self._request)
            return seed_samples(self._source, narrowed(specs, self._target.inputs), declared, self._request.seed)
        feeds = fit_values(specs, self._values)
        try:
            return [Sample(feeds, self._source.run(feeds))]
        except RunFailed as failure:
            raise Error(f"the source does not run on these inputs: {failure}") from None

    def _compare(self, actual: Sequence[Any], expected: Sequence[Any]) -> list[Difference]:
        tolerance = Tolerance(self._share, loose_types=self._target.format == "mxnet")
        return [
            compare(name, one, other, replace(tolerance, step=self._outline.steps.get(name, 0)))
            for name, one, other in zip(self._outline.outputs, actual, expected, strict=True)
        ]

    def _trace_source(self, sample: Sample) -> Trace:
        try:
            return self._source.trace(sample.feeds, lambda value: value)
        except RunFailed:
            return Trace()

    def _run(self, sample: Sample) -> Run:
        run = Run({name: describe(value) for name, value in sample.feeds.items()})
        try:
            run.outputs = self._compare(self._result.run(sample.feeds), sample.expected)
            if not run.same and self._outline.steps and hasattr(self._result, "run_amended"):
                breaker = TieBreaker(self._trace_source(sample), self._outline.steps)
                outputs = self._compare(self._result.run_amended(sample.feeds, breaker), sample.expected)
                if breaker.ties and all(output.same for output in outputs):
                    worst, run.outputs = max(output.error for output in run.outputs), outputs
                    run.notes.append(
                        f"{breaker.ties} quantized inner elements were one level off, and were set to the source's; "
                        f"left alone, they make an error of {worst:.1e}"
                    )
        except RunFailed as failure:
            run.failure = str(failure)
        if not run.same and not run.failure:
            weigh_noise(run, self._source, sample)
        return run

    def _run_two_batches(self, sample: Sample) -> Run | None:
        """The source's batch size is frozen, so it gets the halves one after the other."""
        specs = self._outline.inputs
        sizes = [shape[0] for shape in sample.shapes if shape]
        batched = {
            spec.name for spec, shape in zip(specs, sample.shapes, strict=True) if shape and shape[0] == sizes[0]
        }
        other = make_feeds(specs, sample.shapes, [self._request.seed, 2])
        other = {name: other[name] if name in batched else value for name, value in sample.feeds.items()}
        try:
            halves = sample.expected, self._source.run(other)
        except RunFailed:
            return None
        feeds = {
            name: np.concatenate([sample.feeds[name], value]) if name in batched else value
            for name, value in other.items()
        }
        run = Run({name: describe(value) for name, value in feeds.items()}, notes=["the source ran on each half"])
        try:
            actual = self._result.run(feeds)
            run.outputs = self._compare(
                actual, [_joined(parts, like) for like, *parts in zip(actual, *halves, strict=True)]
            )
        except RunFailed as failure:
            run.failure = str(failure)
        return run

    def _may_be_narrower(self, run: Run) -> bool:
        """A package does not tell which free sizes its conversion fixed."""
        is_free = any(isinstance(dim, str) for spec in self._outline.inputs for dim in spec.dims or ())
        is_misfit = bool(run.failure) or any(output.error == math.inf for output in run.outputs)
        return is_free and is_misfit and self._target.format == "torch" and not self._request.inputs

    def _explain(self, report: Report, run: Run, sample: Sample) -> None:
        if self._may_be_narrower(run):
            report.notes.append("if it was converted with --input, give verify the same")
        wrong = [slot for slot in range(len(sample.expected)) if run.failure or not run.outputs[slot].same]
        fresh: Side | None = None
        if self._target.format == "torch":
            fresh = opening.convert_afresh(self._request, self._outline, self._folder / "fresh")
        if fresh is not None:
            with suppress(RunFailed):
                is_right = all(each.same for each in self._compare(fresh.run(sample.feeds), sample.expected))
                report.notes.append(
                    f"a fresh conversion {'agrees with' if is_right else 'also differs from'} the source"
                )
        report.divergence = locate(self._trace_source(sample), self._result, fresh, sample.feeds, wrong, self._share)

    def report(self) -> Report:
        samples = self._samples(self._outline.inputs)
        runs = [self._run(sample) for sample in samples]
        source, result = self._request.source, self._request.out
        report = Report(f"{source}, run by {self._source.title}", f"{result}, run by {self._result.title}", runs)
        failed = [(run, sample) for run, sample in zip(runs, samples, strict=True) if not run.same]
        if failed:
            self._explain(report, *failed[0])
        elif self._request.dynamic_batch and self._values is None and (run := self._run_two_batches(samples[0])):
            runs.append(run)
        if report.same and (flat := _flat_outputs(runs)):
            advice = "" if isinstance(self._values, Mapping) else "; give real inputs with --inputs FILE.npz"
            report.notes.append(f"the source gives one number or none throughout {flat}, which proves little{advice}")
        return report


def _flat_outputs(runs: list[Run]) -> str:
    columns = zip(*(run.outputs for run in runs), strict=True)
    return ", ".join(column[0].name for column in columns if all(output.is_flat for output in column))


def carry_out(request: Request) -> Report:
    with ExitStack() as stack:
        return _Verification(request, stack).report()
