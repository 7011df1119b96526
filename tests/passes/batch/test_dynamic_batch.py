"""`--dynamic-batch` gives each sample what the frozen model gives it, or names the node that stands in the way."""

import os
import warnings

import numpy as np
import onnx
import pytest
import torch
from expressions import Input, as_inputs, model_of, op
from onnx import TensorProto
from support import assert_same, convert, floats, parse, run_command, run_module, run_onnxruntime

import nnferry
from nnferry.values import to_numpy

IS_FULL = os.environ.get("NNFERRY_FULL_SIZE") == "1"
ROWS = [("n", 6, 4)]
IMAGE = [("n", 2, 4, 4)]


def frozen(function, inputs, batch, opset=18):
    """`function` takes the batch size first."""
    fixed = [Input([batch if dim == "n" else dim for dim in each.dims], each.dtype) for each in as_inputs(inputs)]
    return model_of(lambda *values: function(batch, *values), fixed, opset)


def run_freed(model, folder, arguments):
    """The results in PyTorch and in ONNX."""
    onnx.save(model, folder / "frozen.onnx")
    nnferry.export(folder / "frozen.onnx", folder / "free.onnx", dynamic_batch=True, force=True)
    free = onnx.load(folder / "free.onnx")
    onnx.checker.check_model(free, full_check=True)
    assert free.opset_import[0].version == model.opset_import[0].version
    for value in (*free.graph.input, *free.graph.output):
        assert "batch" in [dim.dim_param for dim in value.type.tensor_type.shape.dim]
    module = convert(model, folder, dynamic_batch=True).load()
    return [(run_module(module, each), run_onnxruntime(free, each)) for each in arguments]


def tiled(array, count):
    return np.concatenate([array] * count)


def heads(n, x):
    """As `nn.MultiheadAttention` does it: time first, and the heads merged with the batch."""
    x = x.permute(1, 0, 2).reshape(6, n * 2, 2).permute(1, 0, 2)
    x = op.Softmax(x @ x.permute(0, 2, 1) + tiled(floats(2, 6, 6), n)) @ x
    return op.Gemm(x.permute(1, 0, 2).reshape(6 * n, 4), floats(4, 3)).reshape(6, n, 3).permute(1, 0, 2)


def recurrent(n, x):
    zeros = np.zeros((1, n, 3), np.float32)
    y, last = op.GRU(x.permute(1, 0, 2), floats(1, 9, 4), floats(1, 9, 3), None, None, zeros, hidden_size=3, outputs=2)
    return y.permute(2, 0, 1, 3), op.Squeeze(last, [0])


def own_rows(n):
    return np.stack(np.broadcast_arrays(np.arange(n)[:, None], np.array([4, 0, 2])), -1)


