"""No output is lost or mixed: not by a second conversion, by `--force`, or by a name that misleads."""

import os
import re
import shutil
import subprocess

import onnx
import pytest
from support import COMMAND, assert_fails, floats, parse, real_models, run_command, snapshot, with_weights

import nnferry
from nnferry.verify import verify

TARGETS = [["torch"], ["onnx"], ["onnx", "--external-data"], ["mxnet"]]


@pytest.fixture
def sources(tmp_path):
    """Two models that have no file in common."""
    for seed, name in enumerate(("Relu", "Tanh")):
        model = parse(f"g (float[1, 64] x) => (y) {{ p = MatMul (x, w) y = {name} (p) }}")
        onnx.save(with_weights(model, w=floats(64, 32, seed=seed)), tmp_path / f"{name}.onnx")
    return tmp_path / "Relu.onnx", tmp_path / "Tanh.onnx"


def race(sources, folder, *options):
    commands = [[COMMAND, "convert", source, "-o", folder / "out", *options] for source in sources]
    return [each.wait() for each in [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]]


@pytest.mark.parametrize("force", [[], ["--force"]], ids=["plain", "force"])
@pytest.mark.parametrize("target", TARGETS, ids=" ".join)
def test_two_conversions_to_one_place(sources, target, force, tmp_path):
    wholes = []
    for number, source in enumerate(sources):
        assert race([source], tmp_path / f"alone{number}", "--to", *target) == [0]
        wholes.append(snapshot(tmp_path / f"alone{number}"))
    for turn in range(15):
        folder = tmp_path / str(turn)
        folder.mkdir()
        if force and turn % 2:
            race(sources[:1], folder, "--to", *target)
        statuses = race(sources, folder, "--to", *target, *force)
        assert sorted(statuses) == [0, 0 if force else 1]
        assert snapshot(folder) in (wholes if force else [wholes[statuses.index(0)]])


def flip_last_bit(path):
    """Neither its size nor its time shows it."""
    status, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return path.read_bytes()


@pytest.mark.parametrize("name", ["model.py", "weights.safetensors", "__init__.py"])
def test_force_keeps_what_was_changed(sources, name, tmp_path):
    out = tmp_path / "out"
    nnferry.export(sources[0], out)
    for backup in (f"{name}.bak", f"{name}.bak2"):
        edited = flip_last_bit(out / name)
        result = run_command("convert", sources[0], "-o", out, "--force")
        assert (result.returncode, (out / backup).read_bytes()) == (0, edited)
        assert re.fullmatch(rf"note: {name} was not as nnferry wrote it, and is kept as .*/{backup}\n", result.stderr)
    assert len(os.listdir(out)) == 6


def test_force_keeps_nothing_that_was_only_copied(sources, tmp_path):
    nnferry.export(sources[0], tmp_path / "first")
    out = shutil.copytree(tmp_path / "first", tmp_path / "out", copy_function=shutil.copyfile)
    assert run_command("convert", sources[1], "-o", out, "--force").stderr == ""
    assert sorted(os.listdir(out)) == ["__init__.py", "model.py", "storage.py", "weights.safetensors"]


def test_a_released_package_is_verified_and_replaced(tmp_path):
    source = real_models("onnx", "cntk_mnist.onnx")
    out = shutil.copytree(real_models("..", "released", "format_1", "mnist"), tmp_path / "mnist")
    assert verify(source, out).same
    trained = flip_last_bit(out / "weights.safetensors")
    assert run_command("convert", source, "-o", out, "--force").returncode == 0
    assert ((out / "weights.safetensors.bak").read_bytes(), verify(source, out).same) == (trained, True)


SPY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int fsync(int file) {
  char link[64], path[4096] = {0};
  sprintf(link, "/proc/self/fd/%d", file);
  if (readlink(link, path, sizeof path - 1) > 0) printf("sync %s\n", path);
  return 0;
}
int renameat2(int a, const char* from, int b, const char* to, unsigned flags) {
  printf("move %s\n", from);
  return ((int (*)(int, const char*, int, const char*, unsigned))dlsym(RTLD_NEXT, "renameat2"))(a, from, b, to, flags);
}
"""


@pytest.mark.parametrize("target", TARGETS, ids=" ".join)
def test_new_files_are_on_the_disk_before_the_old_ones_go(sources, target, tmp_path):
    spy = tmp_path / "spy.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", spy], input=SPY, text=True, check=True)
    options = ["-o", tmp_path / "out", "--force", "--to", *target]
    run_command("convert", sources[0], *options)
    calls = run_command("convert", sources[1], *options, env={"LD_PRELOAD": str(spy)}).stdout.splitlines()
    calls = [call for call in calls if call.startswith(("sync ", "move "))]
    first_move = next(number for number, call in enumerate(calls) if call.startswith("move"))
    staged = {call.removeprefix("move ") for call in calls if call.startswith("move") and "/new/" in call}
    assert staged == {call.removeprefix("sync ") for call in calls[:first_move]}
    assert calls[-1] in (f"sync {tmp_path}", f"sync {tmp_path}/out")


@pytest.mark.parametrize(
    "arguments",
    [["x.py"], ["x.pt"], ["x.PTH"], ["x.onnxtxt"], ["x.onnxtxt", "--to", "onnx"], ["x.onnx", "--to", "torch"]],
    ids=" ".join,
)
def test_a_name_of_another_format_is_refused(sources, arguments, tmp_path):
    assert_fails(tmp_path, "would not be a .", sources[0], "-o", *arguments, cwd=tmp_path)


def test_what_other_names_give(sources, tmp_path):
    for name in ("X.ONNX", "v1.5", "x.pt/"):
        assert run_command("convert", sources[0], "-o", name, cwd=tmp_path).returncode == 0
    assert onnx.load_model_from_string((tmp_path / "X.ONNX").read_bytes()).graph.node
    assert (tmp_path / "v1.5" / "model.py").is_file() and (tmp_path / "x.pt" / "model.py").is_file()
