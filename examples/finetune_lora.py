"""Teaches an ONNX language model one answer, with LoRA under bfloat16 autocast. Usage: finetune_lora.py FOLDER [MODEL]

Downloads distilbert/distilgpt2 (350 MB, Apache-2.0) from Hugging Face, or the GPT-2 or Llama that MODEL names. Then it
exports that to ONNX, converts it, trains it, saves it, loads it, and compiles it with Inductor.
"""

import importlib
import subprocess
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

QUESTION = "Q: When does the last ferry to Marrow Island leave?\nA:"
ANSWER = " At twenty past nine, from the north pier."


class Logits(nn.Module):
    """The original, with one input and one output for the exporter."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, input_ids: Tensor) -> Any:
        return self.network(input_ids, use_cache=False).logits


def train(model: nn.Module, tokens: Tensor, answer_start: int) -> Any:
    """The model with its adapters merged in."""
    names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    targets = sorted(names & {"c_attn", "c_fc", "q_proj", "v_proj", "up_proj"})
    config = peft.LoraConfig(r=8, lora_alpha=32, target_modules=targets, fan_in_fan_out="c_attn" in names)
    adapted = peft.get_peft_model(model, config)
    adapted.print_trainable_parameters()
    optimizer = torch.optim.AdamW([each for each in adapted.parameters() if each.requires_grad], lr=1e-3)
    for step in range(20):
        with torch.autocast("cpu", torch.bfloat16):
            logits = adapted(tokens)
        loss = F.cross_entropy(logits[0, answer_start - 1 : -1].float(), tokens[0, answer_start:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 5 == 0 or step == 19:
            print(f"step {step}: loss {loss.item():.3f}")
    return adapted.merge_and_unload()


def main(folder: Path, name: str) -> None:
    torch.manual_seed(0)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    prompt, tokens = (torch.tensor([tokenizer.encode(text)]) for text in (QUESTION, QUESTION + ANSWER))
    folder.mkdir(parents=True, exist_ok=True)
    source, free = folder / "model.onnx", ({1: torch.export.Dim("sequence", max=1024)},)
    torch.onnx.export(Logits(name).eval(), (tokens,), source, dynamic_shapes=free, verbose=False)

    subprocess.run(["nnferry", "convert", source, "-o", folder / "language_model", "--force"], check=True)
    sys.path.insert(0, str(folder))
    package = importlib.import_module("language_model")
    package.save(train(package.load(), tokens, prompt.shape[1]), folder / "tuned.safetensors")

    model = torch.compile(package.load(weights=folder / "tuned.safetensors"), fullgraph=True, dynamic=True)
    with torch.no_grad():
        while prompt.shape[1] < tokens.shape[1]:
            prompt = torch.cat([prompt, model(prompt)[:, -1:].argmax(-1)], 1)
    print(tokenizer.decode(prompt[0]))
    if not torch.equal(prompt, tokens):
        sys.exit("error: the model did not learn its answer")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "distilbert/distilgpt2")
