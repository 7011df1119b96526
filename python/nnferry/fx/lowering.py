"""Turns the syntax tree of the generated `forward` into `torch.fx` nodes, without running any of it."""

import ast
import builtins
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from torch import fx, nn

from nnferry.fx.leaves import Code, Custom, Leaf, OnnxMapping
from nnferry.fx.liveness import effects_of, interfaces
from nnferry.fx.sources import Source

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class _NoNodeError(Exception):
    """The expression has no form as a node, and so becomes a leaf."""


def _dotted(expr: ast.expr) -> list[str]:
    """`["a", "b"]` for `a.b`. Empty for anything but a name and its attributes."""
    if isinstance(expr, ast.Name):
        return [expr.id]
    path = _dotted(expr.value) if isinstance(expr, ast.Attribute) else []
    return [*path, expr.attr] if path and isinstance(expr, ast.Attribute) else []


def _is_unpacking(target: ast.expr) -> bool:
    return isinstance(target, ast.Tuple) and all(isinstance(item, ast.Name) for item in target.elts)


def _is_untraceable(expr: ast.expr) -> bool:
    """As nodes, these would run, but nothing could trace the module again: they need a dtype or a function itself."""
    own = _dotted(expr.func) if isinstance(expr, ast.Call) else None
    if isinstance(expr, ast.Attribute) or own in (["max"], ["min"]):
        return any(isinstance(part, ast.Call) and _dotted(part.func) == ["torch", "finfo"] for part in ast.walk(expr))
    return own == ["ops", "without_autocast"]


class _Detacher(ast.NodeTransformer):
    """Makes a statement take the module's members as arguments, which keeps them where the generated class has them."""

    def __init__(self, custom: set[str]) -> None:
        self.members: dict[str, str] = {}
        self._custom = custom

    def _argument(self, member: str) -> ast.Name:
        # No variable of the generated code starts with an underscore.
        self.members[f"_{member}"] = member
        return ast.Name(f"_{member}", ast.Load())

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._argument(node.attr) if _dotted(node.value) == ["self"] else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._custom:
            return node
        return ast.Attribute(self._argument(f"_{node.id}"), "function", ast.Load())


