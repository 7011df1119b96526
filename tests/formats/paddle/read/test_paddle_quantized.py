"""Paddle's quantized models become quantized layers, or float ones."""

import pytest
from paddle_zoo import QUANTIZED
from support import convert, source_of

from nnferry.verify import verify

each_model = pytest.mark.parametrize("model", QUANTIZED, ids=str)


@each_model
def test_its_layers_are_quantized_ones(model, tmp_path):
    model.answers(QUANTIZED)
    source = source_of(convert(model.folder, tmp_path))
    assert "ops.QuantizedConv2d(" in source
    assert "ops.quantize(" not in source


@each_model
def test_it_is_dequantized(model, tmp_path):
    model.answers(QUANTIZED)
    package = convert(model.folder, tmp_path, dequantize=True)
    assert "uantiz" not in source_of(package)
    report = verify(model.folder, package.__path__[0])
    assert report.same, str(report)
