"""Writing ONNX: what is kept, what each option does, and what happens to existing files."""

import json
import resource

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_same, floats, ints, parse, run_command, run_onnxruntime, with_weights

import nnferry

LAYER = "g (float[batch, 64] x) => (float[batch, 32] y) { h = MatMul (x, w)  y = Relu (h) }"
X = [floats(3, 64)]
FUNCTIONS = """
<domain: "test", opset_import: ["": 21]>
Inner <alpha: float = 0.5> (a, low) => (b) { c = LeakyRelu <alpha: float = @alpha> (a)  b = Clip (c, low) }
<domain: "test", opset_import: ["": 21, "test": 1]>
Outer <slope> (a) => (b) { c = test.Inner <alpha: float = @slope> (a)  b = test.Inner (c) }
"""


def layer(opset=21):
    return with_weights(parse(LAYER, opset), w=floats(64, 32))


@pytest.fixture
def source(tmp_path):
    onnx.save(layer(), tmp_path / "in.onnx")
    return tmp_path / "in.onnx"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def write(source, out):
    """Converts a model. Given inputs, it checks that the result is valid and computes the same."""

    def convert(model, inputs=None, tolerance=None, shapes=(), **options):
        onnx.save(model, source)
        nnferry.export(source, out, force=True, inputs=shapes, **options)
        if inputs is not None:
            onnx.checker.check_model(out, full_check=True)
            assert_same(run_onnxruntime(out, inputs), run_onnxruntime(model, inputs), tolerance, options.get("fp16"))
        return onnx.load(out)

    return convert


def ops(graph):
    return [node.op_type for node in graph.node]


def names(messages):
    return [each.name for each in messages]


def dims(info):
    return [dim.dim_param or dim.dim_value or None for dim in info.type.tensor_type.shape.dim]


def snapshot(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def assert_fails(folder, words, *arguments, status=1, **options):
    before = snapshot(folder)
    result = run_command("convert", *arguments, **options)
    assert (result.returncode, snapshot(folder)) == (status, before)
    assert words in result.stderr


def annotated():
    model = onnx.shape_inference.infer_shapes(layer())
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    graph = model.graph
    graph.node[0].name = "product"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    parts = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for number, part in enumerate(parts):
        part.doc_string = f"part {number}"
        part.metadata_props.add(key="number", value=str(number))
    for node in graph.node:
        node.ClearField("domain")
    return model


def with_weights_everywhere():
    model = parse(
        """g (float[3, 64] x, bool c) => (float[3, 64] y) {
            k = Constant <value = float {0}> ()
            a = MatMul (x, k)
            b = If (c) <then_branch = t () => (float[3, 64] r) { r = MatMul (a, inner) },
                        else_branch = e () => (float[3, 64] r) { r = MatMul (a, w) }>
            y = test.F (b) }""",
        functions="""<domain: "test", opset_import: ["": 21]>
            F (p) => (q) { k = Constant <value = float {0}> ()  q = MatMul (p, k) }""",
    )
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(floats(64, 64, seed=1)))
    model.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(floats(64, 64, seed=2)))
    inner = helper.make_tensor("inner", TensorProto.FLOAT, (64, 64), floats(64, 64, seed=3).ravel())
    model.graph.node[2].attribute[0].g.initializer.append(inner)
    return with_weights(model, w=floats(64, 64))


def test_without_options_nothing_changes(write):
    model = annotated()
    model.ir_version = 3
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, (64, 32)))
    model.graph.node.append(helper.make_node("Unknown", ["x"], ["dead"], domain="test"))
    model.functions.extend(parse(LAYER, functions=FUNCTIONS).functions)
    assert write(model) == model


@pytest.mark.parametrize("options", [{"inline": True}, {"opset": 17}, {"simplify": True}])
def test_names_and_notes_are_kept(write, options):
    model = annotated()
    result = write(model, X, **options)
    assert result.graph == model.graph
    for field in ("producer_name", "domain", "model_version", "doc_string", "metadata_props"):
        assert getattr(result, field) == getattr(model, field)


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 4), (9, 4), (11, 6), (13, 7), (17, 8), (20, 9), (21, 10)])
def test_ir_version_is_the_lowest_for_the_opset(write, opset, ir_version):
    assert write(layer(opset), X, opset=opset).ir_version == ir_version


