"""Names the nodes that a result in float16 should have left in float32."""

import shlex
from typing import Any

import numpy as np

from nnferry.verify.side import Feeds, Side, Trace

_LARGEST = float(np.finfo(np.float16).max)


def _type_of(value: object) -> str:
    return value.dtype.name if isinstance(value, np.ndarray) else ""


def _is_large(value: Any) -> bool:
    return _type_of(value) == "float32" and bool((np.abs(value[np.isfinite(value)]) > _LARGEST).any())


def find_overflows(source: Trace, result: Side, feeds: Feeds) -> list[str]:
    """The nodes that take or give numbers beyond float16 in the source, and are float16 in the result.

    The outputs may agree all the same: where a CPU has no kernel for float16, ONNX Runtime computes in float32.
    """
    large = {number for number, step in enumerate(source.steps) if _is_large(step.kept)}
    if not large:
        return []
    halves = [step for step in result.trace(feeds, _type_of).steps if step.kept == "float16"]
    names = {step.name for step in halves} | {step.place.layer for step in halves}
    nodes = [
        step.place.layer
        for number, step in enumerate(source.steps)
        if step.op and large.intersection([number, *step.parents]) and names.intersection([step.name, step.place.layer])
    ]
    return list(dict.fromkeys(nodes))


def advise(source: Trace, result: Side, feeds: Feeds) -> list[str]:
    nodes = find_overflows(source, result, feeds)
    options = " ".join(shlex.quote(f"--keep-float32={node}") for node in nodes)
    return [f"numbers beyond float16's range pass through {len(nodes)} of its nodes; add {options}"] if nodes else []
