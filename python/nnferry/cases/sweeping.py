"""`nnferry cases sweep`: has the judges answer the cases that the library draws, and writes them."""

import collections
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import onnx

from nnferry import _native
from nnferry.cases.comparing import difference, tolerances
from nnferry.cases.judges import Verdict, verdict_of
from nnferry.cases.layout import GRAPHS, Outcome, StoredCase, declare_ranks, decode, publish
from nnferry.cases.worker import Worker
from nnferry.errors import Error
from nnferry.files import as_list
from nnferry.judge.editing import copy_of

KINDS = ("agreed", "differ", "onnxruntime", "reference", "unjudged")
"""Both judges give one answer; each gives its own; only that one runs the case; neither does."""

Judged = tuple[str, str, StoredCase | None]
"""The kind of a case, the reason for that, and the case with ONNX Runtime's answer, or else the reference's."""

# An operator is given up after so many draws in a row without agreement, or so many for each case asked for.
_PATIENCE = 40
_DRAWS_PER_CASE = 10


def operators() -> list[str]:
    """Those that can be swept: all of ONNX's default domain whose answer is deterministic."""
    return _native.sweep.operators()


def draw(op: str, seed: int, index: int) -> tuple[onnx.ModelProto, list[list[Any]]]:
    """A model of one node, or for `GRAPHS` of several, and the inputs of each data set."""
    message, data_sets = (
        _native.sweep.draw_graph(seed, index) if op == GRAPHS else _native.sweep.draw_case(op, seed, index)
    )
    model = onnx.ModelProto.FromString(message)
    return model, [
        [decode(value, each.type) for value, each in zip(values, model.graph.input, strict=True)]
        for values in data_sets
    ]


def _judged_graph(model: onnx.ModelProto, inputs: list[list[Any]], judges: list[Worker]) -> list[Judged]:
    """Not every data set fits a drawn graph, so each is judged alone. Gives a case for each kind that there is."""
    for judge in judges:
        judge.submit(model.SerializeToString(), inputs, True)
    verdicts = [[each] * len(inputs) if isinstance(each, str) else each for each in map(verdict_of, judges)]
    kinds: dict[str, tuple[str, list[Any]]] = {}
    for values, first, second in zip(inputs, *verdicts, strict=True):
        # The reference evaluator alone is not trusted with a graph: it takes sizes that do not fit.
        if isinstance(first, str):
            kinds.setdefault("unjudged", (f"ONNX Runtime: {first}", []))
            continue
        kind, reason = _agreement(
            [first], second if isinstance(second, str) else [second], tolerances(model, [values], [first])
        )
        kinds.setdefault(kind, (reason, []))[1].append((values, first))
    found: list[Judged] = []
    for kind in sorted(kinds, key=KINDS.index):
        reason, data_sets = kinds[kind]
        limits = tolerances(model, [values for values, _ in data_sets], [answer for _, answer in data_sets])
        found.append((kind, reason, StoredCase(copy_of(model), data_sets, limits) if data_sets else None))
    return found


def _agreement(first: Verdict, second: Verdict, limits: dict[str, float]) -> tuple[str, str]:
    if isinstance(first, str):
        return "reference", f"ONNX Runtime: {first}"
    if isinstance(second, str):
        return "onnxruntime", f"the reference evaluator: {second}"
    found = next(filter(None, (difference(a, b, **limits) for a, b in zip(second, first, strict=True))), "")
    return ("differ", f"the reference evaluator's {found}") if found else ("agreed", "")


def _judged_node(model: onnx.ModelProto, inputs: list[list[Any]], judges: list[Worker]) -> Judged:
    for judge in judges:
        judge.submit(model.SerializeToString(), inputs)
    first, second = map(verdict_of, judges)
    answers = second if isinstance(first, str) else first
    if isinstance(answers, str):
        return "unjudged", f"ONNX Runtime: {first}; the reference evaluator: {second}", None
    limits = tolerances(model, inputs, answers)
    return (*_agreement(first, second, limits), StoredCase(model, list(zip(inputs, answers, strict=True)), limits))


def _judged(op: str, seed: int, index: int, judges: list[Worker]) -> list[Judged]:
    """The first is the one that counts."""
    model, inputs = draw(op, seed, index)
    found = _judged_graph(model, inputs, judges) if op == GRAPHS else [_judged_node(model, inputs, judges)]
    for kind, reason, case in found:
        if case is not None:
            case.notes |= {"operator": op, "sweep": {"seed": seed, "index": index, "judges": kind, "reason": reason}}
            declare_ranks(case)
    return found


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
    graphs: bool = False,
) -> list[Outcome]:
    """Writes `count` cases for each operator, as far as the judges agree on any, to `out/NAME`.

    With `graphs`, it writes `count` graphs instead.

    Up to as many of each other kind go to `apart/KIND/NAME`. Returns each case that was drawn, with one of KINDS.
    """
    known = operators()
    ops = list(dict.fromkeys(as_list(ops))) or known
    if unknown := [op for op in ops if op not in known]:
        raise Error(f"{unknown[0]} is not an operator of ONNX's default domain with a deterministic answer")
    ops = [GRAPHS] if graphs else ops
    folders = {} if apart is None else {kind: Path(apart, kind) for kind in KINDS}
    folders["agreed"] = Path(out)
    Path(out).mkdir(parents=True, exist_ok=True)
    outcomes = []
    with (
        Worker("nnferry.cases.judges", "onnxruntime", timeout=timeout) as first,
        Worker("nnferry.cases.judges", "reference", timeout=timeout) as second,
    ):
        for op in ops:
            counts, written = collections.Counter[str](), collections.Counter[str]()
            for index in _indices(counts, count):
                found = _judged(op, seed, index, [first, second])
                counts[found[0][0]] += 1
                name = f"test_{'graph' if graphs else op.lower()}_{seed}_{index:04}"
                outcomes.append(Outcome(name, op, *found[0][:2]))
                for kind, _, case in found:
                    written[kind] += 1
                    if case is not None and kind in folders and written[kind] <= count:
                        publish(case, folders[kind] / name)
    return outcomes
