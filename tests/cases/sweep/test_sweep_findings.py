"""A row for each kind of fault that a sweep has found. Those of the MXNet writer are in its own table."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support import FORMS, Case, assert_same, floats, ints, parse, run_module, run_onnxruntime

import nnferry
from nnferry.cases import running, runtime_backend
from nnferry.cases.layout import StoredCase


@dataclass
class Finding:
    """The answer is ONNX Runtime's for the case, unless it is given."""

    name: str
    case: Case
    backends: tuple = ("torch",)
    forms: tuple = FORMS
    answer: list = None
    atol: float = 1e-5


def half(*shape):
    return floats(*shape, dtype=np.float16)


FINDINGS = [
    Finding("one position", Case("InstanceNormalization", [floats(1, 2, 1), floats(2), floats(2, seed=1)])),
    Finding("an empty batch", Case("InstanceNormalization", [floats(0, 2, 3), floats(2), floats(2, seed=1)])),
    Finding("a group of one", Case("GroupNormalization", [floats(1, 2, 1), floats(2), floats(2)], {"num_groups": 2})),
    Finding("a batch of one", Case("AffineGrid", [floats(1, 2, 3), ints(1, 2, 3, 4)]), ("opset:9", "opset:17")),
    Finding(
        "a size of one",
        Case("AffineGrid", [floats(2, 3, 4), ints(2, 1, 3, 1, 2)], {"align_corners": 1}),
        ("opset:17",),
        ("inputs", "constants"),
    ),
    Finding("16 bits, a size of one", Case("AffineGrid", [half(1, 2, 3), ints(1, 4, 1, 2)], opset=22), atol=1e-2),
    Finding("a summed int32", Case("Einsum", [np.int32([[1, 2], [3, 4]]), np.int32([5, 6])], {"equation": "ij,j->j"})),
    Finding(
        "entries without elements",
        Case("Unique", [floats(2, 0, 0)], {"axis": 0}, outputs=4),
        answer=[floats(1, 0, 0), ints(0), ints(0, 0), ints(2)],
    ),
    Finding("crossed bounds", Case("Clip", [floats(4), np.float32(1), np.float32(-1)]), ("opset:8",)),
    Finding(
        "a quotient beyond float16",
        Case("Celu", [np.float16([10000, -10000])], {"alpha": 0.125}, opset=28),
        ("opset:11",),
        answer=[np.float16([10000, -0.125])],
    ),
    Finding("default axes", Case("MeanVarianceNormalization", [floats(2, 3, 4, 5)], opset=13), ("opset:18",)),
    Finding("integers", Case("Erf", [ints(-9, 0, 1, 9)], opset=9), ("torch",), answer=[ints(-1, 0, 0, 1)]),
    Finding("integers", Case("ReduceLogSum", [ints(9, 30)], opset=13), ("torch", "opset:28")),
    Finding("integers", Case("ReduceLogSumExp", [ints(3, 3, 3)], opset=13), ("torch", "opset:28")),
]


@pytest.mark.parametrize("finding", FINDINGS, ids=lambda each: f"{each.case} {each.name}")
def test_finding(finding):
    for form in finding.forms:
        model, inputs = finding.case.model(form)
        answer = finding.answer or list(runtime_backend.prepare(model).run(inputs))
        stored = StoredCase(model, [(inputs, answer)], {"atol": finding.atol})
        for backend in finding.backends:
            assert (form, backend, running.try_case(running.load_backend(backend), stored)) == (
                form,
                backend,
                ("pass", ""),
            )


def test_empty_scales_of_a_free_length_are_left_out():
    graph = """g (float[1, 2] x, float[n] scales) => (float[1, 4] y) <float[0] roi = {}, int64[2] sizes = {1, 4}> {
        y = Resize(x, roi, scales, sizes) }"""
    stored = StoredCase(parse(graph, 11), [([np.float32([[1, 2]]), floats(0)], [np.float32([[1, 1, 2, 2]])])])
    assert running.try_case(running.load_backend("opset:18"), stored) == ("pass", "")


def test_a_sequence_cannot_pass_through_before_opset_14():
    model = parse("g (seq(float[2]) x) => (seq(float[2]) y) { y = OptionalGetElement(x) }")
    stored = StoredCase(model, [([[floats(2)]], [[floats(2)]])])
    statuses = [running.try_case(running.load_backend(f"opset:{opset}"), stored)[0] for opset in (13, 14)]
    assert statuses == ["refused", "pass"]


def test_branches_that_differ_beside_a_free_size_are_refused_before_opset_11():
    model = parse("""g (bool c, float[1, n] x) => (float[m, n] y) { y = If(c) <
        then_branch = a () => (float[] once) { once = Neg(x) },
        else_branch = b () => (float[] twice) { twice = Concat<axis = 0>(x, x) }> }""")
    status, reason = running.try_case(running.load_backend("opset:10"), StoredCase(model, []))
    assert (status, "both branches must give the same shapes" in reason) == ("refused", True)


def test_a_norm_with_free_sizes_is_still_pytorchs_layer():
    model, inputs = Case("InstanceNormalization", [floats(2, 3, 4, 5), floats(3), floats(3, seed=1)]).model("free")
    module = pickle.loads(pickle.dumps(nnferry.convert(model)))
    assert sum(isinstance(each, torch.nn.InstanceNorm2d) for each in module.modules()) == 1
    assert_same(run_module(module, inputs), run_onnxruntime(model, inputs))
