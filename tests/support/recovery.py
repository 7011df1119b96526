"""Holds the modules that are recovered from a nameless file against those that its network was written with.

A module is known by the set of matrices and kernels under it.
"""

import ast
import re
from collections import Counter
from dataclasses import dataclass

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D


def _fingerprint(weight):
    """The same for a transposed copy, and after a BatchNorm's positive scale is folded in."""
    return weight.numel(), int((weight > 0).sum()), tuple(sorted((weight.shape[0], weight.numel() // weight.shape[0])))


def mark_weights(network):
    """Gives each matrix and kernel another number of positive elements, and each other weight its own values."""
    generator, taken = torch.Generator().manual_seed(0), set()
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.dim() < 2:
                parameter.abs_().add_(0.02 * torch.rand(parameter.shape, generator=generator))
                continue
            parameter.copy_(torch.randn(parameter.shape, generator=generator) / parameter[0].numel() ** 0.5)
            elements = parameter.view(-1)
            for index in range(len(elements)):
                if _fingerprint(parameter) not in taken:
                    break
                elements[index] = elements[index].abs()
            taken.add(_fingerprint(parameter))


def _kernels(module):
    layers = (each for each in module.modules() if isinstance(each, (nn.Linear, nn.modules.conv._ConvNd, Conv1D)))
    packed = (each for name, each in module.named_parameters() if name.endswith("in_proj_weight"))
    return frozenset(_fingerprint(weight) for weight in (*(layer.weight for layer in layers), *packed))


@dataclass
class Score:
    blocks: int
    found: int
    classes: int
    true: int


def score(original, converted):
    """A repeated block has a class that comes more than once, and two kernels or more. So has a class that counts."""
    known = _kernels(converted)
    theirs = [(type(each), _kernels(each) & known) for each in original.modules() if each is not original]
    counts = Counter(kind for kind, _ in theirs)
    blocks = {
        kernels
        for kind, kernels in theirs
        if len(kernels) > 1 and counts[kind] > 1 and not kind.__module__.startswith("torch.nn")
    }
    ours = [(type(each), _kernels(each)) for each in converted.modules() if each is not converted]
    classes = [kernels for kind, kernels in ours if len(kernels) > 1 and kind.__module__.endswith(".model")]
    true = {kernels for _, kernels in theirs}
    return Score(
        len(blocks), len(blocks & {kernels for _, kernels in ours}), len(classes), sum(each in true for each in classes)
    )


def below_floor(source, nodes):
    """The ways in which a `model.py` is harder to read than any may be."""
    tree = ast.parse(source)
    classes = [each for each in tree.body if isinstance(each, ast.ClassDef)]
    functions = [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)]
    plain = [each for each in classes if "Sequential" not in " ".join(map(ast.unparse, each.bases))]
    counts = {
        "statements": (max(sum(isinstance(each, ast.stmt) for each in ast.walk(f)) - 1 for f in functions), 60),
        "classes without forward": (sum("def forward" not in ast.unparse(each) for each in plain), 2),
        "numbered blocks": (sum(bool(re.fullmatch(r"Block_?\d+", each.name)) for each in classes), 1),
        "numbered attributes": (len(set(re.findall(r"self\.(\w*[^\W\d][1-9]\d+)\b", source))), 5),
        "lines": (source.count("\n"), min(80 + 1.5 * nodes, 800)),
    }
    return [f"{count} {what}" for what, (count, most) in counts.items() if count > most]
