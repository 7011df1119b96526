"""Whole models and ONNX's node cases in MXNet. NNFERRY_FULL_SIZE=1 tests real sizes, and every way of running."""

import collections
import json
import os

import node_cases
import numpy as np
import onnx
import paddle_zoo
import pytest
import zoo
from mxnet_target import WAYS, assert_runs, check, input_names, is_random, run_node_case
from support import convert, floats, real_models, run_module, run_onnxruntime
from test_real_models import TRAPS, real_inputs, seeded

import nnferry
from nnferry.values import to_numpy

IS_FULL = os.environ.get("NNFERRY_FULL_SIZE") == "1"
REAL = ["cntk_mnist", "ultraface_rfb320", "yunet_dynamic", "espcn_subpixel", "dtln_1", "st_yamnet"]
REAL += ["st_yamnet_qdq", "squeezenet_fp16", "magika_v3_3", "qlstm_scan"]
ARCHITECTURES = [(name, False) for name in ("resnet50", "mobilenet_v3", "vit", "bert", "lstm")] + [("bert", True)]
PADDLE = [
    model
    for model in paddle_zoo.MODELS
    if model.name in ("LeNet", "mobilenet_v3_small", "ppocr_v2_cls", "ppocr_v2_rec_en", "ppocr_v3_det")
]
# Where the exact answer is 0, these expect the 1.9e-7 that numpy's float32 transform leaves.
NUMPYS_ROUNDING = {"test_dft_inverse", "test_dft_inverse_opset19"}


def check_file(path, folder, input_lists, tolerance, **options):
    nnferry.export(path, folder / "model", "mxnet", **options)
    names = input_names(onnx.load(path))
    for inputs in input_lists:
        assert_runs(folder / "model", dict(zip(names, inputs, strict=True)), run_onnxruntime(path, inputs), tolerance)


@pytest.mark.parametrize("name", REAL)
def test_real_model(name, tmp_path):
    path = real_models("onnx", f"{name}.onnx")
    shapes = json.loads(real_models("onnx", "input-shapes.json").read_text())[name]
    lists = [[seeded(*pair, seed=1) for pair in zip(real_inputs(onnx.load(path)), shapes, strict=True)]]
    if name == "yunet_dynamic":  # On darker images its scores are too small for ONNX Runtime's Sigmoid to resolve.
        lists = [[abs(floats(*shape)) * 100] for shape in (shapes[0], (2, 3, 96, 64))]
    sizes = {"input": shapes[0]} if name == "qlstm_scan" else {}
    check_file(path, tmp_path, lists, 1e-2 if "fp16" in name else 1e-3, inputs=sizes)


@pytest.mark.skipif(not IS_FULL, reason="NNFERRY_FULL_SIZE is not set")
def test_norms_over_a_large_image(tmp_path):
    """ONNX Runtime's own sums are 15 times further from the answer in float64, so that is the judge."""
    path = real_models("onnx", "candy_coreml.onnx")
    (image,) = real_inputs(onnx.load(path))
    x = seeded(image, (1, 3, 720, 720), seed=1)
    (exact,) = run_module(convert(path, tmp_path).load().double(), [x.astype(np.float64)])
    nnferry.export(path, tmp_path / "model", "mxnet")
    assert_runs(tmp_path / "model", {image.name: x}, [exact.astype(np.float32)], 1e-3)


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_trap(path):
    model = onnx.parser.parse_model(path.read_text())
    for each in real_inputs(model):
        for dim in each.type.tensor_type.shape.dim:
            dim.dim_value = dim.dim_value or 7
    shapes = [[dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in real_inputs(model)]
    check(model, [seeded(*pair, seed=1) for pair in zip(real_inputs(model), shapes, strict=True)])


@pytest.mark.parametrize(
    ("name", "dynamo"), [(name, way) for name in zoo.SUBJECTS for way in (False, True)] if IS_FULL else ARCHITECTURES
)
def test_architecture_with_a_free_batch(name, dynamo, tmp_path):
    subject, path = zoo.build(name, IS_FULL), tmp_path / "model.onnx"
    zoo.export(subject, path, dynamo)
    sizes = {} if subject.image_size else {each: ["batch", 12] for each in subject.names}
    lists = [to_numpy(subject.inputs(batch, 12, seed=batch)) for batch in (1, 3)]
    if name == "gpt2":  # It reshapes its mask by the batch size of its tokens, which nothing proves equal.
        with pytest.raises(nnferry.Refusal, match="--input input_ids:<batch>,12"):
            check_file(path, tmp_path, lists, 1e-4, inputs=sizes)
        sizes, lists = dict.fromkeys(sizes, (3, 12)), lists[1:]
    check_file(path, tmp_path, lists, 1e-4, inputs=sizes)


@pytest.mark.parametrize("model", PADDLE, ids=str)
def test_paddle_model_with_free_sizes(model, tmp_path):
    answers = model.answers(PADDLE)
    nnferry.export(model.folder, tmp_path / "model", "mxnet", inputs=model.inputs)
    for inputs, expected in zip(model.feeds, answers, strict=True):
        assert_runs(tmp_path / "model", dict(zip(model.shapes, inputs, strict=True)), expected, 1e-3)


@pytest.mark.parametrize("form", node_cases.FORMS if IS_FULL else ["inputs"])
def test_node_cases_pass_or_are_refused(form):
    cases = {name: case for name, case in node_cases.load_cases().items() if not is_random(name)}
    with np.errstate(all="ignore"):
        results = {name: run_node_case(case, form, WAYS if IS_FULL else WAYS[:1]) for name, case in cases.items()}
    others = {name: result for name, result in results.items() if result[0] not in ("passed", "refused")}
    assert {name: result for name, result in others.items() if name not in NUMPYS_ROUNDING} == {}
    assert collections.Counter(status for status, _ in results.values())["passed"] >= 700
