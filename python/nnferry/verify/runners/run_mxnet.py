"""Runs an MXNet checkpoint for `nnferry verify`."""

from __future__ import annotations

import importlib
import json
import os
from pathlib import Path
from typing import Any

from serving import serve  # type: ignore[import-not-found]


def prepare(opening: dict[str, Any]) -> None:
    if opening["is_judge"]:
        os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # Its fusion of a Convolution with what follows can be wrong.
    numpy = importlib.import_module("numpy")
    vars(numpy).setdefault("bool", bool)  # MXNet uses this name, which numpy 1.24 dropped.
    importlib.import_module("mxnet")


class Checkpoint:
    def __init__(self, opening: dict[str, Any]) -> None:
        self._mx = mx = importlib.import_module("mxnet")
        self.version: str = mx.__version__
        symbol_file, *weight_files = opening["files"]
        document = json.loads(Path(symbol_file).read_text("utf-8-sig"))
        if document.get("attrs", {}).get("is_np_shape", ["int", 0])[1]:
            mx.set_np_shape(True)
        symbol = mx.sym.load_json(json.dumps(document))
        self._weights: dict[str, Any] = {}
        for file in weight_files:
            for key, array in dict(mx.nd.load(file) or {}).items():
                self._weights[key[4:] if key.startswith(("arg:", "aux:")) else key] = array
        self._find_values(symbol)
        self.outputs = [self._find(name) for name in opening["cut"]] or self._heads

    def _find_values(self, symbol: Any) -> None:
        """Names each value as MXNet does, with a number where that is taken."""
        inner = symbol.get_internals()
        # One document for both, so that they number the nodes alike.
        document = json.loads(self._mx.sym.Group([inner, symbol]).tojson())
        entries = [tuple(entry[:2]) for entry in document["heads"]]
        self._symbols: dict[str, Any] = {}
        names: dict[tuple[int, ...], str] = {}
        made: dict[int, list[str]] = {}
        for number, (name, entry) in enumerate(zip(inner.list_outputs(), entries)):  # noqa: B905
            names[entry] = f"{name}#{number}" if name in self._symbols else name
            self._symbols[names[entry]] = inner[number]
            made.setdefault(entry[0], []).append(names[entry])
        self._heads = [names[entry] for entry in entries[len(inner.list_outputs()) :]]
        self.nodes = [
            (
                node["name"],
                node["op"],
                [names.get(tuple(each[:2]), "") for each in node["inputs"]],
                made.get(number, []),
            )
            for number, node in enumerate(document["nodes"])
            if node["op"] != "null"
        ]

    def _find(self, name: str) -> str:
        return name if name in self._symbols else next(outputs[0] for node, _, _, outputs in self.nodes if node == name)

    def evaluate(self, feeds: dict[str, Any], names: list[str]) -> dict[str, Any]:
        mx = self._mx
        symbol = mx.sym.Group([self._symbols[name] for name in names])
        arguments, states = symbol.list_arguments(), symbol.list_auxiliary_states()
        declared = symbol.attr_dict()
        given = dict(self._weights)
        for name in set(feeds) & set(arguments + states):
            flag = declared.get(name, {}).get("__dtype__")
            dtype = feeds[name].dtype.name if flag is None else mx.nd.ndarray._DTYPE_MX_TO_NP[int(flag)]
            given[name] = mx.nd.array(
                feeds[name] if mx.is_np_shape() or feeds[name].ndim else feeds[name][None], dtype=dtype
            )
        # What is in neither the inputs nor the weights is a label, which inference does not read.
        if not set(arguments) <= set(given):
            shapes = symbol.infer_shape(**{name: given[name].shape for name in arguments if name in given})[0]
            given = {**{name: mx.nd.zeros(shape) for name, shape in zip(arguments, shapes)}, **given}  # noqa: B905
        executor = symbol.bind(
            mx.cpu(),
            {name: given[name] for name in arguments},
            grad_req="null",
            aux_states={name: given[name] for name in states},
        )
        return {name: array.asnumpy() for name, array in zip(names, executor.forward(is_train=False))}  # noqa: B905


if __name__ == "__main__":
    serve(prepare, Checkpoint)