FREED = {
    "a classifier's head": (lambda n, x: op.Gemm(op.Conv(x, floats(3, 2, 3, 3)).reshape(n, -1), floats(12, 5)), IMAGE),
    "a size that equals the batch's": (lambda n, x: op.Softmax(x.reshape(n, 2, 1, 12), axis=1), ROWS),
    "flatten": (lambda n, x: op.Relu(op.Flatten(x, axis=2)).reshape(n, 24), ROWS),
    "windows": (lambda n, x: op.Softmax(x.reshape(3 * n, 2, 4), axis=1).reshape(n, 6, 4), ROWS),
    "merged heads": (heads, ROWS),
    "a class token": (lambda n, x: op.Concat(tiled(floats(1, 1, 4), n), x, tiled(floats(1, 2, 4), n), axis=1), ROWS),
    "an expanded token": (lambda n, x: op.Concat(op.Expand(floats(1, 300, 4), [n, 1, 1]), x, axis=1), ROWS),
    "a table for each sample": (lambda n, x: x + op.Gather(floats(9, 4), tiled(np.arange(6)[None], n)), ROWS),
    "expand": (lambda n, x: op.Expand(op.Unsqueeze(x, [1]), [n, 3, 6, 4]), ROWS),
    "a first state": (recurrent, ROWS),
    "resize to sizes": (lambda n, x: op.Resize(x, None, None, [n, 2, 7, 5], mode="linear"), IMAGE),
    "resize by scales": (lambda n, x: op.Resize(x, None, np.array([1, 1, 2, 2], "f")), IMAGE),
    "a slice that names the batch": (lambda n, x: op.Slice(x, [0, 1], [n, 3]), ROWS),
    "squeeze without axes": (lambda n, x: op.Squeeze(op.GlobalAveragePool(x)), IMAGE),
    "each sample's own row": (lambda n, x: op.GatherND(x, own_rows(n)), ROWS),
    "its own row, flattened": (lambda n, x: op.Gather(x.reshape(6 * n, 4), own_rows(n) @ [6, 1]), ROWS),
    "einsum": (lambda n, x: op.Einsum(x, x, equation="...id,...jd->...ij"), ROWS),
    "two inputs": (lambda n, x, y: op.TopK(x @ y, [2], outputs=2), [*ROWS, ("n", 4, 5)]),
    "a free length": (lambda n, x: op.Relu(x.reshape(n, x.size(1), 2, 2)).reshape(n, -1, 4), [("n", "s", 4)]),
    "a free length, merged": (
        lambda n, x: op.Reshape(
            op.Gemm(x.reshape(x.size(0) * x.size(1) if n == 1 else -1, 4), floats(4, 4)), op.Shape(x)
        ),
        [("n", "s", 4)],
    ),
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", FREED)
def test_freed(name, batch, tmp_path):
    function, inputs = FREED[name]
    if name == "squeeze without axes" and batch == 1:
        with pytest.raises(nnferry.Refusal, match="drops the batch's axis"):
            convert(frozen(function, inputs, batch), tmp_path, dynamic_batch=True)
        return
    model = frozen(function, inputs, batch)
    whole = [each.sample(seed, n=4, s=5) for seed, each in enumerate(as_inputs(inputs))]
    parts = [run_onnxruntime(model, [x[i : i + batch] for x in whole]) for i in range(0, 4, batch)]
    expected = [np.concatenate(each) for each in zip(*parts, strict=True)]
    counts = (1, 3)
    for count, results in zip(
        counts, run_freed(model, tmp_path, [[x[:n] for x in whole] for n in counts]), strict=True
    ):
        for result in results:
            assert_same(result, [each[:count] for each in expected])


REFUSED = {
    "a reshape across the samples": (lambda n, x: op.Relu(x).reshape(3, 16), 2, "Reshape_1", "cuts the samples apart"),
    "an output without a batch": (lambda n, x: op.Relu(x.reshape(3, 8)), 1, "Reshape_0", "merges the batch"),
    "a mean of the samples": (lambda n, x: x - op.ReduceMean(x, [0]), 1, "ReduceMean_0", "across the samples"),
    "a mean of everything": (lambda n, x: x - op.ReduceMean(x), 2, "ReduceMean_0", "across the samples"),
    "a softmax of merged rows": (lambda n, x: op.Softmax(x.reshape(6, 4), axis=0), 1, "Softmax_1", "across"),
    "the first sample": (lambda n, x: op.Gather(x, 0), 1, "Gather_0", "across the samples"),
    "some of the samples": (lambda n, x: op.Slice(x, [0], [1]), 2, "Slice_0", "changes the size"),
    "samples in reverse": (lambda n, x: op.Slice(x, [-1], [-9], [0], [-1]), 2, "Slice_0", "across the samples"),
    "samples moved by padding": (lambda n, x: op.Pad(x, [1, 0, 0, -1, 0, 0]), 2, "Pad_0", "across the samples"),
    "another sample's row": (lambda n, x: op.GatherND(x, own_rows(n)[::-1]), 2, "GatherND_0", "across the samples"),
    "a weight for each sample": (lambda n, x: x * floats(2, 1, 4), 2, "Mul_0", "the same for every sample"),
    "a batch that is broadcast": (lambda n, x: x * floats(3, 1, 4), 1, "Mul_0", "changes the size"),
    "pairs of samples": (lambda n, x: op.Flatten(x) @ op.Flatten(x).permute(1, 0), 1, "MatMul_3", "different axes"),
    "a division by the batch size": (
        lambda n, x: x / op.Cast(x.size(0), to=TensorProto.FLOAT),
        1,
        "Div_3",
        "computes with the batch size",
    ),
    "zeros for each sample": (lambda n, x: op.ConstantOfShape(op.Shape(x)), 1, "ConstantOfShape_1", "size alone"),
    "frozen noise": (lambda n, x: x + op.RandomNormal(shape=[1, 6, 4]), 1, "RandomNormal_0", "same random numbers"),
    "a list of positions": (lambda n, x: op.NonZero(x), 1, "NonZero_0", "cannot be followed"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name, tmp_path):
    function, batch, node, reason = REFUSED[name]
    onnx.save(frozen(function, ROWS, batch), tmp_path / "model.onnx")
    result = run_command("convert", tmp_path / "model.onnx", "-o", tmp_path / "out", "--dynamic-batch")
    assert (result.returncode, node in result.stderr, reason in result.stderr) == (1, True, True), result.stderr
    assert not (tmp_path / "out").exists()


def test_a_branch_that_takes_samples_is_refused(tmp_path):
    model = parse("""g (float[1, 3] x, bool c) => (float[1, 3] y) {
        y = If(c) <then_branch = a () => (float[1, 3] z) { z = Abs(x) },
                   else_branch = b () => (float[1, 3] z) { z = Neg(x) }>
    }""")
    with pytest.raises(nnferry.Refusal, match="into its graphs"):
        convert(model, tmp_path, dynamic_batch=True)


def test_a_free_batch_is_left_alone(tmp_path):
    model = model_of(lambda x: x - op.ReduceMean(x, [0]), ROWS)
    module = convert(model, tmp_path, dynamic_batch=True).load()
    assert_same(run_module(module, [floats(3, 6, 4)]), run_onnxruntime(model, [floats(3, 6, 4)]))


def test_an_input_of_another_size_serves_all_samples(tmp_path):
    def function(_, x, weight):
        return x.reshape(-1, 24) @ weight

    module = convert(frozen(function, [*ROWS, (24, 2)], 1), tmp_path, dynamic_batch=True).load()
    x, weight = floats(3, 6, 4), floats(24, 2)
    assert_same(run_module(module, [x, weight]), [x.reshape(3, 24) @ weight])


def test_a_recurrent_layers_inputs_have_the_batch_second(tmp_path):
    def function(_, x, state):
        return op.GRU(x, floats(1, 9, 4), floats(1, 9, 3), None, None, state, hidden_size=3, outputs=2)

    inputs, arguments = [(5, "n", 4), (1, "n", 3)], [floats(5, 3, 4), floats(1, 3, 3)]
    for result in run_freed(frozen(function, inputs, 1), tmp_path, [arguments])[0]:
        assert_same(result, run_onnxruntime(frozen(function, inputs, 3), arguments))


def test_an_old_opset_stays(tmp_path):
    def function(n, x):
        return op.Softmax(op.Concat(floats(1, 1, 4), x, axis=1).reshape(n, -1))

    x = floats(3, 6, 4)
    model = frozen(function, ROWS, 1, opset=9)
    expected = np.concatenate([run_onnxruntime(model, [each[None]])[0] for each in x])
    for result in run_freed(model, tmp_path, [[x]])[0]:
        assert_same(result, [expected])


NAMES = ("resnet50", "mobilenet_v3", "vit", "swin", "bert", "gpt2", "llama", "lstm")
EXPORTS = [(name, dynamo, batch) for name in NAMES for dynamo in (False, True) for batch in (1, 2)]


@pytest.mark.parametrize(
    ("name", "dynamo", "batch"), EXPORTS if IS_FULL else [("swin", False, 1), ("bert", False, 2), ("vit", True, 1)]
)
def test_architecture(name, dynamo, batch, tmp_path):
    import zoo

    subject, path = zoo.build(name), tmp_path / "model.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(subject.module, subject.inputs(batch, 9), path, dynamo=dynamo, verbose=False)
    inputs = subject.inputs(3, 9, seed=1)
    with torch.no_grad():
        expected = to_numpy([subject.module(*inputs)])
    for result in run_freed(onnx.load(path), tmp_path, [to_numpy(inputs)])[0]:
        assert_same(result, expected, 1e-4)
