"""Files made to exhaust the machine. Each is converted or refused quickly, under a cap on memory and time."""

import resource

import onnx
import pytest
from support import run_command

HEAD = '<ir_version: 10, opset_import: ["": 21, "test": 1]>\n'
FUNCTION = '<domain: "test", opset_import: ["": 21, "test": 1]>'
TARGETS = [("--to", "torch"), ("--to", "onnx", "--opset", "13", "--simplify", "--inline"), ("--to", "mxnet")]


def text(body, inputs="float[n] x", constants="", functions=""):
    return f"{HEAD}g ({inputs}) => (y) {constants and f'<{constants}>'} {{ {body} }} {functions}".encode()


def field(number, payload):
    size, prefix = len(payload), bytearray([number << 3 | 2])
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + payload


def binary(graph):
    return onnx.ModelProto(ir_version=10, opset_import=[{"version": 21}]).SerializeToString() + field(7, graph)


def nested_ifs(depth):
    opening = "".join(
        f"y{i or ''} = If (c) <else_branch = e () => (e{i}) {{ e{i} = Neg (x) }}, then_branch = t () => (y{i + 1}) {{ "
        for i in range(depth)
    )
    return text(f"{opening} y{depth} = Abs (x) {'}> ' * depth}", "float[n] x, bool c")


def nested_binary_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return binary(graph)


def nested_growing_loops(depth):
    """Each loop disproves the shape that it was assumed to carry, so that its body is visited again."""
    body = f"o{depth} = Concat <axis = 0> (v{depth}, v{depth})"
    for i in range(depth, 0, -1):
        loop = f'Loop (n, "", x) <body = b (int64 i{i}, bool c{i}, v{i}) => (c{i}, o{i}) {{ {body} }}>'
        body = f"t{i} = {loop} o{i - 1} = Concat <axis = 0> (t{i}, v{i - 1})"
    return text(f"v0 = Abs (x) {body} y = Abs (o0)", "float[1] x, int64 n")


def doubling_functions(depth):
    functions = [f"{FUNCTION} F{i} (a) => (c) {{ b = test.F{i + 1} (a) c = test.F{i + 1} (b) }}" for i in range(depth)]
    return text("y = test.F0 (x)", functions=f"{' '.join(functions)} {FUNCTION} F{depth} (a) => (b) {{ b = Abs (a) }}")


def chain(step, first, count, **options):
    steps = " ".join(step.format(this=f"v{i}", next=f"v{i + 1}") for i in range(count))
    return text(f"{first} {steps} y = Identity (v{count})", **options)


REFUSED = {
    "nested subgraphs": (lambda: nested_ifs(40), "nested"),
    "nested subgraphs in text": (lambda: nested_ifs(50_000), "nest"),
    "nested subgraphs in binary": (lambda: nested_binary_graphs(3000), "nested"),
    "nested types": (lambda: text("y = Identity (x)", f"{'seq(' * 200_000}float{')' * 200_000} x"), "nest"),
    "rank": (lambda: text("y = Abs (x)", f"float[{'1, ' * 64}1] x"), "limit of 64"),
    "nodes": (lambda: binary(field(1, b"") * 20_000_000), "more than"),
    "inputs": (lambda: binary(field(11, b"") * 20_000_000), "more than"),
    "names": (lambda: binary(field(1, field(1, b"") * 40_000_000)), "more than"),
    "functions that double": (lambda: doubling_functions(30), "expand to more than"),
    "functions in a row": (lambda: doubling_functions(3000), "functions"),
}
BIG = 1 << 40
BOUNDED = {
    "deepest subgraphs": lambda: nested_ifs(32),
    "loops that grow": lambda: nested_growing_loops(30),
    "ConstantOfShape": lambda: text("c = ConstantOfShape (s) y = Add (x, c)", constants=f"int64[1] s = {{{BIG}}}"),
    "Range": lambda: text("y = Range (a, b, a)", constants=f"int64 a = {{1}}, int64 b = {{{BIG}}}"),
    "Tile": lambda: text("y = Tile (s, s)", constants="int64[1] s = {1000000000}"),
    "Expand": lambda: text("y = Expand (s, s)", constants=f"int64[1] s = {{{BIG}}}"),
    "Pad": lambda: text("y = Pad (s, s)", constants=f"int64[2] s = {{{BIG}, {BIG}}}"),
    "Split": lambda: text("y = Split <num_outputs = 2000000000> (x)"),
    "SplitToSequence": lambda: text("y = SplitToSequence (x)", f"float[{BIG}] x"),
    "a shape of many sizes": lambda: text("y = Reshape (x, s)", f"float[n] x, int64[{BIG}] s"),
    "a filled shape of many sizes": lambda: text("y = ConstantOfShape (s)", f"int64[{BIG}] s"),
    "an expanded shape of many sizes": lambda: text("y = Expand (x, s)", f"float[n] x, int64[{BIG}] s"),
    "weights that double": lambda: chain(
        "{next} = Concat <axis = 0> ({this}, {this})", "", 50, constants="float[5] v0 = {1, 2, 3, 4, 5}"
    ),
    "strings that double": lambda: chain(
        "{next} = StringConcat ({this}, {this})", "", 50, constants='string v0 = {"a"}'
    ),
    "a size that squares": lambda: chain(
        "s{next} = Add ({this}, m) {next} = Mul (s{next}, s{next})",
        "v0 = Shape (x) m = Shape (z)",
        60,
        inputs="float[n] x, float[k] z",
    ),
    "a size that nests": lambda: chain(
        "s{next} = Div ({this}, m) {next} = Add (s{next}, {this})",
        "v0 = Shape (x) m = Shape (z)",
        3000,
        inputs="float[n] x, float[k] z",
    ),
    "a long chain of views": lambda: chain(
        "{next} = Transpose ({this})", "", 50_000, constants="float[2, 3] v0 = {1, 2, 3, 4, 5, 6}"
    ),
}


def cap():
    for kind, limit in {resource.RLIMIT_AS: 1 << 30, resource.RLIMIT_CPU: 20, resource.RLIMIT_FSIZE: 1 << 26}.items():
        resource.setrlimit(kind, (limit, limit))


def convert_under_cap(content, folder):
    (folder / "model.onnx").write_bytes(content)
    for index, target in enumerate(TARGETS):
        result = run_command("convert", folder / "model.onnx", "-o", folder / str(index), *target, preexec_fn=cap)
        assert result.returncode in (0, 1), target
        assert not any(words in result.stderr for words in ("out of memory", "too large to write", "File too large")), (
            target
        )
        yield result


@pytest.mark.parametrize("name", REFUSED)
def test_past_a_limit(name, tmp_path):
    make, words = REFUSED[name]
    for result in convert_under_cap(make(), tmp_path):
        assert result.returncode == 1
        assert words in result.stderr


@pytest.mark.parametrize("name", BOUNDED)
def test_work_is_bounded(name, tmp_path):
    for result in convert_under_cap(BOUNDED[name](), tmp_path):
        assert "cannot read" not in result.stderr
        assert "std::" not in result.stderr
