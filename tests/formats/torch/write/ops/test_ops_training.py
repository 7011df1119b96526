"""Losses, and single steps of optimizers."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import FORMS, Case, assert_same, check_case, convert, floats, ints, run_module

import nnferry

SCORES, LABELS, SHARES = floats(2, 4, 3), ints([0, 3, 1], [2, 1, 1]), np.abs(floats(4))
DOMAIN = {"domain": "ai.onnx.preview.training", "opset": 1}
RATE = np.float32(0.1)

LOSSES = [
    Case("NegativeLogLikelihoodLoss", [SCORES, LABELS], {"reduction": "none"}),
    Case("NegativeLogLikelihoodLoss", [SCORES, LABELS, SHARES], {"ignore_index": 1}),
    Case("SoftmaxCrossEntropyLoss", [SCORES, LABELS - 1], {"ignore_index": -1}),
    Case("SoftmaxCrossEntropyLoss", [SCORES, LABELS.astype(np.int32), SHARES], {"reduction": "sum"}, outputs=2),
]


def tensors(count):
    return [np.abs(floats(2, 3, seed=seed)) for seed in range(count)]


def optimizers(number):
    start = [RATE, np.int64(number)]
    momentum = {"alpha": 0.9, "beta": 0.3, "norm_coefficient": 0.1}
    return [
        Case("Adagrad", start + tensors(6), {"decay_factor": 0.2, "norm_coefficient": 0.1}, 4, **DOMAIN),
        Case("Adam", start + tensors(8), {"norm_coefficient_post": 0.05}, 6, **DOMAIN),
        Case("Momentum", start + tensors(3), {**momentum, "mode": "standard"}, 2, **DOMAIN),
        Case("Momentum", start + tensors(6), {**momentum, "mode": "nesterov"}, 4, **DOMAIN),
    ]


@pytest.mark.parametrize("case", LOSSES, ids=str)
def test_losses(case, tmp_path):
    check_case(case, tmp_path)


def test_a_mean_in_float16_does_not_overflow(tmp_path):
    case = Case("NegativeLogLikelihoodLoss", [np.full((70000, 2), -2, np.float16), np.ones(70000, np.int64)])
    model, inputs = case.model()
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [np.array(2, np.float16)])


@pytest.mark.parametrize("case", optimizers(0) + optimizers(3), ids=str)
def test_optimizers(case, tmp_path):
    """ONNX Runtime has these only in its training builds."""
    feeds = {f"in{i}": np.asarray(value) for i, value in enumerate(case.inputs)}
    expected = [each.astype(np.float32) for each in ReferenceEvaluator(case.model()[0]).run(None, feeds)]
    for form in FORMS:
        model, inputs = case.model(form)
        assert_same(run_module(convert(model, tmp_path).load(), inputs), expected)


@pytest.mark.parametrize(
    "case",
    [
        Case("Adagrad", [RATE, np.int64(1), *tensors(3)], outputs=3, **DOMAIN),
        Case("Adam", [RATE, np.int64(1), *tensors(5)], outputs=3, **DOMAIN),
        Case("Gradient", tensors(1), {"xs": ["in0"], "y": "in0"}, **DOMAIN),
    ],
    ids=str,
)
def test_refuses(case, tmp_path):
    with pytest.raises(nnferry.Refusal):
        convert(case.model()[0], tmp_path)
