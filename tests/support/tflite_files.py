"""Makes small TFLite files with LiteRT's schema classes, runs them in LiteRT, and holds conversions against that."""

from dataclasses import dataclass, field, replace

import flatbuffers
import numpy as np
import onnx
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support import convert, floats

import nnferry
from nnferry.judge import sessions

SAME, VALID = 0, 1
RELU, RELU_1, RELU_6, TANH = 1, 2, 3, 4
MEDIAPIPE = (b"Convolution2DTransposeBias", b"MaxPoolingWithArgmax2D", b"MaxUnpooling2D")
_LRN = schema.BuiltinOperator.LOCAL_RESPONSE_NORMALIZATION
"""Its reference kernel leaves out a window's last channel."""
_OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}
_OPTION_CODES = {name.lower(): (name, code) for name, code in vars(schema.BuiltinOptions).items()}


@dataclass(eq=False)
class T:
    """A tensor. Its `value` is stored in the file, unless it is fed, computed or a state."""

    value: np.ndarray
    scale: object = None
    zero: object = 0
    axis: int = 0
    is_state: bool = False
    free: tuple = ()
    sparsity: object = None
    name: str = ""


def result(dtype=np.float32, scale=None, zero=0):
    return T(np.zeros((), dtype), scale, zero)


def state(*shape, dtype=np.float32, scale=None, zero=0):
    return T(np.zeros(shape, dtype), scale, zero, is_state=True)


def i32(*values):
    return np.array(values, np.int32)


def levels(*shape, dtype=np.int8, scale=0.02, zero=0, axis=0, seed=0):
    info = np.iinfo(dtype)
    low, high = (-2000, 2000) if info.bits > 16 else (info.min + 1, info.max)
    return T(np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype), scale, zero, axis)


def _options(op, values):
    stem = next((name for name, ops in _OPTIONS.items() if op in ops.split()), op.replace("_", ""))
    name, code = _OPTION_CODES.get(f"{stem}options".lower(), (None, 0))
    options = name and getattr(schema, f"{name}T")()
    for key, value in values.items():
        assert hasattr(options, key), f"{name} has no {key}"
        setattr(options, key, value)
    return code, options


@dataclass
class Graph:
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    operations: list = field(default_factory=list)

    def input(self, value, **fields):
        self.inputs.append(replace(value, **fields) if isinstance(value, T) else T(np.asarray(value), **fields))
        return self.inputs[-1]

    def op(self, name, *inputs, out=None, custom=b"", intermediates=(), **options):
        """Returns its result, or its results if `out` is a list. They are the graph's outputs until the next call."""
        inputs = [each if each is None or isinstance(each, T) else T(np.asarray(each)) for each in inputs]
        out = result(inputs[0].value.dtype, inputs[0].scale, inputs[0].zero) if out is None else out
        self.outputs = [replace(each) for each in (out if isinstance(out, list) else [out])]
        self.operations.append((name, inputs, self.outputs, custom, intermediates, options))
        return self.outputs if isinstance(out, list) else self.outputs[0]

    def tensors(self):
        used = [each for _, ins, outs, _, inner, _ in self.operations for each in (*ins, *outs, *inner) if each]
        return list(dict.fromkeys([*self.inputs, *used, *self.outputs]))


def _tensor(tensor, number):
    packed, value = schema.TensorT(), tensor.value
    packed.name, packed.shape, packed.hasRank = tensor.name or f"t{number}", list(value.shape), True
    packed.type = (
        schema.TensorType.RESOURCE if value.dtype == object else getattr(schema.TensorType, value.dtype.name.upper())
    )
    packed.isVariable, packed.sparsity = tensor.is_state, tensor.sparsity
    if tensor.free:
        packed.shapeSignature = [-1 if axis in tensor.free else size for axis, size in enumerate(value.shape)]
    if tensor.scale is not None:
        packed.quantization = quantization = schema.QuantizationParametersT()
        quantization.scale, quantization.quantizedDimension = np.ravel(tensor.scale).tolist(), tensor.axis
        quantization.zeroPoint = [tensor.zero] * len(quantization.scale)
    return packed


