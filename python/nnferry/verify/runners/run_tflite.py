"""Runs a TFLite model for `nnferry verify`, with LiteRT's reference kernels unless it needs the others."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from serving import serve  # type: ignore[import-not-found]

_PLAIN = {"RESHAPE", "TRANSPOSE", "EXPAND_DIMS", "SQUEEZE", "PACK", "UNPACK", "GATHER", "BATCH_MATMUL"}
_ONLY_DEFAULT = {"Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D"}


def prepare(_: dict[str, Any]) -> None:
    importlib.import_module("ai_edge_litert.interpreter")


class Interpreted:
    def __init__(self, opening: dict[str, Any]) -> None:
        self._np, self._litert, self._schema = map(
            importlib.import_module, ("numpy", "ai_edge_litert.interpreter", "ai_edge_litert.schema_py_generated")
        )
        self.version: str = importlib.import_module("ai_edge_litert").__version__
        self._options = options = opening["options"]
        self._content = Path(opening["files"][0]).read_bytes()
        self._model = model = self._schema.ModelT.InitFromPackedBuf(self._content)
        chosen = [each for each in model.signatureDefs or () if each.signatureKey.decode() == options["signature"]]
        self._graph = graph = model.subgraphs[chosen[0].subgraphIndex if chosen else 0]
        self._names = [
            (each.name or b"").decode(errors="replace") or f"tensor_{n}" for n, each in enumerate(graph.tensors)
        ]
        self.outputs: list[str] = options["outputs"]
        is_cut = bool(opening["cut"]) or options["starts_inside"]
        self._inputs = self._find(options["inputs"], graph.inputs, is_cut or options["constants"])
        self._outputs = self._find(self.outputs, graph.outputs, bool(opening["cut"]))
        if is_cut:
            self._prune()
        if options["dequantize"]:
            self._widen_weights()
        if is_cut or chosen or options["dequantize"]:
            model.subgraphs[0], model.signatureDefs = graph, None
            builder = importlib.import_module("flatbuffers").Builder()
            builder.Finish(model.Pack(builder), b"TFL3")
            self._content = bytes(builder.Output())
        self._describe()
        self._start()

    def _find(self, names: list[str], own: Any, by_name: bool) -> dict[str, int]:
        """Where a name is missing or repeated, nnferry made one up."""
        if by_name:
            return {
                name: self._names.index(name)
                for name in [*names, *self._options["fixed"] * (own is self._graph.inputs)]
            }
        for name, number in zip(names, own):  # noqa: B905
            self._names[number] = name
        return dict(zip(names, map(int, own)))  # noqa: B905

    def _prune(self) -> None:
        """An operator without results is kept if what it reads is."""
        graph, given = self._graph, set(self._inputs.values())
        needed, kept = set(self._outputs.values()) - given, []
        for op in reversed(graph.operators):
            if needed.intersection(op.outputs):
                needed |= set(op.inputs) - given
                kept.append(op)
        known = needed | given | {-1}
        graph.operators = [
            op for op in graph.operators if op in kept or (not len(op.outputs) and known.issuperset(op.inputs))
        ]
        graph.inputs, graph.outputs = list(self._inputs.values()), list(self._outputs.values())

    def _widen_weights(self) -> None:
        """Kernels with float weights do not round their inputs."""
        np, model = self._np, self._model
        for graph in model.subgraphs:
            widened = {op.inputs[0] for op in graph.operators if self._kind(op) == "DEQUANTIZE"}
            for number, tensor in enumerate(graph.tensors):
                data, levels = model.buffers[tensor.buffer].data, tensor.quantization
                if data is None or number in widened or levels is None or levels.scale is None:
                    continue
                if tensor.type in (self._schema.TensorType.INT8, self._schema.TensorType.UINT8):
                    shape = [-1 if axis == levels.quantizedDimension else 1 for axis in range(len(tensor.shape))]
                    real = data.view(np.int8).reshape(tensor.shape) * levels.scale.reshape(shape)
                    tensor.type, tensor.quantization = self._schema.TensorType.FLOAT32, None
                    tensor.buffer = len(model.buffers)
                    model.buffers.append(self._schema.BufferT())
                    model.buffers[-1].data = real.astype(np.float32).ravel().view(np.uint8)

    def _kind(self, op: Any) -> str:
        code = self._model.operatorCodes[op.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        builtin = next(name for name, each in vars(self._schema.BuiltinOperator).items() if each == number)
        return str(code.customCode.decode() if code.customCode else builtin)

    def _label(self, number: int, call: int) -> str:
        is_last = call == self._options["calls"] - 1
        return self._names[number] if is_last or number in self._inputs.values() else f"{self._names[number]}@{call}"

    def _zero_point(self, number: int) -> int:
        levels = self._graph.tensors[number].quantization
        return 0 if levels is None or levels.zeroPoint is None else int(levels.zeroPoint[0])

    def _describe(self) -> None:
        """Levels come twice, since a layer counts them from the zero point."""
        self.nodes: list[tuple[str, str, list[str], list[str]]] = []
        for call in range(self._options["calls"]):
            for op in self._graph.operators:
                inputs, outputs = ([self._label(n, call) for n in ends if n >= 0] for ends in (op.inputs, op.outputs))
                centred = [f"{self._label(n, call)}@centred" for n in op.outputs if self._zero_point(n)]
                self.nodes += [("", self._kind(op), inputs, outputs + centred), ("", "", outputs + centred, [])]

    def _start(self) -> Any:
        """The reference kernel of LOCAL_RESPONSE_NORMALIZATION has too short a window."""
        kinds, kernels = self._litert.OpResolverType, {node[1] for node in self.nodes}
        resolver = kinds.BUILTIN_REF
        if "LOCAL_RESPONSE_NORMALIZATION" in kernels:
            resolver = kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        if kernels & _ONLY_DEFAULT:
            resolver = kinds.BUILTIN
        return self._litert.Interpreter(
            model_content=self._content,
            num_threads=1,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=resolver != kinds.BUILTIN,
        )

    def evaluate(self, feeds: dict[str, Any], names: list[str]) -> dict[str, Any]:
        np, turned, interpreter = self._np, self._options["turned"], self._start()
        given = {self._inputs[name]: np.moveaxis(x, 1, -1) if name in turned else x for name, x in feeds.items()}
        for number, x in given.items():
            interpreter.resize_tensor_input(number, x.shape)
        interpreter.allocate_tensors()
        # Where an input is smaller than a window, LiteRT goes on with no elements.
        shapes = {each["index"]: each["shape"] for each in interpreter.get_tensor_details()}
        if any("_2D" in self._kind(op) and 0 in shapes[op.outputs[0]] for op in self._graph.operators):
            raise ValueError("an input is smaller than a window")
        is_delegated = any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())
        values, wanted = {}, set(self.outputs if is_delegated else names)
        # Inside a result, images have their channels first.
        images = {name for _, kind, _, outputs in self.nodes if kind not in _PLAIN for name in outputs}
        no_numbers = self._schema.TensorType.STRING, self._schema.TensorType.RESOURCE
        for call in range(self._options["calls"]):
            for number, x in given.items():
                interpreter.set_tensor(number, x)
            interpreter.invoke()
            for number in range(len(self._names)):
                if (name := self._label(number, call)) in wanted and self._graph.tensors[number].type not in no_numbers:
                    value = interpreter.get_tensor(number)
                    is_inner_image = value.ndim > 3 and name in images and name not in self.outputs
                    values[name] = np.moveaxis(value, -1, 1) if name in turned or is_inner_image else value
                    if zero_point := self._zero_point(number):
                        values[f"{name}@centred"] = values[name].astype(np.int32) - zero_point
        return values


if __name__ == "__main__":
    serve(prepare, Interpreted)
