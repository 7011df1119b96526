"""Pretrained models, used as someone who fine-tunes them would. Each test prints what it measured."""

import pydoc_data.topics
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import transformers
import zoo
from support import ROOT, convert
from test_hugging_face import KOKORO, PIPER, download
from test_precision import MODES, run

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", SMOL])
def test_lora_example(name, tmp_path):
    command = [sys.executable, ROOT / "examples" / "finetune_lora.py", tmp_path, name]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert "At twenty past nine" in result.stdout


def test_perplexity_on_a_long_text(tmp_path):
    text = pydoc_data.topics.topics["execmodel"]
    tokens = torch.tensor([transformers.AutoTokenizer.from_pretrained(SMOL).encode(text)[:1536]])
    network = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    subject = zoo.Subject(zoo.FirstOutput(network, *zoo.TEXT, use_cache=False).eval(), zoo.TEXT)
    inputs = [tokens, torch.ones_like(tokens)]
    zoo.export(subject, tmp_path / "model.onnx", False)
    modules = subject.module, convert(tmp_path / "model.onnx", tmp_path).load()
    exact = run(subject.module, inputs, None)
    for mode in MODES:
        logits = [run(module, inputs, mode).float() for module in modules]
        errors = [float((each - exact).norm() / exact.norm()) for each in logits]
        perplexities = [float(F.cross_entropy(each[0, :-1], tokens[0, 1:]).exp()) for each in (exact, *logits)]
        print(mode, "errors: original {:.4f}, converted {:.4f};".format(*errors), "perplexities:", perplexities)
        assert errors[1] <= 1.5 * errors[0]


def test_piper_trains_with_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model = convert(download(PIPER, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), tmp_path).load().train()
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/meeting", rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(2):  # The second step fails if the first left a parameter without a gradient.
            wrapped(
                torch.arange(1, 12)[None], torch.tensor([11]), torch.tensor([0.6, 1, 0.8])
            ).square().mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert {key.partition(".")[0] for key, each in model.named_parameters() if not each.requires_grad} == {"dp"}


def test_kokoros_tables_do_not_train(tmp_path):
    model = convert(download(KOKORO, "onnx/model.onnx"), tmp_path).load()
    tables = sorted(tuple(each.shape) for each in model.buffers() if each.is_floating_point())
    assert tables == [(1, 9, 1), (20,), (20,), (22, 1, 20)]
    inputs = torch.tensor([[0, 50, 83, 54, 156, 57, 135, 4, 0]]), 0.1 * torch.randn(1, 256), torch.ones(1)
    for mode in (None, *MODES):
        assert run(model, inputs, mode).isfinite().all(), mode
