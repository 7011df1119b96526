"""ONNX's own backend test on the CPU: its node cases and its `simple` and `light` models."""

import re
import unittest
import warnings
from pathlib import Path

import node_cases
import numpy as np
import onnx.backend.test
import pytest
import tomllib
import torch
from onnx import helper
from support import assert_same, floats, parse

import nnferry.backend

EXCEPTIONS = tomllib.loads(Path(__file__).with_name("backend_exceptions.toml").read_text())
RUNNER_EXCEPTIONS = EXCEPTIONS.pop("runner")


def backend_tests():
    """ONNX's unittest methods by case. pytest would collect their class a second time if it were a global."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Making the cases overflows on purpose.
        suite = onnx.backend.test.BackendTest(nnferry.backend, __name__).tests()
    return {name.removesuffix("_cpu"): getattr(suite, name) for name in dir(suite) if re.fullmatch("test_.*_cpu", name)}


TESTS = backend_tests()
CASES = node_cases.load_cases()


def expecting(names, exceptions):
    def marks(name):
        return [pytest.mark.xfail(reason=exceptions[name], strict=True)] if name in exceptions else []

    return [pytest.param(name, marks=marks(name)) for name in names]


@pytest.mark.parametrize("name", expecting(TESTS, EXCEPTIONS | RUNNER_EXCEPTIONS))
def test_backend(name, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_HOME", str(tmp_path))
    torch.manual_seed(0)
    try:
        TESTS[name]()
    except unittest.SkipTest:  # That is how ONNX's runner takes a refusal.
        pytest.fail("refused")


@pytest.mark.parametrize("name", RUNNER_EXCEPTIONS)
def test_node_case_that_the_runner_cannot_compare(name):
    assert node_cases.run_case(CASES[name], "inputs") == ("passed", "")


@pytest.mark.parametrize(
    "name", expecting((name for name, case in CASES.items() if len(case.model.graph.input) > 1), EXCEPTIONS)
)
def test_node_case_with_initializers(name):
    torch.manual_seed(0)
    assert node_cases.run_case(CASES[name], "constants") == ("passed", "")


def test_every_exception_names_a_case():
    assert set(EXCEPTIONS) <= set(TESTS)


def test_run_node_and_inputs_by_name():
    x = floats(2, 3)
    assert_same(
        list(nnferry.backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(0)])),
        [np.minimum(x, 0)],
    )
    model = parse("g (float[2, 3] a, float[2, 3] b) => (float[2, 3] y) { y = Sub (a, b) }")
    assert_same(nnferry.backend.prepare(model).run({"b": x, "a": 3 * x})["y"], 2 * x)
    assert nnferry.backend.is_compatible(model)
    assert not nnferry.backend.is_compatible(parse("g (float x) => (float y) { y = test.Foo (x) }"))
