"""Networks as ONNX Runtime's two optimizers save them."""

import onnx
import onnxruntime
import pytest
import torch
import zoo
from onnxruntime.transformers import optimizer
from support import assert_passes_ruff, check

from nnferry.values import to_numpy


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    subject, path = zoo.build("bert"), tmp_path_factory.mktemp("bert") / "model.onnx"
    subject.module.model.set_attn_implementation("eager")  # The optimizers know only this form of attention.
    zoo.export(subject, path, dynamo=False)
    return subject, path


def check_bert(subject, path, fused):
    assert {node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"} >= fused
    inputs = [to_numpy(subject.inputs(batch, length, seed=batch)) for batch, length in [(1, 5), (3, 14)]]
    package = check(path, path.parent, *inputs, tolerance=1e-4)
    assert_passes_ruff(package)

    module = package.load().train()
    output = module(*subject.inputs(2, 6))
    (output * torch.randn_like(output)).sum().backward()
    trained = sum(each.numel() for each in module.parameters() if each.grad is not None)
    assert trained == sum(each.numel() for each in subject.module.parameters())


def test_bert_after_graph_optimization(bert, tmp_path):
    subject, source = bert
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    check_bert(subject, tmp_path / "optimized.onnx", {"FusedMatMul", "BiasGelu"})


def test_bert_after_transformers_optimizer(bert, tmp_path):
    subject, source = bert
    model = optimizer.optimize_model(str(source), "bert", num_heads=4, hidden_size=32, opt_level=0)
    model.save_model_to_file(str(tmp_path / "optimized.onnx"))
    check_bert(subject, tmp_path / "optimized.onnx", {"EmbedLayerNormalization", "Attention", "SkipLayerNormalization"})
