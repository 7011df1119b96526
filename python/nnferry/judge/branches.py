"""Tells which branches of a model's If nodes a run takes."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnferry.judge import sessions
from nnferry.judge.editing import Editor, all_nodes


class Branches:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self._folder = folder
        self.labels: dict[str, str] = {}
        """By the name of a node that was added to the branch, for ONNX Runtime's profile to list."""
        if not any(node.op_type == "If" for node in all_nodes(model)):
            return
        editor = Editor(model)

        def mark(node: onnx.NodeProto) -> None:
            for branch in node.attribute if node.op_type == "If" else ():
                name, constant = editor.fresh(), editor.fresh()
                self.labels[name] = f"the {branch.name} of {node.name or node.output[0]}"
                branch.g.node.add().CopyFrom(
                    helper.make_node(
                        "Constant", [], [constant], value=numpy_helper.from_array(np.zeros((), np.float32))
                    )
                )
                branch.g.node.add().CopyFrom(helper.make_node("Neg", [constant], [name], name))
            editor.add(node)

        self._model = editor.rewrite(mark)

    def taken(self, feeds: Mapping[str, Any]) -> set[str]:
        with tempfile.TemporaryDirectory(prefix="nnferry-") as scratch:
            session = sessions.start(self._model, self._folder, profile=Path(scratch, "profile"))
            session.run(None, feeds)
            events = json.loads(Path(session.end_profiling()).read_bytes().decode(errors="replace"), strict=False)
        names = {event["name"].removesuffix("_kernel_time") for event in events}
        return {label for name, label in self.labels.items() if name in names}
