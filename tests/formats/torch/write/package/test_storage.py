"""`load` and `save`: what a user does with a package's weights."""

import copy
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
import zoo
from safetensors.torch import load_file, save_file, save_model
from support import convert, floats, parse, with_weights
from torch import nn

from nnferry.packages import import_package

TOKENS = torch.tensor([1, 5, 8])


def weights_of(package):
    return Path(package.__file__).with_name("weights.safetensors")


@pytest.fixture
def package(tmp_path):
    """With a tied weight, a table and a running statistic."""
    model = parse("""g (int64[n] ids) => (y) {
        e = Gather (table, ids)  b = BatchNormalization (e, scale, shift, mean, variance)  s = Mul (b, strides)
        t = Transpose (table)  y = MatMul (s, t) }""")
    vectors = {name: abs(floats(4, seed=i)) for i, name in enumerate(("scale", "shift", "mean", "variance"))}
    return convert(with_weights(model, table=floats(9, 4), strides=np.float32([8, 8, 16, 32]), **vectors), tmp_path)


def trained(package):
    model = package.load().train()
    model(TOKENS).square().mean().backward()
    torch.optim.AdamW(model.parameters(), lr=0.1).step()
    return model.eval()


def test_a_loaded_model_owns_its_memory(package):
    model, path = package.load(), weights_of(package)
    before = model(TOKENS)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert torch.equal(model(TOKENS), before)
    torch.save(model.state_dict(), path)
    assert torch.equal(package.load()(TOKENS), before)


MEASURE = """
import sys, torch
from nnferry.packages import import_package
def peak():
    return int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]) * 1024
package = import_package(sys.argv[1])
with torch.device("meta"):
    package.Model()
before = peak()
model = package.load(dtype=getattr(torch, sys.argv[2]))
print((peak() - before) / sum(each.nbytes for each in model.parameters()))
"""


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_loading_peaks_near_one_copy(dtype, tmp_path):
    steps = " ".join(f"v{i + 1} = MatMul (v{i}, w{i})" for i in range(40))
    model = parse(f"g (float[n, 1024] v0) => (v40) {{ {steps} }}")
    package = convert(with_weights(model, **{f"w{i}": floats(1024, 1024, seed=i) for i in range(40)}), tmp_path)
    command = [sys.executable, "-c", MEASURE, weights_of(package).parent, dtype]
    assert 0.9 < float(subprocess.run(command, capture_output=True, check=True).stdout) < 1.3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", [None, "tuned.safetensors"])
def test_load_reads_what_save_wrote(package, name, dtype, tmp_path):
    model, path = trained(package).to(dtype), name and tmp_path / name
    folder = sorted(os.listdir(weights_of(package).parent))
    package.save(model, path)
    again = package.load(weights=path)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(again(TOKENS), model(TOKENS))
    assert again.embedding.weight is again.linear.weight
    assert sorted(os.listdir(weights_of(package).parent)) == folder
    assert torch.equal(package.load()(TOKENS), model(TOKENS)) == (name is None)


def test_saved_files_have_the_packages_format_and_mode(package):
    def described():
        with safetensors.safe_open(weights_of(package), "pt") as file:
            return file.metadata(), sorted(file.keys()), weights_of(package).stat().st_mode

    before = described()
    package.save(package.load())
    assert described() == before
    assert before[0]["nnferry_format"] == "2"


