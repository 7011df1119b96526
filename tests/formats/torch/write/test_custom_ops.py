"""Users' own functions for operators."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from support import (
    assert_passes_ruff,
    assert_same,
    convert,
    floats,
    ints,
    parse,
    run_command,
    run_module,
    run_onnxruntime,
    source_of,
)

import nnferry
from nnferry.packages import import_package

FUNCTIONS = '''"""A user's operators."""

from __future__ import annotations


def scale(x, factor=2):
    return x * factor


def x(first, second, third):
    assert second is None
    return first + third, first - third
'''
SCALED = "g (float[n] x) => (float[n] y) { s = test.Scale<factor=3.0>(x) \n y = Relu(s) }"
# Nothing here tells the type of `s`, and Div truncates only integers.
UNTYPED = "g (int64[n] x) => (float[n] y) { s = test.Scale<factor=7>(x) \n d = Div(s, t) \n y = Cast<to=1>(d) \n"
UNTYPED += "t = test.Scale<factor=-2>(x) }"


def scale(x, factor=2):
    return x * factor


@pytest.fixture
def functions(tmp_path):
    (tmp_path / "my-ops.py").write_text(FUNCTIONS)
    return tmp_path / "my-ops.py"


def saved(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_the_refusal_points_the_way(tmp_path):
    path = saved(parse(SCALED), tmp_path)
    result = run_command("convert", path, "-o", tmp_path / "out")
    assert result.returncode == 1
    assert "--custom-op" in result.stderr
    assert "docs/custom-operators.md" in result.stderr
    assert nnferry.inspect(path)["problems"]
    assert not nnferry.inspect(path, custom_ops={"test::Scale": lambda x, factor: x})["problems"]


def test_the_command_writes_a_standalone_package(tmp_path, functions):
    path, out = saved(parse(SCALED), tmp_path), tmp_path / "out"
    result = run_command("convert", path, "-o", out, "--custom-op", f"test::Scale={functions}:scale")
    assert result.returncode == 0, result.stderr
    functions.unlink()
    script = "import sys, torch, out; print(out.load()(torch.tensor([-1., 2.])).tolist(), 'nnferry' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout == "[0.0, 6.0] False\n"
    assert_passes_ruff(import_package(out))


@pytest.mark.parametrize(
    "spec", ["test::Scale", "=a:b", "A=a", "A=a:b c", "A=a;b:c", "A=a:class", "A=a:b:real", "A=a:b:int64[...]"]
)
def test_a_malformed_option_is_wrong_usage(spec, tmp_path):
    assert run_command("inspect", saved(parse(SCALED), tmp_path), "--custom-op", spec).returncode == 2


def test_what_cannot_be_imported_is_an_error(tmp_path, functions):
    for function, message in [
        (f"{functions}:missing", "does not define"),
        (f"{tmp_path}/none.py:scale", "none.py"),
        (lambda x: x, "cannot import"),
    ]:
        with pytest.raises(nnferry.Error, match=message):
            convert(parse(SCALED), tmp_path, custom_ops={"test::Scale": function})


@pytest.mark.parametrize("function", [scale, f"{__name__}:scale"], ids=["callable", "text"])
def test_a_function_from_a_module(function, tmp_path):
    package = convert(parse(SCALED), tmp_path, custom_ops={"test::Scale": function})
    assert f"from {__name__} import scale" in source_of(package)
    for module in (package.load(), nnferry.convert(parse(SCALED), custom_ops={"test::Scale": function})):
        assert module(torch.tensor([-1.0, 2.0])).tolist() == [0, 6]


def test_omitted_inputs_several_outputs_and_a_name_that_an_input_has(tmp_path, functions):
    model = parse('g (float[2] x, float[2] z) => (float[2] y) { a, b = test.Pair(x, "", z) \n y = Mul(a, b) }')
    custom, x, z = {"test::Pair": f"{functions}:x"}, floats(2), floats(2, seed=1)
    modules = [convert(model, tmp_path, custom_ops=custom).load(), nnferry.convert(model, custom_ops=custom)]
    functions.unlink()
    for module in (*modules, pickle.loads(pickle.dumps(modules[1]))):
        assert_same(run_module(module, [x, z]), [(x + z) * (x - z)])


def attributes_of(x, /, **attributes):
    return {key: value.tolist() if isinstance(value, torch.Tensor) else value for key, value in attributes.items()}


def test_attributes_arrive_as_data_whatever_their_names(tmp_path):
    given = {"a.b": 1, "lambda": 0.5, "self": [1, 2], "__x": [0.25], "x=print()": '"\n', "texts": ["ü", "{0}"]}
    model = parse("g (float[1] x) => (y) { y = test.Any(x) }")
    table = helper.make_attribute("table", numpy_helper.from_array(ints(4, 5)))
    model.graph.node[0].attribute.extend([table, *(helper.make_attribute(*each) for each in given.items())])
    custom = {"test::Any": attributes_of}
    graph_module = nnferry.convert(model, custom_ops=custom)
    for module in (convert(model, tmp_path, custom_ops=custom).load(), graph_module, copy.deepcopy(graph_module)):
        assert module(torch.ones(1)) == {**given, "table": [4, 5]}


def test_an_unknown_type_is_refused():
    with pytest.raises(nnferry.Refusal, match="(?s)type of output 0 is unknown.*FUNCTION:float32"):
        nnferry.convert(parse(UNTYPED), custom_ops={"test::Scale": scale})


@pytest.mark.parametrize("types", ["int64", "int64[?]", "input0", "input0[...]", "declared"])
def test_a_type_is_given_or_declared(types):
    model = parse(UNTYPED)
    if types == "declared":
        model.graph.value_info.append(helper.make_tensor_value_info("s", 7, [9, 9]))
    custom = nnferry.CustomOp(scale, () if types == "declared" else types)
    module = nnferry.convert(model, custom_ops={"test::Scale": custom})
    assert module(torch.tensor([1, 3])).tolist() == [-3, -3]


def test_a_type_follows_from_the_other_operand():
    model = parse(
        "g (int64[n] x) => (float[n] y) { s = test.Scale(x) \n t = Neg(s) \n d = Div(x, t) \n y = Cast<to=1>(d) }"
    )
    assert nnferry.convert(model, custom_ops={"test::Scale": scale})(torch.tensor([3])).tolist() == [0]


def test_overrides_a_converter_and_a_function_also_inside_control_flow(tmp_path):
    graph = """g (float[n] x, bool flag) => (float[n] y) {{
        r = {0}
        y = If(flag) <then_branch = t () => (float[n] a) {{ a = test.Outer(r) }},
                      else_branch = e () => (float[n] b) {{ b = Sin(r) }}>
    }}"""
    functions = """<domain: "test", opset_import: ["": 21, "test": 1]> Outer (x) => (y) {{ y = test.Inner(x) }}
        <domain: "test", opset_import: ["": 21]> Inner <factor: float = 4.0> (x) => (y) {{ {0} }}"""
    model = parse(graph.format("Relu(x)"), functions=functions.format("y = Neg(x)"))
    same = parse(graph.format("Add(x, x)"), functions=functions.format("t = Add(x, x) \n y = Add(t, t)"))
    custom = {"Relu": scale, "test::Inner": nnferry.CustomOp(scale, "input0")}
    for module in (convert(model, tmp_path, custom_ops=custom).load(), nnferry.convert(model, custom_ops=custom)):
        for inputs in ([floats(5), np.array(True)], [floats(5), np.array(False)]):
            assert_same(run_module(module, inputs), run_onnxruntime(same, inputs))


def test_a_module_as_the_function_is_trained():
    layer = torch.nn.Linear(2, 2)
    model = parse("g (float[2] x) => (float[2] y) { y = test.Layer(x) }")
    module = nnferry.convert(model, attach_onnx_mapping=True, custom_ops={"test::Layer": layer})
    assert list(module.parameters()) == [layer.weight, layer.bias]
    assert module.custom.onnx_mapping == (("x",), ("y",))


def test_force_replaces_only_its_own_copies(tmp_path, functions):
    path, out = saved(parse(SCALED), tmp_path), tmp_path / "out"

    def export(file):
        nnferry.export(path, out, custom_ops={"test::Scale": f"{file}:scale"}, force=True)
        return sorted(each.name for each in out.glob("custom_*"))

    assert export(functions) == export(functions) == ["custom_my_ops.py"]
    edited = (out / "custom_my_ops.py").read_text() + "# edited\n"
    (out / "custom_my_ops.py").write_text(edited)
    assert export(out / "custom_my_ops.py") == ["custom_my_ops.py"]
    assert (out / "custom_my_ops.py").read_text() == edited

    Path(out, "custom_mine.py").write_text(FUNCTIONS)
    with pytest.warns(UserWarning, match="custom_my_ops.py was not as nnferry wrote it"):
        assert export(out / "custom_mine.py") == ["custom_mine.py", "custom_my_ops.py.bak"]
    with pytest.raises(nnferry.Error, match="custom_mine.py is not nnferry's"):
        export(functions.rename(tmp_path / "mine.py"))
    assert Path(out, "custom_mine.py").read_text() == FUNCTIONS


@pytest.mark.parametrize("rest", ["y = Cast <to = 1> (t)", "y = Add (t, x)", "u = Shape (t) y = Expand (x, u)"])
def test_what_follows_from_an_unknown_operator_is_not_listed(rest, tmp_path):
    onnx.save(parse(f"g (float[2] x) => (y) {{ t = test.Mine (x) {rest} }}"), tmp_path / "model.onnx")
    assert [problem["operator"] for problem in nnferry.inspect(tmp_path / "model.onnx")["problems"]] == ["test::Mine"]
