"""A TFLite file as a whole: its interface, its options, and what is wrong with it."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from frameworks import python_of
from support import assert_fails, convert, floats, run_command, source_of
from tflite_files import Graph, Judge, Streamed, T, assemble, assert_agree, i32, result, save, serialized, weights

import nnferry
from nnferry.verify import verify

X = floats(1, 6, 8, 3)


def network(free=()):
    g = Graph()
    x = g.op("CONV_2D", g.input(X, name="image", free=free), weights(4, 3, 3, 3), weights(4), strideH=2, strideW=2)
    x.name = "features"
    features = g.op("RELU6", x)
    scores = g.op("FULLY_CONNECTED", g.op("MEAN", features, i32(1, 2)), weights(5, 4), weights(5))
    scores.name, features.name, g.outputs = "scores", "map", [scores, features]
    return g


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "net.tflite", network())


@pytest.mark.parametrize("target", ["torch", "onnx"])
@pytest.mark.parametrize(
    ("options", "shape"), [({"dynamic_batch": True}, (3, 6, 8, 3)), ({"inputs": ["image:n,h,w,3"]}, (2, 9, 4, 3))]
)
def test_sizes_can_be_freed(path, target, options, shape):
    x = floats(*shape)
    assert_agree(Streamed(path, target, path.parent, **options)([x], 2), Judge(path.read_bytes())([x]))


def test_transposes_stand_only_at_the_ends_and_can_go(path):
    expected = Judge(path.read_bytes())([X])
    for is_first, count in ((False, 2), (True, 0)):
        run = Streamed(path, "onnx", path.parent, channels_first=is_first)
        assert [node.op_type for node in onnx.load(run.file).graph.node].count("Transpose") == count
    assert_agree(run([X.transpose(0, 3, 1, 2)], 2), [expected[0], expected[1].transpose(0, 3, 1, 2)])


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--channels-first"],
        ["--dynamic-batch"],
        ["--output", "features"],
        ["--input", "features:1,3,4,4"],
        ["--to", "mxnet"],
    ],
    ids=" ".join,
)
def test_verify(path, flags, monkeypatch):
    monkeypatch.setenv("NNFERRY_MXNET_PYTHON", str(python_of("mxnet")))
    done = run_command("convert", path, "-o", path.with_name("out"), "--verify", *flags)
    assert done.returncode == 0, done.stderr
    assert "LiteRT" in done.stdout


def test_verify_finds_an_edit(path):
    package = convert(path, path.parent)
    model = package.load()
    with torch.no_grad():
        next(model.parameters()).mul_(1.01)
    package.save(model)
    report = verify(path, Path(package.__file__).parent)
    assert not report.same
    assert "features" in report.verdict()


def test_a_signature_must_be_chosen(tmp_path):
    graphs = [Graph(), Graph()]
    for graph, op in zip(graphs, ("TANH", "EXP"), strict=True):
        graph.op(op, graph.input(X), out=T(X))
    model = assemble(*graphs)
    model.signatureDefs = [schema.SignatureDefT(), schema.SignatureDefT()]
    for number, (signature, key) in enumerate(zip(model.signatureDefs, ("encode", "decode"), strict=True)):
        signature.signatureKey, signature.subgraphIndex = key, number
    (path := tmp_path / "two.tflite").write_bytes(serialized(model))
    message = assert_fails(tmp_path, "--signature", path, "-o", tmp_path / "out")
    assert "encode, decode" in message
    assert_fails(tmp_path, "it has encode, decode", path, "-o", tmp_path / "out", "--signature", "other")
    assert_agree(Streamed(path, "torch", tmp_path, signature="decode")([X], 1), [np.exp(X)])


@pytest.fixture
def custom(tmp_path):
    g = Graph()
    x = g.op("FlexErf", g.input(X), out=T(X))
    g.op("TANH", g.op("Twice", x, out=T(X)), out=T(X))
    (path := tmp_path / "custom.tflite").write_bytes(serialized(assemble(g)))
    return path


def test_custom_operators_are_refused_together(custom):
    with pytest.raises(nnferry.Refusal) as refusal:
        convert(custom, custom.parent)
    assert [each.operator for each in refusal.value.problems] == ["FlexErf", "Twice"]


def test_custom_operators_can_be_supplied(custom, monkeypatch):
    custom.with_name("tflite_extras.py").write_text(
        "def erf(x):\n    return x.erf()\n\n\ndef twice(x):\n    return 2 * x\n"
    )
    monkeypatch.syspath_prepend(custom.parent)
    supplied = {"tflite::FlexErf": "tflite_extras:erf", "tflite::Twice": "tflite_extras:twice"}
    run = Streamed(custom, "torch", custom.parent, custom_ops=supplied)
    assert_agree(run([X], 1), [(2 * torch.from_numpy(X).erf()).tanh().numpy()])


def test_weights_behind_the_buffer_beyond_4_gigabytes(path):
    expected = Judge(path.read_bytes())([X])
    model, offset, parts = schema.ModelT.InitFromPackedBuf(path.read_bytes()), 5 << 30, []
    for buffer in model.buffers[1:]:
        parts.append(bytes(buffer.data))
        buffer.data, buffer.offset, buffer.size = None, offset, len(parts[-1])
        offset += buffer.size
    with path.open("wb") as file:
        file.write(serialized(model))
        file.seek(5 << 30)
        file.write(b"".join(parts))
    assert_agree(Streamed(path, "onnx", path.parent)([X], 2), expected)


def edited(change):
    def damage(content):
        model = schema.ModelT.InitFromPackedBuf(content)
        change(model, model.subgraphs[0])
        return serialized(model)

    return damage


DAMAGES = {
    "cut short": (lambda content: content[: len(content) // 2], "damaged"),
    "root": (lambda content: struct.pack("I", 1 << 30) + content[4:], "damaged"),
    "operand": (edited(lambda _, graph: setattr(graph.operators[0], "inputs", [0, 99, 2])), "99"),
    "operator": (edited(lambda _, graph: setattr(graph.operators[0], "opcodeIndex", 77)), "77"),
    "buffer": (edited(lambda _, graph: setattr(graph.tensors[1], "buffer", 55)), "55"),
    "weight": (edited(lambda _, graph: setattr(graph.tensors[1], "shape", [4, 3, 3, 9])), "bytes"),
    "order": (edited(lambda _, graph: graph.operators.reverse()), "nothing computes"),
    "stride": (edited(lambda _, graph: setattr(graph.operators[0].builtinOptions, "strideH", 0)), "stride"),
    "no graph": (edited(lambda model, _: model.subgraphs.clear()), "graph"),
}


@pytest.mark.parametrize("name", DAMAGES)
def test_damage_is_named(path, name):
    damage, words = DAMAGES[name]
    path.write_bytes(damage(path.read_bytes()))
    assert_fails(path.parent, words, path, "-o", path.with_name("out"))


def test_changed_bytes_never_crash(path):
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for _ in range(150):
        changed = np.frombuffer(content, np.uint8).copy()
        changed[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
        path.write_bytes(changed.tobytes())
        assert run_command("convert", path, "-o", path.with_suffix(".onnx"), "--force").returncode in (0, 1)


def test_names_stay_text(tmp_path):
    g = Graph()
    g.op("TANH", g.input(X, name='x"""\nimport os'), out=result()).name = "class"
    assert "\nimport os" not in source_of(convert(save(tmp_path / "names.tflite", g), tmp_path))


def test_inspect_shows_free_sizes(tmp_path):
    report = json.loads(run_command("inspect", save(tmp_path / "free.tflite", network(free=(0,))), "--json").stdout)
    assert report["format"] == "TFLite"
    assert report["operators"]["CONV_2D"] == 1
    assert "[1," not in json.dumps(report["inputs"])
