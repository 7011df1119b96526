"""Makes a failing case smaller, one step at a time, until no step leaves it failing."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from nnferry.cases.judges import verdict_of
from nnferry.cases.layout import StoredCase, declare_ranks
from nnferry.cases.worker import Worker
from nnferry.judge.editing import copy_of, uses
from nnferry.protos import fed_inputs

Feeds = dict[str, Any]
Draft = tuple[onnx.ModelProto, list[Feeds]]


def _keep(items: Any, is_kept: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(items))):
        if not is_kept(items[position]):
            del items[position]


def _giving(model: onnx.ModelProto, outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
    """A copy with these outputs, and only what they need."""
    model = copy_of(model)
    graph, needed = model.graph, {each.name for each in outputs}
    del graph.output[:], graph.value_info[:]
    graph.output.extend(outputs)
    for each in graph.output:
        if each.type.HasField("tensor_type"):
            each.type.tensor_type.ClearField("shape")
    for node in reversed(graph.node):
        needed.update(uses(node) if needed.intersection(node.output) else ())
    _keep(graph.node, lambda node: bool(needed.intersection(node.output)))
    for items in (graph.input, graph.initializer):
        _keep(items, lambda each: each.name in needed)
    return model


def _size(model: onnx.ModelProto, data_sets: int) -> tuple[int, int, int]:
    return len(model.graph.node), len(model.graph.output), data_sets


class _Shrinker:
    def __init__(
        self, case: StoredCase, status: str, outcome: Callable[[StoredCase], tuple[str, str]], judge: Worker
    ) -> None:
        self.case, self._status, self._outcome, self._judge = case, status, outcome, judge

    def _answers(self, model: onnx.ModelProto, sets: list[Feeds], is_graph: bool) -> list[tuple[list[Any], Any]]:
        inputs = [[feeds[each.name] for each in fed_inputs(model)] for feeds in sets]
        self._judge.submit(model.SerializeToString(), inputs, is_graph)
        answers = verdict_of(self._judge)
        pairs = [] if isinstance(answers, str) else zip(inputs, answers, strict=True)
        return [(values, answer) for values, answer in pairs if not isinstance(answer, str)]

    def _inner_values(self, sets: list[Feeds]) -> dict[str, tuple[onnx.ValueInfoProto, list[Any]]]:
        """Each tensor that a node makes, in each data set."""
        graph = onnx.shape_inference.infer_shapes(self.case.model).graph
        infos = [each for each in [*graph.value_info, *graph.output] if each.type.tensor_type.elem_type]
        answers = self._answers(_giving(self.case.model, infos), sets, False)
        return {info.name: (info, [answer[i] for _, answer in answers]) for i, info in enumerate(infos) if answers}

    def _drafts(self) -> Iterator[Draft]:
        """The boldest first."""
        model = self.case.model
        names = [each.name for each in fed_inputs(model)]
        sets = [dict(zip(names, inputs, strict=True)) for inputs, _ in self.case.data_sets]
        outputs, inner = list(model.graph.output), self._inner_values(sets)
        for position in range(len(sets) if len(sets) > 1 else 0):
            yield _giving(model, outputs), sets[:position] + sets[position + 1 :]
        made = [name for node in model.graph.node for name in node.output if name in inner]
        for name in made:
            yield _giving(model, [inner[name][0]]), sets
        for position in range(len(outputs) if len(outputs) > 1 else 0):
            yield _giving(model, outputs[:position] + outputs[position + 1 :]), sets
        for position, node in reversed(list(enumerate(model.graph.node))):
            if any(name not in inner or name in [each.name for each in outputs] for name in node.output):
                continue
            for is_free in (False, True):  # Its results become inputs.
                cut, more = copy_of(model), [dict(feeds) for feeds in sets]
                del cut.graph.node[position]
                for name in node.output:
                    info, values = inner[name]
                    dims = [
                        None if is_free or len(set(sizes)) > 1 else sizes[0]
                        for sizes in zip(*map(np.shape, values), strict=False)
                    ]
                    cut.graph.input.append(helper.make_tensor_value_info(name, info.type.tensor_type.elem_type, dims))
                    for feeds, value in zip(more, values, strict=True):
                        feeds[name] = value
                yield _giving(cut, outputs), more
            if len(node.output) == 1 and node.input and node.op_type != "Identity":  # It is passed over.
                cut = copy_of(model)
                del cut.graph.node[position]
                for user in cut.graph.node:
                    user.input[:] = [node.input[0] if name == node.output[0] else name for name in user.input]
                yield _giving(cut, outputs), sets

    def step(self) -> bool:
        size = _size(self.case.model, len(self.case.data_sets))
        for model, sets in self._drafts():
            if _size(model, len(sets)) >= size:
                continue
            if not (data_sets := self._answers(model, sets, True)):
                continue
            case = StoredCase(model, data_sets, dict(self.case.notes))
            declare_ranks(case)
            if self._outcome(case)[0] == self._status:
                self.case = case
                return True
        return False


def shrunk(
    case: StoredCase, status: str, outcome: Callable[[StoredCase], tuple[str, str]], judge: Worker
) -> StoredCase:
    """`outcome` runs a case, and `judge` is ONNX Runtime, which gives the smaller ones their answers."""
    shrinker = _Shrinker(case, status, outcome, judge)
    while shrinker.step():
        pass
    return shrinker.case