def assemble(*graphs):
    model = schema.ModelT()
    model.version, model.buffers, model.operatorCodes, model.subgraphs = 3, [schema.BufferT()], [], []
    for graph in graphs:
        ids = {tensor: number for number, tensor in enumerate(graph.tensors())} | {None: -1}
        subgraph = schema.SubGraphT()
        subgraph.tensors, subgraph.operators = [_tensor(*each) for each in ids.items() if each[0]], []
        subgraph.inputs, subgraph.outputs = ([ids[each] for each in ends] for ends in (graph.inputs, graph.outputs))
        made = {each for _, _, outs, _, inner, _ in graph.operations for each in (*outs, *inner)}
        for tensor in graph.tensors():
            if tensor not in made and tensor not in graph.inputs and not tensor.is_state:
                subgraph.tensors[ids[tensor]].buffer = len(model.buffers)
                model.buffers.append(schema.BufferT())
                model.buffers[-1].data = np.frombuffer(tensor.value.tobytes(), np.uint8)
        for name, inputs, outputs, custom, inner, options in graph.operations:
            code, operator = schema.OperatorCodeT(), schema.OperatorT()
            code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
            code.deprecatedBuiltinCode = min(code.builtinCode, 127)
            code.version = 2 if name == "BROADCAST_TO" else 1
            code.customCode = None if hasattr(schema.BuiltinOperator, name) else name
            operator.opcodeIndex, operator.customOptions = len(model.operatorCodes), list(custom) or None
            operator.inputs, operator.outputs, operator.intermediates = (
                [ids[each] for each in tensors] for tensors in (inputs, outputs, inner)
            )
            operator.builtinOptionsType, operator.builtinOptions = _options(name, options)
            model.operatorCodes.append(code)
            subgraph.operators.append(operator)
        model.subgraphs.append(subgraph)
    return model


def serialized(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Judge:
    """LiteRT with its reference kernels, unless the model needs MediaPipe's. It keeps its state between calls."""

    def __init__(self, content, keeps_all=False):
        kernels = OpResolverType.BUILTIN_REF
        if any(name in content for name in MEDIAPIPE):
            kernels = OpResolverType.BUILTIN
        codes = schema.Model.GetRootAs(content)
        if any(codes.OperatorCodes(i).BuiltinCode() == _LRN for i in range(codes.OperatorCodesLength())):
            kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.interpreter = Interpreter(
            model_content=content,
            num_threads=1,
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=keeps_all and kernels != OpResolverType.BUILTIN,
        )
        self.inputs, self._shapes = self.interpreter.get_input_details(), None

    def __call__(self, inputs):
        if (shapes := [each.shape for each in inputs]) != self._shapes:
            for slot, shape in zip(self.inputs, shapes, strict=True):
                self.interpreter.resize_tensor_input(slot["index"], shape)
            self.interpreter.allocate_tensors()
            self._shapes = shapes
        for slot, value in zip(self.inputs, inputs, strict=True):
            self.interpreter.set_tensor(slot["index"], value)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(each["index"]) for each in self.interpreter.get_output_details()]


def save(path, main, *others):
    """Writes the file with the shapes that LiteRT finds for what the main graph computes."""
    judge = Judge(serialized(assemble(main, *others)), keeps_all=True)
    judge([each.value for each in main.inputs])
    shapes = {each["index"]: each["shape"] for each in judge.interpreter.get_tensor_details()}
    made = {each for _, _, outputs, *_ in main.operations for each in outputs}
    for number, tensor in enumerate(main.tensors()):
        if tensor in made and number in shapes:
            tensor.value = np.zeros(shapes[number], tensor.value.dtype)
    path.write_bytes(serialized(assemble(main, *others)))
    return path


def noise(judge, calls):
    rng = np.random.default_rng(0)

    def draw(shape, dtype):
        if dtype == np.float32:
            return rng.uniform(-1, 1, shape).astype(dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape).astype(dtype)

    return [[draw(each["shape"], each["dtype"]) for each in judge.inputs] for _ in range(calls)]


