"""Every real model that converts to PyTorch, with inputs that it runs on."""

import os
from pathlib import Path

import pytest
from support import convert

from nnferry.values import to_torch
from nnferry.verify.outline import read_outline
from nnferry.verify.seeding import seed_samples
from nnferry.verify.torch_side import TorchSide

_ROOT = Path(os.environ.get("NNFERRY_TEST_MODELS", "unset"))
_PATHS = [
    *sorted(_ROOT.glob("onnx/*.onnx")),
    *sorted(_ROOT.parent.glob("zoo/onnx/*/*.onnx")),
    *(path for name in ("fit_a_line", "ppocr_v2_*", "ppocr_v3_det") for path in sorted(_ROOT.glob(f"paddle/{name}"))),
    *(path for name in ("lffd*", "mtcnn*") for path in sorted(_ROOT.glob(f"mxnet/{name}"))),
]
# On a CPU without 16-bit kernels, the first would take minutes at its own size. The second runs at no other.
_SIZES = {"candy_coreml": "inputImage:1,3,48,48", "mtcnn-det2": "data:2,3,24,24"}
each_model = pytest.mark.parametrize("path", _PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")


def sizes_of(path):
    return {"inputs": [_SIZES[path.stem]]} if path.stem in _SIZES else {}


def converted(path, folder):
    """The package and its inputs."""
    sizes = sizes_of(path)
    package, outline = convert(path, folder, **sizes), read_outline(path, **sizes)
    names = [each.name for each in outline.inputs]
    side = TorchSide(Path(package.__file__).parent, names, outline.outputs, None)
    feeds = seed_samples(side, outline.inputs, outline.inputs, 0)[0].feeds
    return package, to_torch([feeds[name] for name in names])
