"""What holds between operators: no rewrite and no shortcut changes a result, whatever the sizes and values."""

import json
import math

import numpy as np
import onnx
import pytest
import torch
from expressions import Input, model_of, op
from onnx import TensorProto
from support import (
    assert_passes_ruff,
    assert_same,
    check,
    convert,
    floats,
    ints,
    parse,
    real_models,
    run_module,
    run_onnxruntime,
    source_of,
    with_weights,
)

import nnferry

F = np.float32
LOWEST = float(np.finfo(F).min)
GAIN, BIAS = floats(2), floats(2, seed=1)


def attend(q, kt, v, mask=lambda scores: scores, is_guarded=False):
    weights = op.Softmax(mask(q @ kt), axis=-1)
    return (op.Where(op.IsNaN(weights), 0.0, weights) if is_guarded else weights) @ v


def by_integers(m):
    return lambda scores: scores + (1.0 - op.Cast(m, to=TensorProto.FLOAT)) * LOWEST


def norm(x):
    centred = x - op.ReduceMean(x, [-1])
    return centred / op.Sqrt(op.ReduceMean(centred * centred, [-1]) + 1e-5)


def size32(x):
    return op.Cast(op.Shape(x), to=TensorProto.INT32)


def real_size(x):
    return op.Cast(op.Shape(x), to=TensorProto.FLOAT)


def pool(name, **attributes):
    return lambda x: getattr(op, name)(x, **{"kernel_shape": [3, 3], "strides": [3, 3]} | attributes)


FREE = [("b", "l", "d"), ("c", "d", "s"), ("e", "u", "f")]
SMALL = [(1, 2, 2)] * 3
FLAGS, INTEGERS = Input((1, 1, "u"), bool), Input((1, 1, 2), np.int64)
Q, K, V = (floats(1, 2, 2, seed=seed) for seed in range(3))
HUGE_SCORES = [F([[[-1e5, 0], [1e5, 0]]]), F([[[1e5, 1], [0, 0]]]), V]
FIRST = np.array([[[True, False]]])
IMAGES = [[floats(*shape)] for shape in ((1, 2, 1, 7), (1, 2, 2, 2), (1, 2, 7, 6), (0, 2, 0, 4))]

