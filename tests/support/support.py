"""Makes small models, converts them, and holds the results against ONNX Runtime's."""

import itertools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import nnferry
from nnferry.cases.comparing import plain
from nnferry.judge import sessions
from nnferry.judge.disturbing import disturbed, fresh_noise
from nnferry.judge.noise import NEAR_ZERO, precision_of
from nnferry.packages import import_package
from nnferry.values import to_numpy, to_torch
from nnferry.verify.compare import Tolerance, compare, low_decile
from nnferry.verify.rounding import trials_of, within_noise

ROOT = Path(__file__).parents[2]
COMMAND = ROOT / "build" / "nnferry"
_serial = itertools.count()


def real_models(*parts):
    """A path under the folder of real models, which is not part of the project."""
    if "NNFERRY_TEST_MODELS" not in os.environ:
        pytest.skip("NNFERRY_TEST_MODELS is not set")
    return Path(os.environ["NNFERRY_TEST_MODELS"], *parts)


def run_command(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def snapshot(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_fails(folder, words, *arguments, **options):
    """The command names the cause, and changes nothing in `folder`."""
    before = snapshot(folder)
    result = run_command("convert", *arguments, **options)
    assert result.returncode == 1
    assert words in result.stderr
    assert snapshot(folder) == before
    return result.stderr


def floats(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def parse(graph, opset=21, functions=""):
    """A model from a graph in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "test": 1]>\n{graph}\n{functions}')


def with_weights(model, **weights):
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model


def without_names(model):
    """Numbers the values, and removes all that tells where a node came from."""
    graph, numbers = model.graph, {"": ""}
    for each in (*graph.input, *graph.initializer, *graph.output):
        each.name = numbers.setdefault(each.name, str(len(numbers)))
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [numbers.setdefault(name, str(len(numbers))) for name in names]
        node.ClearField("name")
        node.ClearField("metadata_props")
    graph.ClearField("value_info")
    model.ClearField("producer_name")
    return model


@dataclass
class Case:
    """One node: a row of an operator table. `None` is an omitted input."""

    op: str
    inputs: list
    attributes: dict = None
    outputs: int = 1
    opset: int = 21
    domain: str = ""

    def __str__(self):
        return f"{self.op}-{self.opset}"

    def model(self, form="inputs"):
        """The model and its arguments.

        The node's inputs are the model's (`inputs`), or all but the first are initializers (`constants`), or that
        and the first has no fixed sizes (`free`).
        """
        names = ["" if value is None else f"in{i}" for i, value in enumerate(self.inputs)]
        given = {name: np.asarray(value) for name, value in zip(names, self.inputs, strict=True) if name}
        fed = {name: value for name, value in given.items() if form == "inputs" or name == "in0"}
        outputs = [f"out{i}" for i in range(self.outputs)]
        declared = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(value.dtype),
                [None] * value.ndim if form == "free" else value.shape,
            )
            for name, value in fed.items()
        ]
        node = helper.make_node(self.op, names, outputs, domain=self.domain, **(self.attributes or {}))
        graph = helper.make_graph([node], "case", declared, [onnx.ValueInfoProto(name=name) for name in outputs])
        opsets = {"": 21, self.domain: self.opset}
        model = helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()]
        )
        return with_weights(model, **{name: value for name, value in given.items() if name not in fed}), list(
            fed.values()
        )


FORMS = ("inputs", "constants", "free")


def convert(model, folder, **options):
    """Converts a ModelProto or a path into a new package in `folder`, and imports that."""
    out = Path(folder, f"package_{next(_serial)}")
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, out.with_suffix(".onnx"))
        model = out.with_suffix(".onnx")
    nnferry.export(model, out, **options)
    return import_package(out)


def source_of(package):
    return Path(package.__file__).with_name("model.py").read_text()


def _assert_ruff_accepts(arguments, packages):
    folders = [Path(package.__file__).parent for package in packages]
    command = [sys.executable, "-m", "ruff", *arguments, "--isolated", "--no-cache", *folders]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


def assert_passes_ruff(*packages):
    _assert_ruff_accepts(["check"], packages)


def assert_is_formatted(*packages):
    _assert_ruff_accepts(["format", "--diff"], packages)


class Answer(list):
    """ONNX Runtime's outputs, which can tell their own rounding noise."""

    def __init__(self, model, inputs):
        self.folder = None if isinstance(model, onnx.ModelProto) else Path(model).parent
        self.model = model if self.folder is None else onnx.load(model, load_external_data=False)
        session = sessions.start(self.model, self.folder, threads=1)
        self.feeds = {each.name: value for each, value in zip(session.get_inputs(), inputs, strict=True)}
        super().__init__(session.run(None, self.feeds))

    def trials(self, precision):
        session = sessions.start(disturbed(self.model, precision.step), self.folder, threads=1)
        random = np.random.default_rng(0)
        yield from trials_of(lambda feeds: session.run(None, feeds | fresh_noise(random)), self.feeds, self)


def run_onnxruntime(model, inputs):
    return Answer(model, inputs)


def run_module(module, inputs):
    with torch.no_grad():
        results = module(*to_torch(list(inputs)))
    return to_numpy(results if isinstance(results, tuple) else [results])


def _assert_within_share(actual, expected, tolerance, is_measured):
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        values = (np.array(list(each.values())) for each in (actual, expected))
        _assert_within_share(*values, tolerance or 1e-5, is_measured)
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            _assert_within_share(*pair, tolerance, is_measured)
    elif expected is None:
        assert actual is None
    elif expected.dtype.kind == "f":
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        sizes = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0)
        largest = float(sizes.max(initial=0))
        share = tolerance or (1e-2 if expected.dtype == np.float16 else 1e-5)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=share * largest)
        if not is_measured:
            # Among normal numbers, 40 times the low decile is about the largest. Beside a mask or a box, it is not.
            typical = 40 * low_decile(sizes) + min(largest, 8 * NEAR_ZERO / share)
            np.testing.assert_allclose(actual, expected, rtol=8 * share, atol=share * min(typical, largest))
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_same(actual, expected, tolerance=None, is_half=False):
    """Equal shapes, types, integers and NaN positions; floats within a share of the largest expected value.

    No large element may hide a small one's error. So each must also be within its own rounding noise, as in `verify`,
    if `expected` can tell that, and otherwise within that share of itself or of a typical element.
    """
    is_measured = isinstance(expected, Answer)
    _assert_within_share(actual, expected, tolerance, is_measured)
    if is_measured:
        precision = precision_of("float16" if is_half or has_halves(expected.model) else "")
        found = within_noise(
            lambda slot, seen: compare(
                str(slot), plain(actual[slot]), plain(expected[slot]), Tolerance(precision), seen
            ),
            len(expected),
            expected.trials(precision),
        )
        assert [each for each in found if not each.same] == []


def has_halves(model):
    codes = [each.type.tensor_type.elem_type for each in model.graph.input]
    codes += [tensor.data_type for tensor in model.graph.initializer]
    return onnx.TensorProto.FLOAT16 in codes


def check(model, folder, *input_lists, tolerance=None):
    """Converts the model, and compares it with ONNX Runtime on each list of inputs. Returns the package."""
    package = convert(model, folder)
    module = package.load()
    for inputs in input_lists:
        assert_same(run_module(module, inputs), run_onnxruntime(model, inputs), tolerance)
    return package


def check_case(case, folder, tolerance=None):
    """Checks a row of an operator table in each form, since each takes other paths through a converter."""
    packages = []
    for form in FORMS:
        model, inputs = case.model(form)
        packages.append(check(model, folder, inputs, tolerance=tolerance))
    assert_passes_ruff(*packages)
