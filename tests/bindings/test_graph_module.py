"""`nnferry.convert`, as a user of onnx2torch calls it."""

import copy
import io
import pickle
import subprocess
import sys
import time
import warnings

import numpy as np
import onnx
import pytest
import torch
import zoo
from onnx import helper
from support import ROOT, Case, assert_same, convert, floats, ints, parse, run_onnxruntime, with_weights
from torch import fx, nn

import nnferry
from nnferry.values import to_numpy, to_torch


def network():
    graph = """g (float[n,3,8,8] image) => (float[n,4] scores, float[n,5,8,8] features) {
        c = Conv<pads=[1,1,1,1]>(image, cw, cb)
        features = Relu(c)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(features)
        l = LRN<size=3>(p)
        f = Flatten(l)
        m = MatMul(f, fw)
        scores = Add(m, fb)
    }"""
    return with_weights(parse(graph), cw=floats(5, 3, 3, 3), cb=floats(5), fw=floats(80, 4), fb=floats(4))


def control_flow():
    graph = """g (float[n,4] x, int64 trips, bool flag) => (float[n,4] y, float[?,n,4] steps) {
        last, steps = Loop(trips, "", x) <body = b (int64 i, bool go, float[n,4] h) => (bool on, float[n,4] next,
                                                                                         float[n,4] step) {
            on = Identity(go)
            m = MatMul(h, w)
            next = Tanh(m)
            step = Add(next, x)
        }>
        y = If(flag) <then_branch = t () => (float[n,4] a) { a = Mul(last, scale) },
                      else_branch = e () => (float[n,4] b) { b = Identity(last) }>
    }"""
    return with_weights(parse(graph), w=floats(4, 4), scale=floats(4))


def sequences():
    return parse("""g (float[n,4] x) => (seq(float[?,?]) all, float[?,4] joined) {
        parts = SplitToSequence(x)
        all = SequenceInsert(parts, x)
        joined = ConcatFromSequence<axis=0>(all)
    }""")


def strings():
    graph = """g (int64[n] index, string[n] words) => (string[?] text, bool[n] same) {
        picked = Gather(table, index)
        text = Concat<axis=0>(picked, words)
        same = Equal(picked, words)
    }"""
    return with_weights(parse(graph), table=np.array(["a", 'b"\n', "ü"], object))


def sizes():
    return parse("""g (float[n,m] x) => (float[?] y) {
        s = Shape(x)
        zero = Constant<value_int=0>()
        one = Constant<value_int=1>()
        rows = Gather(s, zero)
        many = Greater(rows, one)
        count = Where(many, rows, one)
        r = Range(zero, count, one)
        y = Cast<to=1>(r)
    }""")


MODELS = {
    network: [[floats(2, 3, 8, 8)], [floats(1, 3, 8, 8)]],
    control_flow: [[floats(2, 4), np.array(3), np.array(True)], [floats(3, 4), np.array(1), np.array(False)]],
    sequences: [[floats(3, 4)], [floats(1, 4)]],
    strings: [[ints(2, 1, 0), np.array(["ü", "x", "a"], object)]],
    sizes: [[floats(3, 2)], [floats(1, 2)]],
}


def run(module, inputs, output_count):
    with torch.no_grad():
        results = module(*to_torch(inputs))
    assert output_count == 1 or isinstance(results, list)
    return to_numpy(results if output_count > 1 else [results])


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("make", MODELS)
def test_matches_onnxruntime_in_every_form(make):
    model = make()
    module = nnferry.convert(model)
    assert isinstance(module, fx.GraphModule)
    module.graph.lint()
    copies = [copy.deepcopy(module), pickle.loads(pickle.dumps(module)), saved_and_loaded(copy.deepcopy(module))]
    for each in copies:
        assert (each.code, list(each.state_dict()), each.training) == (module.code, list(module.state_dict()), False)
    for form in [module, *copies, lambda *inputs: fx.Interpreter(module).run(*inputs)]:
        for inputs in MODELS[make]:
            assert_same(run(form, inputs, len(model.graph.output)), run_onnxruntime(model, inputs))


def test_takes_a_str_a_path_and_a_proto_that_it_leaves_unchanged(tmp_path):
    model, path, inputs = network(), tmp_path / "model.onnx", [floats(2, 3, 8, 8)]
    model.graph.input.append(helper.make_tensor_value_info("cb", onnx.TensorProto.FLOAT, [5]))
    before = model.SerializeToString()
    onnx.save(copy.deepcopy(model), path, save_as_external_data=True, location="weights", size_threshold=0)
    modules = [nnferry.convert(source) for source in (str(path), path, model)]
    modules.append(nnferry.convert(onnx_model_or_path=path))
    assert model.SerializeToString() == before
    (tmp_path / "weights").write_bytes(b"")
    for module in modules:
        assert_same(run(module, inputs, 2), run_onnxruntime(model, inputs))
    with pytest.raises(TypeError, match="ModelProto"):
        nnferry.convert(3)


