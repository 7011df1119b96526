"""Makes a `GraphModule` of the generated class: `__init__` gives its members, and `forward` its graph."""

from __future__ import annotations

import ast
import keyword
import operator
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, fx, nn

from nnferry.custom import Function
from nnferry.fx.leaves import Custom, OnnxMapping
from nnferry.fx.lowering import Lowering
from nnferry.fx.module import ConvertedModule
from nnferry.fx.sources import Source

if TYPE_CHECKING:
    from nnferry._native import StoredTensor, Translation

# The code that `torch.fx` prints reads these, so an argument must not hide them.
_RESERVED = frozenset({"self", "torch", "getattr", "slice", "Ellipsis", "inf", "nan", "__debug__"})


def _read(stored: StoredTensor) -> Tensor:
    tensor = torch.empty(stored.shape, dtype=getattr(torch, stored.dtype), device="cpu")
    if tensor.numel() > 0:
        stored.read_into(tensor.view(-1).view(torch.uint8))
    return tensor


def _assign(root: nn.Module, key: str, tensor: Tensor) -> None:
    path, _, name = key.rpartition(".")
    owner = root.get_submodule(path)
    blank = getattr(owner, name)
    if isinstance(blank, nn.Parameter) and not isinstance(tensor, nn.Parameter):
        tensor = nn.Parameter(tensor, blank.requires_grad)
    setattr(owner, name, tensor)


def _instantiate(model_class: ast.ClassDef, imports: Source, translation: Translation) -> nn.Module:
    namespace = dict(vars(imports.module()))
    exec(compile(ast.Module([model_class], []), "<nnferry model>", "exec", dont_inherit=True), namespace)  # noqa: S102
    with torch.device("meta"):
        root: nn.Module = namespace[model_class.name]()
    # `load_state_dict` looks through all keys for each submodule, which is quadratic.
    for stored in translation["tensors"]:
        _assign(root, stored.key, _read(stored))
    for key, stored_key in translation["ties"].items():
        _assign(root, key, operator.attrgetter(stored_key)(root))
    return root


def _nest(flat: nn.Module, paths: dict[str, str]) -> nn.Module:
    """Moves each member to the path that it has in a package."""
    root = nn.Module()
    for name, path in paths.items():
        *outer, last = path.split(".")
        owner = root
        for part in outer:
            if not hasattr(owner, part):
                owner.add_module(part, nn.Module())
            owner = getattr(owner, part)
        if name in flat._buffers:
            owner.register_buffer(last, getattr(flat, name), name not in flat._non_persistent_buffers_set)
        else:
            setattr(owner, last, getattr(flat, name))
    return root


def _reject_name(name: str) -> ValueError:
    return ValueError(f"the input name {name!r} cannot be an argument's name; convert without save_input_names")


def _add_placeholders(graph: fx.Graph, names: Sequence[str], optional_count: int) -> list[fx.Node]:
    placeholders = []
    taken = set(names)
    for index, name in enumerate(names):
        is_folded = unicodedata.normalize("NFKC", name) != name
        if not name.isidentifier() or keyword.iskeyword(name) or name in _RESERVED or is_folded:
            raise _reject_name(name)
        # An argument `input` is copied to a variable `input_1`, which must not be another argument.
        variable = fx.Graph().placeholder(name).name
        while variable != name and variable in taken:
            variable += "_"
        taken.add(variable)
        default = (None,) if index >= len(names) - optional_count else ()
        placeholders.append(graph.create_node("placeholder", name, default, name=variable))
    return placeholders


def _check_builtins_visible(graph: fx.Graph, names: Sequence[str]) -> None:
    called = {node.target.__name__ for node in graph.nodes if getattr(node.target, "__module__", "") == "builtins"}
    for name in names:
        if name in called:
            raise _reject_name(name)


def assemble(
    translation: Translation, functions: list[Function], save_input_names: bool, attach_onnx_mapping: bool
) -> fx.GraphModule:
    *header, model_class = ast.parse(translation["model"]).body
    assert isinstance(model_class, ast.ClassDef)
    forward = model_class.body.pop()
    assert isinstance(forward, ast.FunctionDef)
    absolute = [
        each for each in header if isinstance(each, ast.Import | ast.ImportFrom) and not getattr(each, "level", 0)
    ]
    imports = Source("\n".join(map(ast.unparse, absolute)), Source(translation["ops"]) if translation["ops"] else None)

    graph = fx.Graph()
    inputs = translation["inputs"]
    names = inputs if save_input_names else [f"input_{i + 1}" for i in range(len(inputs))]
    placeholders = _add_placeholders(graph, names, len(forward.args.defaults))
    paths = translation["paths"]
    root = _nest(_instantiate(model_class, imports, translation), paths)
    custom = dict(zip(translation["aliases"], map(Custom, functions), strict=True))
    lowering = Lowering(root, paths, graph, imports, custom)
    lowering.run(forward, placeholders, [OnnxMapping(*each) for each in translation["statements"]])
    _check_builtins_visible(graph, names)

    if attach_onnx_mapping:
        layers = {paths[name]: OnnxMapping(*each) for name, each in translation["layers"].items()}
        for name, mapping in (layers | lowering.mappings).items():
            vars(root.get_submodule(name))["onnx_mapping"] = mapping
    module = ConvertedModule(root, graph)
    module.meta["input_names"] = list(inputs)
    return module.eval()
