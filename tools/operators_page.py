"""Writes docs/operators.md from the registries. `make operators` runs it."""

import collections
import itertools
from pathlib import Path

from nnferry import _native

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
HANDLINGS = {
    "converter": "has a converter of its own",
    "function": "is expanded from its ONNX function body",
    "step": "is rewritten into other operators by an opset step",
    "pass": "is resolved by the passes, before any code is written",
    "refused": "has no form in PyTorch, unless you [supply a function](custom-operators.md)",
}
INTRODUCTION = """\
# Operators

How each operator gets to PyTorch. `make operators` writes this page from the registries.

*Versions* are the opsets in which ONNX defined the operator anew; they are blank where ONNX has no schema for it.
*Steps* are the opsets to whose form an older node is rewritten first. A node with attributes or types that have no
exact form is still refused: `nnferry inspect` lists those of a model.
"""


def render() -> str:
    rows = _native.operators()
    counts = collections.Counter(handling for _, _, _, handling, _ in rows)
    lines = [INTRODUCTION, "| Handling | The operator | Count |", "|---|---|---|"]
    lines += [f"| {handling} | {meaning} | {counts[handling]} |" for handling, meaning in HANDLINGS.items()]
    for domain, group in itertools.groupby(rows, lambda row: row[0]):
        lines += [
            "",
            f"## {domain or 'ai.onnx'}",
            "",
            "| Operator | Versions | Handling | Steps |",
            "|---|---|---|---|",
        ]
        for _, name, versions, handling, steps in group:
            lines.append(f"| {name} | {', '.join(map(str, versions))} | {handling} | {', '.join(map(str, steps))} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
