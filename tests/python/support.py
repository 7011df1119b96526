"""Makes small models, converts them, and holds the results against ONNX Runtime's."""

import itertools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

import nnferry
from nnferry.packages import import_package
from nnferry.values import to_numpy, to_torch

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


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return session.run(None, {each.name: value for each, value in zip(session.get_inputs(), inputs, strict=True)})


def run_module(module, inputs):
    with torch.no_grad():
        results = module(*to_torch(list(inputs)))
    return to_numpy(results if isinstance(results, tuple) else [results])


def assert_same(actual, expected, tolerance=None):
    """Equal shapes, types, integers and NaN positions; floats within a share of the largest expected value."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(np.array(list(actual.values())), np.array(list(expected.values())), tolerance or 1e-5)
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance)
    elif expected is None:
        assert actual is None
    elif expected.dtype.kind == "f":
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        share = tolerance or (1e-2 if expected.dtype == np.float16 else 1e-5)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=share * float(scale))
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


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
