"""Times a 5 GB model with external data beside `cp`. Usage: large.py FOLDER

Needs 10 GB in FOLDER, and frees them again. Exits with status 1 if a target is missed.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from measuring import compare, show, verdict
from onnx import helper

ROUNDS = 3
BLOCKS, WIDTH, HIDDEN = 14, 4096, 11008
DATA_NAME = "large.onnx.data"


def write_weight(data: BinaryIO, name: str, *dims: int) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, dims=dims, data_type=onnx.TensorProto.FLOAT)
    offset = data.tell()
    length = data.write(np.random.default_rng(offset).random(dims, dtype=np.float32).data)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": DATA_NAME, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write_model(folder: Path) -> Path:
    """The feed-forward blocks of a large language model, as PyTorch exports them: every matrix is transposed."""
    nodes, weights = [], []
    with (folder / DATA_NAME).open("wb") as data:
        for i in range(BLOCKS):
            scale, up, down = f"norms.{i}.weight", f"onnx::MatMul_{2 * i}", f"onnx::MatMul_{2 * i + 1}"
            weights += [
                write_weight(data, scale, WIDTH),
                write_weight(data, up, WIDTH, HIDDEN),
                write_weight(data, down, HIDDEN, WIDTH),
            ]
            nodes += [
                helper.make_node("LayerNormalization", [f"x{i}", scale], [f"normal{i}"]),
                helper.make_node("MatMul", [f"normal{i}", up], [f"wide{i}"]),
                helper.make_node("Gelu", [f"wide{i}"], [f"active{i}"]),
                helper.make_node("MatMul", [f"active{i}", down], [f"narrow{i}"]),
                helper.make_node("Add", [f"x{i}", f"narrow{i}"], [f"x{i + 1}"]),
            ]
        data.flush()
        os.fsync(data.fileno())  # Or writing it back would slow whichever command ran first.
    shape: list[str | int] = ["batch", "sequence", WIDTH]
    first, last = (helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, shape) for i in (0, BLOCKS))
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    model = helper.make_model(graph, ir_version=9, producer_name="pytorch", opset_imports=[helper.make_opsetid("", 20)])
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return folder / "large.onnx"


def bench(folder: Path) -> bool:
    model, data, out = write_model(folder), folder / DATA_NAME, folder / "out"
    print(f"A model of {data.stat().st_size / 1e9:.2f} GB, with external data")
    commands: dict[str, list[str | Path]] = {
        "cp": ["cp", model, data, out],
        "nnferry, opset 20 to 13": ["nnferry", "convert", model, "-o", out / "moved.onnx", "--opset", "13"],
        "nnferry, to PyTorch": ["nnferry", "convert", model, "-o", out / "package"],
    }
    results = compare(commands, out, ROUNDS)
    for name, result in results.items():
        show(name, result, results["cp"])
    is_met = all(each.seconds <= 2 * results["cp"].seconds and each.megabytes <= 150 for each in results.values())
    return verdict("each at most 2 times cp, and 150 MB", is_met)


def main(parent: Path) -> None:
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        is_met = bench(Path(folder))
    sys.exit(not is_met)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
