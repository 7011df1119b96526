"""Converts a small ONNX model to PyTorch, and runs the result beside ONNX Runtime. Usage: demo.py FOLDER"""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
classifier (float[batch, 3, height, width] image) => (float[batch, 10] probabilities) {
    stem = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, "stem.weight", "stem.bias")
    features = Relu (stem)
    block = Conv <pads = [1, 1, 1, 1]> (features, "block.weight", "block.bias")
    joined = Add (block, features)
    active = HardSwish (joined)
    pooled = GlobalAveragePool (active)
    flat = Flatten (pooled)
    product = MatMul (flat, "head.weight")
    logits = Add (product, "head.bias")
    probabilities = Softmax (logits)
}
"""
WEIGHTS = {
    "stem.weight": (16, 3, 3, 3),
    "stem.bias": (16,),
    "block.weight": (16, 16, 3, 3),
    "block.bias": (16,),
    "head.weight": (16, 10),
    "head.bias": (10,),
}


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(GRAPH)
    for name, shape in WEIGHTS.items():
        weight = 0.2 * random.standard_normal(shape, dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    folder.mkdir(parents=True, exist_ok=True)
    source, package = folder / "classifier.onnx", folder / "classifier"
    onnx.save(model, source)

    command = ["nnferry", "convert", str(source), "-o", str(package), "--force"]
    print("$", *command, flush=True)
    subprocess.run(command, check=True)
    code = (package / "model.py").read_text()
    print("\n" + code[code.index("class ") : code.index("\n\ndef load")])

    sys.path.insert(0, str(folder))
    module = importlib.import_module(package.name).load()
    image = random.standard_normal((4, 3, 40, 56), dtype=np.float32)
    (expected,) = onnxruntime.InferenceSession(str(source)).run(None, {"image": image})
    difference = np.abs(module(torch.from_numpy(image)).detach().numpy() - expected).max()
    print(f"Largest difference from ONNX Runtime: {difference:.1e}")
    print(f"The code is in {package / 'model.py'}")
    if not difference < 1e-5:
        sys.exit("error: that is more than rounding")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