def first_states(session, inputs):
    recorded = session.get_modelmeta().custom_metadata_map
    for each in session.get_inputs()[len(inputs) :]:
        shape = [size if isinstance(size, int) else len(inputs[0]) for size in each.shape]
        numbers = np.float32(recorded.get(f"{each.name}.initial", "0").split(","))
        yield np.resize(numbers, shape).astype(each.type[7:-1].replace("float", "float32"))


class Streamed:
    """A result as a function of the model's own inputs, which hands its states from call to call."""

    def __init__(self, path, target, folder, **options):
        self.states = []
        if target == "torch":
            self.package = convert(path, folder, **options)
            self._module = self.package.load()
            return
        self._module, self.file = None, folder / f"{path.stem}.onnx"
        nnferry.export(path, self.file, force=True, **options)
        onnx.checker.check_model(self.file, full_check=True)
        self._session = sessions.start(onnx.load(self.file), folder, threads=1)

    def __call__(self, inputs, count):
        if self._module is None:
            given = [*inputs, *(self.states or first_states(self._session, inputs))]
            outputs = self._session.run(
                None, dict(zip([x.name for x in self._session.get_inputs()], given, strict=True))
            )
        else:
            with torch.no_grad():
                outputs = self._module(*(torch.from_numpy(each.copy()) for each in (*inputs, *self.states)))
            outputs = [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]
        self.states = outputs[count:]
        return outputs[:count]


def assert_agree(actual, expected, steps=0, tolerance=2e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            largest = np.abs(theirs[np.abs(theirs) < 1e30]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=tolerance * largest)
        else:
            np.testing.assert_allclose(ours.astype(np.int64), theirs.astype(np.int64), rtol=0, atol=steps)


def check_file(path, calls, folder, steps=0, tolerance=2e-5, **options):
    """Both targets agree with LiteRT over these calls. Returns the package."""
    judge = Judge(path.read_bytes())
    answers = [judge(inputs) for inputs in calls]
    for target in ("onnx", "torch"):
        run = Streamed(path, target, folder, **options)
        for inputs, expected in zip(calls, answers, strict=True):
            assert_agree(run(inputs, len(expected)), expected, steps, tolerance)
    return run.package


def check_graphs(folder, main, *others, calls=1, **settings):
    """Later calls get the same elements in another order."""
    inputs = [[np.roll(each.value, turn) for each in main.inputs] for turn in range(calls)]
    return check_file(save(folder / "model.tflite", main, *others), inputs, folder, **settings)


class Row:
    """One operator. Its first `fed` operands are inputs, and the rest are stored."""

    def __init__(self, op, *inputs, fed=1, free=(), calls=1, steps=None, tolerance=2e-5, **options):
        self.op, self.inputs, self.free, self.options = op, inputs, free, options
        self.fed = range(fed) if isinstance(fed, int) else fed
        is_quantized = any(isinstance(each, T) and each.scale is not None for each in (*inputs, options.get("out")))
        self.settings = {"calls": calls, "steps": int(is_quantized) if steps is None else steps, "tolerance": tolerance}

    def __str__(self):
        return self.op

    def graph(self, form):
        """In the form `image`, each fed image passes a pooling of one pixel, so that it arrives channels-first."""
        graph, operands = Graph(), list(self.inputs)
        for slot in self.fed:
            operands[slot] = x = graph.input(operands[slot], free=self.free if form == "free" else ())
            if form == "image" and x.value.ndim == 4 and (x.value.dtype == np.float32 or x.scale):
                operands[slot] = graph.op("MAX_POOL_2D", x, out=x, strideW=1, strideH=1, filterWidth=1, filterHeight=1)
        graph.op(self.op, *operands, **self.options)
        return graph

    def check(self, folder):
        has_image = any(np.ndim(getattr(self.inputs[slot], "value", self.inputs[slot])) == 4 for slot in self.fed)
        for form in ["plain", *["image"] * has_image, *["free"] * bool(self.free)]:
            check_graphs(folder, self.graph(form), **self.settings)


def weights(*shape, seed=1):
    return floats(*shape, seed=seed) / 2
