"""Checkpoints of every age, as people save them, and broken ones. The files are written here, byte by byte."""

import json
import re
import runpy
import struct

import numpy as np
import onnx
import pytest
from mxnet_judge import Row, check_row, judge
from support import ROOT, assert_same, convert, floats, real_models, run_command, run_module, run_onnxruntime

import nnferry

V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
FLAGS = {"float32": 0, "float64": 1, "float16": 2, "int64": 6}
CPU = struct.pack("<ii", 1, 0)


def shape(dims):
    return struct.pack(f"<i{len(dims)}q", len(dims), *dims)


def flag(array):
    return struct.pack("<i", FLAGS[array.dtype.name])


def dense(array, layout=V2):
    if layout is None:
        head = struct.pack(f"<{1 + array.ndim}I", array.ndim, *array.shape)
    else:
        head = struct.pack("<I", layout) + bytes(0 if layout == V1 else 4) + shape(array.shape)
    return head + CPU + flag(array) + array.tobytes()


def sparse(dims, values, *indices):
    indices = [np.asarray(each, np.int64) for each in indices]
    head = struct.pack("<Ii", V2, len(indices)) + shape(values.shape) + shape(dims) + CPU + flag(values)
    layouts = b"".join(flag(each) + shape(each.shape) for each in indices)
    return head + layouts + b"".join(each.tobytes() for each in (values, *indices))


def params(records):
    count = struct.pack("<Q", len(records))
    names = b"".join(struct.pack("<Q", len(name.encode())) + name.encode() for name in records)
    return struct.pack("<QQ", 0x112, 0) + count + b"".join(records.values()) + count + names


def node(op, name, *inputs, **settings):
    attributes = {key: str(value) for key, value in settings.items()}
    return {"op": op, "name": name, "attrs": attributes, "inputs": [[each, 0, 0] for each in inputs]}


def symbol(*nodes, version=10901):
    return {
        "nodes": list(nodes),
        "arg_nodes": [i for i, each in enumerate(nodes) if each["op"] == "null"],
        "heads": [[len(nodes) - 1, 0, 0]],
        "attrs": {"mxnet_version": ["int", version]},
    }


def classifier():
    return symbol(
        node("null", "data"),
        node("null", "fc_weight"),
        node("null", "fc_bias"),
        node("FullyConnected", "fc", 0, 1, 2, num_hidden=4),
        node("null", "target"),
        node("SoftmaxOutput", "prob", 3, 4),
    )


WEIGHT, BIAS, X = floats(4, 3), floats(4), floats(2, 3)
RECORDS = {"arg:fc_weight": dense(WEIGHT), "arg:fc_bias": dense(BIAS)}


def save(folder, graph=None, records=RECORDS, names=("net-symbol.json", "net-0000.params")):
    """Writes a checkpoint, and returns its symbol file. Either part may be given as its bytes."""
    folder.mkdir(exist_ok=True)
    graph = classifier() if graph is None else graph
    (folder / names[0]).write_bytes(graph if isinstance(graph, bytes) else json.dumps(graph).encode())
    if records is not None:
        (folder / names[1]).write_bytes(records if isinstance(records, bytes) else params(records))
    return folder / names[0]


def to_onnx(source, **options):
    out = (source if source.is_dir() else source.parent).parent / "out.onnx"
    nnferry.export(source, out, force=True, **options)
    return onnx.load(out)


def logits(source, **options):
    return run_onnxruntime(to_onnx(source, outputs=["fc"], **options), [X])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my modèl"


def test_files_of_every_age_mean_what_they_do_in_mxnet(tmp_path):
    """Up to 0.8 BatchNorm's states were no inputs, and up to 0.9.4 the axis -1 meant the whole tensor."""
    weights = {"arg:fc_weight": WEIGHT, "arg:fc_bias": BIAS, "arg:bn_gamma": BIAS + 3, "arg:bn_beta": -BIAS}
    weights |= {"aux:bn_moving_mean": BIAS / 2, "aux:bn_moving_var": BIAS**2}
    rows = []
    for version, key, layout in [(800, "param", None), (904, "attr", None), (1100, "attr", V1), (10000, "attrs", V2)]:
        states = [] if version == 800 else ["bn_moving_mean", "bn_moving_var"]
        nodes = classifier()["nodes"][:4] + [node("null", name) for name in ["bn_gamma", "bn_beta", *states]]
        nodes.append(node("BatchNorm", "bn", *range(3, len(nodes)), eps="1e-05"))
        nodes.append(node("_Plus", "plus", len(nodes) - 1, 3))
        nodes.append(node("Reshape", "fold", len(nodes) - 1, shape="(0L, 2L, -1L)"))
        graph = symbol(*nodes, version=version)
        for each in nodes:
            each[key] = each.pop("attrs")
            if version == 800:
                each |= {"attr": {"ctx_group": "a"}, "backward_source_id": -1}
                each["inputs"] = [entry[:2] for entry in each["inputs"]]
        if version == 800:
            del graph["attrs"]
        path = save(tmp_path / str(version), graph, {name: dense(value, layout) for name, value in weights.items()})
        rows.append(Row(key, [X], forms="bare", files=(path, path.with_name("net-0000.params")), names=("data",)))
    judge(rows)
    for row in rows:
        check_row(row, tmp_path)


