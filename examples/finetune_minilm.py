"""Fine-tunes a pretrained ONNX sentence encoder in PyTorch. Usage: finetune_minilm.py FOLDER

Downloads Xenova/all-MiniLM-L6-v2 (90 MB, Apache-2.0) from Hugging Face.
"""

import importlib
import subprocess
import sys
from pathlib import Path

import onnxruntime
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torch import Tensor

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# Each question is to end up nearest to its own answer.
PAIRS = [
    ("Why is my build so slow?", "The compiler cache was switched off."),
    ("Where did the disk space go?", "Old log files were never rotated."),
    ("Why does the test fail only at night?", "It compares dates in two time zones."),
    ("Why can nobody log in?", "The certificate expired this morning."),
]


def tokenize(sentences: list[str]) -> dict[str, Tensor]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": torch.tensor([each.ids for each in encodings]),
        "attention_mask": torch.tensor([each.attention_mask for each in encodings]),
        "token_type_ids": torch.tensor([each.type_ids for each in encodings]),
    }


def embed(hidden: Tensor, mask: Tensor) -> Tensor:
    """The direction of the mean over each sentence's tokens."""
    return F.normalize((hidden * mask[..., None]).sum(1), dim=1)


def main(package: Path) -> None:
    source = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    subprocess.run(["nnferry", "convert", source, "-o", package, "--force"], check=True)
    sys.path.insert(0, str(package.parent))
    model = importlib.import_module(package.name).load()

    batch = tokenize([sentence for pair in PAIRS for sentence in pair])
    mask = batch["attention_mask"]
    (hidden,) = onnxruntime.InferenceSession(source).run(None, {name: ids.numpy() for name, ids in batch.items()})
    difference = (embed(model(**batch), mask) - embed(torch.from_numpy(hidden), mask)).abs().max().item()
    print(f"Largest difference from ONNX Runtime's embeddings: {difference:.1e}")

    def loss() -> Tensor:
        embeddings = embed(model(**batch), mask)
        return F.cross_entropy(20 * embeddings[0::2] @ embeddings[1::2].T, torch.arange(len(PAIRS)))

    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    before = loss()
    before.backward()
    optimizer.step()
    after = loss()
    trained = [parameter for parameter in model.parameters() if parameter.grad is not None]
    print(f"{len(trained)} of {len(list(model.parameters()))} parameters have a gradient")
    print(f"One step takes the loss from {before.item():.4f} to {after.item():.4f}")
    if not (difference < 1e-5 and after < before):
        sys.exit("error: the embeddings differ, or the loss did not fall")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
