"""`nnferry cases run`: runs a folder of cases on an `onnx.backend`, in a child process."""

import copy
import importlib
import importlib.util
import os
import re
import sys
import unittest
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx

from nnferry.cases.comparing import arrays_in, difference
from nnferry.cases.layout import (
    DEFAULT_ATOL,
    DEFAULT_RTOL,
    Outcome,
    StoredCase,
    find_cases,
    publish,
    read_case,
    read_notes,
)
from nnferry.cases.shrinking import shrunk
from nnferry.cases.worker import Lost, Worker, describe
from nnferry.errors import Error, Refusal
from nnferry.files import as_list

STATUSES = ("pass", "refused", "wrong", "crashed", "unreadable")

_OWN_BACKENDS = {
    "torch": "nnferry.backend",
    "mxnet": "nnferry.mxnet_backend",
    "onnxruntime": "nnferry.cases.runtime_backend",
}
_REFUSALS = (NotImplementedError, unittest.SkipTest)


def _import_backend(name: str) -> Any:
    if moving := re.fullmatch(r"opset(?::(\d+))?", name):
        from nnferry.cases.opset_backend import OLDEST_OPSET, OpsetBackend

        if moving[1] and not OLDEST_OPSET <= int(moving[1]) <= onnx.defs.onnx_opset_version():
            raise Error(f"the opset must be from {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}")
        return OpsetBackend(int(moving[1]) if moving[1] else None)
    if name == "simplify":
        from nnferry.cases.opset_backend import OpsetBackend

        return OpsetBackend(simplifies=True)
    if name == "flat":
        return SimpleNamespace(prepare=partial(_import_backend("torch").prepare, flat=True))
    module, _, attribute = _OWN_BACKENDS.get(name, name).partition(":")
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).absolute().parent))
        module = Path(module).stem
    elif importlib.util.find_spec(module.partition(".")[0]) is None:
        sys.path.append(os.getcwd())
    found = importlib.import_module(module)
    return getattr(found, attribute) if attribute else found


def load_backend(name: str) -> Any:
    try:
        backend = _import_backend(name)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        advice = (
            f". Install it with: pip install {missing}" if missing in ("torch", "safetensors", "onnxruntime") else ""
        )
        raise Error(f"cannot load the backend {name}: {error}{advice}") from None
    except Exception as error:  # noqa: BLE001
        raise Error(
            f"cannot load the backend {name}: {error if isinstance(error, Error) else describe(error)}"
        ) from None
    backend = backend if hasattr(backend, "prepare") else getattr(backend, "Backend", None)
    if not hasattr(backend, "prepare"):
        raise Error(f"{name} is not an onnx.backend: it has no `prepare`")
    return backend


def try_case(backend: Any, case: StoredCase, is_own: bool = True) -> tuple[str, str]:
    """The status and its reason.

    Backends have no common way to refuse, so whatever another's `prepare` raises counts as one. Our own are held to
    NotImplementedError, and in `run` to a Refusal, since PyTorch raises the former for a kernel that it lacks.
    """
    try:
        if not is_own and hasattr(backend, "is_compatible") and not backend.is_compatible(case.model):
            return "refused", "the backend calls it incompatible"
        prepared = backend.prepare(case.model, "CPU")
    except Exception as error:  # noqa: BLE001
        return "refused" if isinstance(error, _REFUSALS) or not is_own else "crashed", describe(error)
    rtol, atol = case.notes.get("rtol", DEFAULT_RTOL), case.notes.get("atol", DEFAULT_ATOL)
    refusals = []
    for number, (inputs, expected) in enumerate(case.data_sets):
        try:
            outputs = list(prepared.run(copy.deepcopy(inputs)))
            found = difference(outputs, expected, rtol, atol)
        except Exception as error:  # noqa: BLE001
            if not isinstance(error, Refusal if is_own else _REFUSALS):
                return "crashed", describe(error)
            refusals.append(describe(error))
            continue
        if found:
            return "wrong", f"in data set {number}, {found}" if len(case.data_sets) > 1 else found
        # A caller may do so, and the next run must not show it.
        for array in arrays_in(outputs):
            if array.flags.writeable and array.dtype.kind in "fiu":
                array.fill(7)
    return ("refused", refusals[0]) if refusals else ("pass", "")


def case_runner(name: str) -> Callable[[Path | StoredCase], tuple[str, str]]:
    """What the child process runs."""
    backend = load_backend(name)
    is_own = name in _OWN_BACKENDS or name.startswith(("nnferry.", "opset:")) or name in ("opset", "flat", "simplify")

    def run_case(given: Path | StoredCase) -> tuple[str, str]:
        try:
            case = read_case(given) if isinstance(given, Path) else given
        except Exception as error:  # noqa: BLE001
            return "unreadable", describe(error)
        return try_case(backend, case, is_own)

    return run_case


def operator_of(folder: Path) -> str:
    """The one that `data.json` names, or that of the case which this one expands, or the model's only one."""
    try:
        if isinstance(named := read_notes(folder).get("operator"), str):
            return named
        plain = folder.parent / re.sub(r"_expanded(_ver\d+)?$", "", folder.name)
        path = (plain if (plain / "model.onnx").exists() else folder) / "model.onnx"
        nodes = onnx.load(path, load_external_data=False).graph.node
    except Exception:  # noqa: BLE001
        return "(unknown)"
    names = {node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}" for node in nodes}
    names = names - {"Constant"} or names
    return names.pop() if len(names) == 1 else "(several)"


def _outcome(worker: Worker, case: Path | StoredCase) -> tuple[str, str]:
    worker.submit(case)
    try:
        status, reason = worker.result()
    except Lost as lost:
        return "crashed", str(lost)
    return status, reason


def run(
    folder: str | PathLike[str],
    backend: str,
    ops: Iterable[str] = (),
    timeout: float = 60,
    shrink: str | PathLike[str] | None = None,
) -> list[Outcome]:
    """Runs the cases in `folder`, or those of `ops`. One over which the backend dies or hangs has `crashed`.

    With `shrink`, each failure is saved in that folder, as the smallest graph that fails in the same way.
    """
    wanted = set(as_list(ops))
    cases = [(each, operator_of(each)) for each in find_cases(Path(folder).absolute())]
    if missing := wanted - {operator for _, operator in cases}:
        raise Error(f"{folder} holds no case of {min(missing)}")
    if shrink is not None and Path(shrink).resolve() in {case.resolve().parent for case, _ in cases}:
        raise Error(f"the shrunk cases would replace those in {shrink}: give another folder")
    outcomes = []
    with ExitStack() as stack:
        worker = stack.enter_context(Worker("nnferry.cases.running", "case_runner", backend, timeout=timeout))
        judge = stack.enter_context(Worker("nnferry.cases.judges", "onnxruntime", timeout=timeout))
        for case, operator in cases:
            if wanted and operator not in wanted:
                continue
            status, reason = _outcome(worker, case)
            outcomes.append(Outcome(case.name, operator, status, reason))
            if shrink is not None and status in ("wrong", "crashed"):
                smallest = shrunk(read_case(case), status, partial(_outcome, worker), judge)
                smallest.notes["sweep"] = {**smallest.notes.get("sweep", {}), "shrunk_for": backend}
                publish(smallest, Path(shrink, case.name))
    return outcomes
