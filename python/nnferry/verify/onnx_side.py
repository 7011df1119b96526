"""Runs an ONNX model: in ONNX Runtime with its graph optimisations off, or else in ONNX's reference evaluator."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from nnferry.errors import Error
from nnferry.judge import dealing, sessions
from nnferry.judge.branches import Branches
from nnferry.judge.disturbing import disturbed, fresh_noise
from nnferry.judge.editing import copy_of, uses
from nnferry.judge.unrounding import unrounded
from nnferry.text import one_line
from nnferry.verify.side import Digest, Feeds, Node, RunFailed, Trace, trace_graph

_NUMBERS = ["bool", "float", "float16", "double", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
_PLAIN_TYPES = {f"tensor({name})" for name in [*_NUMBERS, "string"]}
"""Those that ONNX Runtime can exchange with numpy."""

_IR_VERSION = 10
"""ONNX Runtime refuses a file of a newer version than its own, even if that uses nothing new."""

_Runner = Callable[[Feeds], dict[str, Any]]


def _read(path: Path) -> onnx.ModelProto:
    data = path.read_bytes()
    if data.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r\n").startswith((b"<", b"#")):
        return onnx.parser.parse_model(data.decode("utf-8-sig"))
    return onnx.load_model_from_string(data)


def _needed_nodes(graph: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """Those that the outputs need: in the file's order, but each behind those that it uses."""
    makers = {name: number for number, node in enumerate(graph.node) for name in node.output}
    needs = [[makers[name] for name in uses(node) if name in makers] for node in graph.node]

    def visit(roots: list[int]) -> list[int]:
        order, seen, stack = [], set(), [(root, False) for root in reversed(roots)]
        while stack:
            number, is_ready = stack.pop()
            if is_ready:
                order.append(number)
            elif number not in seen:
                seen.add(number)
                stack += [(number, True), *((needed, False) for needed in needs[number])]
        return order

    return [graph.node[number] for number in visit(sorted(visit([makers[name] for name in outputs if name in makers])))]


def _feed_inner_values(graph: onnx.GraphProto, types: dict[str, str]) -> None:
    """Makes inputs of those that nodes compute."""
    for node in graph.node:
        for slot, name in enumerate(node.output):
            if name in types:
                node.output[slot] = f"nnferry_cut_{name}"
                graph.input.add(name=name)
    for info in [each for each in graph.value_info if each.name in types]:
        graph.value_info.remove(info)


