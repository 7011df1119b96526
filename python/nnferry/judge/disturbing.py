"""Makes a model round otherwise in each run, so that its outputs show the noise of each element."""

import itertools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from nnferry.judge.editing import Editor, all_graphs, uses
from nnferry.judge.noise import NEAR_ZERO
from nnferry.text import words

_SUMS = words(
    "Attention AveragePool BatchNormalization Conv ConvTranspose CumSum DeformConv Det Einsum FusedConv FusedGemm "
    "FusedMatMul GRU Gemm GlobalAveragePool GlobalLpPool GridSample GroupNormalization GroupQueryAttention "
    "InstanceNormalization LRN LSTM LayerNormalization LinearClassifier LinearRegressor LpNormalization LpPool MatMul "
    "MatMulBnb4 MatMulNBits MeanVarianceNormalization MultiHeadAttention RMSNormalization RNN ReduceL1 ReduceL2 "
    "ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare Resize RoiAlign RotaryEmbedding "
    "SVMClassifier SVMRegressor SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization "
    "Upsample"
)
"""Their terms may cancel, so their first input is disturbed as well as their result."""
_NEAR_ZERO = words(
    "BiasGelu BlackmanWindow Celu Cos Elu FastGelu GRU Gelu HammingWindow HannWindow HardSigmoid HardSwish LSTM "
    "LogSoftmax Mish QuickGelu RNN Selu Sigmoid Sin Softplus Swish"
)
"""Their error does not shrink with their result."""
_TRANSFORMS = words("DFT STFT")
"""Their error is a share of their largest result."""
_FUNCTIONS = words(
    "Acos Acosh Asin Asinh Atan Atanh Cosh EmbedLayerNormalization Erf Exp Log Pow Sinh Softmax Tan Tanh TreeEnsemble "
    "TreeEnsembleRegressor"
)
_COUNTING = words("CumSum Exp Log Pow ReduceL1 ReduceProd ReduceSum Resize Upsample")
"""They may compute a size or an index, so their whole numbers stay, and all that they make of sizes alone."""
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_NOISE = "nnferry_noise"
_COUNT = 16_411
_OLDEST_SLICE = 10


def _before_quantizers(model: onnx.ModelProto) -> set[str]:
    """The values from which a quantized one is made."""
    nodes = [node for graph in all_graphs(model.graph) for node in graph.node]
    makers = {name: node for node in nodes for name in node.output}
    pending = [name for node in nodes if "QuantizeLinear" in node.op_type for name in node.input]
    found: set[str] = set()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += uses(makers[name]) if name in makers else []
    return found


class _Disturber:
    def __init__(self, model: onnx.ModelProto, step: float, spares_quantizers: bool) -> None:
        self.editor = Editor(model)
        graph = self.editor.model.graph
        self._step, self._turns = step, itertools.count()
        self._spared = _before_quantizers(self.editor.model) if spares_quantizers else set()
        constants = {tensor.name for tensor in graph.initializer}
        # What is computed from sizes alone may decide a shape.
        self._data = {each.name for inner in all_graphs(graph) for each in inner.input} - constants
        self._data |= {name for node in graph.node if node.op_type.startswith("Random") for name in node.output}

    def _signed(self, like: str) -> str:
        """Numbers from -1 to 1, in the shape of a float32 tensor."""
        op, turn = self.editor.op, next(self._turns)
        if self.editor.opset < _OLDEST_SLICE:
            return op("RandomUniformLike", like, low=-1.0, high=1.0, seed=float(turn * 1_000_003 % 16_777_213 + 12_345))
        # ONNX Runtime lacks that operator in the newest opsets.
        start = np.array([turn * 7_919 % _COUNT])
        count = op("Reshape", op("Size", like), np.array([1]))
        copies = op("Add", op("Div", count, np.array([_COUNT])), np.array([2]))
        row = op("Slice", op("Tile", _NOISE, copies), start, op("Add", count, start))
        return op("Reshape", row, op("Shape", like))

    def _disturbed(self, name: str, dtype: int, kind: str, output: str = "") -> str:
        """`kind` is the operator that made the value, or is about to sum it."""
        op = self.editor.op
        narrow = name if dtype == TensorProto.FLOAT else op("Cast", name, to=TensorProto.FLOAT)
        wide = name if dtype == TensorProto.DOUBLE else narrow

        def like_wide(value: str) -> str:
            return op("Cast", value, to=dtype) if dtype == TensorProto.DOUBLE else value

        share = op("Mul", self._signed(narrow), np.float32(self._step))
        if kind in _COUNTING:
            share = op("Mul", share, op("Cast", op("Greater", narrow, op("Floor", narrow)), to=TensorProto.FLOAT))
        result = op("Mul", wide, like_wide(op("Add", share, np.float32(1))))
        if kind in _NEAR_ZERO:  # Upwards, since a root or a logarithm may follow.
            result = op("Add", result, like_wide(op("Mul", op("Abs", self._signed(narrow)), np.float32(NEAR_ZERO))))
        if kind in _TRANSFORMS:
            spread = op("Mul", op("ReduceMax", op("Abs", narrow), keepdims=0), np.float32(self._step / 16))
            result = op("Add", result, like_wide(op("Mul", self._signed(narrow), spread)))
        return op("Cast", result, to=dtype, output=output)

    def change(self, node: onnx.NodeProto) -> None:
        op, editor = node.op_type, self.editor
        reads_data = op not in ("Shape", "Size") and not self._data.isdisjoint(uses(node))
        self._data.update(node.output if reads_data else ())
        is_rounded = op in _SUMS or op in _NEAR_ZERO or op in _TRANSFORMS or op in _FUNCTIONS
        if not is_rounded or (op in _COUNTING and not reads_data) or not self._spared.isdisjoint(node.output):
            return editor.add(node)
        # Inference stops at an operator that ONNX does not define. Those take their float type from their weights.
        dtype = editor.type_of(node.input[0]) or next(
            (each for name in node.input[1:] if (each := editor.type_of(name)) in _FLOATS), 0
        )
        if op in _SUMS and dtype in _FLOATS:
            for slot in range(2 if op == "GridSample" else 1):
                node.input[slot] = self._disturbed(node.input[slot], dtype, op if op in _COUNTING else "")
        results = []
        for slot, name in enumerate(node.output):
            own = editor.type_of(name) or (dtype if slot == 0 else 0)
            if name and own in _FLOATS:
                node.output[slot] = editor.fresh()
                results.append((node.output[slot], own, op, name))
        editor.add(node)
        for result in results:
            self._disturbed(*result)


def disturbed(model: onnx.ModelProto, step: float, spares_quantizers: bool = False) -> onnx.ModelProto:
    """Sums and transcendental functions are off by up to `step` of their values.

    Plain arithmetic is left alone, since IEEE 754 defines its results. With `spares_quantizers`, so is all that leads
    to a quantized value.
    """
    disturber = _Disturber(model, step, spares_quantizers)
    result = disturber.editor.rewrite(disturber.change)
    result.graph.input.append(helper.make_tensor_value_info(_NOISE, TensorProto.FLOAT, [_COUNT]))
    return result


def fresh_noise(random: np.random.Generator) -> dict[str, Any]:
    """The last input of a disturbed model, for one run."""
    return {_NOISE: random.uniform(-1, 1, _COUNT).astype(np.float32)}
