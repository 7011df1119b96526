"""The helpers of `ops.py` that loop in Python, beside ONNX Runtime on the same file and one thread.

python bench/looping.py FOLDER [REGEX on the rows' names]
"""

import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from measuring import verdict
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import SVC

import nnferry
from nnferry.packages import import_package
from nnferry.values import to_torch

TARGET = 3
RANDOM = np.random.default_rng(0)


@dataclass
class Row:
    name: str
    model: onnx.ModelProto
    inputs: list[Any]


def floats(*shape: int, scale: float = 1) -> Any:
    return (scale * RANDOM.standard_normal(shape)).astype(np.float32)


def reals(*values: float) -> Any:
    return np.array(values, np.float32)


def codes(dtype: type, *shape: int) -> Any:
    return RANDOM.integers(0, 256, shape).astype(dtype)


def node(name: str, op: str, operands: list[Any], fed: tuple[int, ...] = (0,), outputs: int = 1, **options: Any) -> Row:
    """The operands in the slots `fed` are the model's inputs, and the rest are constants."""
    arrays = {f"in{i}": np.asarray(value) for i, value in enumerate(operands) if value is not None}
    inputs = {f"in{i}": arrays.pop(f"in{i}") for i in fed}
    names = ["" if value is None else f"in{i}" for i, value in enumerate(operands)]
    results = [f"out{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **options)],
        name,
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for k, v in inputs.items()
        ],
        [onnx.ValueInfoProto(name=each) for each in results],
        [numpy_helper.from_array(value, key) for key, value in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return Row(name, helper.make_model(graph, ir_version=10, opset_imports=opsets), list(inputs.values()))


def boxes(count: int) -> Any:
    corners = RANDOM.uniform(0, 600, (count, 2))
    return np.concatenate([corners, corners + RANDOM.uniform(20, 200, (count, 2))], 1).astype(np.float32)


def detection() -> Iterator[Row]:
    path = Path(os.environ.get("NNFERRY_TEST_MODELS", "."), "../zoo/onnx/post_yolov7_nms/30_nms_yolov7_5040.onnx")
    for name, power in (("all boxes pass", 1), ("few pass", 200)) if path.exists() else ():
        predictions = np.concatenate([boxes(5040), RANDOM.random((5040, 81)) ** power], 1).astype(np.float32)
        yield Row(f"YOLOv7's NMS, {name}", onnx.load(path), [predictions[None]])
    for classes, count, limit, least in ((1, 5000, 1000, 0.0), (80, 8400, 100, 0.25), (80, 8400, 100, 0.999)):
        scores = RANDOM.random((1, classes, count), np.float32)
        operands = [boxes(count)[None], scores, [limit], reals(0.5), reals(least)]
        yield node(f"NMS, {classes} x {count} above {least}", "NonMaxSuppression", operands, (0, 1))
    features, batch = floats(1, 256, 50, 50), np.zeros(300, np.int64)
    for ratio in (2, 0):
        options = {"output_height": 7, "output_width": 7, "spatial_scale": 1 / 16, "sampling_ratio": ratio}
        yield node(f"RoiAlign, ratio {ratio}", "RoiAlign", [features, boxes(300), batch], (0, 1, 2), 1, **options)
    regions = np.pad(boxes(300), ((0, 0), (1, 0)))
    yield node("MaxRoiPool", "MaxRoiPool", [features, regions], (0, 1), pooled_shape=[7, 7], spatial_scale=1 / 16)


def recurrence() -> Iterator[Row]:
    for batch, width in ((1, 128), (16, 256)):
        x, lengths = floats(100, batch, width), RANDOM.integers(60, 101, batch).astype(np.int32)

        def layer(name: str, op: str, more: list[Any], x: Any = x, **options: Any) -> Row:
            _, batch, width = x.shape
            rows = width * (4 if op == "LSTM" else 3)
            weights = [floats(1, rows, width, scale=0.1), floats(1, rows, width, scale=0.1), floats(1, 2 * rows)]
            fed = (0, 4) if len(more) == 1 else (0,)
            return node(f"{op}, {name}, {batch} x {width}", op, [x, *weights, *more], fed, hidden_size=width, **options)

        yield layer("lengths", "LSTM", [lengths])
        yield layer("hard sigmoid", "LSTM", [], activations=["HardSigmoid", "Tanh", "Tanh"])
        yield layer("peepholes", "LSTM", [None, None, None, floats(1, 3 * width)])
        yield layer("reset first", "GRU", [])
        yield layer("lengths", "GRU", [lengths], linear_before_reset=1)
        weights = [codes(np.int8, 1, width, 4 * width) for _ in range(2)]
        operands = [x, *weights, floats(1, 8 * width), *[None] * 4, *[reals(1e-3), np.zeros(1, np.int8)] * 2]
        name = f"DynamicQuantizeLSTM, {batch} x {width}"
        yield node(name, "DynamicQuantizeLSTM", operands, domain="com.microsoft", hidden_size=width)


def images() -> Iterator[Row]:
    x, twice = floats(1, 64, 64, 64), reals(1, 1, 2, 2)
    for name, scales, options in (
        ("linear", twice, {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}),
        ("cubic", twice, {"mode": "cubic", "cubic_coeff_a": -0.5}),
        ("nearest", reals(1, 1, 1.7, 1.7), {"nearest_mode": "round_prefer_ceil"}),
        ("antialiased", 1 / twice, {"mode": "linear", "antialias": 1}),
    ):
        yield node(f"Resize, {name}", "Resize", [x, None, scales], (0,), 1, **options)
    yield node("GridSample, nearest", "GridSample", [x, floats(1, 64, 64, 2, scale=0.5)], (0, 1), mode="nearest")
    yield node("DeformConv", "DeformConv", [x, floats(64, 64, 3, 3), floats(1, 18, 62, 62)], (0, 2))
    yield node("LRN", "LRN", [x], size=5)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [0, 0, 1, 1]}
    yield node("MaxPool, uneven pads", "MaxPool", [x], (0,), 1, **window)
    yield node("MaxPool with indices", "MaxPool", [x], (0,), 2, **window)
    yield node("MaxPool of bytes", "MaxPool", [codes(np.uint8, 1, 64, 64, 64)], (0,), 1, **window)
    yield node("AveragePool, uneven pads", "AveragePool", [x], (0,), 1, **window)
    yield node("LpPool", "LpPool", [x], (0,), 1, **window)
    yield node("Pad, wrap", "Pad", [x, [0, 0, 2, 2, 0, 0, 2, 2]], mode="wrap")
    yield node("Slice backwards", "Slice", [x, [-1], [-(2**62)], [2], [-1]])
    places = np.stack([RANDOM.permutation(64 * 64)[:2000] // 64, RANDOM.integers(0, 64, 2000)], 1)
    yield node("ScatterND", "ScatterND", [x[0], places, floats(2000, 64)], (0, 1, 2))
    yield node("ReduceProd", "ReduceProd", [1 + x / 100, [2, 3]])


def integers() -> Iterator[Row]:
    yield node("MatMulInteger", "MatMulInteger", [codes(np.uint8, 128, 768), codes(np.uint8, 768, 768), np.uint8(3)])
    yield node("ConvInteger", "ConvInteger", [codes(np.uint8, 1, 64, 56, 56), codes(np.uint8, 64, 64, 3, 3)])
    yield node("MatMul of int64", "MatMul", [codes(np.int64, 128, 128), codes(np.int64, 128, 128)])


def classical() -> Iterator[Row]:
    x = floats(1000, 20)
    labels = (x[:, :5] + floats(1000, 5)).argmax(1)
    for name, model in (("Random forest", RandomForestClassifier(random_state=0)), ("SVM", SVC(probability=True))):
        yield Row(name, to_onnx(model.fit(x, labels), x, options={"zipmap": False}), [x])
    texts = np.array([" ".join(f"w{n}" for n in RANDOM.zipf(1.5, 50) % 500) for _ in range(200)], object)
    yield Row(
        "TF-IDF",
        to_onnx(TfidfVectorizer(ngram_range=(1, 2), lowercase=False).fit(texts), texts[:, None].astype(str)),
        [texts[:, None]],
    )


def median_times(*runs: Callable[[], Any]) -> list[float]:
    """They take turns, so that all meet the same machine."""
    times: list[list[float]] = [[] for _ in runs]
    while len(times[0]) < 7 or sum(map(sum, times)) < 0.5:
        for run, taken in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[2:]) for taken in times]


def measure(row: Row, folder: Path) -> float:
    onnx.save(row.model, folder / "model.onnx")
    package = folder / re.sub(r"\W+", "_", row.name)
    nnferry.export(folder / "model.onnx", package, force=True)
    module, tensors = import_package(package).load(), to_torch(row.inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    feeds = {each.name: value for each, value in zip(session.get_inputs(), row.inputs, strict=True)}
    with torch.no_grad():
        ours, theirs = median_times(lambda: module(*tensors), lambda: session.run(None, feeds))
    print(f"  {row.name:40}{1e3 * ours:9.2f} ms {1e3 * theirs:9.2f} ms {ours / theirs:7.1f}x", flush=True)
    return ours / theirs


def main() -> int:
    folder, pattern = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else ""
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    print(f"  {'':40}{'nnferry':>12}{'ONNX Runtime':>13}")
    rows = (row for family in (detection, recurrence, images, integers, classical) for row in family())
    ratios = [measure(row, folder) for row in rows if re.search(pattern, row.name)]
    return not verdict(f"each within {TARGET} times ONNX Runtime", max(ratios) <= TARGET)


if __name__ == "__main__":
    sys.exit(main())
