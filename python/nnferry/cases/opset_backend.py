"""An `onnx.backend` that moves a model to another opset with nnferry, and runs the result in ONNX Runtime."""

import tempfile
import zlib
from pathlib import Path
from typing import Any

import onnx

from nnferry.cases import runtime_backend
from nnferry.files import export

OLDEST_OPSET = 7


class OpsetBackend:
    """Without `opset`, each model goes to one that its bytes pick: any but its own that ONNX Runtime loads.

    With `simplifies`, it keeps its opset and is simplified instead.
    """

    def __init__(self, opset: int | None = None, simplifies: bool = False) -> None:
        self._opset, self._simplifies = opset, simplifies

    def opset_for(self, model: onnx.ModelProto) -> int:
        if self._opset is not None:
            return self._opset
        own = {each.version for each in model.opset_import if each.domain in ("", "ai.onnx")}
        others = [opset for opset in range(OLDEST_OPSET, runtime_backend.newest_opset() + 1) if opset not in own]
        return others[zlib.crc32(model.SerializeToString()) % len(others)]

    def move(self, model: onnx.ModelProto) -> onnx.ModelProto:
        with tempfile.TemporaryDirectory(prefix="nnferry-") as folder:
            source, moved = Path(folder, "source.onnx"), Path(folder, "moved.onnx")
            source.write_bytes(model.SerializeToString())
            export(source, moved, opset=None if self._simplifies else self.opset_for(model), simplify=self._simplifies)
            return onnx.load(moved)

    def prepare(self, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> runtime_backend.PreparedModel:
        moved = self.move(model)
        try:
            return runtime_backend.prepare(moved)
        except NotImplementedError as error:
            if self._simplifies:
                runtime_backend.prepare(model)
                raise RuntimeError(f"ONNX Runtime loads the source, but not the result: {error}") from None
            raise NotImplementedError(f"ONNX Runtime cannot run it in opset {self.opset_for(model)}: {error}") from None
