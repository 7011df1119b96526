"""Recurrent layers in all of ONNX's forms, on weights in ONNX's layout.

An activation is given as its name, its alpha and its beta.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .selection import reverse_sequence


def activate(
    x: Tensor, activation: tuple[str, float, float], clip: float | None = None
) -> Tensor:
    name, alpha, beta = activation
    if clip is not None:
        x = x.clamp(-clip, clip)
    if name == "affine":
        return alpha * x + beta
    if name == "scaledtanh":
        return alpha * torch.tanh(beta * x)
    if name == "hardsigmoid":
        return (alpha * x + beta).clamp(0, 1)
    if name == "thresholdedrelu":
        return torch.where(x > alpha, x, 0)
    if name in ("elu", "leakyrelu"):
        return F.elu(x, alpha) if name == "elu" else F.leaky_relu(x, alpha)
    result: Tensor = getattr(F, name)(x)
    return result


def run_cells(
    step: Callable[[int, Tensor, list[Tensor]], list[Tensor]],
    x: Tensor,
    w: Tensor,
    hidden: int,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    reverse: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """Runs `step(direction, projected input, states)` through time. Past a sequence's length, the output is zero."""
    if batch_first:
        x, initial = (
            x.transpose(0, 1),
            [None if state is None else state.transpose(0, 1) for state in initial],
        )
    steps, batch, _ = x.shape

    def ordered(values: Tensor, direction: int) -> Tensor:
        if not (reverse or direction):
            return values
        return (
            values.flip(0)
            if lengths is None
            else reverse_sequence(values, lengths, 1, 0)
        )

    results = []
    for direction in range(w.shape[0]):
        projected = F.linear(
            ordered(x, direction),
            w[direction],
            None if bias is None else bias[direction, : w.shape[1]],
        )
        states = [
            x.new_zeros(batch, hidden) if state is None else state[direction]
            for state in initial
        ]
        outputs = []
        for time, gates in enumerate(projected.unbind()):
            new = step(direction, gates, states)
            if lengths is None:
                states = new
                outputs.append(new[0])
            else:
                running = (time < lengths)[:, None]
                states = [
                    torch.where(running, *pair)
                    for pair in zip(new, states, strict=True)
                ]
                outputs.append(torch.where(running, new[0], 0))
        if lengths is not None:
            states = [torch.where((lengths > 0)[:, None], state, 0) for state in states]
        y = torch.stack(outputs) if steps else x.new_zeros(0, batch, hidden)
        results.append((ordered(y, direction), *states))
    y, *last = (torch.stack(parts) for parts in zip(*results, strict=True))
    if batch_first:
        return y.permute(2, 1, 0, 3), *(state.transpose(0, 1) for state in last)
    return y.transpose(0, 1), *last


def recur(
    h: Tensor, r: Tensor, bias: Tensor | None, direction: int, rows: slice = slice(None)
) -> Tensor:
    """The hidden state's share in some of the gates."""
    return F.linear(
        h,
        r[direction, rows],
        None if bias is None else bias[direction, r.shape[1] :][rows],
    )


def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    reverse: bool = False,
    batch_first: bool = False,
    activations: Sequence[tuple[str, float, float]] = (("tanh", 0, 0),) * 2,
    clip: float | None = None,
) -> tuple[Tensor, ...]:
    def step(direction: int, gates: Tensor, states: list[Tensor]) -> list[Tensor]:
        return [
            activate(
                gates + recur(states[0], r, bias, direction),
                activations[direction],
                clip,
            )
        ]

    return run_cells(step, x, w, r.shape[2], bias, lengths, [h], reverse, batch_first)


def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    reverse: bool = False,
    batch_first: bool = False,
    activations: Sequence[tuple[str, float, float]] = (
        ("sigmoid", 0, 0),
        ("tanh", 0, 0),
    )
    * 2,
    clip: float | None = None,
    linear_before_reset: bool = False,
) -> tuple[Tensor, ...]:
    front, back = slice(2 * r.shape[2]), slice(2 * r.shape[2], None)

    def step(direction: int, gates: Tensor, states: list[Tensor]) -> list[Tensor]:
        f, g = activations[2 * direction : 2 * direction + 2]
        (state,) = states
        update, reset = activate(
            gates[:, front] + recur(state, r, bias, direction, front), f, clip
        ).chunk(2, 1)
        if linear_before_reset:
            memory = reset * recur(state, r, bias, direction, back)
        else:
            memory = recur(reset * state, r, bias, direction, back)
        return [
            (1 - update) * activate(gates[:, back] + memory, g, clip) + update * state
        ]

    return run_cells(step, x, w, r.shape[2], bias, lengths, [h], reverse, batch_first)


def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    reverse: bool = False,
    batch_first: bool = False,
    activations: Sequence[tuple[str, float, float]] = (
        ("sigmoid", 0, 0),
        ("tanh", 0, 0),
        ("tanh", 0, 0),
    )
    * 2,
    clip: float | None = None,
    input_forget: bool = False,
    feedback: Callable[[Tensor], Tensor] = lambda state: state,
) -> tuple[Tensor, ...]:
    """`feedback` is applied to the hidden state on its way into the next step."""

    def step(direction: int, gates: Tensor, states: list[Tensor]) -> list[Tensor]:
        f, g, last = activations[3 * direction : 3 * direction + 3]
        state, cell = states
        admit, emit, forget, candidate = (
            gates + recur(feedback(state), r, bias, direction)
        ).chunk(4, 1)
        if peepholes is not None:
            peep_admit, _, peep_forget = peepholes[direction].chunk(3)
            admit, forget = admit + peep_admit * cell, forget + peep_forget * cell
        admit = activate(admit, f, clip)
        forget = 1 - admit if input_forget else activate(forget, f, clip)
        cell = forget * cell + admit * activate(candidate, g, clip)
        if peepholes is not None:
            emit = emit + peepholes[direction].chunk(3)[1] * cell
        return [activate(emit, f, clip) * activate(cell, last), cell]

    return run_cells(
        step, x, w, r.shape[2], bias, lengths, [h, c], reverse, batch_first
    )
