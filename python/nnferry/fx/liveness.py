"""Which variables statements read and write."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field


@dataclass
class Effects:
    reads: set[str] = field(default_factory=set)
    """Whose values from before may be read."""
    writes: set[str] = field(default_factory=set)
    """That may be assigned or changed."""
    replaces: set[str] = field(default_factory=set)
    """That are assigned in any case."""


def _names(node: ast.AST, *contexts: type[ast.expr_context]) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, contexts)}


def _changed_in_place(statement: ast.stmt) -> Iterator[str]:
    for part in ast.walk(statement):
        owner = None
        if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store):
            owner = part.value
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
            owner = getattr(part.value.func, "value", None)
        if isinstance(owner, ast.Name):
            yield owner.id


def _statement_effects(statement: ast.stmt) -> Effects:
    if isinstance(statement, ast.If):
        yes, no = effects_of(statement.body), effects_of(statement.orelse)
        reads = _names(statement.test, ast.Load) | yes.reads | no.reads
        return Effects(reads, yes.writes | no.writes, yes.replaces & no.replaces)
    if isinstance(statement, ast.For):
        body, counters = effects_of(statement.body), _names(statement.target, ast.Store)
        return Effects(_names(statement.iter, ast.Load) | (body.reads - counters), body.writes | counters)
    assigned = _names(statement, ast.Store)
    return Effects(
        _names(statement, ast.Load, ast.Del),
        assigned | set(_changed_in_place(statement)),
        assigned if isinstance(statement, ast.Assign) else set(),
    )


def effects_of(block: Iterable[ast.stmt]) -> Effects:
    total = Effects()
    for statement in block:
        each = _statement_effects(statement)
        total.reads |= each.reads - total.replaces
        total.writes |= each.writes
        total.replaces |= each.replaces
    return total


def interfaces(block: list[ast.stmt]) -> list[tuple[list[str], list[str]]]:
    """For each statement, the names that it needs from those before it, and those that later ones need from it."""
    live: set[str] = set()
    found = []
    for statement in reversed(block):
        each = Effects() if isinstance(statement, ast.Delete) else _statement_effects(statement)
        gives = each.writes & live
        found.append((sorted(each.reads | (gives - each.replaces)), sorted(gives)))
        live -= each.replaces
        live |= each.reads
    return found[::-1]
