"""A write that fails or is killed loses nothing of the earlier output, for each target."""

import ctypes
import os
import resource
import signal
import subprocess

import onnx
import pytest
from support import COMMAND, assert_fails, floats, parse, run_command, snapshot, with_weights

GRAPH = "g (float[1, 64] x) => (y) { y = MatMul (x, w) }"
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


@pytest.fixture
def source(tmp_path):
    onnx.save(with_weights(parse(GRAPH), w=floats(64, 32)), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "results"


@pytest.fixture(params=[["torch"], ["onnx"], ["onnx", "--external-data"], ["mxnet"]], ids=" ".join)
def options(request, folder):
    return ["-o", folder / "out", "--force", "--to", *request.param]


@pytest.mark.parametrize("exists", [False, True])
def test_no_room(exists, source, options, tmp_path):
    if exists:
        assert run_command("convert", source, *options).returncode == 0
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))  # noqa: E731
    assert_fails(tmp_path, "cannot write", source, *options, preexec_fn=limit)


def test_read_only_folder(source, options, folder, tmp_path):
    assert run_command("convert", source, *options).returncode == 0
    for each in [folder, *filter(os.path.isdir, folder.iterdir())]:
        each.chmod(0o555)
    # Without this, root may write anywhere.
    obey_modes = lambda: ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE)  # noqa: E731
    assert_fails(tmp_path, "Permission denied", source, *options, preexec_fn=obey_modes)


def save_large(path):
    """A model whose gigabyte of weights is a hole in a file."""
    model = parse(GRAPH)
    place = [{"key": "location", "value": "large.bin"}]
    model.graph.initializer.add(name="w", data_type=1, dims=[64, 1 << 22], data_location=1, external_data=place)
    path.write_bytes(model.SerializeToString())
    with path.with_name("large.bin").open("wb") as data:
        data.truncate(1 << 30)
    return path


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGHUP], ids=lambda how: how.name)
def test_killed_while_writing(how, source, options, folder):
    assert run_command("convert", source, *options).returncode == 0
    before = snapshot(folder)
    command = [COMMAND, "convert", save_large(source.with_name("large.onnx")), *options]
    with subprocess.Popen(["env", "--default-signal=HUP", *command]) as process:
        while not any(path.stat().st_size > 1 << 20 for path in folder.glob("**/.nnferry-*/*/*")):
            assert process.poll() is None
        process.send_signal(how)
    assert process.returncode != 0
    left = list(folder.glob("**/.nnferry-*"))
    assert len(left) == (how == signal.SIGKILL)
    subprocess.run(["rm", "-rf", *left], check=True)
    assert snapshot(folder) == before
