"""`nnferry.mxnet`, used from MXNet's own environment, which has an old numpy and neither onnx nor torch."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from frameworks import python_of
from support import ROOT, assert_same, floats, parse, run_onnxruntime, with_weights

from nnferry import mxnet


def run_in_mxnet(folder, script):
    prelude = "import mxnet as mx, numpy as np, nnferry\nfrom nnferry import mxnet as bridge\n"
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "OMP_NUM_THREADS": "1"}
    command = [python_of("mxnet"), "-c", prelude + script]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def small_model():
    graph = """net (float[batch, 2, 4, 4] image, float[3] gain) => (float[batch, 3] scores) {
        c = Conv(image, kernel)
        n = BatchNormalization(c, gamma, beta, mean, variance)
        m = ReduceMean <axes = [2, 3], keepdims = 0> (n)
        scores = Mul(gain, m)
    }"""
    vectors = {name: floats(3, seed=i) ** 2 + 0.5 for i, name in enumerate(["gamma", "beta", "mean", "variance"])}
    return with_weights(parse(graph, 17), kernel=floats(3, 2, 3, 3), **vectors)


def test_get_model_metadata(tmp_path):
    model = small_model()
    model.graph.input.append(onnx.helper.make_tensor_value_info("gamma", onnx.TensorProto.FLOAT, [3]))
    onnx.save(model, tmp_path / "net.onnx")
    assert mxnet.get_model_metadata(tmp_path / "net.onnx") == {
        "input_tensor_data": [("image", (0, 2, 4, 4), 1), ("gain", (3,), 1)],
        "output_tensor_data": [("scores", (0, 3))],
    }


def test_get_operator_support():
    names = mxnet.get_operator_support()
    assert names == sorted(names)
    assert {"Convolution", "sum_axis", "null"} <= set(names)


IMPORTING = """
image, gain = (mx.nd.array(value) for value in np.load("inputs.npz").values())
sym, args, auxs = bridge.import_model("net.onnx")
assert isinstance(sym, mx.sym.Symbol)
assert sorted(auxs) == sorted(sym.list_auxiliary_states()) != []
assert set(sym.list_arguments()) - set(args) == {"image", "gain"}
bound = sym.bind(mx.cpu(), {**args, "image": image, "gain": gain}, aux_states=auxs).forward()[0]
blocks = [bridge.import_to_gluon("net.onnx", ctx) for ctx in (mx.cpu(), [mx.cpu(0), mx.cpu(1)])]
assert isinstance(blocks[0], mx.gluon.SymbolBlock)
np.savez("results.npz", bound.asnumpy(), *(block(image, gain).asnumpy() for block in blocks))
assert bridge.import_to_gluon("plain.onnx", mx.cpu())(-gain).asnumpy().min() == 0
"""


def test_import(tmp_path):
    model, inputs = small_model(), [floats(2, 2, 4, 4), floats(3)]
    onnx.save(model, tmp_path / "net.onnx")
    onnx.save(parse("plain (float[3] x) => (float[3] y) { y = Relu(x) }"), tmp_path / "plain.onnx")
    np.savez(tmp_path / "inputs.npz", *inputs)
    run_in_mxnet(tmp_path, IMPORTING)
    assert_same(list(np.load(tmp_path / "results.npz").values()), run_onnxruntime(model, inputs) * 3)


EXPORTING = """
mx.random.seed(0)
net = mx.gluon.nn.HybridSequential()
net.add(mx.gluon.nn.Conv2D(4, 3, prefix="c_"), mx.gluon.nn.BatchNorm(), mx.gluon.nn.GlobalAvgPool2D())
net.add(mx.gluon.nn.Dense(5, prefix="out_"))
net.initialize(mx.init.Normal(1))
net.hybridize()
x = mx.nd.random.normal(shape=(2, 3, 6, 6))
np.savez("run.npz", x.asnumpy(), net(x).asnumpy())
net.export("net")
files, shapes = ("net-symbol.json", "net-0000.params"), [(2, 3, 6, 6)]
sym, args, auxs = mx.model.load_checkpoint("net", 0)
assert bridge.export_model(*files, shapes) == "model.onnx"
assert bridge.export_model(*files, shapes, [np.float32], "model.onnx", True) == "model.onnx"
bridge.export_model(sym, {**args, **auxs}, input_shape=shapes, input_type=np.float32, onnx_file_path="objects.onnx")
bridge.export_model(sym, mx.nd.load(files[1]), shapes, onnx_file_path="free.onnx", dynamic=True)
bridge.export_model(sym, [args, auxs], shapes, onnx_file_path="named.onnx", dynamic=True,
                    dynamic_input_shapes=[("n", 3, 6, 6)])
bridge.export_model(mx.sym.split(mx.sym.var("a"), 2, name="half"), {}, [(1, 4)], np.int32, "split.onnx")
"""


def test_export_model(tmp_path):
    run_in_mxnet(tmp_path, EXPORTING)
    x, expected = np.load(tmp_path / "run.npz").values()
    for name, batch in {"model": 2, "objects": 2, "free": "data_0", "named": "n"}.items():
        model = onnx.load(tmp_path / f"{name}.onnx")
        assert [each.name for each in (*model.graph.input, *model.graph.output)] == ["data", "out_fwd"]
        first = model.graph.input[0].type.tensor_type.shape.dim[0]
        assert (first.dim_value or first.dim_param or None) == batch
        assert_same(run_onnxruntime(model, [x]), [expected])
    split = onnx.load(tmp_path / "split.onnx").graph
    assert [(each.name, each.type.tensor_type.elem_type) for each in split.output] == [("half0", 6), ("half1", 6)]
    with pytest.raises(ValueError, match="2 shapes and 2 types for the inputs data"):
        mxnet.export_model(tmp_path / "net-symbol.json", tmp_path / "net-0000.params", [(1,), (2,)])