ROWS = {
    "norms that share their gain and bias": (
        lambda x: op.BatchNormalization(
            op.BatchNormalization(x, GAIN, BIAS, F([0, 1]), F([1, 2])), GAIN, BIAS, F([3, 4]), F([9, 0.25])
        ),
        [("n", 2, 3)],
        [[floats(3, 2, 3)]],
    ),
    "NaN in a masked key": (
        lambda q, k, v, m: attend(q, k, v, lambda s: op.Where(m, s, -math.inf)),
        [*SMALL, FLAGS],
        [[Q, F([[[1, np.nan], [2, np.nan]]]), V, FIRST]],
    ),
    "scores below the fill": (
        lambda q, k, v, m: attend(q, k, v, lambda s: op.Where(m, s, -1e9)),
        [*SMALL, FLAGS],
        [[*HUGE_SCORES, FIRST]],
    ),
    "scores above a causal ceiling": (
        lambda q, k, v: attend(q, k, v, lambda s: s + F([[0, -1e9], [0, 0]])),
        SMALL,
        [HUGE_SCORES],
    ),
    "a mask of any integers": (
        lambda q, k, v, m: attend(q, k, v, by_integers(m)),
        [*SMALL, INTEGERS],
        [[Q, K, V, np.int64([[mask]])] for mask in ([1, 0], [0, 0], [-1, -1], [3, 1], [2, 1])],
    ),
    "a mask of any integers, and a guard": (
        lambda q, k, v, m: attend(q, k, v, by_integers(m), True),
        [*SMALL, INTEGERS],
        [[Q, K, V, np.int64([[mask]])] for mask in ([1, 0], [-1, -1], [3, 1])],
    ),
    "a mask that a product makes": (
        lambda q, k, v, m: attend(q, k, v, lambda s: s + (m @ F([[1, 1], [0, 0]])) * LOWEST),
        [*SMALL, (1, 2, 2)],
        [[Q, K, V, F([[[2, 0], [0, 0]]])]],
    ),
    "masks that cancel": (
        lambda q, k, v, a, b: attend(q, k, v, lambda s: s + a + b),
        [*SMALL, (1, 1, 2), (1, 1, 2)],
        [[Q, K, V, F([[[-1e9, 0]]]), F([[[1e9, 0]]])]],
    ),
    "a scale after a large mask": (
        lambda q, k, v: attend(q, k, v, lambda s: (s + F([-1e7, -1e7])) * 0.3),
        SMALL,
        [[Q, K, V]],
    ),
    "a guard that hides NaN in the operands": (
        lambda q, k, v: attend(op.Log(q), op.Sqrt(k), v, lambda s: s + F([[0, -np.inf], [0, 0]]), True),
        SMALL,
        [[F([[[1, -1], [1, 2]]]), abs(K), V], [abs(Q), F([[[1, -1], [1, 2]]]), V]],
    ),
    "operands that broadcast the queries": (
        attend,
        FREE,
        [[floats(1, 3, 3), floats(3, 3, keys), floats(3, keys, 2)] for keys in (0, 1, 4)],
    ),
    "a mask that broadcasts one key": (
        lambda q, k, v, m: attend(q, k, v, lambda s: s + m),
        [*FREE, (1, 1, "u")],
        [[floats(3, 3, 3), floats(3, 3, keys), floats(3, 4, 2), floats(1, 1, 4)] for keys in (1, 4)],
    ),
    "a norm whose gain widens it": (
        lambda x: norm(x) * floats(5) + floats(5, seed=1),
        [("n", "k")],
        [[floats(3, 1)], [floats(3, 5)]],
    ),
    "a reshape that copies a size": (
        lambda x: op.Reshape(x, op.Gather(op.Shape(x), [1, 0, 2])),
        [("a", "b", "c")],
        [[floats(0, 2, 0)], [floats(3, 2, 4)], [floats(3, 2, 0)]],
    ),
    "ranges of floats": (
        lambda x: [op.Range(*map(float, each)) + x for each in ((0, 1, 0.01), (0.1, 3, 0.1), (0.1, 1, 0.01))],
        [(1,)],
        [[floats(1)]],
    ),
    "int32 that wraps": (
        lambda x: op.Mod(size32(x) * np.int32([1103515245]), np.int32([1000])),
        [("n",)],
        [[floats(1)], [floats(3)]],
    ),
    "int64 that wraps": (
        lambda x: (op.Shape(x) * [2**62]) / [2**62],
        [("n",)],
        [[floats(1)], [floats(3)]],
    ),
    "a cast that wraps": (
        lambda x: op.Greater(op.Cast(op.Shape(x) * [2**30], to=TensorProto.INT32), np.int32([0])),
        [("n",)],
        [[floats(1)], [floats(3)]],
    ),
    "float32 that cancels": (lambda x: x * ((real_size(x) + 2.0**24) - 2.0**24), [("n",)], [[floats(3)]]),
    "float32 that overflows": (lambda x: x * op.Min(real_size(x) * 1e38 / 1e38, 9.0), [("n",)], [[floats(5)]]),
    "NaN among sizes": (lambda x: op.Max(1.0, real_size(x) / real_size(x)), [("n",)], [[floats(0)], [floats(2)]]),
    "a maximum of too few": (pool("MaxPool"), [("n", 2, "h", "w")], IMAGES[:3]),
    "a maximum of nothing": (pool("MaxPool", pads=[1] * 4), [("n", 2, "h", "w")], IMAGES),
    "a maximum of padding": (pool("MaxPool", pads=[0, 0, 1, 1]), [("n", 2, "h", "w")], IMAGES),
    "a maximum that leaves nothing": (pool("MaxPool", strides=[2, 2]), [("n", 2, "h", "w")], IMAGES[:3]),
    "an average of too few": (pool("AveragePool"), [("n", 2, "h", "w")], IMAGES[:3]),
    "an average that counts what is not there": (
        pool("AveragePool", count_include_pad=1),
        [("n", 2, "h", "w")],
        IMAGES[:3],
    ),
    "a fixed input below its window": (pool("MaxPool"), [(1, 2, 2, 2)], IMAGES[1:2]),
    "edges of an empty batch": (
        lambda x: op.Pad(x, [0, 1, 0, 0, 1, 0], mode="edge"),
        [("n", 2, 6)],
        [[floats(0, 2, 6)], [floats(2, 2, 6)]],
    ),
    "an instance norm of nothing": (
        lambda x: op.InstanceNormalization(x, GAIN, BIAS),
        [("n", 2, "h", "w")],
        IMAGES[2:],
    ),
}


