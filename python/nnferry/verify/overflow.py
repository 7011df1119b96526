"""Names the nodes that a result in float16 should have left in float32."""

import shlex

import numpy as np

from nnferry.verify.side import Trace

_LARGEST = float(np.finfo(np.float16).max)


def find_overflows(source: Trace, result: Trace) -> list[str]:
    """The source's nodes that take or give numbers beyond float16, where the result has no finite float32 ones.

    Both traces hold their values.
    """
    held = {step.name: step.kept for step in result.steps}

    def is_floats(value: object) -> bool:
        return isinstance(value, np.ndarray) and value.dtype.kind == "f"

    large = {
        number
        for number, step in enumerate(source.steps)
        if is_floats(step.kept) and (np.abs(step.kept[np.isfinite(step.kept)]) > _LARGEST).any()
    }
    nodes = [
        step.place.layer or step.name
        for number, step in enumerate(source.steps)
        if step.op
        and is_floats(step.kept)
        and large.intersection([number, *step.parents])
        and not (is_floats(held.get(step.name)) and held[step.name].dtype != np.float16)
    ]
    return list(dict.fromkeys(nodes))


def advise(source: Trace, result: Trace) -> list[str]:
    nodes = find_overflows(source, result)
    options = " ".join(shlex.quote(f"--keep-float32={node}") for node in nodes)
    return [f"numbers beyond float16's range pass through {len(nodes)} of its nodes; add {options}"] if nodes else []
