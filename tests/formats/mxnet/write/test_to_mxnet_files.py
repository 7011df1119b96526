"""The pair of files that `--to mxnet` writes, the backend that runs them, and the page about them."""

import os
import resource
import runpy
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from mxnet_target import assert_runs
from support import ROOT, assert_same, floats, parse, run_command, with_weights

from nnferry import Refusal, mxnet_backend

FILES = ["net-0000.params", "net-symbol.json"]
WEIGHT = floats(200, 300)
X = floats(2, 200)


def dense(scale=1):
    return with_weights(parse("g (float[n, 200] x) => (float[n, 300] y) { y = MatMul (x, w) }"), w=WEIGHT * scale)


def convert(model, folder, *options, name="model.onnx", **limits):
    onnx.save(model, folder / name)
    return run_command("convert", folder / name, "-o", folder / "out" / "net", "--to", "mxnet", *options, **limits)


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted((folder / "out").iterdir())}


def test_writes_the_same_two_files_each_time(tmp_path):
    for folder in (tmp_path / "a", tmp_path / "with spaces"):
        folder.mkdir()
        assert convert(dense(), folder).returncode == 0
        assert_runs(folder / "out" / "net", {"x": X}, [X @ WEIGHT])
    assert list(contents(tmp_path / "a")) == FILES
    assert contents(tmp_path / "a") == contents(tmp_path / "with spaces")


@pytest.mark.parametrize("existing", [FILES, FILES[:1], FILES[1:]])
def test_only_force_replaces_either_file(existing, tmp_path):
    (tmp_path / "out").mkdir()
    old = dict.fromkeys([*existing, "net-0001.params"], b"old")
    for name, data in old.items():
        (tmp_path / "out" / name).write_bytes(data)
    result = convert(dense(), tmp_path)
    assert (result.returncode, "--force" in result.stderr, contents(tmp_path)) == (1, True, old)
    assert convert(dense(), tmp_path, "--force").returncode == 0
    assert contents(tmp_path)["net-0001.params"] == b"old"
    assert_runs(tmp_path / "out" / "net", {"x": X}, [X @ WEIGHT])


def test_the_backend_sees_a_replaced_checkpoint(tmp_path):
    for scale in (1, 2):
        convert(dense(scale), tmp_path, "--force")
        assert_same(mxnet_backend.run_checkpoint(tmp_path / "out" / "net", {"x": X}), [X @ WEIGHT * scale])


@pytest.mark.parametrize("name", FILES)
def test_force_never_replaces_a_folder(name, tmp_path):
    (tmp_path / "out" / name).mkdir(parents=True)
    result = convert(dense(), tmp_path, "--force")
    assert (result.returncode, "not a file" in result.stderr, os.listdir(tmp_path / "out")) == (1, True, [name])


@pytest.mark.parametrize("name", FILES)
def test_force_never_replaces_the_source(name, tmp_path):
    (tmp_path / "out").mkdir()
    source = tmp_path / "out" / name
    source.write_bytes(dense().SerializeToString())
    result = run_command("convert", source, "-o", tmp_path / "out" / "net", "--to", "mxnet", "--force")
    assert (result.returncode, "source" in result.stderr) == (1, True)
    assert contents(tmp_path) == {name: dense().SerializeToString()}


def test_force_replaces_a_link_and_not_its_target(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "kept").write_text("mine")
    (tmp_path / "out" / FILES[0]).symlink_to(tmp_path / "kept")
    assert convert(dense(), tmp_path, "--force").returncode == 0
    assert (tmp_path / "kept").read_text() == "mine"


def test_a_failure_leaves_the_old_pair(tmp_path):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    convert(dense(), tmp_path)
    old = contents(tmp_path)
    refused = parse("g (float[2] x) => (int64[1, n] y) { y = NonZero (x) }")
    assert convert(refused, tmp_path, "--force").returncode == 1
    assert convert(dense(2), tmp_path, "--force", preexec_fn=fill_the_disk).returncode == 1
    assert contents(tmp_path) == old


def test_a_refusal_leaves_nothing(tmp_path):
    result = convert(parse("g (float[2] x) => (int64[1, n] y) { y = NonZero (x) }"), tmp_path)
    assert (result.returncode, "NonZero" in result.stderr, os.listdir(tmp_path)) == (1, True, ["model.onnx"])


def test_the_backend_takes_inputs_by_name_and_scalars():
    model = parse("g (float[2] a, float b) => (float[2] y, float z) { y = Sub (a, b) z = Neg (b) }")
    results = mxnet_backend.prepare(model).run({"b": np.float32(1), "a": np.float32([3, 4])})
    assert_same([results["y"], results["z"]], [np.float32([2, 3]), np.array(-1, np.float32)])
    assert mxnet_backend.is_compatible(model)
    assert not mxnet_backend.is_compatible(parse("g (float x) => (float y) { y = test.Foo (x) }"))


def test_the_backend_refuses_an_empty_batch():
    with pytest.raises(Refusal, match="without elements"):
        mxnet_backend.prepare(dense()).run([X[:0]])


@pytest.mark.parametrize("python", [sys.executable, "/no/such/python"])
def test_the_backend_says_how_to_find_mxnet(python, tmp_path):
    convert(dense(), tmp_path)
    code = "from nnferry import mxnet_backend; mxnet_backend.run_checkpoint('out/net', {})"
    environment = os.environ | {"NNFERRY_MXNET_PYTHON": python}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, check=False
    )
    assert b"NNFERRY_MXNET_PYTHON" in result.stderr.splitlines()[-1]


def test_the_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "to_mxnet_page.py"))
    assert tool["PAGE"].read_text() == tool["render"](), "run `make operators`"
