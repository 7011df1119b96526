"""Writes the last section of docs/to-mxnet.md from the registries. `make operators` runs it."""

from pathlib import Path

from nnferry import _native

PAGE = Path(__file__).parents[1] / "docs" / "to-mxnet.md"
HEADER = "| How it gets to MXNet | Count | Operators |"
HANDLINGS = {
    "converter": "a converter of its own",
    "function": "its ONNX function body",
    "step": "an opset step to other operators",
    "pass": "resolved by the passes",
    "refused": "refused",
}


def render() -> str:
    lines = [PAGE.read_text().partition(HEADER)[0] + HEADER, "|---|---|---|"]
    for handling, meaning in HANDLINGS.items():
        names = sorted(name for name, each in _native.to_mxnet.operators() if each == handling)
        lines.append(f"| {meaning} | {len(names)} | {', '.join(names)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
