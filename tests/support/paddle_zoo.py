"""Whole Paddle models with Paddle's answers: real ones, and ones that Paddle exports with seeded weights.

As a script, it prepares models for the benchmark, and prints the name, format and folder of each as JSON.
"""

import functools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from paddle_judge import RELEASES, answers_in, folder_of, pack, run_jobs
from PIL import Image, ImageDraw, ImageFont
from support import floats, ints, real_models

WORKER = Path(__file__).with_name("paddle_zoo_worker.py")


def text(count, height, width):
    """Rendered words, since a trained detector answers 0 everywhere on noise."""
    pages = []
    for page in range(count):
        image = Image.new("RGB", (width, height), "white")
        for top in range(2, height - 20, 48):
            words = f"Ferry {width + page + top} crosses the river"
            ImageDraw.Draw(image).text((4, top), words, "black", ImageFont.load_default(24))
        pages.append(np.asarray(image, np.float32).transpose(2, 0, 1) / 127.5 - 1)
    return np.ascontiguousarray(pages)


@dataclass
class Model:
    """A real model, or else the Python that makes a layer. `feeds` holds two lists of inputs."""

    name: str
    format: str
    feeds: list
    shapes: dict = field(default_factory=lambda: {"x": None})
    code: str = ""
    gain: float = 1  # Of the seeded weights of a real program that comes without any.
    quantization: str = ""
    inputs: tuple = ()  # In place of the recorded shapes.
    is_quick: bool = True
    opset: int = 11  # The lowest from 11 up at which it can be written.

    def __str__(self):
        return "-".join([self.name, self.format, *self.inputs])

    @functools.cached_property
    def job(self):
        source = "" if self.code else str(real_models("paddle", self.name))
        feeds = [[pack(each) for each in feed] for feed in self.feeds]
        settings = {name: getattr(self, name) for name in ("code", "shapes", "gain", "quantization")}
        return settings | {"source": source, "feeds": feeds}

    @functools.cached_property
    def folder(self):
        return folder_of(self.job, self.format, WORKER)

    def answers(self, others=()):
        """Paddle's outputs. The process that computes them also does the `others` of its format."""
        is_there = "NNFERRY_TEST_MODELS" in os.environ
        waiting = [self, *(each for each in others if each.format == self.format and (each.code or is_there))]
        if not self.folder.exists():
            run_jobs({each.folder: each.job for each in waiting}, self.format, WORKER)
        return answers_in(self.folder)


def turned(images):
    return images[..., ::-1, ::-1].copy()


def pages(*sizes):
    return [[text(*size)] for size in sizes]


REAL = [
    Model("fit_a_line", "legacy", [[floats(3, 13)], [floats(1, 13)]]),
    Model("ppocr_v2_cls", "legacy", [[text(2, 32, 100)], [turned(text(1, 32, 100))]]),
    Model("ppocr_v2_cls", "legacy", [[text(2, 48, 192)], [turned(text(1, 64, 100))]], inputs=("x:n,3,h,w",)),
    Model("ppocr_v2_rec_en", "legacy", pages((1, 32, 320), (2, 32, 100))),
    Model("ppocr_v3_det", "legacy", pages((1, 224, 320), (2, 64, 96))),
    Model("ppocr_v4_rec", "legacy", pages((1, 48, 320), (2, 48, 96)), gain=1.6),
    Model("ppocr_v5_det_pir", "pir", pages((1, 224, 320), (2, 64, 96)), gain=1.4),
    Model("ppocr_v5_rec_pir", "pir", pages((1, 48, 320), (2, 48, 96)), gain=1.7),
    Model("slanet", "legacy", pages((1, 128, 160), (2, 64, 96)), gain=1.7),
    Model("slanet_pir", "pir", pages((1, 128, 160), (2, 64, 96)), gain=1.7),
]


def exported(name, code, shapes, feeds, **settings):
    return [Model(name, format, feeds, shapes, code, **settings) for format in RELEASES]