@pytest.mark.parametrize(("version", "expected"), [(904, [np.argmax(X)]), (905, np.argmax(X, -1))])
def test_the_axis_minus_one_once_meant_the_whole_tensor(folder, version, expected):
    path = save(folder, symbol(node("null", "data"), node("argmax", "top", 0, axis=-1), version=version), None)
    assert_same(run_onnxruntime(to_onnx(path, inputs=["data:2,3"]), [X]), [np.float32(expected)])


def test_mxnets_own_old_fixtures(tmp_path):
    old = real_models("mxnet", "legacy-fixtures")
    sizes = {"fc1": (128, 3), "fc2": (64, 128), "fc3": (10, 64)}
    weights = {f"arg:{name}_weight": floats(*dims) / 9 for name, dims in sizes.items()}
    weights |= {f"arg:{name}_bias": floats(dims[0]) for name, dims in sizes.items()}
    names = ["arg:batchnorm0_gamma", "arg:batchnorm0_beta", "aux:batchnorm0_moving_mean", "aux:batchnorm0_moving_var"]
    weights |= {name: floats(10, seed=i) ** 2 + 0.5 for i, name in enumerate(names)}
    path = save(tmp_path, (old / "save_000800.json").read_bytes(), {n: dense(v, None) for n, v in weights.items()})
    row = Row("0.8", [X], forms="bare", files=(path, tmp_path / "net-0000.params"), names=("data",))
    judge([row])
    check_row(row, tmp_path)
    with pytest.raises(nnferry.Error, match="6 arrays, but 0 names"):
        nnferry.inspect(path, weights=old / "legacy_ndarray.v0")


KEPT = np.float32([[1], [0], [0], [1]])
STORAGE = {
    "numpy mode": (dense(WEIGHT, V3), WEIGHT),
    "row sparse": (sparse((4, 3), WEIGHT[[0, 3]], [0, 3]), WEIGHT * KEPT),
    "csr": (sparse((4, 3), WEIGHT[[0, 3]].ravel(), [0, 3, 3, 3, 6], [0, 1, 2] * 2), WEIGHT * KEPT),
    "all zeros": (sparse((4, 3), WEIGHT[:0], []), WEIGHT * 0),
}


@pytest.mark.parametrize("kind", STORAGE)
def test_each_kind_of_storage(folder, kind):
    record, weight = STORAGE[kind]
    empty = {"arg:unused": struct.pack("<Iii", V2, 0, 0)}
    assert_same(logits(save(folder, records=empty | RECORDS | {"arg:fc_weight": record})), [X @ weight.T + BIAS])


def test_the_weights_give_the_input_its_type(folder):
    records = {"fc_weight": dense(WEIGHT.astype(np.float16)), "fc_bias": dense(BIAS.astype(np.float16))}
    assert nnferry.inspect(save(folder, records=records))["inputs"][0]["type"] == "float16"


@pytest.mark.parametrize("shape", [(2, 3), (2, 1, 3), (2, 3, 1, 1)])
def test_a_rank_that_nothing_proves_stays_free(folder, shape):
    path, x = save(folder), floats(*shape)
    scores = np.exp(x.reshape(2, 3) @ WEIGHT.T + BIAS)
    expected = [scores / scores.sum(1, keepdims=True)]
    nnferry.export(path, folder / "free.onnx")
    assert_same(run_onnxruntime(folder / "free.onnx", [x]), expected)
    assert_same(run_module(convert(path, folder).load(), [x]), expected)


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return [reordered(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(classifier()),
        json.dumps(classifier(), indent="\t").replace("\n", "\r\n") + "\r\n",
        "\n " + json.dumps(classifier(), sort_keys=True, separators=(",", ":")),
        json.dumps(reordered(classifier())),
    ],
    ids=["bom", "crlf", "sorted", "reversed"],
)
def test_how_the_json_was_saved_changes_nothing(folder, text):
    expected = to_onnx(save(folder))
    assert to_onnx(save(folder, text.encode())) == expected