def _cut(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    nodes = [copy_of(node) for node in _needed_nodes(graph, outputs)]
    used = {name for node in nodes for name in uses(node)} | set(outputs)
    constants = {tensor.name for tensor in graph.initializer}
    del graph.node[:]
    graph.node.extend(nodes)
    for number in reversed(range(len(graph.input))):
        if graph.input[number].name not in used | constants:
            del graph.input[number]


def _forget_sizes(graph: onnx.GraphProto) -> None:
    """Files declare wrong inner shapes, and `--input` may free an input's."""
    constants = {tensor.name for tensor in graph.initializer}
    for info in [*graph.value_info, *graph.output]:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    for info in graph.input:
        for dim in info.type.tensor_type.shape.dim if info.name not in constants else ():
            dim.Clear()


def _select(model: onnx.ModelProto, feeds: Feeds) -> dict[str, Any]:
    return {info.name: feeds[info.name] for info in model.graph.input if info.name in feeds}


@contextmanager
def _as_failed_run() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RunFailed(one_line(error)) from error


class OnnxSide:
    def __init__(
        self,
        path: Path,
        outputs: Sequence[str],
        types: dict[str, str] | None = None,
        counts_turns: bool | None = None,
        *,
        fixed: Feeds | None = None,
        unrounds: bool = False,
    ) -> None:
        """`types` are for the inputs that the file gives none, and for inner values that are to be inputs.

        A result gets the `counts_turns` of its source.
        The inputs in `fixed` always have those values. With `unrounds`, the model runs without rounding.
        """
        self._path, self._outputs = path, list(outputs)
        try:
            self._model = _read(path)
        except Exception as error:
            raise Error(f"onnx cannot read {path}: {one_line(error)}") from error
        self._model.ir_version = min(self._model.ir_version, _IR_VERSION)
        graph = self._model.graph
        _feed_inner_values(graph, types or {})
        for info in graph.input:
            if not info.type.WhichOneof("value") and (dtype := (types or {}).get(info.name)):
                info.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        for name, value in (fixed or {}).items():
            graph.initializer.append(onnx.numpy_helper.from_array(value, name))
            graph.input.remove(next(info for info in graph.input if info.name == name))
        if unrounds:
            self._model = unrounded(self._model, path.parent)
            graph = self._model.graph
        _cut(graph, outputs)
        _forget_sizes(graph)
        self.counts_turns = counts_turns
        """How its random nodes get fixed numbers: see `nnferry.judge.dealing`. None if they do not."""
        self._nodes = [Node(n.name, n.op_type, uses(n), list(filter(None, n.output))) for n in graph.node]
        self._declared = {info.name: info.SerializeToString() for info in [*graph.value_info, *graph.output]}
        if dealing.is_random(self._model):
            self.counts_turns = dealing.draws_in_order(self._model) if counts_turns is None else counts_turns
            self._model = dealing.dealt(self._model, self.counts_turns)
        self._disturbed: _Runner | None = None
        self._random = np.random.default_rng(0)
        self.branches: list[str] = []
        self._start: Callable[[onnx.ModelProto], _Runner] = self._start_onnxruntime
        self.title = f"ONNX Runtime {onnxruntime.__version__}{' without rounding' if unrounds else ''}"
        self._tracer: _Runner | None = None
        try:
            self._runner = self._start(self._giving(self._outputs))
        except Exception as error:  # noqa: BLE001 - Its exceptions have no base of their own.
            self._fall_back(one_line(error))
        else:
            self._branches = Branches(self._model, path.parent)
            self.branches = list(self._branches.labels.values())

    def _fall_back(self, reason: str) -> None:
        self._start = self._start_reference
        self.title = f"ONNX's reference evaluator {onnx.__version__}, since ONNX Runtime cannot run it"
        try:
            onnx.load_external_data_for_model(self._model, str(self._path.parent))
            self._runner = self._start(self._giving(self._outputs))
        except Exception as error:
            raise Error(
                f"nothing can run {self._path}\n  ONNX Runtime: {reason}\n"
                f"  ONNX's reference evaluator: {one_line(error)}"
            ) from error

    def _giving(self, names: list[str]) -> onnx.ModelProto:
        graph = self._model.graph
        del graph.output[:]
        for name in dict.fromkeys(names):
            graph.output.add().ParseFromString(self._declared.get(name, b""))
            graph.output[-1].name = name
        return self._model

    def _start_onnxruntime(self, model: onnx.ModelProto) -> _Runner:
        session = sessions.start(model, self._path.parent)
        ports = [*session.get_inputs(), *(each for each in session.get_outputs() if each.name in self._outputs)]
        for port in ports:
            if port.type.startswith("tensor") and port.type not in _PLAIN_TYPES:
                raise TypeError(f"it cannot exchange a {port.type} with numpy")
        wanted = [
            each.name for each in session.get_outputs() if each.type in _PLAIN_TYPES or each.name in self._outputs
        ]
        return lambda feeds: dict(zip(wanted, session.run(wanted, _select(model, feeds)), strict=True))

    def _start_reference(self, model: onnx.ModelProto) -> _Runner:
        evaluator, names = ReferenceEvaluator(model), [each.name for each in model.graph.output]

        def run(feeds: Feeds) -> dict[str, Any]:
            with np.errstate(all="ignore"):
                return dict(zip(names, evaluator.run(names, _select(model, feeds)), strict=True))

        return run

    def process_id(self) -> int:
        return os.getpid()

    def run(self, feeds: Feeds) -> list[Any]:
        with _as_failed_run():
            values = self._runner(feeds)
        return [values[name] for name in self._outputs]

    def run_disturbed(self, feeds: Feeds, step: float, spares_quantizers: bool) -> list[Any]:
        with _as_failed_run():
            if self._disturbed is None:
                self._disturbed = self._runner  # If the model does not load so, changed inputs still show some noise.
                self._disturbed = self._start(disturbed(self._giving(self._outputs), step, spares_quantizers))
            values = self._disturbed({**feeds, **fresh_noise(self._random)})
        return [values[name] for name in self._outputs]

    def branches_taken(self, feeds: Feeds) -> set[str]:
        with _as_failed_run():
            return self._branches.taken(_select(self._model, feeds))

    def trace(self, feeds: Feeds, digest: Digest) -> Trace:
        # Asking for an optional output that nothing uses can change what a node does.
        used = {name for node in self._nodes for name in node.inputs}
        names = [*self._outputs, *(name for node in self._nodes for name in node.outputs if name in used)]
        with _as_failed_run():
            self._tracer = self._tracer or self._start(self._giving(names))
            values = self._tracer(feeds)
        return trace_graph(self._nodes, self._outputs, feeds, values.get, digest)


class AmendableOnnxSide(OnnxSide):
    """Its quantizers' levels can be set from outside."""

    _opened: _Runner | None = None

    def run_amended(self, feeds: Feeds, amend: Callable[[Any], Any]) -> list[Any]:
        """Every quantizer's readers get an input in its place. Each run settles those up to the next that changes."""
        names = [node.outputs[0] for node in self._nodes if node.op == "QuantizeLinear"]
        with _as_failed_run():
            levels = {step.name: step.kept for step in self.trace(feeds, lambda value: value).steps}
            levels = {name: levels[name] for name in names if name in levels}
            if self._opened is None:
                model = copy_of(self._giving([*self._outputs, *(f"nnferry_cut_{name}" for name in levels)]))
                _feed_inner_values(model.graph, dict.fromkeys(levels, ""))
                for info in [each for each in model.graph.input if each.name in levels]:
                    info.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(levels[info.name].dtype)
                self._opened = self._start(model)
            values = self._opened({**feeds, **levels})
            for name, before in levels.items():
                made = values[f"nnferry_cut_{name}"]
                other = amend(made)
                levels[name] = made if other is None else other.astype(made.dtype).reshape(made.shape)
                if not np.array_equal(levels[name], before):
                    values = self._opened({**feeds, **levels})
        return [values[name] for name in self._outputs]
