"""`nnferry cases sweep`: has the judges answer the cases that the library draws, and writes them."""

import collections
import tempfile
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nnferry import _native
from nnferry.cases.comparing import arrays_in, difference, is_inexact
from nnferry.cases.judges import Verdict
from nnferry.cases.layout import Outcome, StoredCase, decode, read_notes, write_case
from nnferry.cases.worker import Lost, Worker
from nnferry.errors import Error
from nnferry.files import as_list

KINDS = ("agreed", "differ", "onnxruntime", "reference", "unjudged")
"""Both judges give one answer; each gives its own; only that one runs the case; neither does."""

# An operator is given up after so many draws in a row without agreement, or so many for each case asked for.
_PATIENCE = 40
_DRAWS_PER_CASE = 10
_TOLERANCES = {"bfloat16": 2**-4, "float16": 1e-2}


def operators() -> list[str]:
    """Those that can be swept: all of ONNX's default domain whose answer is deterministic."""
    return _native.sweep.operators()


def draw(op: str, seed: int, index: int) -> tuple[onnx.ModelProto, list[list[Any]]]:
    """A model of one node, and the inputs of each data set."""
    message, data_sets = _native.sweep.draw_case(op, seed, index)
    model = onnx.ModelProto.FromString(message)
    return model, [
        [decode(value, each.type) for value, each in zip(values, model.graph.input, strict=True)]
        for values in data_sets
    ]


def tolerances(model: onnx.ModelProto, inputs: list[list[Any]], answers: list[list[Any]]) -> dict[str, float]:
    """Those of the coarsest float type in the case. `atol` grows with the answers, within bounds."""
    names = {array.dtype.name for array in arrays_in([inputs, answers])}
    names |= {onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name for tensor in model.graph.initializer}
    coarse = max((_TOLERANCES.get(name, 0) for name in names), default=0)
    largest = 1.0
    for array in filter(is_inexact, arrays_in(answers)):
        sizes = np.abs(array if array.dtype.kind == "c" else array.astype(np.float64))
        largest = max(largest, float(sizes[np.isfinite(sizes)].max(initial=0)))
    return {"rtol": coarse or 1e-3, "atol": float(f"{(coarse or 1e-5) * min(largest, 16):.2g}")}


def _declare_ranks(case: StoredCase) -> None:
    """A valid model declares its outputs' ranks. A second data set that gives other ranks has to go."""
    ranks = [[np.ndim(each) if isinstance(each, np.ndarray) else None for each in outs] for _, outs in case.data_sets]
    case.data_sets = [each for each, own in zip(case.data_sets, ranks, strict=True) if own == ranks[0]]
    for declared, rank in zip(case.model.graph.output, ranks[0], strict=True):
        if rank is not None and declared.type.HasField("tensor_type"):
            declared.type.tensor_type.shape.SetInParent()
            for _ in range(rank):
                declared.type.tensor_type.shape.dim.add()


def _verdict(judge: Worker) -> Verdict:
    try:
        verdict: Verdict = judge.result()
    except Lost as lost:
        return str(lost)
    return verdict


def _judged(op: str, seed: int, index: int, judges: list[Worker]) -> tuple[str, str, StoredCase | None]:
    """The kind of the case, the reason for that, and the case with ONNX Runtime's answer, or else the reference's."""
    model, inputs = draw(op, seed, index)
    for judge in judges:
        judge.submit(model.SerializeToString(), inputs)
    first, second = map(_verdict, judges)
    answers = second if isinstance(first, str) else first
    if isinstance(answers, str):
        return "unjudged", f"ONNX Runtime: {first}; the reference evaluator: {second}", None
    limits = tolerances(model, inputs, answers)
    if isinstance(first, str):
        kind, reason = "reference", f"ONNX Runtime: {first}"
    elif isinstance(second, str):
        kind, reason = "onnxruntime", f"the reference evaluator: {second}"
    else:
        found = next(filter(None, (difference(a, b, **limits) for a, b in zip(second, first, strict=True))), "")
        kind, reason = ("differ", f"the reference evaluator's {found}") if found else ("agreed", "")
    notes = {**limits, "operator": op, "sweep": {"seed": seed, "index": index, "judges": kind, "reason": reason}}
    case = StoredCase(model, list(zip(inputs, answers, strict=True)), notes)
    _declare_ranks(case)
    return kind, reason, case


def _is_swept(folder: Path) -> bool:
    try:
        return not folder.is_symlink() and "sweep" in read_notes(folder)
    except (OSError, ValueError, Error):
        return False


def _publish(case: StoredCase, destination: Path) -> None:
    """The case arrives whole. It replaces only one that a sweep wrote."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".nnferry-", dir=destination.parent) as staging:
        write_case(case, Path(staging, "new"))
        if destination.exists() or destination.is_symlink():
            if not _is_swept(destination):
                raise Error(f"{destination} exists, and is not a case that a sweep wrote")
            destination.rename(Path(staging, "old"))
        Path(staging, "new").rename(destination)


def _indices(counts: collections.Counter[str], count: int) -> Iterator[int]:
    """Goes on until `counts`, which the caller keeps up, shows enough agreed cases or no hope of them."""
    last_success = agreed = 0
    for index in range(_PATIENCE + _DRAWS_PER_CASE * count):
        if counts["agreed"] > agreed:
            last_success, agreed = index, counts["agreed"]
        if agreed == count or index - last_success == _PATIENCE:
            return
        yield index


def sweep(
    out: str | PathLike[str],
    ops: Iterable[str] = (),
    count: int = 20,
    seed: int = 0,
    timeout: float = 60,
    apart: str | PathLike[str] | None = None,
) -> list[Outcome]:
    """Writes `count` cases for each operator, as far as the judges agree on any, to `out/NAME`.

    Up to as many of each other kind go to `apart/KIND/NAME`. Returns each case that was drawn, with one of KINDS.
    """
    known = operators()
    ops = list(dict.fromkeys(as_list(ops))) or known
    if unknown := [op for op in ops if op not in known]:
        raise Error(f"{unknown[0]} is not an operator of ONNX's default domain with a deterministic answer")
    folders = {} if apart is None else {kind: Path(apart, kind) for kind in KINDS}
    folders["agreed"] = Path(out)
    Path(out).mkdir(parents=True, exist_ok=True)
    outcomes = []
    with (
        Worker("nnferry.cases.judges", "onnxruntime", timeout=timeout) as first,
        Worker("nnferry.cases.judges", "reference", timeout=timeout) as second,
    ):
        for op in ops:
            counts = collections.Counter[str]()
            for index in _indices(counts, count):
                kind, reason, case = _judged(op, seed, index, [first, second])
                counts[kind] += 1
                outcomes.append(Outcome(f"test_{op.lower()}_{seed}_{index:04}", op, kind, reason))
                if case is not None and kind in folders and counts[kind] <= count:
                    _publish(case, folders[kind] / outcomes[-1].name)
    return outcomes
