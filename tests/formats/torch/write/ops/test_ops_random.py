"""Random operators, on their distributions. Each bound is five standard errors or more."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from onnx import TensorProto
from support import Case, assert_passes_ruff, convert, run_module

SHAPE = (200, 200)
ZEROS = np.zeros(SHAPE, np.float32)

SEEDED = [
    Case("RandomNormal", [], {"shape": [50], "seed": 3.0}),
    Case("RandomUniformLike", [ZEROS], {"seed": -0.25}),
    Case("Bernoulli", [ZEROS + 0.5], {"seed": 1.0}),
    Case("Multinomial", [ZEROS], {"seed": 1.0}),
]


def sample(case, folder):
    model, inputs = case.model("free")
    package = convert(model, folder)
    assert_passes_ruff(package)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return run_module(package.load(), inputs)[0]


def assert_follows(values, cdf):
    """The Kolmogorov-Smirnov test."""
    ordered = np.sort(values, axis=None).astype(np.float64)
    assert np.abs(cdf(ordered) - np.linspace(0, 1, ordered.size)).max() < 2.8 / math.sqrt(ordered.size)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        (Case("RandomNormal", [], {"shape": SHAPE, "mean": -2.0, "scale": 3.0}), np.float32),
        (Case("RandomNormalLike", [ZEROS.astype(np.int32)], {"mean": -2.0, "scale": 3.0, "dtype": 11}), np.float64),
    ],
)
def test_normal(case, dtype, tmp_path):
    values = sample(case, tmp_path)
    assert (values.shape, values.dtype) == (SHAPE, dtype)
    assert_follows(values, np.vectorize(lambda x: (1 + math.erf((x + 2) / 3 / math.sqrt(2))) / 2))


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        (Case("RandomUniform", [], {"shape": SHAPE, "low": 1.0, "high": 5.0}), np.float32),
        (Case("RandomUniformLike", [ZEROS.astype(np.float16)], {"low": 1.0, "high": 5.0}), np.float16),
    ],
)
def test_uniform(case, dtype, tmp_path):
    values = sample(case, tmp_path)
    assert (values.shape, values.dtype) == (SHAPE, dtype)
    assert 1 <= values.min() < values.max() <= 5
    assert_follows(values, lambda x: (x - 1) / 4)


def test_bernoulli(tmp_path):
    chances = np.float32([0, 0.1, 0.7, 1])
    values = sample(Case("Bernoulli", [np.tile(chances, (20000, 1))], {"dtype": TensorProto.BOOL}), tmp_path)
    assert (values.shape, values.dtype) == ((20000, 4), np.bool_)
    assert (np.abs(values.mean(0) - chances) <= 5 * np.sqrt(chances * (1 - chances) / 20000)).all()


def test_multinomial(tmp_path):
    chances = np.float32([[0.1, 0.2, 0.7], [0.5, 0, 0.5]])
    logits = torch.tensor(chances).log().numpy() + 300
    values = sample(Case("Multinomial", [logits], {"sample_size": 20000}), tmp_path)
    assert (values.shape, values.dtype) == ((2, 20000), np.int32)
    shares = np.stack([np.bincount(row, minlength=3) for row in values]) / 20000
    assert (np.abs(shares - chances) <= 5 * np.sqrt(chances * (1 - chances) / 20000)).all()


@pytest.mark.parametrize("case", SEEDED, ids=str)
def test_a_seed_repeats_and_leaves_the_global_generator_alone(case, tmp_path):
    model, inputs = case.model()
    package = convert(model, tmp_path)
    before = torch.get_rng_state()
    module = package.load()
    first = run_module(module, inputs)[0]
    copies = [copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
    second = run_module(module, inputs)[0]
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(run_module(package.load(), inputs)[0], first)
    for each in copies:
        np.testing.assert_array_equal(run_module(each, inputs)[0], second)
    assert torch.equal(torch.get_rng_state(), before)
