"""Runs a Paddle inference model, of either generation, for `nnferry verify`.

It uses the plain executor: the predictor's optimisations round some operators differently.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from serving import Model, serve  # type: ignore[import-not-found]


def _is_pir(file: str) -> bool:
    return b'"base_code"' in Path(file).read_bytes()


def prepare(opening: dict[str, Any]) -> None:
    os.environ.update(FLAGS_enable_pir_api="1" if _is_pir(opening["files"][0]) else "0", FLAGS_use_mkldnn="0")
    os.environ.update(FLAGS_new_executor_serial_run="1")  # Its threads can deadlock after an error.
    importlib.import_module("paddle").enable_static()


def _lengths_names(name: str, levels: int) -> list[str]:
    return [f"{name}_lengths" + (f"_{level}" if level + 1 < levels else "") for level in range(levels)]


class _Program:
    def __init__(self) -> None:
        self._paddle = importlib.import_module("paddle")
        self.version: str = self._paddle.__version__
        self._executor = self._paddle.static.Executor(self._paddle.CPUPlace())
        self._program: Any = None
        self._inputs: list[str] = []
        self._values: dict[str, Any] = {}
        self.nodes: list[tuple[str, str, list[str], list[str]]] = []
        self.outputs: list[str] = []

    def _fed(self, name: str, feeds: dict[str, Any]) -> Any:
        return feeds[name]

    def evaluate(self, feeds: dict[str, Any], names: list[str]) -> dict[str, Any]:
        import numpy as np

        names = [name for name in names if name in self._values]
        feed = {name: self._fed(name, feeds) for name in feeds if name in self._inputs}
        fetched = self._executor.run(self._program, feed, [self._values[name] for name in names], return_numpy=False)
        values = {}
        for name, tensor in zip(names, fetched):  # noqa: B905
            if hasattr(tensor, "lod"):
                values[name], levels = np.array(tensor), tensor.lod()
                lengths = [np.diff(np.array(each, np.int64)) for each in levels]
                values.update(zip(_lengths_names(name, len(levels)), lengths))  # noqa: B905
        return values


class LegacyProgram(_Program):
    def __init__(self, opening: dict[str, Any]) -> None:
        super().__init__()
        program_file, *weight_files = opening["files"]
        self._program = self._paddle.static.deserialize_program(Path(program_file).read_bytes())
        self._load_weights(weight_files)
        block = self._program.global_block()
        fetched = sorted((op.attr("col"), op.input("X")[0]) for op in block.ops if op.type == "fetch")
        self.outputs = opening["cut"] or [name for _, name in fetched]
        self._inputs = [op.output("Out")[0] for op in block.ops if op.type == "feed"]
        for number in reversed(range(len(block.ops))):
            if block.ops[number].type in ("feed", "fetch"):
                block._remove_op(number, sync=False)
        if opening["cut"]:
            self._program = self._program._prune_with_input(self._inputs, [block.var(name) for name in self.outputs])
        block = self._program.global_block()
        self._inputs = [name for name in self._inputs if block.has_var(name)]
        for name in self._inputs:
            block.var(name).desc.set_need_check_feed(False)  # Declared sizes are only hints.
        self._find_values(block)
        if opening["options"].get("lengths"):
            self.outputs = opening["options"]["outputs"]

    def _fed(self, name: str, feeds: dict[str, Any]) -> Any:
        """An input with a LoD is one sequence, unless its lengths are given."""
        value, levels = feeds[name], self._program.global_block().var(name).lod_level
        if not levels:
            return value
        lone = [[1]] * (levels - 1) + [[len(value)]]
        lengths = [feeds[each].tolist() for each in _lengths_names(name, levels) if each in feeds] or lone
        return self._paddle.base.create_lod_tensor(value, lengths, self._paddle.CPUPlace())

    def _load_weights(self, files: list[str]) -> None:
        program = self._program
        stored = {each.name: each for each in program.list_vars() if each.persistable and _holds_tensor(each)}
        if not stored:
            return
        is_combined = len(files) == 1 and (len(stored) > 1 or Path(files[0]).name not in stored)
        folder = Path(files[0]).parent if is_combined or len(files) == 1 else Path(os.path.commonpath(files))
        self._paddle.static.load_vars(
            self._executor,
            str(folder),
            vars=list(stored.values()),
            filename=Path(files[0]).name if is_combined else None,
        )

    def _find_values(self, block: Any) -> None:
        """A variable may be written many times. Only its last value can be fetched, and that keeps the name."""
        last_writers = {name: number for number, op in enumerate(block.ops) for name in op.output_arg_names}
        current: dict[str, str] = {}
        for number, op in enumerate(block.ops):
            inputs = [current.get(name, name) for name in op.input_arg_names]
            for name in op.output_arg_names:
                current[name] = name if last_writers[name] == number else f"{name}@{number}"
            self.nodes.append(("", op.type, inputs, [current[name] for name in op.output_arg_names]))
        self._values = {name: each for name, each in block.vars.items() if _holds_tensor(each) or name in self.outputs}


def _holds_tensor(variable: Any) -> bool:
    return str(variable.type).endswith(("LOD_TENSOR", "DENSE_TENSOR"))


class PirProgram(_Program):
    def __init__(self, opening: dict[str, Any]) -> None:
        super().__init__()
        if int(self.version.partition(".")[0]) in (1, 2):
            raise ValueError(f"this is Paddle {self.version}, and a PIR file needs Paddle 3")
        # Paddle finds the pair by a common prefix, and takes no byte order mark.
        program_file, *weight_files = opening["files"]
        text, prefix = Path(program_file).read_text("utf-8-sig"), Path(sys.argv[1], "model")
        prefix.with_suffix(".json").write_text(text, "utf-8")
        if weight_files and not prefix.with_suffix(".pdiparams").exists():
            prefix.with_suffix(".pdiparams").symlink_to(weight_files[0])
        self._program, self._inputs, _ = self._paddle.static.load_inference_model(str(prefix), self._executor)
        block = self._program.global_block()
        fetched = self._find_values(block, json.loads(text)["program"]["regions"][0]["blocks"][0]["ops"])
        self.outputs = [fetched.get(name, name) for name in opening["cut"] or fetched]
        if opening["cut"]:
            self._prune(block)

    def _find_values(self, block: Any, entries: list[dict[str, Any]]) -> dict[str, str]:
        """Names each value as nnferry does, by its number in the file. Returns the value behind each output's name."""
        names: dict[Any, str] = {}
        fetches = []
        for op, entry in zip(block.ops, entries):  # noqa: B905
            kind, attributes = op.name().rpartition(".")[2].rstrip("_"), op.attrs()
            inputs = [names.get(value.id, "") for value in _operands(op)]
            if kind == "fetch":
                fetches.append((attributes["col"], attributes["name"], inputs[0]))
                block.remove_op(op)
            elif kind != "parameter":
                is_input = kind in ("data", "feed")
                outputs = [attributes["name"] if is_input else f"{kind}_{each['%']}" for each in entry["O"]]
                self.nodes.append(("", kind, inputs, outputs))
                for name, value in zip(outputs, op.results()):  # noqa: B905
                    names[value.id] = name
                    if value.initialized() and value.is_dense_tensor_type():
                        self._values[name] = value
        return {name: value for _, name, value in sorted(fetches)}

    def _prune(self, block: Any) -> None:
        """Removes what the outputs do not need, since its inputs are not given."""
        needed, unneeded = {self._values[name].id for name in self.outputs}, []
        for op in reversed(block.ops):
            operands = {value.id for value in _operands(op)}
            changes_needed = op.name().endswith("_") and needed & operands
            if changes_needed or any(value.id in needed for value in op.results() if value.initialized()):
                needed |= operands
            else:
                unneeded.append(op)
        self._values = {name: value for name, value in self._values.items() if value.id in needed}
        for op in unneeded:
            block.remove_op(op)


def _operands(op: Any) -> list[Any]:
    """With the values that its bodies use."""
    inner = [value for block in op.blocks() for each in block.ops for value in _operands(each)]
    return [value for value in op.operands_source() if value.initialized()] + inner


def load(opening: dict[str, Any]) -> Model:
    return PirProgram(opening) if _is_pir(opening["files"][0]) else LegacyProgram(opening)


if __name__ == "__main__":
    serve(prepare, load)
