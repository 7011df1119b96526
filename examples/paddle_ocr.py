"""Reads a rendered page with PaddleOCR's detector and recogniser, converted to PyTorch. Paddle is not needed.

DETECTOR and RECOGNISER are the folders of two inference models, such as ch_PP-OCRv3_det_infer and
en_number_mobile_v2.0_rec_infer.
"""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn

LINES = ["The night ferry leaves at 2145", "Bring your own weights", "Converted without Paddle"]
ENGLISH = [chr(code) for code in (*range(48, 127), *range(33, 48), 32)]  # PaddleOCR's en_dict.txt
Box = tuple[int, int, int, int]


def convert(source: Path, package: Path) -> nn.Module:
    command = ["nnferry", "convert", str(source), "-o", str(package), "--force"]
    print("$", *command, flush=True)
    subprocess.run(command, check=True)
    importlib.invalidate_caches()
    module: nn.Module = importlib.import_module(package.name).load()
    return module


def render() -> Image.Image:
    """The detector takes sizes that are multiples of 32."""
    page = Image.new("RGB", (640, 256), "white")
    for index, line in enumerate(LINES):
        ImageDraw.Draw(page).text((30 + 40 * index, 25 + 80 * index), line, "black", ImageFont.load_default(36))
    return page


def to_batch(image: Image.Image) -> Tensor:
    """From 0 to 1, with blue first."""
    return torch.from_numpy(np.array(image)).flip(2).permute(2, 0, 1)[None] / 255


def find_lines(detector: nn.Module, page: Image.Image) -> list[Box]:
    """A box for each band of rows with text in it. The detector marks only the core of a line, so the box is grown."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    is_text = detector((to_batch(page) - mean) / deviation)[0, 0] > 0.3
    edges = nn.functional.pad(is_text.any(1).int(), (1, 1)).diff().nonzero().view(-1, 2)
    boxes = []
    for top, bottom in edges.tolist():
        columns = is_text[top:bottom].any(0).nonzero()
        left, right = int(columns.min()), int(columns.max()) + 1
        margin = round(0.75 * (right - left) * (bottom - top) / (right - left + bottom - top))
        boxes.append((left - margin, top - margin, right + margin, bottom + margin))
    return boxes


def read_line(recogniser: nn.Module, line: Image.Image, height: int, letters: list[str]) -> str:
    """The best class of each column, without repeats and blanks."""
    scores = recogniser(to_batch(line.resize((line.width * height // line.height, height))) * 2 - 1)[0]
    classes = ["", *letters, " "]
    return "".join(classes[index] for index in scores.argmax(1).unique_consecutive()).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("detector", "recogniser", "out"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("--dictionary", type=Path, help="the recogniser's letters, one on a line; English by default")
    parser.add_argument("--height", type=int, default=32, help="of the recogniser's input: 48 from PP-OCRv3 on")
    arguments = parser.parse_args()
    letters = arguments.dictionary.read_text("utf-8").splitlines() if arguments.dictionary else ENGLISH

    sys.path.insert(0, str(arguments.out))
    detector = convert(arguments.detector, arguments.out / "detector")
    recogniser = convert(arguments.recogniser, arguments.out / "recogniser")
    page = render()
    page.save(arguments.out / "page.png")
    with torch.no_grad():
        lines = [read_line(recogniser, page.crop(box), arguments.height, letters) for box in find_lines(detector, page)]
    print(f"\n{arguments.out / 'page.png'} says:", *lines, sep="\n  ")
    if lines != LINES:
        sys.exit("error: that is not what was written")


if __name__ == "__main__":
    main()