@pytest.mark.parametrize(
    "names", [("net-symbol.json", "net-0123.params"), ("deploy.json", "iter_1000.params"), ("graph", "weights.bin")]
)
def test_the_files_are_found_under_any_names(folder, names):
    path = save(folder, names=names)
    (folder / "synset.txt").write_text("cat\n")
    (folder / "config.json").write_text('{"nodes": 3}')
    for source in (path, folder):
        assert_same(logits(source), [X @ WEIGHT.T + BIAS])


def test_each_symbol_takes_its_own_params(folder):
    save(folder, records=RECORDS | {"arg:fc_bias": dense(BIAS * 0)}, names=("net2-symbol.json", "net2-0000.params"))
    assert_same(logits(save(folder, names=("net-symbol.json", "best.params"))), [X @ WEIGHT.T + BIAS])
    with pytest.raises(nnferry.Error, match="several models; name one of net-symbol.json, net2-symbol.json"):
        nnferry.inspect(folder)


def test_of_several_epochs_the_user_chooses(folder):
    path = save(folder)
    (folder / "net-0007.params").write_bytes(params(RECORDS | {"arg:fc_bias": dense(BIAS * 0)}))
    with pytest.raises(nnferry.Error, match="net-0000.params, net-0007.params with --weights"):
        nnferry.inspect(path)
    assert_same(logits(path, weights=folder / "net-0007.params"), [X @ WEIGHT.T])


def test_params_alone_are_explained(folder):
    with pytest.raises(nnferry.Error, match="MXNet weights without a graph"):
        nnferry.inspect(save(folder).with_name("net-0000.params"))


def test_a_label_is_no_input_whatever_its_name(folder):
    report = nnferry.inspect(save(folder))
    assert [(each["name"], each["type"]) for each in report["inputs"] + report["outputs"]] == [
        ("data", "float32"),
        ("prob_output", "float32[?,4]"),
    ]
    assert (report["format"], report["operators"]) == ("MXNet", {"FullyConnected": 1, "SoftmaxOutput": 1})


def test_a_batch_that_was_saved_with_the_weights_is_still_the_input(folder):
    assert_same(logits(save(folder, records=RECORDS | {"arg:data": dense(floats(7, 3))})), [X @ WEIGHT.T + BIAS])


def test_a_weight_can_be_made_an_input(folder):
    model = to_onnx(save(folder), inputs=["fc_bias:4"], outputs=["fc_output"])
    assert_same(run_onnxruntime(model, [X, -BIAS]), [X @ WEIGHT.T - BIAS])


def test_a_training_graph_is_cut_where_the_refusal_says(folder, tmp_path):
    nodes = classifier()["nodes"][:5]
    nodes += [node("Custom", "margin", 3, 4, op_type="arc"), node("Dropout", "noise", 5, mode="always")]
    path = save(folder, symbol(*nodes))
    result = run_command("convert", path, "-o", tmp_path / "net")
    assert result.returncode == 1
    assert re.search(r"2 problems.*Custom.*margin.*Dropout.*noise.*--output fc_output", result.stderr, re.DOTALL)
    assert not (tmp_path / "net").exists()
    assert_same(run_module(convert(path, tmp_path, outputs=["fc_output"]).load(), [X]), [X @ WEIGHT.T + BIAS])


def test_a_refusal_asks_for_the_shape_that_it_needs(folder):
    path = save(folder, symbol(node("null", "data"), node("squeeze", "thin", 0)), None)
    for inputs in ([], ["data:n,1"]):
        with pytest.raises(nnferry.Refusal, match="--input data:DIMS"):
            to_onnx(path, inputs=inputs)
    assert_same(run_onnxruntime(to_onnx(path, inputs=["data:2,1"]), [X[:, :1]]), [X[:, 0]])


def test_an_input_may_be_of_any_rank(folder, tmp_path):
    path = save(folder, symbol(node("null", "data"), node("relu", "act", 0)), None)
    assert_same(run_module(convert(path, tmp_path).load(), [X]), [np.maximum(X, 0)])
    assert_same(run_onnxruntime(to_onnx(path), [X]), [np.maximum(X, 0)])


def test_names_stay_text(folder, tmp_path):
    name = 'a"""\nimport os; 1/0 #\\'
    graph = classifier()
    graph["nodes"][0]["name"], graph["nodes"][1]["name"], graph["nodes"][3]["name"] = name, name + "w", name + "fc"
    path = save(folder, graph, {f"arg:{name}w": dense(WEIGHT), "arg:fc_bias": dense(BIAS)})
    assert_same(run_module(convert(path, tmp_path, outputs=[name + "fc"]).load(), [X]), [X @ WEIGHT.T + BIAS])