class Lowering:
    """A value here is a node, a constant, or a tuple, list, dict or slice of values."""

    def __init__(
        self, root: nn.Module, paths: dict[str, str], graph: fx.Graph, imports: Source, custom: dict[str, Custom]
    ) -> None:
        """`paths` tells where in `root` each attribute of the code's `self` is."""
        self._paths = dict(paths)
        self._root, self._graph, self._imports, self._custom = root, graph, imports, custom
        self._globals = {**vars(builtins), **vars(imports.module())}
        self._variables: dict[str, Any] = {}
        self._members: dict[str, fx.Node] = {}
        self._suffixes: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
        self._mapping = OnnxMapping((), ())
        self.mappings: dict[str, OnnxMapping] = {}
        """Of the leaves that were added to the root."""

    def run(self, forward: ast.FunctionDef, placeholders: list[fx.Node], mappings: list[OnnxMapping]) -> None:
        self._variables = dict(zip((each.arg for each in forward.args.args[1:]), placeholders, strict=True))
        for statement, (needs, gives), mapping in zip(forward.body, interfaces(forward.body), mappings, strict=True):
            self._mapping = mapping
            match statement:
                case ast.Delete():
                    pass
                case ast.Return(value=ast.Tuple(elts=items)):
                    self._graph.output(self._values(items))
                case ast.Return(value=ast.expr() as value):
                    self._graph.output(self._value(value))
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self._variables[name] = self._value(value)
                case ast.Assign(targets=[ast.Tuple(elts=items) as target], value=value) if _is_unpacking(target):
                    self._unpack([_dotted(item)[0] for item in items], self._value(value))
                case _:
                    self._statement_leaf(statement, needs, gives)

    def _unpack(self, names: list[str], whole: Any) -> None:
        for index, name in enumerate(names):
            if name != "_":
                self._variables[name] = self._item(whole, index)

    def _item(self, whole: Any, index: Any) -> Any:
        if isinstance(whole, list | tuple) and isinstance(index, int):
            return whole[index]
        return self._graph.call_function(operator.getitem, (whole, index))

    def _use(self, op: str, path: str, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> fx.Node:
        # `torch.fx` names a variable after the member, and would let that hide `self`.
        return self._graph.create_node(op, path, args, kwargs, name="self_1" if path.lower() == "self" else None)

    def _member(self, path: str) -> fx.Node:
        if path not in self._members:
            self._members[path] = self._use("get_attr", path)
        return self._members[path]

    def _value(self, expr: ast.expr) -> Any:
        try:
            return self._lower(expr)
        except _NoNodeError:
            return self._leaf("expression", [ast.Return(expr)], sorted(effects_of([ast.Expr(expr)]).reads))

    def _values(self, items: list[ast.expr]) -> list[Any]:
        return [self._value(item) for item in items]

    def _lower(self, expr: ast.expr) -> Any:
        """Raises `_NoNodeError` before it adds any node."""
        if _is_untraceable(expr):
            raise _NoNodeError
        match expr:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name) if name in self._variables:
                return self._variables[name]
            case ast.Name() | ast.Attribute():
                return self._reference(expr)
            case ast.Tuple(elts=items) | ast.List(elts=items) if not any(isinstance(x, ast.Starred) for x in items):
                return tuple(self._values(items)) if isinstance(expr, ast.Tuple) else self._values(items)
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and self._value(part) for part in (lower, upper, step)))
            case ast.Subscript(value=whole, slice=index):
                return self._item(self._value(whole), self._value(index))
            case ast.UnaryOp(op=sign, operand=operand):
                return self._operation(sign, [operand])
            case ast.BinOp(left=left, op=op, right=right):
                return self._operation(op, [left, right])
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                return self._operation(comparison, [left, right])
            case ast.Call():
                return self._call(expr)
        raise _NoNodeError

    def _reference(self, expr: ast.expr) -> Any:
        path = _dotted(expr)
        if path[:1] == ["self"]:
            path = [self._paths[path[1]], *path[2:]] if path[1] in self._paths else path[1:]
            owner = operator.attrgetter(".".join(path[:-1]))(self._root) if len(path) > 1 else self._root
            if isinstance(owner, nn.Module):
                return self._member(".".join(path))
        elif path and path[0] not in self._variables:
            value = self._global(path)
            if isinstance(value, int | float) or type(value).__module__ == "torch":
                return value
            raise _NoNodeError
        if not isinstance(expr, ast.Attribute):
            raise _NoNodeError
        return self._graph.call_function(getattr, (self._value(expr.value), expr.attr))

    def _global(self, path: list[str]) -> Any:
        value = self._globals[path[0]]
        return operator.attrgetter(".".join(path[1:]))(value) if path[1:] else value

    def _operation(self, op: ast.AST, operands: list[ast.expr]) -> Any:
        function = _OPERATORS.get(type(op))
        if function is None:
            raise _NoNodeError
        values = self._values(operands)
        if function is operator.neg and isinstance(values[0], int | float):
            return -values[0]
        if function is operator.pow and isinstance(values[0], int | float) and values[0] < 0:
            # As an operator, `torch.fx` prints it without the parentheses that it needs.
            function = pow
        return self._graph.call_function(function, tuple(values))

    def _call(self, call: ast.Call) -> fx.Node:
        path = _dotted(call.func)
        if any(isinstance(each, ast.Starred) for each in call.args):
            raise _NoNodeError
        if len(path) == 1 and path[0] in self._custom:
            return self._custom_call(path[0], call)
        if any(each.arg is None for each in call.keywords):
            raise _NoNodeError

        def arguments(*first: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
            return (*first, *self._values(call.args)), {str(kw.arg): self._value(kw.value) for kw in call.keywords}

        if len(path) == 2 and path[0] == "self":
            return self._use("call_module", self._paths[path[1]], *arguments())
        if len(path) == 2 and path[0] == "ops" and self._imports.ops is not None:
            return self._add_leaf(path[1], Code(self._imports.ops, path[1]), *arguments())
        if path and path[0] != "self" and path[0] not in self._variables:
            if path[0] not in ("torch", "F", "math") and len(path) > 1:
                raise _NoNodeError
            return self._graph.call_function(self._global(path), *arguments())
        if not isinstance(call.func, ast.Attribute):
            raise _NoNodeError
        return self._graph.call_method(call.func.attr, *arguments(self._value(call.func.value)))

    def _custom_call(self, alias: str, call: ast.Call) -> fx.Node:
        inputs = tuple(self._values(call.args))
        attributes: dict[Any, Any] = {}
        for keyword in call.keywords:
            if isinstance(keyword.value, ast.Dict):
                keys = (ast.literal_eval(key) for key in keyword.value.keys if key is not None)
                attributes.update(zip(keys, self._values(keyword.value.values), strict=True))
            else:
                attributes[keyword.arg] = self._value(keyword.value)
        return self._add_leaf("custom", Custom(self._custom[alias].function), inputs, {"attributes": attributes})

    def _statement_leaf(self, statement: ast.stmt, needs: list[str], gives: list[str]) -> None:
        # A list that the graph holds is immutable, and must be empty again in the next run.
        lists = [name for name in needs if name in gives and isinstance(self._variables.get(name), list)]
        copies = ast.parse("\n".join(f"{name} = list({name})" for name in lists)).body
        result = ast.parse(f"return {', '.join(gives)}").body
        kind = {ast.If: "branch", ast.For: "loop"}.get(type(statement), "statement")
        node = self._leaf(kind, [*copies, statement, *result], needs)
        if len(gives) == 1:
            self._variables[gives[0]] = node
        else:
            self._unpack(gives, node)

    def _leaf(self, kind: str, body: list[ast.stmt], needs: list[str]) -> fx.Node:
        detacher = _Detacher(set(self._custom))
        text = ast.unparse(ast.fix_missing_locations(detacher.visit(ast.Module(body, []))))
        arguments = {name: self._variables[name] for name in needs if name in self._variables}
        for argument, member in detacher.members.items():
            if member.startswith("_") and member not in self._paths:
                self._paths[member] = self._attach(member, self._custom[member[1:]])
            arguments[argument] = self._member(self._paths.get(member, member))
        lines = "".join(f"    {line}\n" for line in text.split("\n"))
        source = Source(f"{self._imports.text}\n\n\ndef {kind}({', '.join(arguments)}):\n{lines}", self._imports.ops)
        return self._add_leaf(kind, Code(source, kind), tuple(arguments.values()), {})

    def _attach(self, hint: str, leaf: Leaf) -> str:
        names = (f"{hint}_{suffix}" if suffix else hint for suffix in self._suffixes[hint])
        name = next(each for each in names if not hasattr(self._root, each) and not hasattr(fx.GraphModule, each))
        self._root.add_module(name, leaf)
        return name

    def _add_leaf(self, hint: str, leaf: Leaf, args: tuple[Any, ...], kwargs: dict[str, Any]) -> fx.Node:
        name = self._attach(hint, leaf)
        self.mappings[name] = self._mapping
        return self._graph.call_module(name, args, kwargs)
