"""Writes docs/tflite-operators.md from the registry. `make operators` runs it."""

import textwrap
from pathlib import Path

from nnferry._native import tflite

PAGE = Path(__file__).parents[1] / "docs" / "tflite-operators.md"
INTRODUCTION = """\
# TFLite's operators

The operators that nnferry reads. `make operators` writes this page from the registry. [TFLite](tflite.md#limits) says
which of their options are refused.
"""


def render() -> str:
    lines = [INTRODUCTION]
    for title, is_builtin in (("Builtin", True), ("Custom", False)):
        names = sorted(f"`{name}`" for name in tflite.operators() if name.isupper() == is_builtin)
        lines += [f"## {title}: {len(names)} operators", "", textwrap.fill(" ".join(names), 120), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