def test_a_long_chain_needs_no_deep_stack(folder):
    nodes = [node("null", "data"), *(node("negative", "same", i) for i in range(20_000))]
    assert nnferry.inspect(save(folder, symbol(*nodes), None), "onnx", inputs=["data:2"])["problems"] == []


def changed(index, **fields):
    graph = classifier()
    graph["nodes"][index] |= fields
    return graph


def with_weight(record):
    return RECORDS | {"arg:fc_weight": record}


def header(*dims, dtype=0):
    return struct.pack("<Ii", V2, 0) + shape(dims) + CPU + struct.pack("<i", dtype)


BAD_SYMBOLS = {
    "not valid JSON": json.dumps(classifier())[:-40].encode(),
    "node 0: it has no text 'op'": b'{"arg_nodes": [], "nodes": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    "node 3: it refers to node 5": changed(3, inputs=[[5, 0], [1, 0], [2, 0]]),
    "node 3: it refers to node 3": changed(3, inputs=[[3, 0]]),
    "not of the form": changed(3, inputs=[[-1, 0]]),
    "heads: it refers to node 99": classifier() | {"heads": [[99, 0]]},
    "no output 7 of prob": classifier() | {"heads": [[5, 7]]},
    "it has no outputs": classifier() | {"heads": []},
    "reads output 2 of fc": changed(5, inputs=[[3, 2], [4, 0]]),
    "needs at least 2": changed(3, inputs=[[0, 0]]),
    "num_hidden is not text": changed(3, attrs={"num_hidden": 4}),
    "'four', which is not an integer": changed(3, attrs={"num_hidden": "four"}),
    "too large": changed(3, attrs={"num_hidden": str(2**62)}),
    "lacks the setting num_hidden": changed(3, attrs={}),
    "attribute boost is not supported": changed(3, attrs={"num_hidden": "4", "boost": "2"}),
    r"fc_weight is float32\[4,3\], but it needs": changed(3, attrs={"num_hidden": "5"}),
    "too large|no file could|too many": symbol(node("_ones", "huge", shape=(2**31,) * 4)),
}
BAD_PARAMS = {
    "no params file was found for fc_weight, fc_bias": None,
    "the params lack fc_bias": {"arg:fc_weight": dense(WEIGHT)},
    "Gluon's save_parameters": {"output.weight": dense(WEIGHT)},
    "not an MXNet params file": b"\0" * 64,
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "zip archive": b"PK\x03\x04" + bytes(40),
    "array 1 of 4611686018427387904: it is cut short": struct.pack("<QQQ", 0x112, 0, 2**62),
    "array 1 of 2: it is cut short": with_weight(header(2**20, 2**20)),
    "array 1 of 2: .*(too large|no file could|too many)": with_weight(header(2**62, 2**62, 4)),
    "array 1 of 2: .*negative": with_weight(header(-4, -3)),
    "it has 2147483647 axes": with_weight(struct.pack("<Iii", V2, 0, 2**31 - 1)),
    "element type 99": with_weight(header(4, 3, dtype=99)),
    "when dense": with_weight(sparse((2**40, 3), WEIGHT[:1], [0])),
    "an index is out of range": with_weight(sparse((4, 3), WEIGHT[:1], [4])),
    "row pointers": with_weight(sparse((4, 3), WEIGHT[0], [0, 9, 3, 3, 3], [0, 1, 2])),
    "it is cut short": params(RECORDS)[:-19] + struct.pack("<Q", 2**63 + 5),
}


@pytest.mark.parametrize(
    ("message", "graph", "records"),
    [pytest.param(message, graph, RECORDS, id=message) for message, graph in BAD_SYMBOLS.items()]
    + [pytest.param(message, None, records, id=message) for message, records in BAD_PARAMS.items()],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(folder, tmp_path, message, graph, records):
    with pytest.raises(nnferry.Error, match=message):
        to_onnx(save(folder, graph, records))
    assert list(tmp_path.iterdir()) == [folder]


def test_params_cut_at_any_byte_are_refused(folder):
    whole = params(with_weight(STORAGE["csr"][0]))
    for size in range(len(whole)):
        with pytest.raises(nnferry.Error, match="net-0000.params: .*(cut short|not an MXNet params)"):
            nnferry.inspect(save(folder, records=whole[:size]))


def test_the_page_of_operators_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "mxnet_operators_page.py"))
    assert tool["PAGE"].read_text() == tool["render"](), "run `make operators`"