def test_ir_version_fits_types_and_functions(write):
    model = layer(13)
    model.graph.input.append(helper.make_tensor_value_info("codes", TensorProto.INT4, [2]))
    assert write(model, inline=True).ir_version == 10
    for parameters, ir_version in (("", 8), ("<alpha: float = 1.0>", 9)):
        function = f'<domain: "test", opset_import: ["": 13]> F {parameters} (a) => (b) {{ b = Abs (a) }}'
        model = parse("g (float[n, 64] x) => (float[n, 64] y) { y = test.F (x) }", 13, function)
        assert write(model, X, shapes={"x": [3, 64]}).ir_version == ir_version


@pytest.mark.parametrize(("ir_version", "listed"), [(3, ["x"]), (4, ["x", "w"])])
def test_an_initializer_stays_an_input_if_callers_could_override_it(write, ir_version, listed):
    model = layer(8)
    model.ir_version = ir_version
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, (64, 32)))
    assert names(write(model, X, opset=8).graph.input) == listed


@pytest.mark.parametrize("options", [{"inline": True}, {"simplify": True}, {"fp16": True}])
def test_outputs_may_be_inputs_or_constants_or_repeat(write, options):
    model = parse(
        """g (float[2] x)
            => (float[2] x, float[2] same, float[2] k, float[2] twice, float[2] y, float[2] z, float[2] y) {
            same = Identity (x)  twice = Add (k, k)  y = Abs (x)  z = Identity (y) }"""
    )
    result = write(with_weights(model, k=floats(2)), [floats(2)], 1e-3, **options)
    assert names(result.graph.output) == names(model.graph.output)


def test_branches_may_return_outer_values_after_simplifying(write):
    model = parse(
        """g (float[2] x, bool c) => (float[2] y) {
            y = If (c) <then_branch = t () => (float[2] r) { r = Identity (x) },
                        else_branch = e () => (float[2] r) { r = Constant <value = float[2] {1, 2}> () }> }"""
    )
    for condition in (True, False):
        write(model, [floats(2), np.array(condition)], simplify=True)


def test_functions_are_kept_or_inlined(write):
    graph = "g (float[n, 64] x) => (float[n, 64] y) { a = test.Outer <slope = 0.25> (x)  y = test.Outer (a) }"
    model = parse(graph, functions=FUNCTIONS)
    expected = [np.where(X[0] > 0, X[0], X[0] / 32)]
    kept = write(model, shapes={"x": [3, 64]})
    assert names(kept.functions) == ["Inner", "Outer"]
    assert kept.functions[0].node[0].attribute == model.functions[0].node[0].attribute
    inlined = write(model, inline=True)
    onnx.checker.check_model(inlined, full_check=True)
    assert (ops(inlined.graph), len(inlined.functions)) == (["LeakyRelu", "Clip"] * 4, 0)
    assert_same(run_onnxruntime(inlined, X), expected)


@pytest.mark.parametrize("options", [{}, {"opset": 21}])
@pytest.mark.parametrize(("declared", "given"), [("batch", 3), (1, "rows"), (1, 3)])
def test_input_leaves_no_stale_shape(write, declared, given, options):
    graph = f"""g (float[{declared}, 64] x) => (float[{declared}, 32] y) {{
        h = MatMul (x, w)
        c = Constant <value = bool {{1}}> ()
        y = If (c) <then_branch = t () => (float[{declared}, 32] r) {{ r = Relu (h) }},
                    else_branch = e () => (float[{declared}, 32] r) {{ r = Abs (h) }}> }}"""
    model = onnx.shape_inference.infer_shapes(with_weights(parse(graph), w=floats(64, 32)))
    result = write(model, shapes={"x": [given, 64]}, **options)
    onnx.checker.check_model(result, full_check=True)
    assert dims(result.graph.input[0]) == [given, 64]
    assert dims(result.graph.value_info[0]) == dims(result.graph.output[0]) == [given, 32]
    assert_same(run_onnxruntime(result, X), run_onnxruntime(layer(), X))


@pytest.mark.parametrize("options", [[], ["--opset", 21]])
def test_an_input_that_does_not_fit_is_refused(source, out, tmp_path, options):
    assert_fails(tmp_path, "MatMul", source, "-o", out, "--input", "x:3,65", *options)