def with_equal_constants_merged(model):
    """As ONNX Runtime's optimiser does."""
    first = {}
    names = {
        each.name: first.setdefault((each.raw_data, str(each.dims)), each.name) for each in model.graph.initializer
    }
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return model


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("name", ROWS)
def test_the_result_is_the_sources(name, flat, tmp_path):
    function, inputs, runs = ROWS[name]
    model = with_equal_constants_merged(model_of(function, inputs))
    module = convert(model, tmp_path, flat=flat).load()
    for arguments in runs:
        assert_same(run_module(module, arguments), run_onnxruntime(model, arguments))


def test_a_newer_average_counts_only_the_pads(tmp_path):
    check(model_of(pool("AveragePool", count_include_pad=1), [("n", 2, "h", "w")], 19), tmp_path, *IMAGES[:3])


@pytest.mark.parametrize("opset", [9, 10])
def test_a_range_keeps_its_count_in_an_older_opset(opset, tmp_path):
    model = parse("g (float a, float b, float c) => (float[n] y) { y = Range(a, b, c) }")
    onnx.save(model, tmp_path / "new.onnx")
    nnferry.export(tmp_path / "new.onnx", tmp_path / "old.onnx", opset=opset)
    for bounds, count in (((0, 1, 0.01), 101), ((0.1, 3, 0.1), 29)):
        assert run_onnxruntime(tmp_path / "old.onnx", [np.array(each, F) for each in bounds])[0].shape == (count,)


def test_sizes_that_fit_are_not_wrapped(tmp_path):
    def function(x):
        sizes = size32(x)
        rows = op.Gather(sizes, [0]) * op.Gather(sizes, [1]) * np.int32([2])
        return op.Reshape(x, op.Cast(op.Concat(rows, np.int32([2]), axis=0), to=TensorProto.INT64)), op.Shape(x) * [8]

    assert "wrap" not in source_of(check(model_of(function, [("n", "s", 4)]), tmp_path, [floats(2, 3, 4)]))


STORED = {
    "a constant": "y = Identity(w)",
    "a filled constant": "y = ConstantOfShape(two)",
    "known sizes": "y = Shape(w)",
    "a view": "s = Shape(x) y = Expand(w, s)",
    "a row": "i = ArgMax<keepdims = 0>(x) y = Gather(w, i)",
    "a branch's": """c = Constant<value = float {0}>() m = ReduceMax<keepdims = 0>(x) f = Greater(c, m)
        y = If(f) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Identity(w) }>""",
    "what no turn replaces": """s = Shape(x) n = Sub(s, two) y = Loop(n, "", w)
        <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] u) { d = Identity(c) u = Add(v, x) }>""",
    "in a sequence": "y = SequenceConstruct(x, w)",
}


@pytest.mark.parametrize("name", STORED)
def test_a_result_shares_no_memory_with_the_module(name, tmp_path):
    model = with_weights(parse(f"g (float[n] x) => (y) {{ {STORED[name]} }}"), w=floats(2), two=ints(2))
    module, x = convert(model, tmp_path).load(), F([1, 2])
    result = module(torch.tensor(x))
    with torch.no_grad():
        for each in result if isinstance(result, list) else [result]:
            each += 1
    assert_same(run_module(module, [x]), run_onnxruntime(model, [x]))


def test_no_turns_give_the_declared_sizes(tmp_path):
    model = parse("""g (float[n] x, int64 k) => (y) { y = Loop(k, "")
        <body = b (int64 i, bool c) => (bool d, float[3] v) { d = Identity(c) v = Relu(x) }> }""")
    check(model, tmp_path, [floats(3), np.array(0)], [floats(3), np.array(2)])


