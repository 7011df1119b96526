"""Generated code calls only what CUDA and Apple's MPS have. This needs neither: it watches the calls on the CPU.

Which operators a device has is read from the table that PyTorch ships. The limits on types are from its sources.
"""

import functools
import re
import sys
from contextlib import nullcontext
from pathlib import Path

import node_cases
import numpy as np
import published
import pytest
import test_ops_microsoft
import test_ops_quantization
import test_ops_recurrent
import torch
import torchgen
import yaml
from onnx.reference import ReferenceEvaluator
from support import assert_is_formatted, assert_same, convert, parse, run_module, with_weights
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nnferry.values import to_torch

# PyTorch picks these for the CPU by itself, in place of a call that every device has.
CHOSEN_FOR_THE_CPU = re.compile("mkldnn|_for_cpu")
ONLY_OF_FLOATS = re.compile(
    "^(mm|bmm|addmm|baddbmm|mv|addmv|dot|convolution|.*_pool[23]d.*|upsample_.*|grid_sampler.*)$"
)


@functools.cache
def native_functions():
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(table.read_text(), yaml.CSafeLoader)}


def backends(name):
    entry = native_functions()[name]
    found = {key.strip() for keys in entry.get("dispatch", {}) for key in keys.split(",")}
    found |= backends(entry["structured_delegate"]) if "structured_delegate" in entry else set()
    found |= {"CUDA"} if "ufunc_inner_loop" in entry else set()
    is_general = not found or any(key.startswith("Composite") for key in found)
    return {"CUDA", "MPS"} if is_general else found


def is_called_by(function):
    frame = sys._getframe()
    while frame is not None and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None


class Audit(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.faults, self.is_on_the_cpu = set(), False

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        name = function.name().removeprefix("aten::")
        tensors = [each for each in tree_leaves((arguments, options, result)) if isinstance(each, torch.Tensor)]
        if name in native_functions() and not CHOSEN_FOR_THE_CPU.search(name):
            self.faults |= {f"{device} lacks {name}" for device in {"CUDA", "MPS"} - backends(name)}
        if ONLY_OF_FLOATS.match(name) and not tensors[0].is_floating_point():
            self.faults.add(f"CUDA lacks {name} of integers")
        if any(each.dtype in (torch.float64, torch.complex128) for each in tensors):
            # From `to_float64` to `from_float64`, an Apple GPU leaves the work to the CPU.
            self.is_on_the_cpu = self.is_on_the_cpu or is_called_by("to_float64")
            if not self.is_on_the_cpu:
                self.faults.add(f"MPS lacks float64, in {name}")
            self.is_on_the_cpu = self.is_on_the_cpu and not is_called_by("from_float64")
        return result


def faults_of(package, inputs):
    module = package.load()
    with Audit() as audit:
        with torch.no_grad():
            module(*inputs)
        given = [x.clone().requires_grad_() if getattr(x, "dtype", None) == torch.float32 else x for x in inputs]
        results = [each for each in tree_leaves(module(*given)) if getattr(each, "requires_grad", False)]
        if results:
            sum(each.sum() for each in results).backward()
    return sorted(audit.faults)


def test_the_audit_finds_what_the_devices_lack():
    whole = torch.ones(2, 2, dtype=torch.int64)
    with Audit() as audit:
        (whole @ whole).double()
        whole.take(whole)
    assert audit.faults == {"CUDA lacks mm of integers", "MPS lacks float64, in _to_copy", "MPS lacks take"}


def test_onnxs_operators(tmp_path):
    found = {}
    for name, model, inputs in node_cases.float32_samples():
        # An attribute may ask for float64 itself.
        if not re.search("precision.{,20}i: 11", str(model.graph.node), re.DOTALL):
            found[name] = faults_of(convert(model, tmp_path), to_torch(inputs))
    assert {name: faults for name, faults in found.items() if faults} == {}


TABLES = [
    *test_ops_quantization.CASES,
    *test_ops_microsoft.QUANTIZED_WEIGHTS,
    *test_ops_microsoft.ROTARY_AND_GROUPED,
    *test_ops_recurrent.OTHERS,
]


def test_other_operators(tmp_path):
    found = {}
    for case in TABLES:
        model, inputs = case.model("constants")
        found[str(case)] = found.get(str(case), []) + faults_of(convert(model, tmp_path), to_torch(inputs))
    assert {name: faults for name, faults in found.items() if faults} == {}


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMul (x, x)",
        "r = ReduceMax <keepdims = 0> (x, first)  v = ReduceMax <keepdims = 0> (r, first)  y = MatMul (v, x)",
        "r = ReduceMax <keepdims = 0> (x, first)  y = Gemm <alpha = 0.5, beta = 2.0> (r, r, r)",
        *(f'y = Einsum <equation = "{each}"> (x, x)' for each in ("bij,bjk->ki", "...ij,...jk", "...ij,...ij->i")),
        'y = Einsum <equation = "...ii->..."> (x)',
        "y = ReduceMean (x)",
    ],
)
def test_products_of_integers(nodes, tmp_path):
    model = with_weights(parse(f"g (int32[2, 3, 3] x) => (y) {{ {nodes} }}"), first=[0])
    package, x = convert(model, tmp_path), np.arange(18, dtype=np.int32).reshape(2, 3, 3) * 301
    assert faults_of(package, to_torch([x])) == []
    is_beyond_reference = "...ij->i" in nodes  # It does not sum over an ellipsis.
    expected = [(x * x).sum((0, 2))] if is_beyond_reference else ReferenceEvaluator(model).run(None, {"x": x})
    assert_same(run_module(package.load(), [x]), [np.asarray(each, np.int32) for each in expected])


@published.each_model
def test_a_published_model(path, tmp_path):
    assert faults_of(*published.converted(path, tmp_path)) == []


@pytest.mark.parametrize(
    ("graph", "too_old", "floor"),
    [
        ("(float[2] x) => (y) { y = Relu (x) }", "2.4.1", None),
        ("(float[1, 2, 3, 4] x) => (y) { y = Attention (x, x, x) }", "2.4.1", "2.5"),
        ("(float[4] x) => (y) { y = RMSNormalization (x, x) }", "2.5.0", None),
        ("(float16[4] x) => (y) { y = RMSNormalization (x, x) }", "2.5.1", "2.6"),
        ("(float[4] x) => (y) { y = Cast <to = 24> (x) }", "2.6.0", "2.7"),
    ],
)
def test_a_package_that_needs_a_later_pytorch_says_so(graph, too_old, floor, tmp_path, monkeypatch):
    model = parse(f"g {graph}", opset=24)
    assert_is_formatted(convert(model, tmp_path))
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(too_old))
    with pytest.raises(ImportError, match=f"needs PyTorch {floor} or later: in {too_old}") if floor else nullcontext():
        convert(model, tmp_path)
