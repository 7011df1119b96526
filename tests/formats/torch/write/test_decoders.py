"""Decoders with a cache: as PyTorch exports them, as optimum merges them, and as onnxruntime-genai builds them."""

import warnings

import numpy as np
import onnx
import pytest
import torch
import transformers
import zoo
from onnx import helper
from support import (
    assert_is_formatted,
    assert_passes_ruff,
    assert_same,
    check,
    convert,
    floats,
    parse,
    run_module,
    run_onnxruntime,
    source_of,
    with_weights,
)

import nnferry
from nnferry.verify import verify

TOKENS = np.arange(10).reshape(2, 5) + 3


class Cached(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        torch.manual_seed(0)
        sizes = zoo.NARROW | {"num_hidden_layers": layers, "num_key_value_heads": 2, "vocab_size": 50}
        self.llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, attn_implementation="eager"))
        for parameter in self.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)

    def forward(self, input_ids, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(*past[2 * layer : 2 * layer + 2], layer)
        start = past[0].shape[2] if past else 0
        positions = torch.arange(start, start + input_ids.shape[1])[None]
        mask = torch.where(torch.arange(start + input_ids.shape[1]) <= positions[..., None], 0.0, -1e9)[None]
        logits = self.llama(input_ids, mask, positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def names(stem, layers):
    return [f"{stem}.{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]


def cache_of(layers, length):
    return [floats(2, 2, length, 8, seed=seed) for seed in range(2 * layers)]


def exported(layers, folder, takes_cache=True):
    past, present = names("past_key_values", layers) * takes_cache, names("present", layers)
    axes = {"input_ids": {0: "batch", 1: "length"}} | {name: {0: "batch", 2: "past"} for name in past}
    inputs = tuple(map(torch.from_numpy, [TOKENS, *cache_of(layers, 3) * takes_cache]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Cached(layers).eval(),
            inputs,
            folder / "decoder.onnx",
            dynamo=False,
            input_names=["input_ids", *past],
            output_names=["logits", *present],
            dynamic_axes=axes,
        )
    model = onnx.load(folder / "decoder.onnx")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def test_the_layers_are_a_loop(tmp_path):
    short, long = (check(exported(count, tmp_path), tmp_path, [TOKENS, *cache_of(count, 4)]) for count in (3, 12))
    assert source_of(short).count("\n") == source_of(long).count("\n")
    assert "for layer, (past_key, past_value) in zip(" in source_of(long)
    assert_passes_ruff(long)
    assert_is_formatted(long)


def test_a_cache_that_is_left_out_is_empty(tmp_path):
    model = exported(3, tmp_path)
    module = convert(model, tmp_path).load()
    whole = run_module(module, [TOKENS])
    assert_same(whole, run_onnxruntime(model, [TOKENS, *cache_of(3, 0)]))
    _, *past = run_module(module, [TOKENS[:, :4]])
    np.testing.assert_allclose(run_module(module, [TOKENS[:, 4:], *past])[0], whole[0][:, 4:], atol=1e-5)
    assert module.bfloat16()(torch.from_numpy(TOKENS))[1].dtype == torch.bfloat16


def test_inspect_lists_each_tensor(tmp_path):
    exported(2, tmp_path)
    report = nnferry.inspect(tmp_path / "decoder.onnx")
    assert [each["name"] for each in report["outputs"]] == ["logits", *names("present", 2)]
    assert len(report["inputs"]) == 5


def test_a_cache_that_does_not_fit_is_named(tmp_path):
    module = convert(exported(2, tmp_path), tmp_path).load()
    with pytest.raises(ValueError, match="has 3 tensors, not 4"):
        run_module(module, [TOKENS, *cache_of(2, 4)[:3]])
    with pytest.raises(ValueError, match=r"past\[2\] has a size of 5"):
        run_module(module, [TOKENS, *cache_of(1, 4), *cache_of(1, 5)])


def merged(layers, folder):
    """One If over the decoder with a cache and the one without, which share their weights."""
    cached, plain = exported(layers, folder), exported(layers, folder, takes_cache=False)
    shared = {tensor.raw_data: tensor.name for tensor in cached.graph.initializer}
    renamed = {tensor.name: shared[tensor.raw_data] for tensor in plain.graph.initializer}
    for node in plain.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    outputs = [each.name for each in cached.graph.output]
    yes, no = (helper.make_graph(each.graph.node, "branch", [], each.graph.output) for each in (cached, plain))
    del cached.graph.node[:]
    cached.graph.node.append(helper.make_node("If", ["use_cache_branch"], outputs, then_branch=yes, else_branch=no))
    cached.graph.input.append(helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    return cached


def test_a_merged_decoder_has_each_class_once(tmp_path):
    model = merged(3, tmp_path)
    package = check(model, tmp_path, *([TOKENS, *cache_of(3, 4), np.array([flag])] for flag in (True, False)))
    source = source_of(package)
    assert source.count("self.q_proj(") == source.count("self.input_layernorm(") == 1
    assert source.count("\nclass ") == source.count("def forward(")
    assert_same(
        run_module(package.load(), [TOKENS, np.array([False])]), run_onnxruntime(exported(3, tmp_path, False), [TOKENS])
    )


@pytest.mark.parametrize("flag", [True, False])
def test_set_picks_a_branch_of_a_merged_decoder(flag, tmp_path):
    onnx.save(merged(2, tmp_path), tmp_path / "merged.onnx")
    package = convert(tmp_path / "merged.onnx", tmp_path, constants={"use_cache_branch": flag})
    assert "use_cache_branch" not in source_of(package)
    assert verify(tmp_path / "merged.onnx", package.__path__[0]).same


def built(layers):
    """As onnxruntime-genai's builder writes it: all keys come before the values."""
    kinds = [(kind, layer) for kind in ("key", "value") for layer in range(layers)]
    weights, nodes = {"lm_head.MatMul.weight": floats(16, 50)}, []

    def add(op, scope, inputs, outputs=None, **attributes):
        name, domain = f"{scope}/{op}", "com.microsoft" if op.startswith(("Skip", "Group")) else ""
        nodes.append(helper.make_node(op, inputs, outputs or [f"{name}/output_0"], name, domain=domain, **attributes))
        return nodes[-1].output[0]

    def weight(scope, ending, *shape):
        name = f"{scope[1:].replace('/', '.')}.{ending}"
        weights[name] = floats(*shape, seed=len(weights)) / 3
        return name

    def linear(scope, x, *shape):
        return add("MatMul", scope, [x, weight(scope, "MatMul.weight", *shape)])

    def norm(scope, x, skip):
        if skip is None:
            return add("SimplifiedLayerNormalization", scope, [x, weight(scope, "weight", 16)]), x
        outputs = [f"{scope}/output_0", "", "", f"{scope}/output_3"]
        return add("SkipSimplifiedLayerNormalization", scope, [x, skip, weight(scope, "weight", 16)], outputs), outputs[
            3
        ]

    table = add("Transpose", "/model/embed_tokens", ["lm_head.MatMul.weight"], perm=[1, 0])
    x, branch = add("Gather", "/model/embed_tokens", [table, "input_ids"]), None
    for layer in range(layers):
        scope = f"/model/layers.{layer}"
        y, x = norm(f"{scope}/input_layernorm", x, branch)
        past, present = (names(stem, layers)[2 * layer : 2 * layer + 2] for stem in ("past_key_values", "present"))
        inputs = [linear(f"{scope}/attn/qkv_proj", y, 16, 32), "", "", *past, "last", "total"]
        y = add(
            "GroupQueryAttention", f"{scope}/attn", inputs, [f"{scope}/context", *present], num_heads=2, kv_num_heads=1
        )
        y, x = norm(f"{scope}/post_attention_layernorm", x, linear(f"{scope}/attn/o_proj", y, 16, 16))
        branch = linear(
            f"{scope}/mlp/down_proj", add("Relu", f"{scope}/mlp", [linear(f"{scope}/mlp/up_proj", y, 16, 8)]), 8, 16
        )
    y, _ = norm(f"/model/layers.{layers}/final_norm_layernorm", x, branch)
    add("MatMul", "/lm_head", [y, "lm_head.MatMul.weight"], ["logits"])
    model = parse("g (int64[batch, length] input_ids, int32[batch] last, int32 total) => (logits) {}", 22)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.node.extend(nodes)
    for kind, layer in kinds:
        model.graph.input.append(
            helper.make_tensor_value_info(f"past_key_values.{layer}.{kind}", 1, ["batch", 1, "past", "width"])
        )
        model.graph.output.add(name=f"present.{layer}.{kind}")
    return with_weights(model, **weights)


def test_the_builders_file_has_the_checkpoints_keys(tmp_path):
    past = [floats(1, 1, 4, 8, seed=seed) for seed in range(6)]
    package = check(built(3), tmp_path, [TOKENS[:1, :1], np.int32([4]), np.array(5, np.int32), *past])
    module = package.load()
    own = [f"self_attn.{name}_proj" for name in "qkvo"] + [
        "mlp.up_proj",
        "mlp.down_proj",
        "input_layernorm",
        "post_attention_layernorm",
    ]
    layers = {f"model.layers.{layer}.{name}.weight" for layer in range(3) for name in own}
    assert set(module.state_dict()) == layers | {"model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"}
    assert module.lm_head.weight is module.model.embed_tokens.weight
    assert len({type(layer) for layer in module.model.layers}) == 1
    assert run_module(module, [TOKENS, np.int32([4, 4]), np.array(5, np.int32)])[1].shape == (2, 1, 5, 8)


def test_numbered_inputs_that_are_no_cache_keep_their_names(tmp_path):
    package = convert(parse("g (float[2] input_0, float[2] input_1) => (y) { y = Add(input_0, input_1) }"), tmp_path)
    assert package.load()(input_0=torch.ones(2), input_1=torch.ones(2)).tolist() == [2, 2]