def test_layers_and_calls_are_nodes():
    module = nnferry.convert(network())
    called = [type(module.get_submodule(node.target)) for node in module.graph.nodes if node.op == "call_module"]
    assert (called[0], called[-1]) == (nn.Conv2d, nn.Linear)
    [relu] = module.graph.find_nodes(op="call_function", target=nn.functional.relu)
    relu.target = torch.tanh
    module.recompile()
    x = torch.randn(1, 3, 8, 8)
    for each in (module, pickle.loads(pickle.dumps(module)), fx.symbolic_trace(module)):
        torch.testing.assert_close(each(x)[1], torch.tanh(module.conv(x)))


def named(*names):
    inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in names]
    graph = helper.make_graph([helper.make_node("Sub", names, ["y"])], "g", inputs, [onnx.ValueInfoProto(name="y")])
    return helper.make_model(graph)


@pytest.mark.parametrize("names", [("a", "b"), ("input", "input_1"), ("größe", "sub"), ("F", "max")])
def test_placeholder_names(names):
    def placeholders(module):
        return tuple(node.target for node in module.graph.nodes if node.op == "placeholder")

    assert placeholders(nnferry.convert(named(*names))) == ("input_1", "input_2")
    module = nnferry.convert(named(*names), True)
    assert placeholders(module) == names
    for each in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert each(**{names[0]: torch.full([2], 5), names[1]: torch.ones(2)}).tolist() == [4, 4]


@pytest.mark.parametrize("name", ["input.1", "0", "x=print()", "class", "self"])
def test_a_saved_name_must_be_an_identifier(name):
    assert nnferry.convert(named(name, "b"))(torch.ones(2), torch.ones(2)).tolist() == [0, 0]
    with pytest.raises(ValueError, match="input name"):
        nnferry.convert(named(name, "b"), save_input_names=True)


def test_an_optional_input_may_be_left_out():
    module = nnferry.convert(parse("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }"))
    assert (bool(module()), bool(module(torch.ones(2)))) == (False, True)


def test_onnx_mapping():
    assert not any(hasattr(each, "onnx_mapping") for each in nnferry.convert(network()).modules())
    module = nnferry.convert(network(), False, True)
    for each in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        mappings = [layer.onnx_mapping for layer in each.children()]
        assert [(mapping.inputs, mapping.outputs) for mapping in mappings] == [
            (("image",), ("c",)),
            (("p",), ("l",)),
            (("f",), ("scores",)),
        ]


def test_a_refusal_is_not_implemented():
    with pytest.raises(NotImplementedError, match="test::Mystery"):
        nnferry.convert(parse("g (float[2] x) => (float[2] y) { y = test.Mystery(x) }"))


def test_weights_inside_control_flow_train_and_follow_the_module():
    module = pickle.loads(pickle.dumps(nnferry.convert(control_flow()))).double()
    y, steps = module(torch.randn(2, 4, dtype=torch.float64), torch.tensor(2), torch.tensor(True))
    assert steps.dtype == torch.float64
    y.sum().backward()
    assert [bool(parameter.grad.any()) for parameter in module.parameters()] == [True, True]


def test_pickling_freezes_neither_dtype_nor_device():
    model = parse("""g (int64[2] x) => (float[?,?] y) {
        y = ConstantOfShape<value = float[1] {2}>(x)
    }""")
    module = pickle.loads(pickle.dumps(nnferry.convert(model)))
    assert module.double()(torch.tensor([1, 2])).dtype == torch.float64
    assert module.to("meta")(torch.tensor([1, 2])).device.type == "meta"


def test_tied_weights_stay_tied():
    graph = """g (int64[n] tokens) => (float[n,50] y) {
        e = Gather(table, tokens)
        t = Transpose(table)
        y = MatMul(e, t)
    }"""
    module = nnferry.convert(with_weights(parse(graph), table=floats(50, 8)))
    for each in (module, copy.deepcopy(module).double(), pickle.loads(pickle.dumps(module))):
        assert each.embedding.weight is each.linear.weight


