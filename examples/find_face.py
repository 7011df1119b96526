"""Converts MediaPipe's face detector to PyTorch, finds a face in a picture, and takes a training step.

DETECTOR is face_detection_short_range.tflite. LiteRT is used only to show that it finds the same face.
"""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor, nn

SIZE = 128
GRIDS = ((16, 2), (8, 6))  # The cells along each side, and the anchors in each cell.


def drawn_face() -> Image.Image:
    picture = Image.new("RGB", (256, 256), (120, 150, 180))
    pen = ImageDraw.Draw(picture)
    pen.ellipse((40, 190, 240, 340), (50, 60, 90))
    pen.ellipse((84, 34, 196, 150), (60, 40, 30))
    pen.ellipse((90, 56, 190, 192), (224, 176, 146))
    for x in (119, 161):
        pen.line((x - 13, 98, x + 13, 98), (70, 45, 35), 4)
        pen.ellipse((x - 11, 106, x + 11, 118), (240, 235, 230))
        pen.ellipse((x - 5, 106, x + 5, 118), (45, 30, 25))
    pen.polygon((140, 120, 131, 146, 149, 146), (196, 140, 115))
    pen.ellipse((122, 158, 158, 169), (165, 80, 80))
    return picture.filter(ImageFilter.GaussianBlur(1.5))


def anchors() -> Tensor:
    """Their centres, in pixels."""
    cells = [(x, y, n) for n, count in GRIDS for y in range(n) for x in range(n) for _ in range(count)]
    return torch.tensor([((x + 0.5) * SIZE / n, (y + 0.5) * SIZE / n) for x, y, n in cells])


def best_face(offsets: Tensor, logits: Tensor) -> tuple[float, Tensor]:
    """Its score, and its left, top, right and bottom as shares of the picture."""
    best = int(logits.argmax())
    centre, half = anchors()[best] + offsets[0, best, :2], offsets[0, best, 2:4] / 2
    return float(logits[0, best, 0].sigmoid()), torch.cat([centre - half, centre + half]) / SIZE


def run_litert(path: Path, batch: Tensor) -> list[Tensor]:
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], batch.numpy())
    interpreter.invoke()
    return [torch.from_numpy(interpreter.get_tensor(each["index"])) for each in interpreter.get_output_details()]


def take_step(model: nn.Module, batch: Tensor, box: Tensor) -> tuple[float, float]:
    """Teaches the anchors near the box's centre to answer, and the others not to. Returns the loss before and after."""
    is_near = (anchors() / SIZE - (box[:2] + box[2:]) / 2).norm(dim=1) < 0.1
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)

    def loss() -> Tensor:
        return F.binary_cross_entropy_with_logits(model(batch)[1].flatten(), is_near.float())

    before = loss()
    before.backward()
    optimizer.step()
    return before.item(), loss().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, metavar="DETECTOR")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--picture", type=Path, help="a photo with a face; a drawing by default")
    arguments = parser.parse_args()

    command = ["nnferry", "convert", str(arguments.detector), "-o", str(arguments.out / "blazeface"), "--force"]
    print("$", *command, flush=True)
    subprocess.run(command, check=True)
    sys.path.insert(0, str(arguments.out))
    model = importlib.import_module("blazeface").load()

    picture = Image.open(arguments.picture).convert("RGB") if arguments.picture else drawn_face()
    batch = torch.from_numpy(np.array(picture.resize((SIZE, SIZE)), np.float32))[None] / 127.5 - 1
    with torch.no_grad():
        faces = {"PyTorch": best_face(*model(batch)), "LiteRT": best_face(*run_litert(arguments.detector, batch))}
    pixels = torch.tensor(picture.size * 2)
    for name, (score, box) in faces.items():
        print(f"{name:8} score {score:.3f}, box {(box * pixels).round().int().tolist()}")
    score, box = faces["PyTorch"]
    if score < 0.5 or not torch.allclose(box, faces["LiteRT"][1], atol=1e-3):
        sys.exit("error: the two do not find the same face")
    ImageDraw.Draw(picture).rectangle((box * pixels).tolist(), outline="red", width=2)
    picture.save(arguments.out / "face.png")
    print("one training step takes the loss from {:.4f} to {:.4f}".format(*take_step(model.train(), batch, box)))


if __name__ == "__main__":
    main()
