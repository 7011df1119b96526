"""How well modules come back from files without names: python bench/structure.py FOLDER [NETWORK]...

Each network is exported, loses every name, and is converted. The targets are 80% recall and 85% precision.
"""

import importlib
import sys
import warnings
from pathlib import Path
from typing import Any

import onnx
import timm
import torch
import torchvision
import transformers

import nnferry
from nnferry.packages import import_package

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
support, zoo, judging = (importlib.import_module(name) for name in ("support", "zoo", "recovery"))

TIMM = """resnet26 seresnext26d_32x4d res2net50_48w_2s resnetv2_50 regnety_002 densenet121 dla34 mobilenetv1_100
mobilenetv2_050 mobilenetv3_small_050 efficientnet_b0 ghostnet_050 lcnet_050 rexnet_100 repvgg_a0 cs3darknet_s
ese_vovnet19b_dw xception41 convnext_atto convmixer_768_32 poolformer_s12 mixer_s32_224 deit_tiny_patch16_224
swin_tiny_patch4_window7_224 pvt_v2_b0 mobilevit_xxs edgenext_xx_small levit_128s"""
TORCHVISION = "squeezenet1_1 shufflenet_v2_x0_5 googlenet mnasnet0_5"
TRANSFORMERS = "bert gpt2 llama"


def build(name: str) -> tuple[torch.nn.Module, tuple[Any, ...]]:
    torch.manual_seed(0)
    if name in zoo.SUBJECTS:
        subject = zoo.SUBJECTS[name](False)
        return subject.module, subject.inputs(2, 9)
    if name in TORCHVISION.split():
        return torchvision.models.get_model(name), (torch.randn(1, 3, 224, 224),)
    network = timm.create_model(name)
    return network, (torch.randn(1, *network.default_cfg["input_size"]),)  # type: ignore[index]


def main() -> int:
    folder, names = Path(sys.argv[1]), sys.argv[2:] or f"{TIMM} {TORCHVISION} {TRANSFORMERS}".split()
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    scores = []
    for name in names:
        path, package = folder / f"{name}.onnx", folder / name.replace(".", "_")
        original, inputs = build(name)
        judging.mark_weights(original.eval())
        if not path.exists():
            torch.onnx.export(original, inputs, path, dynamo=False)
            onnx.save(support.without_names(onnx.load(path)), path)
        nnferry.export(path, package, force=True)
        converted, source = import_package(package).load(), (package / "model.py").read_text()
        with torch.no_grad():
            expected = original(*inputs)
            error = float((converted(*inputs) - expected).abs().max() / expected.abs().max())
        scores.append(score := judging.score(original, converted))
        print(
            f"{name:30} blocks {score.found:3}/{score.blocks:<3} classes {score.true:3}/{score.classes:<3}"
            f" lines {source.count(chr(10)):4} error {error:.0e}",
            *judging.below_floor(source, len(onnx.load(path).graph.node)),
            flush=True,
        )
    recall = sum(each.found for each in scores) / sum(each.blocks for each in scores)
    precision = sum(each.true for each in scores) / sum(each.classes for each in scores)
    print(f"{len(scores)} networks: recall {recall:.1%}, precision {precision:.1%}")
    return 0 if recall >= 0.8 and precision >= 0.85 else 1


if __name__ == "__main__":
    sys.exit(main())
