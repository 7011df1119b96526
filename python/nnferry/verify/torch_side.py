"""Runs a PyTorch package. It watches torch's calls and not the code, so the code may have any shape."""

import ast
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from nnferry.errors import Error
from nnferry.packages import forget_package, import_package
from nnferry.text import one_line
from nnferry.verify.compare import Array, is_native
from nnferry.verify.report import Place
from nnferry.verify.side import Digest, Feeds, RunFailed, Step, Trace
from nnferry.verify.torch_modes import Dealer, Disturber, Watcher, tensors_in

_HELPERS = "ops.py"
_MODEL = "model.py"


def _to_torch(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_torch(item) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
        return value
    if is_native(value.dtype):
        return torch.from_numpy(np.array(value, order="C"))
    from nnferry.values import to_torch  # Only ONNX has such types, and this imports it.

    return to_torch(value)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_to_numpy(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_meta or value.layout != torch.strided:
        return None
    if value.is_floating_point() and value.dtype not in (torch.float16, torch.float32, torch.float64):
        value = value.float()
    return value.numpy(force=True)


def _branch_lines(file: Path) -> dict[int, str]:
    """A label for the first line of each branch. One that only raises is a check of the inputs."""
    conditions = [node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.If)]
    return {
        block[0].lineno: f"the `{word}` at {file.name}:{node.lineno}"
        for node in conditions
        for word, block in (("if", node.body), ("else", node.orelse))
        if block and not isinstance(block[0], ast.Raise | ast.Break)
    }


class TorchSide:
    def __init__(self, folder: Path, inputs: Sequence[str], outputs: Sequence[str], counts_turns: bool | None) -> None:
        """With `counts_turns`, which is its source's, it gets the same random numbers as that."""
        self._counts_turns, self._generator = counts_turns, torch.Generator().manual_seed(0)
        self.title = f"PyTorch {torch.__version__}"
        self._folder, self._inputs, self._outputs = folder, list(inputs), list(outputs)
        self._root = os.path.join(folder.resolve(), "")
        was_off, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            package = import_package(self._root)
            self._module: torch.nn.Module = package.load()
            forget_package(package)
        except Exception as error:
            raise Error(f"cannot load the package {folder}: {self._explain(error)}") from error
        finally:
            sys.dont_write_bytecode = was_off
        linecache.checkcache()
        self._branches = _branch_lines(folder / _MODEL) if (folder / _MODEL).is_file() else {}
        self.branches = list(self._branches.values())

    def _shown(self, file: str) -> str:
        return str(self._folder / file.removeprefix(self._root))

    def _is_model_code(self, file: str) -> bool:
        return file.startswith(self._root) and file != self._root + _HELPERS

    def _explain(self, error: Exception) -> str:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if self._is_model_code(frame.filename)]
        where = f" at {self._shown(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
        return f"{type(error).__name__}{where}: {one_line(error)}"

    def _call(self, arguments: list[Any], mode: TorchFunctionMode | None) -> list[Any]:
        dealer = None if self._counts_turns is None else Dealer(self._counts_turns)
        try:
            with torch.no_grad(), dealer or nullcontext(), mode or nullcontext():
                result = self._module(*arguments)
        except Exception as error:
            raise RunFailed(self._explain(error)) from error
        if isinstance(result, Mapping) and all(name in result for name in self._outputs):
            return [result[name] for name in self._outputs]
        is_several = isinstance(result, tuple) or (isinstance(result, list) and len(self._outputs) > 1)
        results = list(result) if is_several else [result]
        if len(results) != len(self._outputs):
            raise RunFailed(
                f"it has {len(results)} outputs and the source {len(self._outputs)}; "
                "if it was cut with --output, give verify the same"
            )
        return results

    def _arguments(self, feeds: Feeds) -> list[Any]:
        return [_to_torch(feeds[name]) for name in self._inputs]

    def run(self, feeds: Feeds) -> list[Any]:
        return [_to_numpy(value) for value in self._call(self._arguments(feeds), None)]

    def process_id(self) -> int:
        return os.getpid()

    def run_disturbed(self, feeds: Feeds, step: float, spares_quantizers: bool) -> list[Any]:
        return [_to_numpy(value) for value in self._call(self._arguments(feeds), Disturber(step, self._generator))]

    def branches_taken(self, feeds: Feeds) -> set[str]:
        lines = set()

        def follow(frame: FrameType, *_: Any) -> Any:
            if frame.f_code.co_filename != self._root + _MODEL:
                return None
            lines.add(frame.f_lineno)
            return follow

        before = sys.gettrace()
        sys.settrace(follow)
        try:
            self.run(feeds)
        finally:
            sys.settrace(before)
        return {label for line, label in self._branches.items() if line in lines}

    def run_amended(self, feeds: Feeds, amend: Callable[[Any], Array | None]) -> list[Any]:
        """Runs it with each inner value for which `amend` returns another replaced by that."""

        def listen(_: str, operands: list[torch.Tensor], tensor: torch.Tensor) -> None:
            if (other := amend(_to_numpy(tensor))) is not None:
                tensor.set_(_to_torch(other).to(tensor.dtype).reshape(tensor.shape))

        return [_to_numpy(value) for value in self._call(self._arguments(feeds), Watcher(listen))]

    def _place(self, layers: dict[int, str], weights: tuple[str, ...]) -> Place:
        lines, layer = [], ""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            if not layer and code.co_name == "forward":
                layer = layers.get(id(frame.f_locals.get("self")), "")
            if self._is_model_code(code.co_filename):
                lines.append((code.co_filename, frame.f_lineno))
            frame = frame.f_back
        if not lines:
            return Place(layer=layer, weights=weights)
        shown = [(self._shown(file), line) for file, line in lines]
        return Place(*shown[0], linecache.getline(*lines[0]).strip(), tuple(shown[1:]), layer, weights)

    def trace(self, feeds: Feeds, digest: Digest) -> Trace:
        layers = {id(layer): name for name, layer in self._module.named_modules()}
        stored = [*self._module.named_parameters(), *self._module.named_buffers()]
        trace, numbers, keys = Trace(), WeakIdKeyDictionary(), WeakIdKeyDictionary()
        for key, each in stored:
            keys[each] = (key,)

        def add(tensor: torch.Tensor, op: str, parents: tuple[int, ...], place: Place) -> None:
            numbers[tensor] = len(trace.steps)
            trace.steps.append(Step("", op, parents, digest(_to_numpy(tensor)), place))

        def listen(op: str, operands: list[torch.Tensor], tensor: torch.Tensor) -> None:
            weights = tuple(dict.fromkeys(key for each in operands for key in keys.get(each, ())))
            if parents := tuple(numbers[each] for each in operands if each in numbers):
                add(tensor, op, parents, self._place(layers, weights))
            else:  # Such as a weight that was transposed or dequantized.
                keys[tensor] = weights

        arguments = self._arguments(feeds)
        for tensor in tensors_in(arguments):
            add(tensor, "", (), Place())
        try:
            results = self._call(arguments, Watcher(listen))
        except RunFailed:
            return trace
        trace.outputs = [numbers.get(each) if isinstance(each, torch.Tensor) else None for each in results]
        return trace
