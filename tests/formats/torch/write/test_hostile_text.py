"""Names and strings from a model stay text in all that is written."""

import ast
import json
import keyword
import re

import onnx
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, convert, floats, parse, run_command, run_module, source_of, with_weights
from torch import nn

import nnferry

WORDS = [
    *keyword.kwlist,
    *dir(nn.Module()),
    "self",
    "torch",
    "nn",
    "F",
    "ops",
    "load",
    "Model",
    "0",
    "ﬁ",
    "模型",
    "\u202e",
]
MARKS = ['"""', "'", "\\", "\n", "\r", "\0", "#", ".", "/", "{", "\x1b[2J", "\x9b", "\nraise SystemExit\n"]
PIECES = [*(each.encode() for each in WORDS + MARKS * 10), b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xc0\x80"] + [
    b"\xfe"
] * 10
NAMES = st.lists(st.sampled_from(PIECES) | st.binary(min_size=1, max_size=3), min_size=1, max_size=3).map(b"".join)
SLOTS = [f"@{letter}@" for letter in "ABCDEF"]
GRAPH = """g (float["@A@", 4] "@B@") => ("@C@") {
    ["/@D@/@E@.0/Gemm"] a = Gemm <transB = 1> ("@B@", "@D@.@E@.0.weight")  ["/@D@/@E@.0/Relu"] b = Relu (a)
    ["/@D@/@E@.1/Gemm"] c = Gemm <transB = 1> (b, "@D@.@E@.1.weight")  ["/@D@/@E@.1/Relu"] d = Relu (c)
    ["@F@"] "@C@" = Add (d, "@F@") }"""
WEIGHTS = {"@D@.@E@.0.weight": floats(4, 4), "@D@.@E@.1.weight": floats(4, 4, seed=1), "@F@": floats(4)}


def fill(message, names):
    """Puts the names in the slots of every string. Protobuf takes invalid UTF-8 only when it parses."""
    for field, value in message.ListFields():
        values = list(value) if field.is_repeated else [value]
        if field.type == field.TYPE_MESSAGE:
            for each in values:
                fill(each, names)
        elif field.type == field.TYPE_STRING:
            message.ClearField(field.name)
            for each in values:
                text = re.sub(rb"@.@", lambda slot: names[slot[0].decode()], each.encode())
                assert len(text) < 1 << 14
                length = [len(text) & 127 | 128, len(text) >> 7]
                message.MergeFromString(bytes([field.number << 3 | 2, *length]) + text)


@settings(max_examples=40)
@given(st.lists(NAMES, min_size=len(SLOTS), max_size=len(SLOTS), unique=True))
def test_any_bytes_as_names(tmp_path, names):
    model = with_weights(parse(GRAPH.replace('"@A@"', "n")), **WEIGHTS)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "@A@"
    model.producer_name, model.producer_version, model.doc_string = "pytorch", "@E@", "@F@"
    # These four are the graph's own.
    fill(model, {slot: name + b"'" * (name in b"a b c d".split()) for slot, name in zip(SLOTS, names, strict=True)})
    source = tmp_path / "model.onnx"
    source.write_bytes(model.SerializeToString())

    package = convert(source, tmp_path)
    x, (first, second, bias) = floats(2, 4), WEIGHTS.values()
    assert_same(run_module(package.load(), [x]), [((x @ first.T).clip(0) @ second.T).clip(0) + bias])
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source_of(package))))

    assert all(line.isprintable() for line in run_command("inspect", source).stdout.split("\n"))
    assert len(json.loads(run_command("inspect", source, "--json").stdout)["inputs"]) == 1

    nnferry.export(source, tmp_path / "moved.onnx", opset=11, force=True)
    assert onnx.load(tmp_path / "moved.onnx").graph.input == model.graph.input
