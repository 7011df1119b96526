"""Writes docs/paddle-operators.md from the registry. `make operators` runs it."""

import collections
import textwrap
from pathlib import Path

from nnferry._native import paddle

PAGE = Path(__file__).parents[1] / "docs" / "paddle-operators.md"
INTRODUCTION = """\
# Paddle's operators

The operators that nnferry reads, as the files spell them. `make operators` writes this page from the registry.

A PIR operator's in-place spelling, with a trailing `_`, converts like the plain one. An operator with an attribute or a
type that has no exact form is still refused: `nnferry inspect` lists those of a model. Random operators follow Paddle's
distributions but not its generator. Complex numbers may pass between operators, but not into or out of a model.
A program that overwrites a parameter starts from the saved value on every call, as if it had just been loaded.
"""


def paragraph(names: list[str]) -> str:
    return textwrap.fill(" ".join(f"`{name}`" for name in sorted(names)), 120)


def render() -> str:
    lines = [INTRODUCTION]
    for title, legacy in (("PIR (`.json`)", False), ("Legacy (`.pdmodel`, `__model__`)", True)):
        names = [name for name, refusal in paddle.operators(legacy).items() if not refusal]
        lines += [f"## {title}: {len(names)} operators", "", paragraph(names), ""]
    refused = collections.defaultdict(list)
    for name, refusal in paddle.operators(legacy=True).items():
        if refusal:
            refused[refusal].append(f"`{name}`")
    lines += ["## Refused by name", "", "| Operators | Why |", "|---|---|"]
    lines += [f"| {' '.join(names)} | {refusal} |" for refusal, names in refused.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
