"""The command: its options, what it says of bad input, and what it does to existing files."""

import gzip
import json
import os
import pty
import subprocess

import onnx
import pytest
import torch
from support import (
    COMMAND,
    assert_fails,
    assert_same,
    floats,
    parse,
    run_command,
    run_module,
    run_onnxruntime,
    snapshot,
    with_weights,
)

import nnferry
from nnferry.packages import import_package

GRAPH = """g (float[1, 64] "in:0") => (float[1, 32] y) {
    h = MatMul ("in:0", w)  s = Shape (h)  r = Reshape (h, s)  y = Relu (r) }"""
X = [floats(1, 64)]


def small_model(graph=GRAPH):
    model = with_weights(parse(graph), w=floats(64, 32))
    model.producer_name, model.producer_version = "maker", "1.2"
    return model


@pytest.fixture
def source(tmp_path):
    onnx.save(small_model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def convert(*arguments):
    result = run_command("convert", *arguments)
    assert (result.returncode, result.stderr) == (0, "")


def test_output_is_reproducible(source, tmp_path):
    convert(source, "-o", tmp_path / "a")
    nnferry.export(source, tmp_path / "deep" / "b", to="torch")
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "deep" / "b")
    assert sorted(map(str, snapshot(tmp_path / "a"))) == [
        "__init__.py",
        "model.py",
        "storage.py",
        "weights.safetensors",
    ]


def save_external(path):
    onnx.save(small_model(), path, save_as_external_data=True, location="weights.bin")


def save_typed_fields(path):
    model = small_model()
    model.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", 1, [64, 32], floats(64, 32).flatten()))
    onnx.save(model, path)


def save_as_windows_text(path):
    text = onnx.printer.to_text(
        parse(
            GRAPH.replace("{", f"<float[64, 32] w = {{{', '.join(map(repr, floats(64, 32).flatten().tolist()))}}}> {{")
        )
    )
    path.write_bytes(("\ufeff# a comment\n" + text).replace("\n", "\r\n").encode())


def save_as_in_a_hub_cache(path):
    blobs = path.parent.parent / "blobs"
    blobs.mkdir()
    save_external(path)
    for index, file in enumerate([path, path.with_name("weights.bin")]):
        file.symlink_to(file.rename(blobs / str(index)))


@pytest.mark.parametrize("save", [save_external, save_typed_fields, save_as_windows_text, save_as_in_a_hub_cache])
def test_every_way_to_save_gives_the_same_package(save, source, out, tmp_path):
    folder = tmp_path / "modèle à part"
    folder.mkdir()
    save(folder / "saved.onnx")
    convert(source, "-o", out)
    convert(folder, "-o", tmp_path / "other/")
    assert snapshot(tmp_path / "other") == snapshot(out)


def test_input_frees_a_dimension_and_output_cuts(source, out):
    convert("--input", "in:0:batch,64:float32", source, "-o", out, "--output", "y", "--output", "r")
    x = floats(5, 64)
    product = x @ floats(64, 32)
    assert_same(run_module(import_package(out).load(), [x]), [product.clip(0), product])


def test_python_takes_inputs_as_a_mapping(source):
    report = nnferry.inspect(source, inputs={"in:0": ["batch", 64]}, outputs="h")
    assert [(each["name"], each["shape"]) for each in report["outputs"]] == [("h", ["batch", 32])]


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--input", "other:1,64", "its inputs are: in:0"),
        ("--input", "in:0:64", "is float32[1,64]"),
        ("--input", "in:0:1,64:int8", "cannot be int8[1,64]"),
        ("--input", "in:0:1,63", "MatMul"),
        ("--output", "missing", "no value 'missing'"),
    ],
)
def test_options_that_do_not_fit_the_model(option, value, words, source, out, tmp_path):
    assert_fails(tmp_path, words, source, "-o", out, option, value)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["convert"],
        ["convert", "m"],
        ["convert", "m", "-o", "o", "--input", "x"],
        ["inspect", "m", "--to", "tf"],
        ["fly"],
    ],
)
def test_wrong_usage(arguments):
    result = run_command(*arguments)
    assert result.returncode == 2
    assert result.stderr


