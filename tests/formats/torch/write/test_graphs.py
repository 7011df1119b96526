"""Whole small graphs: control flow, functions, arithmetic on sizes, and odd ways to write inputs and outputs."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from support import (
    assert_passes_ruff,
    assert_same,
    check,
    convert,
    floats,
    ints,
    parse,
    run_module,
    run_onnxruntime,
    source_of,
    with_weights,
)

ROWS = [[floats(rows, 4)] for rows in (1, 2, 5)]

CONTROL_FLOW = {
    "if on a size": """
        g (float[n, 4] x) => (float[?, 4] y) <int64[1] two = {2}> {
            n = Shape <end = 1> (x)
            many = Greater (n, two)
            y = If (many) <then_branch = a () => (p) { p = Neg (x) },
                           else_branch = b () => (q) { q = Concat <axis = 0> (x, x) }>
        }""",
    "branches of different ranks": """
        g (float[n, 4] x) => (int64[?] y, float z) <int64[1] one = {1}, int64[1] axes = {0}, int64 last = {-1}> {
            n = Shape <end = 1> (x)
            single = Equal (n, one)
            v = If (single) <then_branch = a () => (p) { p = Squeeze (x, axes) },
                else_branch = b () => (q) { q = Identity (x) }>
            y = Shape (v)
            width = Gather (y, last)
            rank = Size (y)
            both = Mul (width, rank)
            z = Cast <to = 1> (both)
        }""",
    "a loop whose state grows": """
        g (float[n, 4] x) => (float[?, ?] y, int64[?] widths) <int64 trips = {3}, int64 one = {1}> {
            y, widths = Loop (trips, "", x)
                <body = b (int64 i, bool c, float[?, ?] s) => (bool d, float[?, ?] t, int64 w) {
                d = Identity (c)
                t = Concat <axis = 1> (s, x)
                shape = Shape (s)
                w = Gather (shape, one)
            }>
        }""",
    "a loop that swaps its states and stops itself": """
        g (float[n, 4] x) => (float[n, 4] a, float[n, 4] b) <bool yes = {1}, int64 two = {2}> {
            minus = Neg (x)
            a, b = Loop ("", yes, x, minus)
                <body = b (int64 i, bool c, float[n, 4] p, float[n, 4] q) => (bool d, float[n, 4] r, float[n, 4] s) {
                d = Less (i, two)
                r = Identity (q)
                s = Add (p, x)
            }>
        }""",
    "a loop that may not run": """
        g (float[n, 4] x) => (float[?, 4] y) <int64 zero = {0}, int64 one = {1}> {
            shape = Shape (x)
            n = Gather (shape, zero)
            trips = Sub (n, one)
            y = Loop (trips, "") <body = b (int64 i, bool c) => (bool d, float[4] row) {
                d = Identity (c)
                row = Gather (x, i)
            }>
        }""",
    "nested loops": """
        g (float[n, 4] x) => (float[n, 4] y) <int64 two = {2}> {
            y = Loop (two, "", x) <body = outer (int64 i, bool c, float[n, 4] s) => (bool d, float[n, 4] t) {
                d = Identity (c)
                u = Tanh (s)
                t = Loop (two, "", s) <body = inner (int64 j, bool e, float[n, 4] v) => (bool f, float[n, 4] w) {
                    f = Identity (e)
                    k = Add (i, j)
                    factor = Cast <to = 1> (k)
                    scaled = Mul (u, factor)
                    w = Add (v, scaled)
                }>
            }>
        }""",
    "a scan backwards over columns": """
        g (float[n, 4] x) => (float[n] total, float[n, 4] sums) <int64[1] axes = {1}> {
            start = ReduceMax <keepdims = 0> (x, axes)
            total, sums = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                                           scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[n] s, float[n] column) => (float[n] t, float[n] u) {
                    t = Add (s, column)
                    u = Neg (t)
                }>
        }""",
    "sequences": """
        g (float[n, 4] x) => (seq(float[?, ?]) mapped, float[?, ?] joined, int64 count)
            <int64 first = {0}, int64 last = {-1}> {
            rows = SplitToSequence (x)
            longer = SequenceInsert (rows, x, first)
            shorter = SequenceErase (longer, last)
            mapped = SequenceMap (shorter) <body = b (float[?, ?] v) => (float[?, ?] w) { w = Neg (v) }>
            joined = ConcatFromSequence <axis = 0> (longer)
            count = SequenceLength (rows)
        }""",
}

SIZES = {
    "integer division rounds towards zero": """
        g (float[n, 4] x) => (int64[2] quotient, int64[2] rest) <int64 three = {3}, int64 two = {2}> {
            shape = Shape (x)
            less = Sub (shape, three)
            quotient = Div (less, two)
            rest = Mod <fmod = 1> (less, two)
        }""",
    "floats round as float32": """
        g (float[n, 4] x) => (int64[2] y) <float ten = {10}, float factor = {0.7}> {
            shape = Shape (x)
            real = Cast <to = 1> (shape)
            large = Mul (real, ten)
            scaled = Mul (large, factor)
            whole = Floor (scaled)
            y = Cast <to = 7> (whole)
        }""",
    "a computed zero copies a size": """
        g (float[n, 4] x) => (float[?, ?] y) <int64[1] two = {2}, int64[1] rest = {-1}> {
            n = Shape <end = 1> (x)
            odd = Mod (n, two)
            shape = Concat <axis = 0> (odd, rest)
            y = Reshape (x, shape)
        }""",
    "pads made as PyTorch exports them": """
        g (float[n, 4] x) => (float[?, ?] y) <int64[2] ones = {1, 0}, int64[2] pairs = {-1, 2}, int64[1] flat = {-1}> {
            shape = Shape (x)
            all = Concat <axis = 0> (shape, ones)
            table = Reshape (all, pairs)
            turned = Transpose (table)
            pads = Reshape (turned, flat)
            y = Pad (x, pads)
        }""",
}


@pytest.mark.parametrize("graph", CONTROL_FLOW.values(), ids=CONTROL_FLOW)
def test_control_flow(graph, tmp_path):
    model = parse(graph)
    assert_passes_ruff(check(model, tmp_path, *ROWS))


@pytest.mark.parametrize("graph", SIZES.values(), ids=SIZES)
def test_sizes_are_python_numbers(graph, tmp_path):
    package = check(parse(graph), tmp_path, *ROWS)
    assert_passes_ruff(package)
    assert package.load().to("meta")(torch.zeros(3, 4, device="meta"))[0].is_meta


@given(
    st.lists(
        st.tuples(st.sampled_from(["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min"]), st.integers(-4, 4)),
        max_size=5,
        min_size=1,
    )
)
def test_any_arithmetic_on_sizes(tmp_path, steps):
    lines = [
        f"c{i} = Constant <value_int = {number or 7}> ()  d{i} = Add (v0, c{i})\n"
        f"v{i + 1} = {op} (v{i}, {'c' if op in ('Div', 'Mod') or number % 2 else 'd'}{i})"
        for i, (op, number) in enumerate(steps)
    ]
    body = "\n".join(lines)
    model = parse(
        f"""g (float[n, 4] x) => (int64[2] v{len(steps)}, bool[2] sign) {{
            v0 = Shape (x) {body} sign = Less (v{len(steps)}, c0) }}"""
    )
    check(model, tmp_path, *ROWS, [floats(0, 4)])


def test_nested_functions_with_attributes_and_omitted_inputs(tmp_path):
    functions = """
        <domain: "test", opset_import: ["": 21]>
        Bound <slope: float = 0.25> (v, low, high) => (r) {
            t = LeakyRelu <alpha: float = @slope> (v)
            r = Clip (t, low, high)
        }
        <domain: "test", opset_import: ["": 21, "test": 1]>
        Twice <rate> (v, high) => (r, unused) {
            t = test.Bound <slope: float = @rate> (v, "", high)
            r = test.Bound (t)
            unused = Neg (t)
        }"""
    graph = """g (float[n, 4] x) => (float[n, 4] y) <float top = {0.5}> {
        t = test.Twice <rate = 3.0> (x, top) y = test.Twice (t) }"""
    x = ROWS[2][0]
    leak = lambda v, slope: np.where(v < 0, v * np.float32(slope), v)  # noqa: E731
    expected = leak(leak(leak(np.minimum(leak(x, 3), np.float32(0.5)), 0.25), 0.25), 0.25)
    assert_same(run_module(convert(parse(graph, functions=functions), tmp_path).load(), [x]), [expected])


def test_outputs_that_repeat_or_are_inputs_or_constants(tmp_path):
    model = parse(
        """g (float[n, 4] x) => (float[n, 4] y, float[n, 4] x, int64[2] c, float[n, 4] y) <int64[2] c = {1, 2}> {
            y = Neg (x) }"""
    )
    (x,) = ROWS[1]
    assert_same(run_module(convert(model, tmp_path).load(), [x]), [-x, x, ints(1, 2), -x])


def test_initializers_listed_as_inputs_are_weights(tmp_path):
    model = with_weights(
        parse("g (float[4, 3] w, float[n, 4] x) => (float[n, 3] y) { y = MatMul (x, w) }", 8), w=floats(4, 3)
    )
    model.ir_version = 3
    assert len(list(check(model, tmp_path, *ROWS).load().parameters())) == 1


def test_nodes_in_any_order(tmp_path):
    model = parse(CONTROL_FLOW["branches of different ranks"])
    model.graph.node.reverse()
    check(model, tmp_path, *ROWS)


def test_declared_inner_shapes_and_equal_names_prove_nothing(tmp_path):
    graph = """g (float[{0}] a, float[{0}] b) => (int64[1] y) {1} {{
        t = Concat <axis = 0> (a, b) u = Shape (t) v = Shape (b) y = Sub (u, v) }}"""
    module = convert(parse(graph.format("dim", "<float[7] t>")), tmp_path).load()
    assert_same(run_module(module, [floats(2), floats(3)]), [ints(2)])


def test_negative_sizes_are_free(tmp_path):
    model = parse("g (float[1, 4] x) => (int64[2] y) { y = Shape (x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert_same(run_module(convert(model, tmp_path).load(), ROWS[2]), [ints(5, 4)])


def test_sparse_initializer(tmp_path):
    model = parse("g (float[n, 4] x) => (float[n, 2] y) { y = MatMul (x, w) }")
    values, indices = onnx.numpy_helper.from_array(floats(2), "w"), onnx.numpy_helper.from_array(ints([0, 1], [3, 0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4, 2]))
    check(model, tmp_path, *ROWS)


def test_old_broadcasting_along_an_axis(tmp_path):
    model = parse(
        "g (float[2, 3, 4] x, float[3] b) => (float[2, 3, 4] y) { y = Add <broadcast = 1, axis = 1> (x, b) }", 6
    )
    x, b = floats(2, 3, 4), floats(3)
    assert_same(run_module(convert(model, tmp_path).load(), [x, b]), [x + b[:, None]])


def test_folding_does_not_inflate(tmp_path):
    model = parse(
        """g (float[1] x) => (float[900, 900] y) <int64[2] s = {900, 900}, float one = {1}> {
            e = Expand (one, s) y = Add (e, x) }"""
    )
    package = check(model, tmp_path, [floats(1)])
    assert sum(path.stat().st_size for path in Path(package.__file__).parent.glob("*.safetensors")) < 1000


def test_spelled_out_log_softmax_is_one_call(tmp_path):
    model = parse("""g (float[n, 4] x) => (float[n, 4] y) <int64[1] axes = {1}> {
        m = ReduceMax (x, axes)  s = Sub (x, m)  e = Exp (s)  t = ReduceSum (e, axes)  l = Log (t)  y = Sub (s, l) }""")
    package = convert(model, tmp_path)
    assert "log_softmax" in source_of(package)
    assert_same(run_module(package.load(), ROWS[2]), run_onnxruntime(model, ROWS[2]))
