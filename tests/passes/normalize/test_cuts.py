"""`--input` on inner values, and on sizes that the graph has built in."""

import numpy as np
import onnx
import pytest
from support import assert_fails, floats, parse, real_models, run_command, run_onnxruntime, with_weights

import nnferry


@pytest.fixture
def source(tmp_path):
    model = parse("""g (int64[2] ids, float[2, 3] other) => (float[2, 3] y) {
        features = Gather(table, ids) left, right = Split<axis=1, num_outputs=2>(features)
        hidden = Sub(left, right) y = Add(hidden, other) }""")
    onnx.save(with_weights(model, table=floats(5, 6)), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(
    ("spec", "inputs", "constants"),
    [("features:2,6", ["other", "features"], 0), ("left:2,3", ["ids", "other", "left"], 1)],
)
def test_cut(spec, inputs, constants, source, tmp_path):
    for out in ("out.onnx", "package"):
        result = run_command("convert", source, "-o", tmp_path / out, "--input", spec, "--verify")
        assert result.returncode == 0, result.stdout + result.stderr
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert ([each.name for each in graph.input], len(graph.initializer)) == (inputs, constants)


def test_cut_at_both_ends(source, tmp_path):
    nnferry.export(source, tmp_path / "out.onnx", inputs=["features:n,6"], outputs=["hidden"])
    x = floats(7, 6)
    np.testing.assert_array_equal(run_onnxruntime(onnx.load(tmp_path / "out.onnx"), [x])[0], x[:, :3] - x[:, 3:])


@pytest.mark.parametrize("option", [("--input", "featurs:2,6"), ("--output", "Features")])
def test_a_mistyped_name(option, source, tmp_path):
    assert_fails(tmp_path, "did you mean 'features'?", source, "-o", tmp_path / "out", *option)


@pytest.mark.parametrize(
    ("folder", "first", "op"),
    [("paddle/ppocr_v2_cls", "x:1,3,48,192", "relu"), ("mxnet/mtcnn-det2", "data:1,3,24,24", "Pooling")],
)
def test_halves_of_other_formats_give_the_whole(folder, first, op, tmp_path):
    model = real_models(folder)
    nodes = nnferry.inspect(model, inputs=[first], nodes=True)["nodes"]
    value = next(node for node in nodes if node["operator"] == op)["outputs"][0]
    spec = f"{value['name']}:{','.join(map(str, value['shape']))}"
    parts = {
        "whole": {"inputs": [first]},
        "front": {"inputs": [first], "outputs": [value["name"]]},
        "back": {"inputs": [spec]},
    }
    for name, options in parts.items():
        nnferry.export(model, tmp_path / f"{name}.onnx", **options)
    assert (
        "cannot start at an inner value"
        in run_command("convert", model, "-o", tmp_path / "p", "--input", spec, "--verify").stderr
    )
    whole, front, back = (onnx.load(tmp_path / f"{name}.onnx") for name in parts)
    x = [floats(*map(int, first.split(":")[1].split(",")))]
    assert [each.name for each in back.graph.input] == [value["name"]]
    np.testing.assert_allclose(
        run_onnxruntime(back, [run_onnxruntime(front, x)[0]])[0], run_onnxruntime(whole, x)[0], 1e-5, 1e-6
    )


BUILT_IN = {
    "reshape": "[culprit] y = Reshape(x, fixed)",
    "flattened": "h = Reshape(x, one_row) [culprit] y = MatMul(h, w)",
    "table": "[culprit] y = Add(x, table)",
    "concat": "[culprit] y = Concat<axis=1>(x, table)",
}
CONSTANTS = {"fixed": np.array([4, 2, 3]), "one_row": np.array([1, -1]), "w": floats(24, 2), "table": floats(4, 6)}


@pytest.mark.parametrize("out", ["package", "out.onnx"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_size_that_is_built_in_is_refused(name, out, tmp_path):
    onnx.save(with_weights(parse(f"g (float[4, 6] x) => (y) {{ {BUILT_IN[name]} }}"), **CONSTANTS), tmp_path / "m.onnx")
    message = assert_fails(tmp_path, "--dynamic-batch", tmp_path / "m.onnx", "-o", tmp_path / out, "--input", "x:b,6")
    assert "culprit: it has the size 4 of axis 0 of 'x' built in" in message


def test_a_size_with_an_upper_bound_may_be_free(tmp_path):
    model = parse("g (float[4, 6] x) => (y) { n = Shape<end=1>(x) rows = Slice(table, zero, n) y = Add(x, rows) }")
    onnx.save(with_weights(model, table=floats(4, 6), zero=np.array([0])), tmp_path / "m.onnx")
    assert nnferry.inspect(tmp_path / "m.onnx", inputs=["x:b,6"])["problems"] == []