@pytest.mark.parametrize("depth", [19, 20, 21, 30])
def test_loops_nest_deeper_than_pythons(depth, tmp_path):
    body = "y0 = Add(v0, x)"
    for i in range(depth):
        body = f"""y{i + 1} = Loop({"two" if i in (0, depth - 1) else "one"}, "", v{i + 1})
            <body = b (int64 i{i}, bool c{i}, float[2] v{i}) => (bool d{i}, float[2] y{i})
            {{ d{i} = Identity(c{i}) {body} }}>"""
    model = parse(f"g (float[2] x) => (y{depth}) {{ v{depth} = Neg(x) {body} }}")
    with_weights(model, one=np.int64(1), two=np.int64(2))
    assert_passes_ruff(check(model, tmp_path, [floats(2)]))
    assert_same(run_module(nnferry.convert(model), [floats(2)]), [floats(2) * 3])


LARGE = {
    "many operands": lambda x: [getattr(op, name)(*[x] * 3000) for name in ("Sum", "Max", "Mean")],
    "a long sum of sizes": lambda x: sum([op.Shape(x)] * 250, op.Shape(x)),
}


@pytest.mark.parametrize("name", LARGE)
def test_no_expression_is_too_deep_for_python(name, tmp_path):
    check(model_of(LARGE[name], [("n",)]), tmp_path, [F([1, 2])])


def test_no_module_path_is_too_deep_for_python(tmp_path):
    model = model_of(lambda x: op.Relu(x @ floats(2, 2)), [("n", 2)])
    path = [f"m{i}" for i in range(700)]
    model.producer_name, model.graph.node[0].name = "pytorch", "/" + "/".join(path) + "/MatMul"
    model.graph.initializer[0].name = model.graph.node[0].input[1] = ".".join(path) + ".weight"
    check(model, tmp_path, [floats(3, 2)])


def from_dynamo(model):
    for node in model.graph.node:
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value="")
    return model


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (("n",), r"x1.shape\[0\] must equal x0.shape\[0\]"),
        (("n", "s"), "x1 must have the sizes of x0"),
    ],
)
def test_sizes_that_the_exporter_calls_equal_are_checked(sizes, message, tmp_path):
    model = from_dynamo(model_of(lambda a, b: (a + b, op.Shape(b)), [sizes, sizes]))
    same = [floats(*[3] * len(sizes), seed=seed) for seed in (0, 1)]
    package = check(model, tmp_path, same)
    assert_passes_ruff(package)
    for module in (package.load(), nnferry.convert(model)):
        with pytest.raises(ValueError, match=message):
            run_module(module, [floats(*[1] * len(sizes)), same[1]])


def test_the_one_case_in_which_a_layers_rows_are_garbled_raises(tmp_path):
    model = model_of(
        lambda x: op.Gemm(x.reshape(-1, 8), floats(8, 3)).reshape(x.size(0), x.size(1), 3), [("n", "s", 8)]
    )
    module = check(model, tmp_path, [floats(2, 3, 8)], [floats(0, 3, 8)]).load()
    with pytest.raises(ValueError, match=r"x0.shape\[0\], x0.shape\[1\] cannot all be 0"):
        run_module(module, [floats(0, 0, 8)])


def test_an_initializer_may_not_hide_another_value(tmp_path):
    graph = """g (float[3] x, bool c) => (y) <float[3] w = {1, 2, 3}> {
        z = If(c) <then_branch = t () => (p) <float[3] w = {%s}> { p = Mul(x, w) },
                   else_branch = e () => (q) { q = Add(x, w) }>
        y = Sub(z, w) }"""
    check(parse(graph % "1, 2, 3"), tmp_path, [floats(3), np.array(True)])
    with pytest.raises(nnferry.Error, match="initializer 'w' of the subgraph 't' has the name of a value outside"):
        convert(parse(graph % "7, 8, 9"), tmp_path)


def test_the_shared_faults(tmp_path):
    paths = sorted(real_models("..", "faults", "exactness").glob("*.onnxtxt"))
    assert paths
    for path in (each for each in paths if each.stem != "shadowed_name"):
        model = onnx.parser.parse_model(path.read_text())
        if (given := path.with_suffix(".json")).exists():
            values = json.loads(given.read_text()).values()
            arguments = [np.array(each["values"], each["dtype"]).reshape(each["shape"]) for each in values]
        else:
            arguments = [floats(*(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim))]
        check(model, tmp_path, arguments)
