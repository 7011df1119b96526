"""Runs in Paddle's environment for paddle_zoo.py: completes or exports a whole model, and records its outputs."""

import json
import math
import shutil
import struct
from pathlib import Path

import numpy as np
import paddle
from paddle import nn, quantization
from paddle.nn import functional as F
from paddle.quantization.imperative.qat import ImperativeQuantAware
from paddle.quantization.observers import AbsmaxObserver
from paddle_judge_worker import IS_PIR, pack, run_saved, serve, unpack


class Translator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 32)
        self.transformer = nn.Transformer(32, 4, 2, 2, 64, activation="gelu")

    def forward(self, source, target):
        length = paddle.shape(target)[1]
        mask = paddle.triu(paddle.full([length, length], -1e9), 1)
        return self.transformer(self.embedding(source), self.embedding(target), tgt_mask=mask)


class Pyramid(nn.Layer):
    """A segmenter's head, which pools unevenly at any size."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2D(3, 16, 3, 2)
        self.levels = nn.LayerList([nn.Sequential(nn.AdaptiveAvgPool2D(n), nn.Conv2D(16, 4, 1)) for n in (1, 3, 6)])

    def forward(self, image):
        x = F.relu(self.stem(image))
        return paddle.concat(
            [F.interpolate(level(x), paddle.shape(x)[2:], mode="bilinear") for level in self.levels], 1
        )


class Tagger(nn.Layer):
    """Sequences of different lengths, and the states of all layers."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 16, 2, "bidirect")

    def forward(self, steps, lengths):
        outputs, (hidden, _) = self.lstm(steps, sequence_length=lengths)
        return outputs, hidden


class Detector(nn.Layer):
    """A YOLO head with its suppression, for a batch."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv2D(3, 24, 8, 8)

    def forward(self, image, sizes):
        boxes, scores = paddle.vision.ops.yolo_box(self.head(image), sizes, [10, 13, 16, 30, 33, 23], 3, 0.1, 8)
        return paddle.vision.ops.matrix_nms(boxes, scores.transpose([0, 2, 1]), 0.3, 0.3, 100, 20, background_label=-1)


class TwoStages(nn.Layer):
    """Proposes regions, sorts them into levels, and classifies each, as Faster R-CNN does."""

    def __init__(self):
        super().__init__()
        self.stem, self.proposer, self.head = nn.Conv2D(3, 8, 8, 8), nn.Conv2D(8, 5, 1), nn.Linear(32, 3)

    def forward(self, image, sizes):
        ops, x = paddle.vision.ops, self.stem(image)
        anchors, variances = ops.prior_box(x, image, [24.0])
        maps = self.proposer(x)
        regions, _, counts = ops.generate_proposals(
            F.sigmoid(maps[:, :1]), maps[:, 1:], sizes, anchors * 64, variances * 3, 60, 20, return_rois_num=True
        )
        levels, order, level_counts = ops.distribute_fpn_proposals(regions, 2, 3, 3, 20, rois_num=counts)
        fine = ops.roi_align(x, levels[0], level_counts[0], 2, 1 / 8)
        coarse = ops.roi_align(F.max_pool2d(x, 2), levels[1], level_counts[1], 2, 1 / 16)
        return F.softmax(self.head(paddle.gather(paddle.concat([fine, coarse]), order).flatten(1))), regions


def small_network():
    layers = [nn.Conv2D(3, 8, 3), nn.ReLU(), nn.Conv2D(8, 8, 3, groups=8), nn.AdaptiveAvgPool2D(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(32, 5))


def save_quantized(method, model, inputs, prefix, specs):
    """Calibrates and saves it with one of Paddle's own tools."""
    if method == "ptq":
        tool = quantization.PTQ(quantization.QuantConfig(AbsmaxObserver(), AbsmaxObserver()))
        model.eval()
        model = tool.quantize(model)
        model(*inputs)
        paddle.jit.save(tool.convert(model), prefix, specs)
    else:
        tool = ImperativeQuantAware(weight_quantize_type="channel_wise_abs_max", onnx_format=method == "qat_linear")
        tool.quantize(model)
        model(*inputs)
        model.eval()
        tool.save_quantized_model(model, prefix, specs)


