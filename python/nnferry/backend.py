"""An `onnx.backend` backend that converts a model, and runs the generated PyTorch code."""

import tempfile
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx.backend import base

from nnferry.errors import Refusal
from nnferry.files import export, inspect
from nnferry.packages import forget_package, import_package
from nnferry.protos import fed_inputs, type_of
from nnferry.values import to_numpy, to_torch


class PreparedModel(base.BackendRep):
    """A converted model. `module` is its `nn.Module`."""

    def __init__(self, model: onnx.ModelProto, device: str, flat: bool = False) -> None:
        self._device = torch.device(device.lower())
        with tempfile.TemporaryDirectory(prefix="nnferry-") as folder:
            source = Path(folder, "model.onnx")
            source.write_bytes(model.SerializeToString())
            export(source, Path(folder, "package"), flat=flat)
            package = import_package(Path(folder, "package"))
            self.module: torch.nn.Module = package.load(self._device)
            forget_package(package)
        self._inputs = [each.name for each in fed_inputs(model)]
        self._outputs = list(model.graph.output)

    def _place(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._place(item) for item in value]
        return value.to(self._device) if isinstance(value, torch.Tensor) else value

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in graph order, a dict by name, or a lone array. The result can be indexed by name too."""
        if isinstance(inputs, Mapping):
            inputs = [inputs[name] for name in self._inputs]
        elif not isinstance(inputs, Sequence):
            inputs = [inputs]
        try:
            with torch.no_grad():
                results = self.module(*self._place(to_torch(inputs)))
        except ValueError as error:
            # The generated code itself raises only where it checks the inputs' sizes.
            if (traceback.extract_tb(error.__traceback__)[-1].filename) != self.module.forward.__code__.co_filename:
                raise
            raise Refusal(str(error)) from error
        if len(self._outputs) == 1:
            results = (results,)
        values = [to_numpy(value, each.type) for value, each in zip(results, self._outputs, strict=True)]
        return base.namedtupledict("Outputs", [each.name for each in self._outputs])(*values)


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        with tempfile.NamedTemporaryFile(prefix="nnferry-") as file:
            Path(file.name).write_bytes(model.SerializeToString())
            return cls.supports_device(device) and not inspect(file.name)["problems"]

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """With `flat=True`, it converts as `--flat` does."""
        return PreparedModel(model, device, kwargs.get("flat", False))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`opset_version` picks the version of the node's domain; the default is the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip([name for name in node.input if name], inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [onnx.helper.make_value_info(name, type_of(value, name)) for name, value in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        newest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))[1]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device.startswith("CUDA") and torch.cuda.is_available())


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
