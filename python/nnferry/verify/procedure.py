"""The order of a verification: open both models, get inputs, run, compare, and explain a difference."""

import itertools
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.judge.noise import FULL, precision_of
from nnferry.verify import opening, overflow, seeding
from nnferry.verify.compare import Tolerance, Trial, compare, describe
from nnferry.verify.evidence import Evidence
from nnferry.verify.given import fit_values, read_arrays
from nnferry.verify.locate import locate
from nnferry.verify.matching import TieBreaker
from nnferry.verify.outline import Input, Outline
from nnferry.verify.report import Difference, NoVerdict, Report, Run
from nnferry.verify.request import Request
from nnferry.verify.rounding import Outputs, trials_of, within_noise
from nnferry.verify.seeding import Sample, Style, make_feeds, narrowed, seed_samples
from nnferry.verify.side import Probed, RunFailed, Side, Trace

_PADDLES_LEAST_SHARE = 1.001 * math.exp(-64)
"""Its softmax lets no logit fall further below the largest."""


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
        if request.dequantize:
            # Only an output of integers is still rounded.
            steps = self._outline.steps
            self._outline.steps = {name: 1 for name in self._outline.outputs if steps.get(name) == 1}
        self._counts_turns = getattr(self._source, "counts_turns", None)
        self._result = opening.open_result(request, self._target, self._outline, self._counts_turns, stack)
        self._half_types = self._outline.half_type, self._target.half_type
        self._precision = precision_of(*self._half_types)
        if self._outline.framework == "paddle":
            self._precision = replace(self._precision, tiny=max(self._precision.tiny, _PADDLES_LEAST_SHARE))
        self._specs = narrowed(self._outline.inputs, self._target.inputs)
        # The source is to be trusted, so it is the one to look into if it allows that.
        self._probed = next((side for side in (self._source, self._result) if isinstance(side, Probed)), None)
        self._breaks_ties = bool(self._outline.steps) and hasattr(self._result, "run_amended")

    def _samples(self, specs: list[Input]) -> list[Sample]:
        if self._values is None:
            declared = opening.declared_inputs(self._request)
            return seed_samples(self._source, self._specs, declared, self._request.seed)
        feeds = fit_values(specs, self._values)
        try:
            return [Sample(feeds, self._source.run(feeds))]
        except RunFailed as failure:
            raise Error(f"the source does not run on these inputs: {failure}") from None

    def _trials(self, sample: Sample, actual: Sequence[Any]) -> Iterator[Outputs]:
        """Where ties are broken as the source breaks them, none may fall otherwise in a trial."""
        nudges = not self._breaks_ties
        if self._probed is None:
            return trials_of(self._source.run, sample.feeds, sample.expected, nudges)
        run = partial(self._probed.run_disturbed, step=self._precision.step, spares_quantizers=self._breaks_ties)
        if isinstance(self._source, Probed):
            return trials_of(run, sample.feeds, sample.expected, nudges)
        both = trials_of(run, sample.feeds, actual), trials_of(self._source.run, sample.feeds, sample.expected, nudges)
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*both)))

    def _compare(self, actual: Sequence[Any], expected: Sequence[Any], trials: Iterator[Outputs]) -> list[Difference]:
        tolerance = Tolerance(self._precision, loose_types=self._target.format == "mxnet")

        def judge(slot: int, seen: list[Trial]) -> Difference:
            name = self._outline.outputs[slot]
            return compare(
                name, actual[slot], expected[slot], replace(tolerance, step=self._outline.steps.get(name, 0)), seen
            )

        return within_noise(judge, len(expected), trials)

    def _judge(self, actual: Sequence[Any], sample: Sample) -> list[Difference]:
        return self._compare(actual, sample.expected, self._trials(sample, actual))

    def _trace_source(self, sample: Sample) -> Trace:
        try:
            return self._source.trace(sample.feeds, lambda value: value)
        except RunFailed:
            return Trace()

    def _run(self, sample: Sample) -> Run:
        run = Run({name: describe(value) for name, value in sample.feeds.items()}, style=sample.style.label)
        try:
            run.outputs = self._judge(self._result.run(sample.feeds), sample)
            if not run.same and self._outline.steps and hasattr(self._result, "run_amended"):
                breaker = TieBreaker(
                    self._trace_source(sample), self._outline.steps, self._outline.framework == "tflite"
                )
                outputs = self._judge(self._result.run_amended(sample.feeds, breaker), sample)
                if breaker.ties and all(output.same for output in outputs):
                    worst, run.outputs = max(output.error for output in run.outputs), outputs
                    run.notes.append(
                        f"{breaker.ties} quantized inner elements were one level off, and were set to the source's; "
                        f"left alone, they make an error of {worst:.1e}"
                    )
        except RunFailed as failure:
            run.failure = str(failure)
        return run

    def _varied(self, like: Sample, style: Style, turn: int) -> Sample | None:
        """None if the source fails or overflows on such inputs, or if they are no other."""
        with suppress(RunFailed):
            sample = seeding.make_sample(self._source, self._specs, like.shapes, [self._request.seed, turn], style)
            plain = make_feeds(self._specs, like.shapes, [self._request.seed, turn])
            is_new = style == seeding.OTHERS[-1] or not all(map(np.array_equal, sample.feeds.values(), plain.values()))
            if is_new and seeding.count_odd(sample.expected) <= seeding.count_odd(like.expected):
                return sample
        return None

    def _further_samples(self, samples: list[Sample], evidence: Evidence) -> Iterator[Sample]:
        """Inputs that reach masks and clamps, and then such as may show what `evidence` still lacks."""
        # Zeros make equal scores, whose order only ONNX defines. 16 bits overflow soon.
        styles = [seeding.WITH_ZEROS] if self._outline.framework == "onnx" else []
        styles += seeding.LOUD[1:] if self._precision.step == FULL.step else seeding.LOUD[:1]
        for turn, style in enumerate([*styles, *seeding.OTHERS], 3):
            if style not in styles and evidence.is_complete():
                return
            like = samples[0 if style in styles else turn % 2]
            sample = self._varied(like, style, turn)
            if sample and (style in styles or evidence.may_gain_from(sample)):
                yield sample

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

            def join(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
                return [_joined(parts, like) for like, *parts in zip(actual, first, second, strict=True)]

            expected, second = join(*halves), Sample(other, halves[1])
            pairs = zip(self._trials(sample, halves[0]), self._trials(second, halves[1]), strict=False)
            run.outputs = self._compare(actual, expected, ((expected, join(a[1], b[1])) for a, b in pairs))
        except RunFailed as failure:
            run.failure = str(failure)
        return run

    def _may_be_narrower(self, run: Run) -> bool:
        """A package without a record does not tell which free sizes its conversion fixed."""
        is_free = any(isinstance(dim, str) for spec in self._outline.inputs for dim in spec.dims or ())
        is_misfit = bool(run.failure) or any(output.error == math.inf for output in run.outputs)
        return (
            is_free
            and is_misfit
            and self._target.format == "torch"
            and not (self._request.inputs or self._target.options)
        )

    def _explain(self, report: Report, run: Run, sample: Sample) -> None:
        if self._may_be_narrower(run):
            report.notes.append("if it was converted with --input, give verify the same")
        wrong = [slot for slot in range(len(sample.expected)) if run.failure or not run.outputs[slot].same]
        fresh: Side | None = None
        if self._target.format == "torch":
            fresh = opening.convert_afresh(self._request, self._outline, self._counts_turns, self._folder / "fresh")
        if fresh is not None:
            with suppress(RunFailed):
                is_right = all(each.same for each in self._judge(fresh.run(sample.feeds), sample))
                report.notes.append(
                    f"a fresh conversion {'agrees with' if is_right else 'also differs from'} the source"
                )
        report.divergence = locate(
            self._trace_source(sample), self._result, fresh, sample.feeds, wrong, self._half_types
        )

    def _overflows(self, sample: Sample) -> list[str]:
        if self._target.half_type == "float16" and not self._outline.half_type:
            with suppress(RunFailed):
                return overflow.advise(self._trace_source(sample), self._result, sample.feeds)
        return []

    def _repeats_itself(self, sample: Sample) -> bool:
        """Threads may add in another order from run to run, but not by much."""
        with suppress(RunFailed):
            pairs = zip(self._source.run(sample.feeds), sample.expected, strict=True)
            return all(compare("", again, first, Tolerance()).error <= 1e-4 for again, first in pairs)
        return True

    def report(self) -> Report:
        samples = self._samples(self._outline.inputs)
        runs = [self._run(sample) for sample in samples]
        source, result = self._request.source, self._request.out
        report = Report(f"{source}, run by {self._source.title}", f"{result}, run by {self._result.title}", runs)
        if not self._repeats_itself(samples[0]):
            advice = "cut it before what is random with --output"
            raise NoVerdict(f"no verdict: the source does not repeat its own outputs; {advice}", report)
        evidence = Evidence(self._outline, self._probed, is_seeded=self._values is None)
        report.notes += self._overflows(
            next((s for run, s in zip(runs, samples, strict=True) if not run.same), samples[0])
        )
        for run, sample in zip(runs, samples, strict=True):
            if not run.same:
                self._explain(report, run, sample)
                return report
            evidence.add(run, sample)
        for sample in self._further_samples(samples, evidence) if self._values is None else ():
            if not (run := self._run(sample)).same:
                runs.append(run)
                report.notes = self._overflows(sample)
                self._explain(report, run, sample)
                return report
            evidence.add(run, sample)
            report.also += [run.style] * (run.style not in report.also)
        if self._request.dynamic_batch and self._values is None and (run_of_two := self._run_two_batches(samples[0])):
            runs.append(run_of_two)
        report.notes += evidence.notes()
        if report.same and (lack := evidence.lack()):
            raise NoVerdict(f"no verdict: {lack}", report)
        return report


def carry_out(request: Request) -> Report:
    with ExitStack() as stack:
        return _Verification(request, stack).report()
