"""What the runners share. They are scripts for any interpreter that has their framework, and never import nnferry.

A runner is given a folder for arrays, and answers each line of JSON on its input with one on its output:

    {files, cut, is_judge, options}  ->  {version, output_count}, once
    {inputs, is_traced}  ->  {outputs, files, nodes}, with the inputs in input_0.npy, ... and each value in its file

Any answer may be {failure} instead, and the first {missing}.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol


class Model(Protocol):
    version: str
    outputs: list[str]
    nodes: list[tuple[str, str, list[str], list[str]]]
    """The name, operator, inputs and outputs of each, in order. No two values have one name."""

    def evaluate(self, feeds: dict[str, Any], names: list[str]) -> dict[str, Any]:
        """The values with these names, less those that cannot be had."""


def _answer(model: Model, request: dict[str, Any], folder: Path) -> dict[str, Any]:
    import numpy as np

    feeds = {name: np.load(folder / f"input_{number}.npy") for number, name in enumerate(request["inputs"])}
    nodes = model.nodes if request["is_traced"] else []
    used = {name for _, _, inputs, _ in nodes for name in inputs}
    names = [*model.outputs, *(name for _, _, _, outputs in nodes for name in outputs if name in used)]
    files: dict[str, str] = {}
    for name, value in model.evaluate(feeds, list(dict.fromkeys(names))).items():
        files[name] = f"value_{len(files)}.npy"
        np.save(folder / files[name], value, allow_pickle=False)
    return {"outputs": model.outputs, "files": files, "nodes": nodes}


def serve(prepare: Callable[[dict[str, Any]], None], load: Callable[[dict[str, Any]], Model]) -> None:
    """`prepare` imports the framework."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Frameworks print.

    def reply(**fields: Any) -> None:
        print(json.dumps(fields), file=replies, flush=True)

    opening = json.loads(sys.stdin.readline())
    try:
        prepare(opening)
    except Exception as error:  # noqa: BLE001
        return reply(missing=str(error).strip().partition("\n")[0])
    try:
        model = load(opening)
    except Exception as error:  # noqa: BLE001
        return reply(failure=f"{type(error).__name__}: {error}")
    reply(version=model.version, output_count=len(model.outputs))
    for line in sys.stdin:
        try:
            reply(**_answer(model, json.loads(line), Path(sys.argv[1])))
        except Exception as error:  # noqa: BLE001
            reply(failure=f"{type(error).__name__}: {error}")