def text(graph, **options):
    return lambda _: onnx.printer.to_text(parse(graph, **options)).encode()


RECURSIVE = '<domain: "test", opset_import: ["test": 1]> F (a) => (b) { b = test.F (a) }'
BAD_FILES = {
    "is empty": lambda _: b"",
    "cut short": lambda good: good[: len(good) // 2],
    "Git LFS pointer": lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "web page": lambda _: b"<!DOCTYPE html><html></html>",
    "gzip archive": gzip.compress,
    "not an ONNX, Paddle, MXNet or TFLite model": lambda _: b"hello",
    "syntax error": lambda _: b"<ir_version: 7> g (float x) => (",
    "'q' is used by node 'y', but never defined": text("g (float x) => (float y) { y = Add (x, q) }"),
    "cycle": text("g (float x) => (float y) { t = Add (x, y)  y = Neg (t) }"),
    "defined twice": text("g (float x) => (float y) { y = Abs (x)  y = Neg (x) }"),
    "needs 12 bytes of data, but has 8": text(
        "g (float[3] x) => (float[3] y) <float[3] w = {1, 2}> { y = Add (x, w) }"
    ),
    "too large": text("g (float x) => (float y) <float[4294967296, 4294967296] w = {1}> { y = Add (x, w) }"),
    "has no attribute tilt": text("g (float x) => (float y) { y = Relu <tilt = 1> (x) }"),
    "inconsistent type": text("g (float x, int64 i) => (float y) { y = Add (x, i) }"),
    "opset 99 is newer": text("g (float x) => (float y) { y = Relu (x) }", opset=99),
    "calls itself": text("g (float x) => (float y) { y = test.F (x) }", functions=RECURSIVE),
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_bad_files(words, source, out, tmp_path):
    convert(source, "-o", out)
    source.write_bytes(BAD_FILES[words](source.read_bytes()))
    assert_fails(tmp_path, words, source, "-o", out, "--force")
    with pytest.raises(nnferry.Error, match=words):
        nnferry.export(source, out, force=True)


def test_missing_file_and_checkpoint(out, tmp_path):
    assert_fails(tmp_path, "No such file", tmp_path / "model.pt", "-o", out)
    torch.save({"w": torch.ones(1)}, tmp_path / "model.pt")
    assert_fails(tmp_path, "PyTorch checkpoint", tmp_path / "model.pt", "-o", out)


def test_bad_external_data(out, tmp_path):
    source, data = tmp_path / "in" / "model.onnx", tmp_path / "in" / "weights.bin"
    source.parent.mkdir()
    save_external(source)
    outside = data.rename(tmp_path / "weights.bin")
    assert_fails(tmp_path, "weights.bin is missing", source, "-o", out)
    data.symlink_to(outside)
    assert_fails(tmp_path, "outside the model's folder", source, "-o", out)
    data.unlink()
    data.write_bytes(b"short")
    assert_fails(tmp_path, "too short", source, "-o", out)
    source.write_bytes(source.read_bytes().replace(b"weights.bin", b"../../a.bin"))
    assert_fails(tmp_path, "outside the model's folder", source, "-o", out)


def test_no_damage_crashes_it(source, out):
    good = source.read_bytes()
    # The weights lie in the middle; the structure is at both ends.
    for position in [*range(220), *range(len(good) - 90, len(good))]:
        source.write_bytes(good[:position] + bytes([good[position] ^ 0x95]) + good[position + 1 :])
        try:
            nnferry.export(source, out, force=True)
        except nnferry.Error as error:
            assert str(error)


UNSUPPORTED = """g (float[1, 64] x) => (y) {
    h = MatMul (x, w)  [first] a = test.Foo (h)  [second] b = test.Foo (a)  c = Relu (b)
    y = If (c) <then_branch = t () => (p) { [inner] p = test.Bar (c) }, else_branch = e () => (q) { q = Neg (c) }> }"""


def test_all_unsupported_operators_are_listed_at_once(source, out, tmp_path):
    onnx.save(small_model(UNSUPPORTED), source)
    message = " ".join(assert_fails(tmp_path, "--output h", source, "-o", out).split())
    assert "test::Foo-1 2 nodes first, second" in message
    assert "test::Bar-1 1 node inner" in message
    with pytest.raises(NotImplementedError) as caught:
        nnferry.export(source, out)
    assert [(each.operator, each.count) for each in caught.value.problems] == [("test::Foo", 2), ("test::Bar", 1)]
    assert "test::Bar-1" in run_command("inspect", source).stdout
    convert(source, "-o", out, "--output", "h")


def test_inspect(source):
    result = run_command("inspect", source)
    assert result.returncode == 0
    for words in ("ONNX", "maker 1.2", "ai.onnx 21", "in:0  float32[1,64]", "y  float32[1,32]", "8.2 kB", "converts"):
        assert words in result.stdout
    report = json.loads(run_command("inspect", source, "--json", "--to", "torch").stdout)
    assert report == nnferry.inspect(source)
    assert (report["operators"]["MatMul"], report["weight_bytes"], report["problems"]) == (1, 64 * 32 * 4, [])


def test_names_cannot_steer_the_terminal(source):
    source.write_bytes(source.read_bytes().replace(b"in:0", b"\x1b[2\xff"))
    assert "\\x1b[2\\xff" in run_command("inspect", source).stdout
    assert nnferry.inspect(source)["inputs"][0]["name"].startswith("\x1b[2")


def test_force_replaces_only_our_files(source, out, tmp_path):
    onnx.save(small_model(GRAPH.replace("Relu", "Hardmax")), source)
    convert(source, "-o", out)
    assert (out / "ops.py").exists()
    (out / "train.py").write_text("mine")
    onnx.save(small_model(), source)
    assert_fails(tmp_path, "--force", source, "-o", out)
    convert(source, "-o", out, "--force")
    assert sorted(os.listdir(out)) == ["__init__.py", "model.py", "storage.py", "train.py", "weights.safetensors"]
    assert_same(run_module(import_package(out).load(), X), run_onnxruntime(source, X))

    (out / "ops.py").write_text("mine")
    convert(source, "-o", out, "--force")
    onnx.save(small_model(GRAPH.replace("Relu", "Hardmax")), source)
    assert_fails(tmp_path, "ops.py is not nnferry's", source, "-o", out, "--force")
    assert (out / "ops.py").read_text() == (out / "train.py").read_text() == "mine"
    (out / "storage.py").write_text("mine")
    assert_fails(tmp_path, "storage.py is not nnferry's", source, "-o", out, "--force")


def test_force_spares_other_folders_and_the_source(source, out, tmp_path):
    assert_fails(tmp_path, "did not write it", source, "-o", tmp_path, "--force")
    (tmp_path / "notes").write_text("mine")
    assert_fails(tmp_path, "not a folder", source, "-o", tmp_path / "notes", "--force")
    convert(source, "-o", out)
    inside = source.rename(out / "weights.safetensors")
    assert_fails(tmp_path, "part of the source model", inside, "-o", out, "--force")


def test_a_long_conversion_shows_progress_on_a_terminal(out, tmp_path):
    steps = "\n".join(f"v{i + 1} = Relu (v{i})" for i in range(60_000))
    (tmp_path / "long.txt").write_text(
        f'<ir_version: 8, opset_import: ["": 17]> g (float v0) => (float v60000) {{ {steps} }}'
    )
    reader, terminal = pty.openpty()
    subprocess.run([COMMAND, "convert", tmp_path / "long.txt", "-o", out], stderr=terminal, check=True)
    os.write(terminal, b"end")
    shown = os.read(reader, 4096)
    assert b"writing" in shown or b"converting" in shown
