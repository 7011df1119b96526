"""Well-known architectures with seeded weights, exported by either of PyTorch's exporters.

They are narrow and shallow unless `full` is set.
"""

import warnings
from dataclasses import dataclass

import torch
import torchvision
import transformers
from torch import nn


class FirstOutput(nn.Module):
    """Gives a Hugging Face model positional inputs and one tensor as its result."""

    def __init__(self, model, *names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, first, second=None):
        return self.model(**dict(zip(self.names, (first, second), strict=False)), **self.options)[0]


class Tagger(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Embedding(100, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(2 * width, 7)

    def forward(self, tokens):
        return self.head(self.lstm(self.embed(tokens))[0])


@dataclass
class Subject:
    module: nn.Module
    names: tuple
    image_size: int = 0

    def inputs(self, batch, length, seed=0):
        generator = torch.Generator().manual_seed(seed)
        if self.image_size:
            return (torch.randn(batch, 3, self.image_size, self.image_size, generator=generator),)
        tokens = torch.randint(1, 100, (batch, length), generator=generator)
        mask = torch.ones_like(tokens)
        mask[-1, length - 2 :] = 0
        return (tokens, mask)[: len(self.names)]


NARROW = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TEXT = ("input_ids", "attention_mask")


def resnet50(full):
    blocks = torchvision.models.resnet.Bottleneck
    model = (
        torchvision.models.resnet50()
        if full
        else torchvision.models.ResNet(blocks, [2, 1, 1, 1], 10, width_per_group=8)
    )
    return Subject(model, ("image",), 224 if full else 64)


def mobilenet_v3(full):
    model = torchvision.models.mobilenet_v3_large() if full else torchvision.models.mobilenet_v3_small(width_mult=0.5)
    return Subject(model, ("image",), 224 if full else 64)


def vit(full):
    config = transformers.ViTConfig(**({} if full else {**NARROW, "image_size": 32, "patch_size": 8}))
    model = FirstOutput(transformers.ViTForImageClassification(config), "pixel_values")
    return Subject(model, ("image",), config.image_size)


def swin(full):
    narrow = {"image_size": 64, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
    config = transformers.SwinConfig(**({} if full else narrow), attn_implementation="eager")
    model = FirstOutput(transformers.SwinForImageClassification(config), "pixel_values")
    return Subject(model, ("image",), config.image_size)


def bert(full):
    config = transformers.BertConfig(**({} if full else {**NARROW, "vocab_size": 100}))
    return Subject(FirstOutput(transformers.BertModel(config, add_pooling_layer=False), *TEXT), TEXT)


def gpt2(full):
    narrow = {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(**({} if full else narrow))
    return Subject(FirstOutput(transformers.GPT2LMHeadModel(config), *TEXT, use_cache=False), TEXT)


def llama(full):
    wide = {"hidden_size": 576, "num_hidden_layers": 30, "num_attention_heads": 9, "intermediate_size": 1536}
    sizes = {**wide, "num_key_value_heads": 3} if full else {**NARROW, "num_key_value_heads": 2, "vocab_size": 100}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    return Subject(FirstOutput(model, *TEXT, use_cache=False), TEXT)


def lstm(full):
    return Subject(Tagger(256 if full else 16), ("tokens",))


SUBJECTS = {make.__name__: make for make in (resnet50, mobilenet_v3, vit, swin, bert, gpt2, llama, lstm)}


def exported_parameters(module):
    """The shapes by name, tied ones included. The exporters fold BatchNorms and Swin's bias tables away."""
    folded = {name for name, layer in module.named_modules() if isinstance(layer, nn.BatchNorm2d)}
    return {
        name: parameter.shape
        for name, parameter in module.named_parameters(remove_duplicate=False)
        if name.rpartition(".")[0] not in folded and not name.endswith("bias_table")
    }


def build(name, full=False):
    torch.manual_seed(0)
    subject = SUBJECTS[name](full)
    with torch.no_grad():
        # The exporters merge identical tensors, such as fresh norms' weights.
        for parameter in subject.module.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.02)
        # Real running statistics keep the signal from dying out in a deep network.
        norms = [layer for layer in subject.module.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = None
        if norms:
            subject.module.train()(*subject.inputs(8, 0))
    subject.module.eval()
    return subject


def export(subject, path, dynamo, **options):
    axes = {0: "batch"} if subject.image_size else {0: "batch", 1: "sequence"}
    if dynamo:
        free = {"dynamic_shapes": tuple(axes for _ in subject.names), "external_data": False, "verbose": False}
    else:
        free = {"dynamic_axes": dict.fromkeys(subject.names, axes)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            subject.module,
            subject.inputs(2, 9),
            path,
            input_names=list(subject.names),
            dynamo=dynamo,
            **free,
            **options,
        )
