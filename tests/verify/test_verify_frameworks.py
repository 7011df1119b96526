"""`verify` with Paddle and MXNet, each in an environment of its own."""

import sys

import pytest
from frameworks import python_of
from paddle_judge import RELEASES, Row, cases
from safetensors.numpy import load_file
from support import floats
from test_verify import chain, converted, plant

import nnferry
from nnferry.verify import verify

NET = Row(
    """
    first = F.relu(paddle.matmul(x, weight(3, 4)))
    second = paddle.matmul(first.reshape([0, -1, 4]), weight(4, 5))
    F.softmax(second.mean(1) + y), first
    """,
    floats(1, 8, 3),
    floats(5),
    free=(0, 1),
)


def key_of(package, size):
    return next(key for key, value in load_file(package / "weights.safetensors").items() if value.size == size)


@pytest.mark.parametrize("case", cases([NET]))
def test_a_paddle_source_is_followed_to_a_wrong_weight(case, tmp_path):
    source, python = case.path(), python_of(RELEASES[case.format])
    nnferry.export(source, package := tmp_path / "package")
    plant(package, key := key_of(package, 20))
    report = verify(source, package, paddle_python=python)
    assert [[output.same for output in run.outputs] for run in report.runs] == [[False, True]] * 2
    assert (report.divergence.op.removesuffix("_v2"), report.divergence.place.weights) == ("matmul", (key,))

    # It names the value as `--output` does. The part before it needs no `y`.
    nnferry.export(source, tmp_path / "cut.onnx", outputs=[report.divergence.value])
    report = verify(source, tmp_path / "cut.onnx", paddle_python=python_of("paddle3"))
    assert (report.same, report.runs[0].outputs[0].type) == (True, "float32[1,7,5]")


def test_mxnet_as_result_and_as_source(tmp_path, monkeypatch):
    monkeypatch.setenv("NNFERRY_MXNET_PYTHON", str(python_of("mxnet")))
    source, net = converted(tmp_path, chain(), "net", to="mxnet")
    assert verify(source, net).same

    symbol = tmp_path / "net-symbol.json"
    nnferry.export(symbol, package := tmp_path / "package", inputs=["x:batch,4"])
    symbol.write_text(symbol.read_text().replace('"relu"', '"sigmoid"'))
    assert verify(source, net).divergence.node == "relu"
    found = verify(symbol, package, inputs=["x:batch,4"]).divergence
    assert "relu" in found.place.code


@pytest.mark.parametrize(
    ("python", "message"),
    [(sys.executable, "-m pip install mxnet==1.9.1 numpy==1.23.5\nor .*--mxnet-python"), ("no-python", "cannot start")],
)
def test_a_framework_that_is_not_there_is_named(tmp_path, python, message):
    with pytest.raises(nnferry.Error, match=message):
        verify(*converted(tmp_path, chain(), "net", to="mxnet"), mxnet_python=python)
