"""What nnferry's readers can tell of a model without running it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnferry import _native
from nnferry.files import source_options


@dataclass
class Input:
    name: str
    dtype: str
    """Empty if it holds no tensors, or if the file does not say."""
    dims: list[int | str] | None
    """A free dimension is its name, which may be empty. None if even the rank is unknown."""
    is_sequence: bool = False
    rows: int | None = None
    """Its elements index a table, and the smallest such table has this many rows."""
    compared_with: Sequence[int] = ()
    divides: str = ""
    """It holds the lengths of sequences, which add up to the first size of the input of this name."""


@dataclass
class State:
    input: Input
    initial: list[float]
    """One number stands for all."""


@dataclass
class Outline:
    format: str
    """As `inspect` prints it, like `Paddle PIR`."""
    framework: str
    """The name in nnferry's list of formats, like `paddle`."""
    files: list[str]
    """The graph's file, and then those of the weights."""
    inputs: list[Input]
    outputs: list[str]
    fixed_outputs: list[str]
    """Those that follow from constants and sizes alone."""
    half_type: str
    """The coarsest float type that it computes in, if that has 16 bits."""
    steps: dict[str, float]
    """By name, the quantized values and the distance between their neighbouring levels."""
    constants: dict[str, tuple[str, list[int], list[float]]]
    """The inputs that were made constants, with their types, dims and elements."""
    states: list[State]
    """What the model keeps from call to call. A result has them behind `inputs` and `outputs`."""
    metadata: dict[str, str]

    def result_inputs(self) -> list[str]:
        return [each.name for each in (*self.inputs, *(state.input for state in self.states))]

    def result_outputs(self) -> list[str]:
        return [*self.outputs, *(f"{state.input.name}_next" for state in self.states)]


def read_outline(path: Path, **options: Any) -> Outline:
    """Takes the arguments of `source_options`."""
    fields = _native.verify.outline(path, source_options(**options))
    inputs, outputs = [Input(**each) for each in fields["inputs"]], fields["outputs"]
    states = [State(each, fields["states"][each.name][2]) for each in inputs if each.name in fields["states"]]
    own = {"inputs": inputs[: len(inputs) - len(states)], "outputs": outputs[: len(outputs) - len(states)]}
    return Outline(**{**fields, **own, "states": states})
