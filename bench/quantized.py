"""Quantized files beside ONNX Runtime and beside their float twins: python bench/quantized.py FOLDER

The targets are 3 times ONNX Runtime's time, and 1.3 times the float twin's lines.
"""

import logging
import sys
import timeit
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import torchvision
import transformers
from measuring import verdict
from onnxruntime import quantization as tools

import nnferry
from nnferry.packages import import_package


class Calibration(tools.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, x: torch.Tensor) -> None:
        self.samples = iter([{"x": x.numpy()}])

    def get_next(self) -> Any:
        return next(self.samples, None)


class Encoder(transformers.BertModel):
    def forward(self, x: torch.Tensor) -> Any:
        return super().forward(x)[0]


def networks() -> Iterator[tuple[str, torch.nn.Module, torch.Tensor]]:
    for name in ("resnet18", "mobilenet_v2"):
        network, images = torchvision.models.get_model(name), torch.randn(2, 3, 224, 224)
        for norm in network.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1
        network(images)  # So that its values neither die out nor grow.
        yield name, network, images[:1]
    sizes: dict[str, Any] = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    yield "minilm", Encoder(transformers.BertConfig(**sizes), add_pooling_layer=False), torch.randint(1000, (1, 128))


def quantize(form: str, source: Path, out: Path, x: torch.Tensor) -> None:
    unsigned = tools.QuantType.QUInt8
    if form == "dynamic":
        tools.quantize_dynamic(source, out, weight_type=unsigned if x.ndim == 4 else tools.QuantType.QInt8)
    elif form == "QDQ":
        tools.quantize_static(source, out, Calibration(x), per_channel=True)
    else:
        tools.quantize_static(source, out, Calibration(x), tools.QuantFormat.QOperator, activation_type=unsigned)


def lines_of(path: Path) -> int:
    nnferry.export(path, path.with_suffix(""), force=True)
    return (path.with_suffix("") / "model.py").read_text().count("\n")


def time_ratio(path: Path, x: torch.Tensor) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, module = onnxruntime.InferenceSession(path, options), import_package(path.with_suffix("")).load()
    with torch.no_grad():
        ours, theirs = (
            min(timeit.repeat(run, number=1, repeat=10))
            for run in (lambda: module(x), lambda: session.run(None, {"x": x.numpy()}))
        )
    return ours / theirs


def main() -> int:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    times, lengths = [], []
    for name, network, x in networks():
        plain = folder / f"{name}.onnx"
        torch.onnx.export(network.eval(), (x,), plain, dynamo=False, input_names=["x"])
        tools.quant_pre_process(plain, plain, skip_symbolic_shape=True)
        twin = lines_of(plain)
        for form in ("QDQ", "QOperator", "dynamic") if x.ndim == 4 else ("dynamic",):
            quantize(form, plain, path := folder / f"{name}_{form}.onnx", x)
            lengths.append((lines := lines_of(path)) / twin)
            times.append(time_ratio(path, x))
            print(f"  {name:14}{form:11}{lines:4} lines for {twin:<4} {times[-1]:5.1f}x", flush=True)
    is_short = verdict("at most 1.3 times the lines", max(lengths) <= 1.3)
    return 0 if verdict("at most 3 times the time", max(times) <= 3) and is_short else 1


if __name__ == "__main__":
    sys.exit(main())
