"""Writes docs/to-mxnet-operators.md from the registries. `make operators` runs it."""

from pathlib import Path

from nnferry import _native

PAGE = Path(__file__).parents[1] / "docs" / "to-mxnet-operators.md"
INTRODUCTION = """\
# ONNX's operators in MXNet

`make operators` writes this page from the registries. A node whose attributes or types have no exact form is still
refused, as is a function body that uses a refused operator.

| How it gets to MXNet | Count | Operators |"""
HANDLINGS = {
    "converter": "a converter of its own",
    "function": "its ONNX function body",
    "step": "an opset step to other operators",
    "pass": "resolved by the passes",
    "refused": "refused",
}


def render() -> str:
    lines = [INTRODUCTION, "|---|---|---|"]
    for handling, meaning in HANDLINGS.items():
        names = sorted(name for name, each in _native.to_mxnet.operators() if each == handling)
        lines.append(f"| {meaning} | {len(names)} | {', '.join(names)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
