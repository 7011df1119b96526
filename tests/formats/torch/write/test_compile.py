"""Converted networks go through PyTorch's compiler, exporters and training tools as the originals do.

NNFERRY_FULL_SIZE=1 tests every architecture from both exporters, at the same small sizes.
"""

import os
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import zoo
from support import assert_same, convert, run_onnxruntime, source_of

from nnferry.values import to_numpy

IS_FULL = os.environ.get("NNFERRY_FULL_SIZE") == "1"
NAMES = [name for name in zoo.SUBJECTS if name != "lstm"]  # PyTorch does not compile its own nn.LSTM.
EXPORTS = (
    [(name, dynamo) for name in NAMES for dynamo in (False, True)] if IS_FULL else [("llama", False), ("vit", False)]
)
SIZES = [(2, 6), (5, 11)]

TRAIN_TOGETHER = """
import sys, torch
from nnferry.packages import import_package
from torch import distributed

folder, package, rank = sys.argv[1], import_package(sys.argv[2]), int(sys.argv[3])
distributed.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
module = torch.nn.parallel.DistributedDataParallel(package.load().train())
for _ in range(2):  # The second step fails if the first left a parameter without a gradient.
    module.zero_grad()
    module(*torch.load(f"{folder}/inputs{rank}.pt")).sin().mean().backward()
torch.save([parameter.grad for parameter in module.parameters()], f"{folder}/gradients{rank}.pt")
distributed.destroy_process_group()
"""


@dataclass
class Converted:
    subject: zoo.Subject
    package: object
    folder: Path

    def assert_same_as_original(self, function):
        for sizes in SIZES:
            inputs = self.subject.inputs(*sizes)
            with torch.no_grad():
                assert_same(to_numpy(function(*inputs)), to_numpy(self.subject.module(*inputs)), 1e-4)

    def export(self):
        free = dict.fromkeys([0] if self.subject.image_size else [0, 1], torch.export.Dim.DYNAMIC)
        inputs = self.subject.inputs(3, 7)
        return torch.export.export(self.package.load(), inputs, dynamic_shapes=[free] * len(inputs))


def check_has_idioms(each):
    source = source_of(each.package)
    if isinstance(each.subject.module, zoo.FirstOutput):
        assert "F.scaled_dot_product_attention(" in source
    for spelled_out in ("softmax(", "erf(", "isnan(", "sqrt(", "torch.sigmoid("):
        assert spelled_out not in source


def check_compiles_once(each):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    each.assert_same_as_original(torch.compile(each.package.load(), fullgraph=True, dynamic=True, backend=backend))
    assert len(graphs) == 1


def check_exports(each):
    program = each.export()
    each.assert_same_as_original(program.module())
    exporters = [True] if IS_FULL else []
    if "RMSNorm(" not in source_of(each.package):  # The TorchScript exporter has no form for it.
        exporters.append(False)
    for dynamo in exporters:
        path = each.folder / f"again_{dynamo}.onnx"
        if dynamo:
            torch.onnx.export(program, f=path, verbose=False)
        else:
            zoo.export(zoo.Subject(each.package.load(), each.subject.names, each.subject.image_size), path, dynamo)
        each.assert_same_as_original(lambda *x, path=path: torch.from_numpy(run_onnxruntime(path, to_numpy(x))[0]))


def check_trains_under_autocast(each):
    module, inputs = each.package.load().train(), each.subject.inputs(2, 6)
    expected = module(*inputs).detach()
    with torch.autocast("cpu", torch.bfloat16):
        output = module(*inputs).float()
    assert 0 < (output - expected).norm() < 0.5 * expected.norm()
    output.square().mean().backward()
    torch.optim.SGD(module.parameters(), lr=1e-4).step()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())
    assert not torch.equal(module(*inputs), expected)


def check_trains_in_two_processes(each):
    module = each.package.load().train()
    for rank in range(2):
        inputs = each.subject.inputs(2, 6, seed=rank)
        torch.save(inputs, each.folder / f"inputs{rank}.pt")
        (module(*inputs).sin().mean() / 2).backward()
    command = [sys.executable, "-c", TRAIN_TOGETHER, each.folder, Path(each.package.__file__).parent]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    expected = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
    for rank in range(2):
        gradients = torch.cat([each.flatten() for each in torch.load(each.folder / f"gradients{rank}.pt")])
        assert_same(gradients.numpy(), expected.numpy(), 1e-4)


class DeviceWatch(torch.overrides.TorchFunctionMode):
    """Notes the calls that make a tensor on the host, or of the host's data."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if function in (torch.tensor, torch.as_tensor) or (isinstance(result, torch.Tensor) and not result.is_meta):
            self.calls.append(function)
        return result


def check_never_waits_for_the_device(each):
    """A meta tensor has no data, so whatever would read one back fails."""
    module, inputs = each.package.load().to("meta"), [x.to("meta") for x in each.subject.inputs(2, 6)]
    with DeviceWatch() as watch:
        assert module(*inputs).is_meta
    assert watch.calls == []


@pytest.mark.parametrize(("name", "dynamo"), EXPORTS)
def test_architecture(name, dynamo, tmp_path):
    subject, path = zoo.build(name), tmp_path / "model.onnx"
    zoo.export(subject, path, dynamo)
    each = Converted(subject, convert(path, tmp_path), tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_has_idioms(each)
        check_never_waits_for_the_device(each)
        check_compiles_once(each)
        check_exports(each)
        check_trains_under_autocast(each)
    if IS_FULL or name == "llama":
        check_trains_in_two_processes(each)