@pytest.mark.parametrize("dtype", [np.uint16, np.uint64])
def test_pickles_a_buffer_that_pytorch_alone_cannot(dtype):
    name, table = np.dtype(dtype).name, ints(1, np.iinfo(dtype).max, dtype=dtype)
    model = with_weights(parse(f"g ({name}[1] x) => ({name}[3] y) {{ y = Concat<axis=0>(x, table) }}"), table=table)
    module, inputs = nnferry.convert(model), [ints(7, dtype=dtype)]
    for each in (pickle.loads(pickle.dumps(module)), saved_and_loaded(module)):
        assert_same(run(each, inputs, 1), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_exports_to_onnx_again(dynamo, tmp_path):
    model, x = network(), floats(2, 3, 8, 8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(nnferry.convert(model), (torch.from_numpy(x),), tmp_path / "again.onnx", dynamo=dynamo)
    assert_same(run_onnxruntime(tmp_path / "again.onnx", [x]), run_onnxruntime(model, [x]))


@pytest.mark.parametrize(
    "case",
    [
        Case("AveragePool", [floats(1, 2, 7, 6)], {"kernel_shape": [3, 2], "pads": [0, 1, 2, 0], "strides": [2, 1]}),
        *(Case(op, [floats(6) > 0, np.array(flag)]) for op in ("And", "Or", "Xor") for flag in (False, True)),
        Case("GatherND", [floats(3, 4, 2), ints([1, -1], [-2, -3])]),
        Case("TopK", [floats(3, 9).round(), ints(4)], outputs=2),
    ],
    ids=str,
)
def test_helpers_export_to_onnx_again(case, tmp_path):
    model, inputs = case.model("constants")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(nnferry.convert(model), tuple(to_torch(inputs)), tmp_path / "again.onnx", dynamo=False)
    again = onnx.load(tmp_path / "again.onnx")  # It has no input if the result is a constant.
    assert_same(run_onnxruntime(again, inputs[: len(again.graph.input)]), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("name", ["gpt2", "lstm"])
def test_architecture(name, tmp_path):
    subject, path = zoo.build(name), tmp_path / "model.onnx"
    zoo.export(subject, path, dynamo=False)
    module, inputs = pickle.loads(pickle.dumps(nnferry.convert(path))), subject.inputs(3, 5)
    expected = run_onnxruntime(path, to_numpy(inputs))
    assert_same(run(module, to_numpy(inputs), 1), expected, 1e-4)
    assert module.state_dict().keys() == convert(path, tmp_path).load().state_dict().keys()
    module.double()(*inputs).square().sum().backward()
    assert {parameter.grad.dtype for parameter in module.parameters()} == {torch.float64}
    assert module.to("meta")(*(x.to("meta") for x in inputs)).shape == expected[0].shape


def test_a_fresh_process_imports_no_framework_and_loads_a_pickle(tmp_path):
    transposed = parse("g (float[n,4] x) => (float[n,3] y) { y = Gemm(x, w) }")
    name = transposed.graph.node[0].input[1] = "linear.weight"
    with_weights(transposed, **{name: floats(4, 3)}).graph.value_info.add(name=name).metadata_props.add(
        key="pkg.torch.export.graph_signature.InputSpec.kind", value="PARAMETER"
    )
    cases = []
    for model, inputs in [(transposed, [floats(2, 4)]), (control_flow(), MODELS[control_flow][0])]:
        cases.append((nnferry.convert(model), to_torch(inputs), to_torch(run_onnxruntime(model, inputs))))
    assert type(cases[0][0].linear).__name__ == "TransposedLinear"
    torch.save(cases, tmp_path / "cases.pt")
    script = """
import sys, nnferry
assert not {"torch", "onnx", "numpy"} & set(sys.modules)
import torch
for module, inputs, expected in torch.load(sys.argv[1], weights_only=False):
    torch.testing.assert_close(module(*inputs), expected if len(expected) > 1 else expected[0])
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "cases.pt"], cwd=ROOT / "python", check=True)


def test_time_is_linear():
    def seconds(count):
        lines = "".join(f"a{i} = MatMul(x{i}, w{i})\nx{i + 1} = LRN<size=3>(a{i})\n" for i in range(count))
        model = parse(f"g (float[1,2,2,2] x0) => (float[1,2,2,2] x{count}) {{ {lines} }}")
        with_weights(model, **{f"w{i}": floats(2, 2) for i in range(count)})
        start = time.process_time()
        module = nnferry.convert(model)
        spent = time.process_time() - start
        assert len(pickle.loads(pickle.dumps(module)).graph.nodes) > 2 * count
        return spent

    seconds(1)
    assert seconds(1600) < 30 * seconds(200)


def test_inputs_by_their_names_in_the_model():
    model = parse('g (float[2] "input.1", float[2] b) => (y) { y = Sub ("input.1", b) }')
    module = nnferry.convert(model)
    a, b = torch.tensor([5.0, 7.0]), torch.tensor([1.0, 2.0])
    for each in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert each.input_names == ["input.1", "b"]
        for result in (each(**{"b": b, "input.1": a}), each(a, b=b), each(input_2=b, input_1=a)):
            assert result.tolist() == [4, 5]