def classifier(name, sizes=((1, 224, 224), (2, 96, 130)), shape=(-1, 3, -1, -1), is_quick=False):
    feeds = [[floats(count, shape[1], height, width)] for count, height, width in sizes]
    return exported(name, f"models.{name}(num_classes=10)", {"x": shape}, feeds, is_quick=is_quick)


def tokens(*shape):
    return np.random.default_rng(shape).integers(0, 50, shape)


VISION = [
    *classifier("LeNet", [(1, 28, 28), (3, 28, 28)], (-1, 1, 28, 28), is_quick=True),
    *classifier("alexnet", [(1, 224, 224), (2, 224, 224)], (-1, 3, 224, 224)),
    *classifier("densenet121"),
    *classifier("googlenet", [(1, 224, 224), (2, 224, 224)], (-1, 3, 224, 224)),
    *classifier("inception_v3"),
    *classifier("mobilenet_v1"),
    *classifier("mobilenet_v2"),
    *classifier("mobilenet_v3_small", is_quick=True),
    *classifier("resnet18"),
    *classifier("resnext50_32x4d"),
    *classifier("shufflenet_v2_x0_5", [(1, 224, 224), (2, 224, 224)], (-1, 3, 224, 224)),
    *classifier("squeezenet1_1"),
    *classifier("vgg11"),
    *classifier("wide_resnet50_2"),
    *exported(
        "transformer",
        "Translator()",
        {"source": (-1, -1), "target": (-1, -1)},
        [[tokens(2, 40), tokens(2, 30)], [tokens(1, 4), tokens(1, 9)]],
    ),
]

# Small networks around operators that are hard to convert.
HARD = [
    *exported("pyramid", "Pyramid()", {"image": (-1, 3, -1, -1)}, [[floats(1, 3, 120, 90)], [floats(2, 3, 21, 47)]]),
    *exported(
        "tagger",
        "Tagger()",
        {"steps": (-1, -1, 8), "lengths": (-1,)},
        [[floats(3, 40, 8), ints(40, 7, 22)], [floats(1, 5, 8), ints(5)]],
    ),
    *exported(
        "detector",
        "Detector()",
        {"image": (-1, 3, -1, -1), "sizes": (-1, 2)},
        [[floats(n, 3, 64, 96), np.full((n, 2), 200, np.int32)] for n in (2, 1)],
    ),
    *exported(
        "two_stages",
        "TwoStages()",
        {"image": (-1, 3, -1, -1), "sizes": (-1, 2)},
        [[floats(n, 3, 64, width), np.full((n, 2), 64, np.float32)] for n, width in [(2, 64), (1, 96)]],
        opset=16,
    ),
]
SMALL_IMAGES = [[floats(4, 3, 12, 12)], [floats(1, 3, 12, 12)]]
QUANTIZED = [
    Model(method, "legacy", SMALL_IMAGES, {"x": (-1, 3, 12, 12)}, "small_network()", quantization=method)
    for method in ("ptq", "qat", "qat_linear")
]
MODELS = REAL + VISION + HARD + QUANTIZED


IS_FULL = os.environ.get("NNFERRY_FULL_SIZE") == "1"


def prepare_for_benchmark():
    groups = {
        "real": [model for model in REAL if not model.inputs and "NNFERRY_TEST_MODELS" in os.environ],
        "zoo": [
            model for model in VISION if IS_FULL or model.name in ("mobilenet_v3_small", "resnet18", "transformer")
        ],
        "hard": HARD + QUANTIZED,
    }
    chosen, listed = [model for models in groups.values() for model in models], []
    for group, models in groups.items():
        for model in models:
            for index, (inputs, outputs) in enumerate(zip(model.feeds, model.answers(chosen), strict=True)):
                np.savez(model.folder / f"inputs_{index}.npz", **dict(zip(model.shapes, inputs, strict=True)))
                np.savez(model.folder / f"outputs_{index}.npz", *outputs)
            listed.append({"name": model.name, "group": group, "format": model.format, "folder": str(model.folder)})
    print(json.dumps(listed))


if __name__ == "__main__":
    prepare_for_benchmark()
