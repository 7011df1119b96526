"""Writes docs/from-mxnet-operators.md from the registry. `make operators` runs it."""

from pathlib import Path

from nnferry import _native

PAGE = Path(__file__).parents[1] / "docs" / "from-mxnet-operators.md"
GROUPS = {"Layers": str.isupper, "Array operators": str.islower}
PREFIXES = {"_contrib_": "`contrib`", "_np": "numpy front end", "_": "Internal"}


def group_of(name: str) -> str:
    for prefix, group in PREFIXES.items():
        if name.startswith(prefix):
            return group
    return next(group for group, fits in GROUPS.items() if fits(name[0]))


def render() -> str:
    operators = sorted(_native.mxnet.readable_operators(), key=lambda names: names[0].lower())
    lines = [
        "# MXNet's operators that nnferry reads\n",
        f"`make operators` writes these {len(operators)} operators from the registry. Aliases are in brackets.",
        "",
        "| Group | Operators |",
        "|---|---|",
    ]
    for group in [*GROUPS, *PREFIXES.values()]:
        cells = [
            f"`{name}`" + (f" ({', '.join(f'`{alias}`' for alias in aliases)})" if aliases else "")
            for name, *aliases in operators
            if group_of(name) == group
        ]
        lines.append(f"| {group} | {', '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