def test_output_cuts_and_is_typed(write):
    model = with_weights(parse(LAYER.replace("Relu (h)", "Add (h, b)")), w=floats(64, 32), b=floats(32))
    result = write(model, outputs=["h"])
    onnx.checker.check_model(result, full_check=True)
    assert (ops(result.graph), names(result.graph.initializer)) == (["MatMul"], ["w"])
    assert dims(result.graph.output[0]) == ["batch", 32]


def test_simplify_folds_and_removes(write):
    graph = """g (float[2, 6] x) => (float[6, 2] y) {
        s = Shape (x)  r = Gather (s, order)  dead = Mul (x, unused)  y = Reshape (x, r) }"""
    model = with_weights(parse(graph), order=ints(1, 0), unused=floats(6))
    assert len(write(model, [floats(2, 6)], opset=21).graph.node) == 4
    result = write(model, [floats(2, 6)], simplify=True)
    assert (ops(result.graph), len(result.graph.initializer)) == (["Reshape"], 1)


def types_in(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    found = {info.name: info.type.tensor_type.elem_type for info in graph.value_info}
    return found | {tensor.name: tensor.data_type for tensor in graph.initializer}


def test_fp16_converts_weights_and_compute(write):
    model = annotated()
    result = write(model, X, 1e-2, fp16=True)
    assert ops(result.graph) == ["Cast", "MatMul", "Relu", "Cast"]
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert_same(numpy_helper.to_array(result.graph.initializer[0]), floats(64, 32).astype(np.float16), 1e-9)
    assert types_in(result)["h"] == TensorProto.FLOAT16


def test_fp16_reaches_subgraphs_and_functions(write):
    result = write(with_weights_everywhere(), [*X, np.array(True)], 1e-2, fp16=True)
    assert [tensor.data_type for tensor in result.graph.initializer] == [TensorProto.FLOAT16] * 4


@pytest.mark.parametrize(
    ("nodes", "constant", "wide", "narrow"),
    [
        ("m = Mul (zeros, k)  f = Add (m, k)  s = Add (h, f)  p = Softmax (s)", -1e30, ["k", "s"], ["h"]),
        ("n = Abs (zeros)  s = Add (n, k)  r = Sqrt (s)  p = Div (zeros, r)", 1e-12, ["k", "r"], ["n"]),
        ("p = Resize (h, , k)", [1, 1.0001], ["k"], ["h", "p"]),
        ("n = Size (x)  f = Cast <to = 1> (n)  s = Mul (f, k)  t = Sin (s)  p = Add (h, t)", 33.3, ["s"], ["p"]),
    ],
    ids=["mask", "epsilon", "scales", "sizes"],
)
def test_fp16_leaves_what_it_would_ruin(write, nodes, constant, wide, narrow):
    graph = f"""g (float[3, 64] x) => (float[3, 32] y) {{
        h = MatMul (x, w)  zeros = Sub (h, h)  {nodes}  q = Add (p, one)  y = Abs (q) }}"""
    model = with_weights(parse(graph), w=floats(64, 32) / 8, k=np.float32(constant), one=np.float32(0.125))
    types = types_in(write(model, X, 1e-2, fp16=True))
    assert {types[name] for name in wide} == {TensorProto.FLOAT}
    assert {types[name] for name in [*narrow, "w", "q"]} == {TensorProto.FLOAT16}


@pytest.mark.parametrize("options", [{}, {"shapes": {"x": [3, 64]}}])
def test_weights_everywhere_go_outside_and_come_back(write, out, tmp_path, options):
    model, inputs = with_weights_everywhere(), [*X, np.array(True)]
    write(model, inputs, **options)
    assert sorted(snapshot(tmp_path)) == ["in.onnx", "out.onnx"]
    write(model, inputs, external_data=True, **options)
    assert out.stat().st_size < 2000
    assert (tmp_path / "out.onnx.data").stat().st_size == 4 * 64 * 64 * 4
    nnferry.export(out, tmp_path / "back" / "model.onnx")
    assert list(snapshot(tmp_path / "back")) == ["model.onnx"]
    assert_same(run_onnxruntime(tmp_path / "back" / "model.onnx", inputs), run_onnxruntime(model, inputs))


def test_over_2_gb_goes_outside_in_flat_memory(source, out, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (150_000_000, 150_000_000))

    size = 2**31
    model = parse("g (int64[1] i) => (uint8[1] y) { y = Gather (w, i) }")
    weight = model.graph.initializer.add(name="w", dims=[size], data_type=TensorProto.UINT8)
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="holes")
    source.write_bytes(model.SerializeToString())
    with (tmp_path / "holes").open("wb") as file:
        file.seek(size - 1)
        file.write(b"\x07")
    data = tmp_path / "out.onnx.data"
    try:
        assert run_command("convert", source, "-o", out, preexec_fn=limit).returncode == 0
        onnx.checker.check_model(out)
        assert np.fromfile(data, np.uint8, offset=size - 2).tolist() == [0, 7]
    finally:
        data.unlink(missing_ok=True)