def export(job, feeds, folder):
    """Seeded weights, with the statistics that they really give, so that the signal neither dies out nor saturates."""
    paddle.disable_static()
    paddle.seed(0)
    random = np.random.default_rng(0)
    with paddle.utils.unique_name.guard():
        model = eval(job["code"], {"models": paddle.vision.models, **globals()})
        for layer in model.sublayers():
            if isinstance(layer, nn.Conv2D | nn.Linear):
                shape = layer.weight.shape
                inputs = math.prod(shape[1:]) if len(shape) > 2 else shape[0]
                layer.weight.set_value(random.standard_normal(shape, np.float32) * np.float32(math.sqrt(2 / inputs)))
            layer._momentum = 0.0
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.set_value(parameter.numpy() + random.uniform(-0.1, 0.1, parameter.shape).astype(np.float32))
        arrays = feeds[0].values()
        doubled = [np.concatenate([each, each[::-1] / 2 if each.ndim == 4 else each]) for each in arrays]
        inputs, prefix = [paddle.to_tensor(each) for each in doubled], str(folder / "model")
        specs = [paddle.static.InputSpec(job["shapes"][name], x.dtype.name, name) for name, x in feeds[0].items()]
        if job["quantization"]:
            save_quantized(job["quantization"], model, inputs, prefix, specs)
            return
        with paddle.no_grad():
            model(*inputs)
        model.eval()
        paddle.jit.save(paddle.jit.to_static(model, input_spec=specs, full_graph=True), prefix)


def declared_weights(program):
    if IS_PIR:
        ops = json.loads(program.read_text())["program"]["regions"][0]["blocks"][0]["ops"]
        return {op["A"][3]: op["O"]["TT"]["D"][1] for op in ops if op["#"] == "p" and op["OA"][0]}
    paddle.enable_static()
    variables = paddle.static.Program.parse_from_string(program.read_bytes()).list_vars()
    return {
        each.name: list(each.shape) for each in variables if each.persistable and each.name not in ("feed", "fetch")
    }


def seeded(name, shape, gain, random):
    """By Paddle's names, `w_0` is a weight or a scale, and `w_2` a variance."""
    if len(shape) > 1:
        return random.standard_normal(shape) * gain / math.sqrt(math.prod(shape[1:]) if len(shape) > 2 else shape[0])
    return random.uniform(-0.1, 0.1, shape) + (
        ".w_0" in name or ".w_2" in name or name.endswith(("_scale", "_variance"))
    )


def write_weights(program, path, gain):
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for name, shape in sorted(declared_weights(program).items()):
            description = paddle.base.proto.framework_pb2.VarType.TensorDesc(
                data_type=5, dims=shape
            ).SerializeToString()
            file.write(struct.pack("<IQIi", 0, 0, 0, len(description)) + description)
            file.write(seeded(name, shape, gain, random).astype("<f4").tobytes())


def run_per_variable(folder, feeds):
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program = paddle.static.Program.parse_from_string((folder / "__model__").read_bytes())
    paddle.static.load_vars(executor, str(folder), program, predicate=paddle.static.io.is_persistable)
    outputs = [op.input("X")[0] for op in program.global_block().ops if op.type == "fetch"]
    return [[pack(each) for each in executor.run(program, feed, outputs)] for feed in feeds]


def do_job(job, folder):
    feeds = [dict(zip(job["shapes"], [unpack(*each) for each in feed], strict=True)) for feed in job["feeds"]]
    if job["code"]:
        export(job, feeds, folder)
        return run_saved(str(folder / "model"), feeds)
    for file in Path(job["source"]).iterdir():
        shutil.copyfile(file, folder / file.name.replace("inference", "model"))
    if (folder / "__model__").exists():
        return run_per_variable(folder, feeds)
    if not (folder / "model.pdiparams").exists():
        write_weights(folder / ("model.json" if IS_PIR else "model.pdmodel"), folder / "model.pdiparams", job["gain"])
    return run_saved(str(folder / "model"), feeds)


if __name__ == "__main__":
    serve(do_job)
