"""Small networks, quantized by ONNX Runtime's own tools in each form that those write."""

import logging
import warnings

import numpy as np
import onnx
import torch
from onnxruntime import quantization as tools
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer
from support import floats
from torch import nn

logging.getLogger("onnxruntime.quantization.matmul_nbits_quantizer").setLevel(logging.ERROR)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x):
        return torch.relu(x + self.conv2(torch.relu(self.conv1(x))))


class Classifier(nn.Module):
    """Its ReLU6 saturates on the calibration data."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU6(), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Residual(8), Residual(8))
        self.neck = nn.Sequential(nn.Conv2d(8, 16, 1), nn.SiLU())
        self.head = nn.Linear(16, 5)
        self.stem[0].weight.data *= 8

    def forward(self, x):
        return self.head(nn.functional.adaptive_avg_pool2d(self.neck(self.blocks(self.stem(x))), 1).flatten(1))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 64), nn.LayerNorm(64)
        self.mlp = nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 64))
        self.lstm = nn.LSTM(64, 8, batch_first=True, bidirectional=True)

    def forward(self, x):
        x = self.embed(x)
        return self.lstm(self.norm(x + self.mlp(x)))[0]


IMAGES = floats(2, 3, 16, 16)
TOKENS = np.arange(14).reshape(2, 7) * 3


class _Calibration(tools.CalibrationDataReader):
    def __init__(self, x):
        self.samples = iter([{"x": x}])

    def get_next(self):
        return next(self.samples, None)


def _static(**options):
    return lambda source, out, x: tools.quantize_static(source, out, _Calibration(x), **options)


def _dynamic(**options):
    return lambda source, out, x: tools.quantize_dynamic(source, out, **options)


def _blocks(*ops, **options):
    def quantize(source, out, x):
        config = DefaultWeightOnlyQuantConfig(block_size=32, op_types_to_quantize=("MatMul", *ops), **options)
        quantizer = MatMulNBitsQuantizer(onnx.load(source), algo_config=config)
        quantizer.process()
        onnx.save(quantizer.model.model, out)

    return quantize


def _bnb4(source, out, x):
    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 32)
    quantizer.process()
    onnx.save(quantizer.model.model, out)


_OPERATORS, _UNSIGNED = {"quant_format": tools.QuantFormat.QOperator}, tools.QuantType.QUInt8
FORMS = {
    "qdq": (Classifier, _static(per_channel=True)),
    "qdq uint8": (Classifier, _static(activation_type=_UNSIGNED, weight_type=_UNSIGNED)),
    "qdq symmetric": (Classifier, _static(extra_options={"ActivationSymmetric": True})),
    "qdq 16 bits": (Classifier, _static(activation_type=tools.QuantType.QUInt16, weight_type=tools.QuantType.QInt16)),
    "qdq trained": (Classifier, _static(extra_options={"AddQDQPairToWeight": True, "QuantizeBias": False})),
    "operators": (Classifier, _static(**_OPERATORS, activation_type=_UNSIGNED, per_channel=True)),
    "dynamic convolutions": (Classifier, _dynamic(weight_type=_UNSIGNED)),
    "dynamic": (Tagger, _dynamic(per_channel=True)),
    "4 bits": (Tagger, _blocks("Gather", is_symmetric=True)),
    "4 bits with zero points": (Tagger, _blocks("Gather", is_symmetric=False)),
    "4 bits as qdq": (Tagger, _blocks(is_symmetric=True, quant_format=tools.QuantFormat.QDQ)),
    "nf4": (Tagger, _bnb4),
}


def quantized(form, folder):
    """The network, its input, and the paths of its float file and of its quantized one."""
    make, quantize = FORMS[form]
    torch.manual_seed(0)
    network, x = make().eval(), IMAGES if make is Classifier else TOKENS
    plain, out = folder / "float.onnx", folder / "quantized.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for parameter in network.parameters():
            parameter.data += 0.01 * torch.randn_like(parameter)
        torch.onnx.export(network, (torch.from_numpy(x),), plain, dynamo=False, input_names=["x"], opset_version=20)
        quantize(plain, out, x)
    return network, x, plain, out