@pytest.mark.parametrize("options", [{"opset": 21}, {"inline": True}])
def test_faults_of_the_source_are_no_reason_to_refuse(write, capfd, options):
    model = layer()
    model.graph.output[0].ClearField("type")
    model.graph.node.append(helper.make_node("Mystery", ["x"], ["dead"], domain="undeclared"))
    assert ops(write(model, **options).graph) == ["MatMul", "Relu", "Mystery"]
    assert capfd.readouterr() == ("", "")


def test_retired_operators_pass_in_silence(write, capfd):
    model = parse("g (float[2] x) => (float[2] y) { y = Affine <alpha = 2.0> (x) }", 8)
    assert ops(write(model, inline=True).graph) == ["Affine"]
    assert capfd.readouterr() == ("", "")


def test_a_refusal_names_the_lowest_opset(source, out, tmp_path):
    onnx.save(parse("g (string[2] x) => (string[2] y) { y = StringConcat (x, x) }"), source)
    assert_fails(tmp_path, "the lowest opset that would work is 20", source, "-o", out, "--opset", 13)
    report = json.loads(run_command("inspect", source, "--to", "onnx", "--opset", 13, "--json").stdout)
    assert (report["target"], [each["operator"] for each in report["problems"]]) == ("ONNX", ["StringConcat"])
    assert nnferry.inspect(source, "onnx", opset=20)["problems"] == []
    assert nnferry.inspect(source, "onnx")["outputs"][0]["type"] == "string[2]"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("out.onnx", ["--opset", 6]),
        ("out.onnx", ["--opset", onnx.defs.onnx_opset_version() + 1]),
        ("out.onnx", ["--custom-op", "a::B=module:function"]),
        ("package", ["--opset", 13]),
        *(("package", [f"--{flag}"]) for flag in ("inline", "simplify", "fp16", "allow-lossy-casts", "external-data")),
    ],
)
def test_wrong_usage(source, tmp_path, name, options):
    assert_fails(tmp_path, options[0], source, "-o", tmp_path / name, *options, status=2)


def test_force_replaces_the_pair(source, out, tmp_path):
    data = tmp_path / "out.onnx.data"
    data.write_text("mine")
    assert_fails(tmp_path, "out.onnx.data exists", source, "-o", out, "--external-data")
    nnferry.export(source, out)
    assert data.read_text() == "mine"
    assert_fails(tmp_path, "--force", source, "-o", out)
    nnferry.export(source, out, external_data=True, force=True)
    assert_same(run_onnxruntime(out, X), run_onnxruntime(source, X))
    nnferry.export(source, out, force=True)
    assert not data.exists()


def test_force_spares_the_source_and_folders(source, out, tmp_path):
    onnx.save(layer(), source, save_as_external_data=True, location="out.onnx.data")
    (tmp_path / "link.onnx").symlink_to(source)
    (tmp_path / "folder.onnx").mkdir()
    for target in (source, tmp_path / "link.onnx", tmp_path / "out.onnx.data"):
        assert_fails(tmp_path, "part of the source", source, "-o", target, "--to", "onnx", "--force")
    assert_fails(tmp_path, "part of the source", source, "-o", out, "--external-data", "--force")
    assert_fails(tmp_path, "not a file", source, "-o", tmp_path / "folder.onnx", "--force")
    out.write_text("old")
    nnferry.export(source, out, force=True)
    assert_same(run_onnxruntime(out, X), run_onnxruntime(source, X))


def test_a_failed_write_leaves_the_old_pair(source, out, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    nnferry.export(source, out, external_data=True)
    assert_fails(tmp_path, "cannot write", source, "-o", out, "--force", "--external-data", preexec_fn=limit)


def test_output_is_reproducible(source, tmp_path):
    onnx.save(with_weights_everywhere(), source)
    for name in ("a.onnx", "b.onnx"):
        assert run_command("convert", source, "-o", name, "--fp16", cwd=tmp_path).returncode == 0
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
