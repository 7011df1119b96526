"""Mounts that cannot do what a disk can, such as a cloud bucket's. A preloaded library stands in for one."""

import os
import subprocess

import onnx
import pytest
from support import assert_fails, floats, parse, run_command, snapshot, with_weights

BUCKET = r"""
#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdlib>

#define NEXT(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

static int refuse(int cause) { return errno = cause, -1; }

static bool is_at_end(int file, off_t offset) {
  struct stat facts;
  return fstat(file, &facts) == 0 && facts.st_size == offset;
}

extern "C" {
int rename(const char* from, const char* to) {
  struct stat facts;
  if (getenv("RENAMES_NOTHING") || (stat(from, &facts) == 0 && S_ISDIR(facts.st_mode))) return refuse(ENOSYS);
  return NEXT(rename)(from, to);
}
int renameat2(int, const char*, int, const char*, unsigned) { return refuse(EINVAL); }
int link(const char*, const char*) { return refuse(EPERM); }
int fallocate(int, int, off_t, off_t) { return refuse(EOPNOTSUPP); }
int flock(int, int) { return refuse(ENOSYS); }
ssize_t copy_file_range(int, off_t*, int, off_t*, size_t, unsigned) { return refuse(EXDEV); }
ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return is_at_end(file, offset) ? NEXT(pwrite)(file, data, size, offset) : refuse(EINVAL);
}
}
"""


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    library = tmp_path_factory.mktemp("bucket") / "bucket.so"
    subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=BUCKET, text=True, check=True)
    return {**os.environ, "LD_PRELOAD": str(library)}


@pytest.fixture
def source(tmp_path):
    model = parse("g (float[1, 900] x) => (y) { p = MatMul (x, w) y = Add (p, b) }")
    onnx.save(with_weights(model, w=floats(900, 700), b=floats(700)), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("target", [["torch"], ["onnx"], ["onnx", "--external-data"], ["mxnet"]], ids=" ".join)
def test_a_bucket_gets_the_same_files(source, bucket, target, tmp_path):
    for name, environment in (("disk", None), ("bucket", bucket)):
        (tmp_path / name).mkdir()
        for force in ([], ["--force"]):
            done = run_command(
                "convert", source, "-o", tmp_path / name / "out", "--to", *target, *force, env=environment
            )
            assert done.returncode == 0, done.stderr
    assert snapshot(tmp_path / "bucket") == snapshot(tmp_path / "disk")


@pytest.mark.parametrize("name", ["out", "out.onnx"])
def test_a_mount_without_renames_is_named(source, bucket, name, tmp_path):
    words = "its file system does not let nnferry rename it into place"
    assert_fails(tmp_path, words, source, "-o", tmp_path / name, env={**bucket, "RENAMES_NOTHING": "1"})
