"""An `onnx.backend` backend that converts a model, and runs the checkpoint in MXNet.

MXNet needs an old numpy, so it runs in a process of its own: the interpreter that `NNFERRY_MXNET_PYTHON` names, or else
this one. That process is started once, and again after an error.
"""

import atexit
import contextlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import onnx
from onnx.backend import base

from nnferry import mxnet_worker
from nnferry.errors import Refusal
from nnferry.files import export, inspect
from nnferry.protos import fed_inputs

Loader = Literal["checkpoint", "gluon"]

_BINDING = "simple_bind error"


class MxnetError(RuntimeError):
    """MXNet could not run a checkpoint."""


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        atexit.register(self.stop)

    def _start(self) -> subprocess.Popen[bytes]:
        python = os.environ.get("NNFERRY_MXNET_PYTHON") or sys.executable
        # Run as a script, the worker would find `nnferry/mxnet.py` under the name of MXNet. Nor may it import
        # from the current folder, which can be a stranger's.
        launch = (
            "import sys; sys.path[:] = filter(None, sys.path); "
            "import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
        )
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            command = [python, "-c", launch, mxnet_worker.__file__]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            self.stop()
            raise MxnetError(f"cannot start {python}, which NNFERRY_MXNET_PYTHON names: {error.strerror}") from None

    def stop(self) -> str:
        """Ends the process, and returns the last of what it printed."""
        process, log, self._process, self._log = self._process, self._log, None, None
        if process:
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                process.communicate()
        if not log:
            return ""
        with log:
            log.seek(max(log.seek(0, os.SEEK_END) - 2000, 0))
            return log.read().decode(errors="replace").strip()

    def ask(self, *request: Any) -> list[mxnet_worker.Packed]:
        with self._lock:
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            try:
                pickle.dump(request, process.stdin, protocol=4)
                process.stdin.flush()
                answer: list[mxnet_worker.Packed] | str = pickle.load(process.stdout)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                raise MxnetError(f"MXNet's process ended: {self.stop()}") from None
            except BaseException:
                self.stop()  # Its answer would be taken for the next one.
                raise
            if isinstance(answer, str):
                if _BINDING not in answer:
                    self.stop()  # MXNet's engine raises an old error again in later calls.
                is_missing = answer.startswith("ModuleNotFoundError")
                raise MxnetError(answer + "; set NNFERRY_MXNET_PYTHON to a Python that has MXNet" * is_missing)
            return answer


_worker = _Worker()


def run_checkpoint(
    prefix: str | os.PathLike[str], inputs: Mapping[str, Any], loader: Loader = "checkpoint", fusion: bool = True
) -> list[Any]:
    """Runs the checkpoint that nnferry wrote at `prefix`. A scalar goes in and comes back without an axis.

    Args:
        loader: `checkpoint` for `mx.model.load_checkpoint`, `gluon` for `SymbolBlock.imports`.
        fusion: Off is `MXNET_SUBGRAPH_BACKEND=NONE`.

    Raises:
        Refusal: An input has no elements.
    """
    symbol = json.loads(Path(f"{os.fspath(prefix)}-symbol.json").read_bytes())
    variables = {node["name"] for node in symbol["nodes"] if node["op"] == "null"}
    arrays = {name: mxnet_worker.pack(np.atleast_1d(value)) for name, value in inputs.items() if name in variables}
    if empty := [name for name, (_, shape, _) in arrays.items() if 0 in shape]:
        raise Refusal(f"MXNet has no arrays without elements, and the input '{empty[0]}' is one")
    results = map(mxnet_worker.unpack, _worker.ask(os.path.abspath(prefix), arrays, loader, fusion))
    heads = [symbol["nodes"][head[0]].get("attrs", {}) for head in symbol["heads"]]
    return [result.reshape(()) if "__scalar__" in head else result for result, head in zip(results, heads, strict=True)]


class PreparedModel(base.BackendRep):
    """A converted model. Its checkpoint is at `prefix` for as long as this object lives."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="nnferry-")
        weakref.finalize(self, self._folder.cleanup)
        self.prefix = Path(self._folder.name, "model")
        self._source = source = self.prefix.with_suffix(".onnx")
        source.write_bytes(model.SerializeToString())
        export(source, self.prefix, "mxnet")
        self._inputs = [each.name for each in fed_inputs(model)]
        self._outputs = [each.name for each in model.graph.output]

    def _refuse_if_empty(self, failure: str, shapes: Mapping[str, Sequence[int]]) -> None:
        """MXNet fails to bind sizes that make a tensor empty. That is a limit of MXNet, and no fault."""
        if "Invalid begin, end" in failure or "exceeds limit of" in failure:
            raise Refusal("at these sizes a slice is empty, and MXNet has no empty tensors")
        problems = inspect(self._source, "mxnet", inputs=shapes)["problems"]
        for problem in problems:
            if "no empty tensors" in problem["reason"] or "larger than its input" in problem["reason"]:
                raise Refusal(f"at these sizes, a node is refused: {problem['reason']}")

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in graph order, a dict by name, or a lone array, and the options of `run_checkpoint`."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(self._inputs, inputs if isinstance(inputs, Sequence) else [inputs], strict=True))
        options = {name: kwargs[name] for name in ("loader", "fusion") if name in kwargs}
        try:
            results = run_checkpoint(self.prefix, {name: inputs[name] for name in self._inputs}, **options)
        except MxnetError as error:
            if _BINDING in str(error):
                self._refuse_if_empty(str(error), {name: np.shape(inputs[name]) for name in self._inputs})
            raise
        return base.namedtupledict("Outputs", self._outputs)(*results)


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        with tempfile.NamedTemporaryFile(prefix="nnferry-") as file:
            Path(file.name).write_bytes(model.SerializeToString())
            return cls.supports_device(device) and not inspect(file.name, "mxnet")["problems"]

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Raises `nnferry.Refusal` if the model has no exact form in MXNet."""
        return PreparedModel(model)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
supports_device = Backend.supports_device
