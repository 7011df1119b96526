"""A whole detector, from resizing the image to suppressing boxes."""

import warnings

import numpy as np
import torch
import torchvision
from support import assert_passes_ruff, assert_same, convert, floats, run_module, run_onnxruntime
from torch import nn


def seeded_ssdlite():
    torch.manual_seed(0)
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights=None, weights_backbone=None, num_classes=3, score_thresh=0.5, detections_per_img=20
    )
    with torch.no_grad():
        # Real running statistics keep the signal from dying out.
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum, layer.eps = None, 1e-5
        model.train()
        model.head(list(model.backbone(torch.rand(4, 3, 320, 320) * 2 - 1).values()))
    return model.eval()


def test_ssdlite_with_its_suppression(tmp_path):
    path = tmp_path / "ssdlite.onnx"
    free = {"input_names": ["images"], "dynamic_axes": {"images": {2: "height", 3: "width"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(seeded_ssdlite(), (torch.rand(1, 3, 320, 320),), path, dynamo=False, **free)
    package = convert(path, tmp_path)
    assert_passes_ruff(package)
    module, found = package.load(), []
    for size in [(320, 320), (300, 340)]:
        image = (floats(1, 3, *size) * 0.3 + 0.5).clip(0, 1)
        expected = run_onnxruntime(path, [image])
        assert_same(run_module(module, [image]), expected, 1e-3)
        boxes, scores, labels = expected
        assert len(boxes) == len(set(scores)) == 20
        assert set(labels) == {1, 2}
        found.append(scores)
    assert np.abs(found[0] - found[1]).max() > 1e-2, "the scores do not depend on the image"
