"""`nnferry paddle2onnx` and `nnferry.paddle2onnx.export`, called as scripts for paddle2onnx call them."""

import shutil

import onnx
import pytest
from paddle_judge import Row, cases
from support import assert_same, floats, real_models, run_command, run_onnxruntime

import nnferry

IMAGE = floats(2, 3, 8, 8)
PLAIN = cases([Row("F.relu(nn.Conv2D(3, 4, 3)(x))", IMAGE, free=(0,))])
CUMULATIVE = cases([Row("nn.Conv2D(3, 4, 3)(x).cumsum(1)", IMAGE, only="legacy")])[0].values[0]
LEGACY = PLAIN[0].values[0]


def command(case, out, *flags):
    return run_command("paddle2onnx", "--model_dir", case.path().parent, "--save_file", out, *flags)


def assert_converted(case, model, opset, tolerance=None):
    """`model` is a path or bytes."""
    model = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    assert [each.version for each in model.opset_import] == [opset]
    assert_same(run_onnxruntime(model, case.row.feeds[0]), case.answers()[0], tolerance)
    return model


def sizes_of(value):
    return [dim.dim_value or None for dim in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize("case", PLAIN)
@pytest.mark.parametrize(
    "flags",
    [
        (
            "--model_dir {0} --model_filename {1} --params_filename model.pdiparams --save_file {2} --opset_version 13"
            " --enable_onnx_checker True --enable_dev_version False --deploy_backend onnxruntime"
        ),
        "-m {0} -mf {1} -pf model.pdiparams -s {2} -ov 13 -d onnxruntime",
        (
            "--model_dir={0} --model_f={1} --save_file={2} --opset=13 --optimize_tool None --enable_verbose True"
            " --enable_dist_prim_all False"
        ),
        "-m {0} -s {2} -ov 11 -ov 13 --custom_ops {{}} --export_fp16_model False --external_filename external_data",
    ],
)
def test_spellings(case, flags, tmp_path):
    folder = shutil.copytree(case.path().parent, tmp_path / "my model")
    out = tmp_path / "new folder" / "model.bin"
    for _ in range(2):  # The second replaces the first.
        result = run_command("paddle2onnx", *[word.format(folder, case.path().name, out) for word in flags.split()])
        assert result.returncode == 0, result.stderr
    assert_converted(case, out.read_bytes(), 13)


def test_opset_is_raised_unless_that_is_switched_off(tmp_path):
    out = tmp_path / "model.onnx"
    result = command(CUMULATIVE, out, "--enable_auto_update_opset", "False")
    assert result.returncode == 1
    assert "the lowest opset that would work is 11" in result.stderr
    assert not out.exists()
    for case, opset in [(CUMULATIVE, 11), (LEGACY, 9)]:
        assert command(case, out).returncode == 0
        assert_converted(case, out, opset)


@pytest.mark.parametrize("text", ["{'x': [2, 3, -1, -1]}", '{"x":(2,3,None,None,),}'])
def test_input_shape_dict(text, tmp_path):
    assert command(LEGACY, tmp_path / "model.onnx", "--input_shape_dict", text).returncode == 0
    graph = assert_converted(LEGACY, tmp_path / "model.onnx", 9).graph
    assert (sizes_of(graph.input[0]), sizes_of(graph.output[0])) == ([2, 3, None, None], [2, 4, None, None])
    assert [dim.dim_param for dim in graph.input[0].type.tensor_type.shape.dim] == ["", "", "x_2", "x_3"]


def test_fp16(tmp_path):
    assert command(LEGACY, tmp_path / "model.onnx", "--export_fp16_model", "True", "-ov", "17").returncode == 0
    for model in (
        tmp_path / "model.onnx",
        nnferry.paddle2onnx.export(LEGACY.path(), "", None, 17, export_fp16_model=True),
    ):
        graph = assert_converted(LEGACY, model, 17, 1e-2).graph
        assert {each.data_type for each in graph.initializer} == {onnx.TensorProto.FLOAT16}


def test_custom_ops(tmp_path):
    folder, out = real_models("paddle", "custom_gap"), tmp_path / "model.onnx"
    result = run_command("paddle2onnx", "-m", folder, "-s", out)
    assert result.returncode == 1
    assert "gap" in result.stderr
    assert run_command("paddle2onnx", "-m", folder, "-s", out, "--custom_ops", "{'gap': 'Pool'}").returncode == 0
    (node,) = [node for node in onnx.load(out).graph.node if node.domain]
    assert (node.domain, node.op_type) == ("Paddle", "Pool")
    assert {"test_attr1", "test_attr2"} <= {each.name for each in node.attribute}
    for info in {"gap": "Pool"}, [("gap", "Pool")]:
        assert nnferry.paddle2onnx.export(folder, opset_version=9, custom_op_info=info) == out.read_bytes()


@pytest.mark.parametrize(
    ("flag", "value", "status"),
    [
        ("--deploy_backend", "coreml", 2),
        ("--save_calibration_file", "scales.cache", 1),
        ("--external_filename", "weights.bin", 1),
        ("--output_names", "3", 2),
        ("--enable_paddle_fallback", "True", 1),
        ("--enable_dist_prim_all", "True", 1),
        ("--input_shape_dict", "[1, 2]", 2),
        ("--input_shape_dict", "{'x': [1.5]}", 2),
        ("--input_shape_dict", "{'x': " + "[" * 50000 + "]" * 50000 + "}", 2),
        ("--custom_ops", "{'gap': 3}", 2),
        ("--export_fp16_model", "perhaps", 2),
        ("--optimize_tool", "magic", 2),
        ("--no_such_flag", "1", 2),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_flag_is_refused_by_name(flag, value, status, tmp_path):
    result = command(LEGACY, tmp_path / "model.onnx", flag, value)
    assert (result.returncode, list(tmp_path.iterdir())) == (status, [])
    assert flag in result.stderr


def test_help_and_version():
    assert "--input_shape_dict" in run_command("paddle2onnx", "--help").stdout
    assert nnferry.__version__ in run_command("paddle2onnx", "-v").stdout
    assert run_command("paddle2onnx").returncode == 2


@pytest.mark.parametrize("case", PLAIN)
@pytest.mark.parametrize(
    "rest",
    [
        (),
        (True, True, True, True, True, None, "onnxruntime", "", "", False),  # 1.x
        (True, False, False, True, True, True, None, "onnxruntime", "", "", False, "polygraphy"),  # 2.x
    ],
)
def test_export_by_position(case, rest, tmp_path):
    files = str(case.path()), str(case.path().with_suffix(".pdiparams"))
    assert nnferry.paddle2onnx.export(*files, str(tmp_path / "model.onnx"), 12, *rest) is None
    assert_converted(case, tmp_path / "model.onnx", 12)
    assert nnferry.paddle2onnx.export(*files, None, 12, *rest) == (tmp_path / "model.onnx").read_bytes()


def test_export_raises_the_opset():
    assert_converted(CUMULATIVE, nnferry.paddle2onnx.export(model_file=CUMULATIVE.path(), params_file=""), 11)
    with pytest.raises(nnferry.Refusal, match="the lowest opset that would work is 11"):
        nnferry.paddle2onnx.export(CUMULATIVE.path(), auto_upgrade_opset=False)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("dist_prim_all", True, nnferry.Error),
        ("deploy_backend", "coreml", nnferry.Error),
        ("calibration_file", "scales.cache", nnferry.Error),
        ("external_file", "weights.bin", nnferry.Error),
        ("no_such_argument", 1, TypeError),
    ],
)
def test_an_argument_is_refused_by_name(name, value, error):
    with pytest.raises(error, match=name):
        nnferry.paddle2onnx.export(LEGACY.path(), **{name: value})


def names_of(model):
    return [each.name for each in model.graph.output]


@pytest.mark.parametrize("names", ["['boxes']", "{'save_infer_model/scale_0.tmp_0': 'boxes'}"])
def test_shapes_and_names_by_their_short_flags(names, tmp_path):
    result = command(LEGACY, tmp_path / "model.onnx", "-isd", "{'x': [2, 3, 8, 8]}", "-on", names, "-d", "RKNN")
    assert result.returncode == 0, result.stderr
    model = assert_converted(LEGACY, tmp_path / "model.onnx", 9)
    assert (sizes_of(model.graph.input[0]), names_of(model)) == ([2, 3, 8, 8], ["boxes"])


@pytest.mark.parametrize(("names", "words"), [("['a', 'b']", "but 2 names"), ("{'a': 'b'}", "no output 'a'")])
def test_names_that_do_not_fit(names, words, tmp_path):
    assert words in command(LEGACY, tmp_path / "model.onnx", "-on", names).stderr


def test_the_functions_of_the_command_module(tmp_path):
    from nnferry.paddle2onnx.command import c_paddle_to_onnx, program2onnx

    files = str(LEGACY.path()), str(LEGACY.path().with_suffix(".pdiparams"))
    made = c_paddle_to_onnx(model_file=files[0], params_file=files[1], opset_version=11, enable_onnx_checker=True)
    assert_converted(LEGACY, made, 11)
    for backend in ("ONNXRuntime", "tensorrt"):
        assert c_paddle_to_onnx(*files, None, 11, True, True, True, True, True, backend, "", "") == made
    program2onnx(LEGACY.path().parent, tmp_path / "m.onnx", input_shape_dict={"x": [-1, 3, 8, -1]}, output_names=["y"])
    model = assert_converted(LEGACY, tmp_path / "m.onnx", 9)
    assert (sizes_of(model.graph.input[0]), names_of(model)) == ([None, 3, 8, None], ["y"])


ROUNDED = Row("op('fake_quantize_dequantize_abs_max', dict(X=x), 'Out _OutScale')", IMAGE)


@pytest.mark.parametrize("case", cases([ROUNDED]))
def test_a_backend_is_refused_where_it_would_matter(case, tmp_path):
    assert "--deploy_backend cannot be honoured" in command(case, tmp_path / "model.onnx", "-d", "rknn").stderr
    with pytest.raises(nnferry.Error, match="deploy_backend"):
        nnferry.paddle2onnx.export(case.path(), deploy_backend="TensorRT")