def test_a_failed_save_leaves_the_old_file(package, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError("No space left on device")

    folder = weights_of(package).parent
    before = {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(package.storage, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        package.save(trained(package))
    assert {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("wrap", [torch.compile, nn.DataParallel])
def test_a_wrapped_model_is_saved_by_its_own_keys(package, wrap):
    model = trained(package)
    package.save(wrap(model))
    assert torch.equal(package.load()(TOKENS), model(TOKENS))


def test_the_packages_weights_are_not_replaced_by_what_load_cannot_read(package, tmp_path):
    model, before = package.load(), weights_of(package).read_bytes()
    model.linear = nn.Linear(4, 2)
    with pytest.raises(ValueError, match="linear.bias, linear.weight"):
        package.save(model)
    assert weights_of(package).read_bytes() == before
    package.save(model, tmp_path / "other.safetensors")
    assert torch.equal(load_file(tmp_path / "other.safetensors")["linear.bias"], model.linear.bias)


def test_an_edited_package_saves_and_loads(package):
    model, folder = package.load(), weights_of(package).parent
    code = (folder / "model.py").read_text()
    added = "        self.head = nn.Linear(9, 2)\n        self.tie_weights()\n"
    (folder / "model.py").write_text(code.replace("        self.tie_weights()\n", added))
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    edited = import_package(folder)
    with pytest.raises(ValueError, match="lacks head.weight, head.bias"):
        edited.load()
    bigger = edited.Model().eval()
    bigger.load_state_dict(model.state_dict(), strict=False)
    edited.save(bigger)
    assert torch.equal(edited.load().head.weight, bigger.head.weight)
    assert torch.equal(edited.load()(TOKENS), model(TOKENS))


def test_a_renamed_constant_is_not_left_zero(package):
    folder = weights_of(package).parent
    (folder / "model.py").write_text((folder / "model.py").read_text().replace("strides", "steps"))
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    with pytest.raises(KeyError, match="no strides"):
        import_package(folder).load()


@pytest.mark.parametrize("dropped", [None, "embedding.weight", "linear.weight"])
@pytest.mark.parametrize("form", ["dict", "torch", "safetensors"])
def test_a_checkpoint_may_have_either_key_of_a_tied_pair(package, form, dropped, tmp_path):
    model, path = trained(package), tmp_path / "checkpoint"
    state = {key: value.clone() for key, value in model.state_dict().items() if key != dropped}
    (torch.save if form == "torch" else save_file)(state, path)
    again = package.load(weights=state if form == "dict" else str(path))
    for tensor in state.values():
        tensor.zero_()
    assert torch.equal(again(TOKENS), model(TOKENS))
    assert again.embedding.weight is again.linear.weight


def test_load_reads_what_the_library_saves(package):
    model = trained(package)
    save_model(model, weights_of(package))
    assert torch.equal(package.load()(TOKENS), model(TOKENS))


def test_weights_that_were_untied_stay_apart(package):
    model = package.load()
    model.linear.weight = nn.Parameter(2 * model.linear.weight.detach())
    package.save(model)
    assert torch.equal(package.load()(TOKENS), model(TOKENS))


def test_the_type_is_the_models_or_the_one_given(package):
    halves = package.load().bfloat16()
    assert {each.dtype for each in package.load(weights=halves.state_dict()).parameters()} == {torch.float32}
    model = package.load(dtype=torch.bfloat16)
    torch.testing.assert_close(dict(model.named_buffers()), dict(halves.named_buffers()), rtol=0, atol=0)
    torch.testing.assert_close(model.state_dict(), halves.state_dict(), rtol=0, atol=0)
    assert model.strides.dtype == torch.float32


def test_a_checkpoint_that_does_not_fit_is_named(package, tmp_path):
    state = package.load().state_dict()
    with pytest.raises(ValueError, match="has adapter.weight, which the model lacks"):
        package.load(weights=state | {"adapter.weight": torch.rand(3)})
    with pytest.raises(RuntimeError, match="size mismatch for norm.bias"):
        package.load(weights=state | {"norm.bias": torch.rand(5)})
    torch.save({"model": state, "epoch": 3}, tmp_path / "run.pt")
    with pytest.raises(ValueError, match="no state dict: it holds model, epoch"):
        package.load(weights=tmp_path / "run.pt")
    weights_of(package).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match="Git LFS pointer"):
        package.load()
    package.load(weights=state | {"position_ids": torch.arange(9), "mask": torch.ones(1, 1, 4, 4).tril()})
    package.load(weights=state | {"shared.weight": state["embedding.weight"]})


def test_constants_come_with_the_class(package):
    model, fresh = package.load(), package.Model().eval()
    assert "strides" not in model.state_dict()
    fresh.load_state_dict(model.state_dict())
    for each in (fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        each.load_state_dict(model.state_dict() | {"strides": model.strides})
        assert torch.equal(each(TOKENS), model(TOKENS))


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.arange(40.0)[:, None] * 0.6 ** torch.arange(8)
        self.register_buffer("table", torch.cat([angles.sin(), angles.cos()], 1))
        self.embed = nn.Embedding(100, 16)
        self.plain, self.unbiased = nn.LayerNorm(16, elementwise_affine=False), nn.LayerNorm(16, bias=False)
        self.instance = nn.InstanceNorm1d(16)
        nn.init.normal_(self.unbiased.weight)

    def forward(self, tokens):
        x = self.plain(self.embed(tokens)) + self.table[: tokens.shape[1]]
        return self.instance(self.unbiased(x).transpose(1, 2))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "positions"])
def test_the_originals_checkpoint_loads_strictly(name, dynamo, tmp_path):
    subject = zoo.Subject(Positions().eval(), ("tokens",)) if name == "positions" else zoo.build(name)
    zoo.export(subject, tmp_path / "model.onnx", dynamo)
    package, inputs = convert(tmp_path / "model.onnx", tmp_path), subject.inputs(2, 7)
    state = subject.module.state_dict()
    for tensor in state.values():
        tensor.mul_(1.25)
    fresh = package.Model().eval()
    fresh.load_state_dict(state, strict=True)
    for model in (fresh, package.load(weights=state)):
        torch.testing.assert_close(model(*inputs), subject.module(*inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("bias", [False, True])
def test_folded_batch_norms_are_named(bias, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 4, 3, bias=bias), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 1)).eval()
    zoo.export(zoo.Subject(module, ("image",), 8), tmp_path / "model.onnx", False)
    with pytest.raises(ValueError, match=r"BatchNorms that this model lacks: 1\. The exporter folded"):
        convert(tmp_path / "model.onnx", tmp_path).load(weights=module.state_dict())
