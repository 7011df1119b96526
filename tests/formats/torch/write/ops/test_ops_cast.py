"""Cast and BitCast between all types, and constants of each."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import Case, assert_passes_ruff, assert_same, check_case, convert, run_module, run_onnxruntime

import nnferry
import nnferry.backend

CODES = {name: code for name, code in TensorProto.DataType.items() if code}
REAL = [name for name in CODES if not name.startswith(("COMPLEX", "STRING"))]
FLOAT8 = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
# ONNX Runtime lacks these, so the reference evaluator judges them.
SMALLEST_FLOATS = ["FLOAT4E2M1", "FLOAT6E2M3", "FLOAT6E3M2"]
# ONNX Runtime makes False of the smallest power of two, against the specification.
DISPUTED = ("FLOAT8E8M0", "BOOL")
SPECIALS = np.array([0, -0.0, np.inf, -np.inf, np.nan], np.float32)


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(CODES[name])


def model_of(nodes, outputs, x=None, constants=(), opset=25):
    inputs = (
        [] if x is None else [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)]
    )
    graph = helper.make_graph(nodes, "casts", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], constants)
    return helper.make_model(graph, ir_version=13, opset_imports=[helper.make_opsetid("", opset)])


def chains(x, routes, opset=25, **attributes):
    """A model with an output for each route: `x`, cast to each of its types in turn, first with `attributes`."""
    nodes, outputs = [], []
    for route in routes:
        value = "x"
        for name in route:
            options = attributes if value == "x" else {}
            nodes.append(helper.make_node("Cast", [value], [f"v{len(nodes)}"], to=CODES[name], **options))
            value = nodes[-1].output[0]
        outputs.append(value)
    return model_of(nodes, outputs, x, opset=opset)


def run_reference(model, inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, dict(zip("x", inputs, strict=False)))


def assert_identical(actual, expected, labels):
    for one, other, label in zip(actual, expected, labels, strict=True):
        np.testing.assert_array_equal(one, other, strict=True, err_msg=str(label))


def check_routes(x, routes, folder, judge=run_onnxruntime, **options):
    model = chains(x, routes, **options)
    package = convert(model, folder)
    assert_identical(run_module(package.load(), [x]), judge(model, [x]), routes)
    return package


def test_every_pair_of_types(tmp_path):
    """Floats hold only numbers that every integer type does, since the rest is undefined."""
    x = np.array([[0, 1], [1, 0]], np.float32)
    names = [name for name in REAL if name not in SMALLEST_FLOATS] + ["STRING"]
    routes = [(a, b, "DOUBLE") for a in names for b in names if (a, b) != DISPUTED]
    assert_passes_ruff(check_routes(x, routes, tmp_path))
    routes = [(a, b, "DOUBLE") for a in REAL for b in REAL if a in SMALLEST_FLOATS or b in SMALLEST_FLOATS]
    check_routes(np.ones((), np.float32), routes, tmp_path, run_reference, opset=28)


def test_integers_wrap_around(tmp_path):
    x = np.array([0, 1, -1, 2, 7, 8, -9, 200, 256, 70000, -(2**31), 2**40 + 5, -(2**63), 2**63 - 1])
    integers = [name for name in REAL if "INT" in name]
    routes = [(a, b, "INT64") for a in integers for b in [*integers, "BOOL"]]
    check_routes(x, routes + [(a, b) for a in integers for b in ("DOUBLE", "STRING")], tmp_path)


def test_floats_round_to_small_integers(tmp_path):
    x = np.array([0, 0.49999997, 0.5, 1.4, -0.4], np.float32)
    check_routes(x, [(name, "INT8") for name in ("INT2", "UINT2", "UINT4")], tmp_path)
    check_routes(np.array([1.5, 2.5, -0.5, -2.5, 6.7, -7.9]), [("INT4", "INT8")], tmp_path)


def every_float16():
    """These hold every tie between the numbers of a narrower type."""
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@pytest.mark.parametrize("saturate", [0, 1])
def test_float8(saturate, tmp_path):
    x = np.concatenate([every_float16(), np.array([1e30, -1e30, 1e-30], np.float32)])
    routes = [(name, "FLOAT") for name in FLOAT8]
    check_routes(x, routes, tmp_path, run_reference, saturate=saturate)
    if not saturate:
        # Just above the largest E4M3FN and E5M2, ONNX Runtime departs from the specification.
        size = np.abs(x)
        x = x[~((size >= 480) & (size < 496) | (size >= 61440) & (size < 65536))]
    for opset in (19, 25):
        check_routes(x, routes, tmp_path, saturate=saturate, opset=opset)


def test_float4_and_float6(tmp_path):
    x = every_float16()
    check_routes(x[~np.isnan(x)], [(name, "FLOAT") for name in SMALLEST_FLOATS], tmp_path, run_reference, opset=28)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_powers_of_two(saturate, round_mode, tmp_path):
    x = np.concatenate([np.abs(every_float16()[::16]), np.array([1e-40, 7e-39, 2.0**127, 3e38], np.float32)])
    check_routes(x, [("FLOAT8E8M0", "FLOAT")], tmp_path, saturate=saturate, round_mode=round_mode)


NUMBERS = ["3.14", "-1E8", "  12abc", "+7", "1e-5", "256", "0", "0x1.8p1", "5.e"]


@pytest.mark.parametrize(
    "case",
    [
        Case("Cast", [np.array([0.1, 1 / 3, 1e-7, 123456789, 1e20, *SPECIALS], dtype)], {"to": TensorProto.STRING})
        for dtype in (np.float32, np.float64)
    ]
    + [
        Case("Cast", [np.array(True)], {"to": TensorProto.STRING}),
        Case("Cast", [np.zeros((0, 2), np.float16)], {"to": TensorProto.STRING}),
        Case("Cast", [np.array(["18446744073709551615", "3"], object)], {"to": TensorProto.UINT64}),
        Case("Cast", [np.array([[".5", "+INF", "-inf", "nAn", "Infinity"]], object)], {"to": TensorProto.FLOAT}),
    ],
    ids=str,
)
def test_strings(case, tmp_path):
    check_case(case, tmp_path)


def test_strings_are_read_as_c_reads_them(tmp_path):
    routes = [("DOUBLE",), ("FLOAT",), ("INT64",), ("UINT8",), ("BOOL",)]
    module = check_routes(np.array(NUMBERS, object), routes, tmp_path).load()
    with pytest.raises(ValueError, match="not a number"):
        module(np.array(["word"] * len(NUMBERS), object))


def test_bit_cast(tmp_path):
    groups = [
        ["INT2", "UINT2"],
        ["INT4", "UINT4", "FLOAT4E2M1"],
        ["INT8", "UINT8", "FLOAT8E8M0", *FLOAT8],
        ["INT16", "UINT16", "FLOAT16", "BFLOAT16"],
        ["INT32", "UINT32", "FLOAT"],
        ["INT64", "UINT64", "DOUBLE", "COMPLEX64"],
    ]
    for names in groups:
        x = np.random.default_rng(0).integers(-(2**63), 2**63, 64).astype(dtype_of(names[0]))
        nodes = [helper.make_node("BitCast", ["x"], [name], to=CODES[name]) for name in names]
        nodes += [helper.make_node("BitCast", [name], [f"back{name}"], to=CODES[names[0]]) for name in names]
        model = model_of(nodes, [node.output[0] for node in nodes], x, opset=26)
        for output, name in zip(model.graph.output, names + [names[0]] * len(names), strict=True):
            output.type.tensor_type.elem_type = CODES[name]
        actual, expected = nnferry.backend.run_model(model, [x]), run_reference(model, [x])
        assert [(y.dtype, y.tobytes()) for y in actual] == [(y.dtype, y.tobytes()) for y in expected]


def test_bit_cast_between_widths_is_refused(tmp_path):
    with pytest.raises(nnferry.Refusal, match="width"):
        convert(Case("BitCast", [SPECIALS], {"to": TensorProto.INT64}, opset=26).model()[0], tmp_path)


def declared_outputs(model, arrays):
    for output, array in zip(model.graph.output, arrays, strict=True):
        output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return model


def assert_same_bits(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())


@pytest.mark.parametrize("shape", [(), (0,), (3, 7), (5001,)])
def test_constants_of_every_type_load(shape):
    values = np.random.default_rng(0).integers(-2, 8, shape)
    arrays = [np.asarray(np.abs(values) + 1 if "E8M0" in name else values).astype(dtype_of(name)) for name in REAL]
    arrays += [np.asarray(values * (1 + 2j), dtype) for dtype in (np.complex64, np.complex128)]
    constants = [numpy_helper.from_array(array, f"c{i}") for i, array in enumerate(arrays)]
    model = model_of([], [each.name for each in constants], constants=constants, opset=28)
    assert_same_bits(nnferry.backend.run_model(declared_outputs(model, arrays), []), arrays)


def test_constants_are_cast_as_inputs_are(tmp_path):
    """Small constants are cast when converting."""
    names = [name for name in REAL if name not in SMALLEST_FLOATS]
    for x, sources in [(np.array([0, 1, 0.4], np.float32), names), (np.array([-1, 300]), ["UINT64", "UINT32", "INT4"])]:
        targets = names if x.dtype == np.float32 else ["DOUBLE", "INT2", "UINT16", "BOOL"]
        routes = [(a, b, "DOUBLE") for a in sources for b in targets if (a, b) != DISPUTED]
        model = chains(x, routes)
        expected = run_onnxruntime(model, [x])
        del model.graph.input[:]
        model.graph.initializer.append(numpy_helper.from_array(x, "x"))
        assert_identical(run_module(convert(model, tmp_path).load(), []), expected, routes)


def test_constant_of_shape_for_every_type():
    names = [name for name in REAL if not name.startswith("FLOAT6")]
    with np.errstate(all="ignore"):
        values = [np.array([number]).astype(dtype_of(name)) for name in names for number in (1, -2, 0)]
    values = [value for value in values if not np.isnan(value.astype(np.float32))]
    values += [np.array([2.0**-127]).astype(dtype_of("FLOAT8E8M0")), np.array([np.inf]).astype(dtype_of("FLOAT8E5M2"))]
    nodes = [
        helper.make_node("ConstantOfShape", ["x"], [f"y{i}"], value=numpy_helper.from_array(value))
        for i, value in enumerate(values)
    ]
    x = np.array([2, 3])
    model = declared_outputs(model_of(nodes, [node.output[0] for node in nodes], x), values)
    assert_same_bits(nnferry.backend.run_model(model, [x]), [np.tile(value, (2, 3)) for value in values])


def test_a_cast_follows_the_module(tmp_path):
    x = np.array([0.3, 100], np.float32)
    model = chains(x, [("FLOAT8E4M3FN", "FLOAT"), ("FLOAT4E2M1", "FLOAT")])
    actual = run_module(convert(model, tmp_path).load().double(), [x.astype(np.float64)])
    assert_same(actual, [y.astype(np.float64) for y in run_reference(model, [x])])
