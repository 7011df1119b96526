"""Models where people keep them: in Hugging Face's cache, and in clones whose large files Git has not fetched."""

import hashlib
import os
import shutil

import onnx
import pytest
from support import assert_fails, floats, parse, real_models, with_weights

import nnferry

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 8192\n"


def onnx_files(folder):
    model = with_weights(parse("g (float[1, 4] x) => (y) { y = MatMul (x, w) }"), w=floats(4, 3))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx_data", size_threshold=0)
    return "model.onnx_data"


def copied(*parts, weights):
    def write(folder):
        shutil.copytree(real_models(*parts), folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        folder.chmod(0o755)
        return weights

    return write


MODELS = {
    "onnx": onnx_files,
    "paddle": copied("paddle", "ppocr_v2_cls", weights="inference.pdiparams"),
    "paddle, a file for each weight": copied("paddle", "fit_a_line", weights="fc_0.w_0"),
    "mxnet": copied("mxnet", "mtcnn-det1", weights="det1-0001.params"),
}


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def cached(files, cache, is_shared):
    """The files as a snapshot's links to its repository's blobs, which for some are links to the cache's."""
    repository = cache / "models--some--model"
    folder = repository / "snapshots" / "1939ad2a" / "onnx"
    for file in files.iterdir():
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        blob = repository / "blobs" / digest
        home = cache / "blobs" / digest[:2] / digest if is_shared(file.name) else blob
        home.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, home)
        if home != blob:
            link(blob, home)
        link(folder / file.name, blob)
    return folder


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.mark.parametrize("shared", ["all", "weights", "graph", "none"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_cached_model_converts_as_a_plain_one(kind, shared, files, tmp_path):
    weights = MODELS[kind](files)
    folder = cached(files, tmp_path / "hub", lambda name: shared in ("all", "weights" if name == weights else "graph"))
    for source, out in ((files, "plain"), (folder, "cached")):
        nnferry.export(source, tmp_path / out)
    for name in ("model.py", "weights.safetensors"):
        assert (tmp_path / "cached" / name).read_bytes() == (tmp_path / "plain" / name).read_bytes()


@pytest.mark.parametrize("detour", ["blob leads elsewhere", "entry leads elsewhere", "no snapshot"])
def test_a_link_that_only_looks_like_the_caches_is_refused(detour, files, tmp_path):
    weights = onnx_files(files)
    folder = cached(files, tmp_path / "hub", lambda name: name == weights)
    entry = folder / weights
    if detour == "no snapshot":
        folder = folder.parents[1].rename(folder.parents[2] / "downloads") / "1939ad2a" / "onnx"
    else:
        changed = entry if detour == "entry leads elsewhere" else folder / entry.readlink()
        changed.unlink()
        changed.symlink_to(files / weights)
    assert_fails(tmp_path, "outside the model's folder", folder / "model.onnx", "-o", tmp_path / "out")


@pytest.mark.parametrize("kind", MODELS)
def test_a_pointer_in_place_of_weights_is_named(kind, files, tmp_path):
    weights = MODELS[kind](files)
    (files / weights).write_bytes(POINTER)
    assert weights in assert_fails(tmp_path, "Git LFS pointer", files, "-o", tmp_path / "out")
