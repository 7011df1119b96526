"""Recurrent layers in all of ONNX's forms, on weights in ONNX's layout.

An activation is given as its name, its alpha and its beta.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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


def is_recorded() -> bool:
    """Whether a compiler or an exporter is following the calls."""
    return torch.compiler.is_compiling() or bool(torch.jit.is_tracing())  # type: ignore[attr-defined]


class Cell:
    """One direction of a recurrent layer.

    At small sizes a step costs what its calls cost. So it makes as few as it can, and it works in place where no
    gradient is wanted.
    """

    def __init__(
        self,
        weights: Sequence[Tensor | None],
        activations: Sequence[tuple[str, float, float]],
        clip: float | None,
        in_place: bool,
    ) -> None:
        w, r, bias, peepholes = weights
        assert w is not None and r is not None
        self.width, self.in_place = r.shape[1], in_place
        bias = w.new_zeros(2, len(w)) if bias is None else bias.reshape(2, -1)
        # All gates but the last have the first activation. The weights take a hard sigmoid's slope and offset.
        name, slope, offset = activations[0]
        is_folded = name == "hardsigmoid" and clip is None and len(activations) > 1
        self.functions = [self.function(each, clip) for each in activations[:2]]
        self.functions += [self.function(each, None) for each in activations[2:]]
        if is_folded:
            clamp = torch.clamp_ if in_place else torch.clamp
            self.functions[0] = lambda x: clamp(x, 0, 1)
            is_gate = torch.arange(len(w), device=w.device) < len(w) - self.width
            slopes = torch.ones_like(bias[0]).masked_fill(is_gate, slope)
            w, r, bias = w * slopes[:, None], r * slopes[:, None], bias * slopes
            bias = torch.stack([bias[0] + is_gate.type_as(bias) * offset, bias[1]])
            peepholes = None if peepholes is None else peepholes * slope
        self.w, self.r, self.bias = w, r, bias
        self.peepholes = () if peepholes is None else peepholes.chunk(3)

    def function(
        self, activation: tuple[str, float, float], clip: float | None
    ) -> Callable[[Tensor], Tensor]:
        if clip is None and activation[0] in ("sigmoid", "tanh", "relu"):
            native: Callable[[Tensor], Tensor] = getattr(
                torch, activation[0] + "_" * self.in_place
            )
            return native
        if self.in_place:
            return lambda x: x.copy_(activate(x, activation, clip))
        return lambda x: activate(x, activation, clip)

    def room(self, like: Tensor, gates: int = 1) -> Any:
        """Where a call may write its result. `None` has it make a new tensor."""
        shape = (*like.shape[:-1], gates * self.width)
        return like.new_empty(shape) if self.in_place else None

    def recurrence(self, h: Tensor, rows: slice = slice(None)) -> Callable[..., Tensor]:
        """Adds the state's share to some gates. A single sequence has no axis for the batch, which is faster."""
        r = self.r[rows]
        if h.ndim == 1:
            return lambda given, h, out=None: torch.addmv(given, r, h, out=out)
        r = r.T
        return lambda given, h, out=None: torch.addmm(given, h, r, out=out)

    def rnn(self, x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (h,), outputs = states, []
        recur = self.recurrence(h)
        for given in F.linear(x, self.w, self.bias.sum(0)).unbind():
            h = self.functions[0](recur(given, h))
            outputs.append(h)
        return torch.stack(outputs), [h]

    def gru(
        self, x: Tensor, states: list[Tensor], linear_before_reset: bool
    ) -> tuple[Tensor, list[Tensor]]:
        (h,), outputs, (f, g) = states, [], self.functions
        front, back = slice(2 * self.width), slice(2 * self.width, None)
        bias, later_bias = self.bias.sum(0), self.bias[1, back]
        if linear_before_reset:
            bias = torch.cat([bias[front], self.bias[0, back]])
        given = F.linear(x, self.w, bias)
        recur, remember = self.recurrence(h, front), self.recurrence(h, back)
        room, spare = self.room(h, 2), self.room(h)
        parts = room.chunk(2, -1) if self.in_place else None
        for first, last in zip(given[..., front], given[..., back], strict=True):
            gates = f(recur(first, h, room))
            update, reset = parts or gates.chunk(2, -1)
            if linear_before_reset:
                new = torch.addcmul(last, reset, remember(later_bias, h), out=spare)
            else:
                new = remember(last, reset * h, spare)
            new = g(new)
            h = torch.lerp(new, h, update) if parts else new + update * (h - new)
            outputs.append(h)
        return torch.stack(outputs), [h]

    def lstm(
        self,
        x: Tensor,
        states: list[Tensor],
        input_forget: bool,
        feedback: Callable[[Tensor], Tensor] | None,
    ) -> tuple[Tensor, list[Tensor]]:
        (h, cell), outputs, (f, g, last) = states, [], self.functions
        recur, peeps = self.recurrence(h), self.peepholes
        room, spare, kept = self.room(h, 4), self.room(h), self.room(h)

        def split(sums: Tensor) -> tuple[Tensor, ...]:
            return sums[..., : 3 * self.width], *sums.chunk(4, -1)

        parts = split(room) if self.in_place else None
        for given in F.linear(x, self.w, self.bias.sum(0)).unbind():
            sums = recur(given, feedback(h).reshape_as(h) if feedback else h, room)
            gates, admit, emit, forget, new = parts or split(sums)
            if peeps:
                admit = f(torch.addcmul(admit, peeps[0], cell))
                forget = f(torch.addcmul(forget, peeps[2], cell))
            elif parts:
                f(gates)
            else:
                admit, emit, forget = f(gates).chunk(3, -1)
            cell = torch.mul(1 - admit if input_forget else forget, cell, out=kept)
            cell = torch.addcmul(cell, admit, g(new), out=kept)
            if peeps:
                emit = f(torch.addcmul(emit, peeps[1], cell))
            h = emit * last(spare.copy_(cell) if parts else cell)
            outputs.append(h)
        return torch.stack(outputs), [h, cell]


def run_direction(
    run: Callable[[Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]],
    x: Tensor,
    states: list[Tensor],
    lengths: Tensor | None,
) -> list[Tensor]:
    """The outputs and the last states. Past a sequence's length, the output is zero."""
    steps = x.shape[0]
    if steps == 0:
        return [x.new_zeros(0, *states[0].shape), *states]
    if lengths is None:
        y, states = run(x, states)
        return [y, *states]
    is_inside = (torch.arange(steps, device=x.device)[:, None] < lengths)[..., None]
    x = torch.where(is_inside, x, 0)
    # It runs from one sequence's end to the next.
    is_blind = lengths.is_meta or is_recorded()
    ends = range(1, steps + 1) if is_blind else sorted({*lengths.tolist(), steps} - {0})
    start, pieces, last = 0, [], [torch.zeros_like(state) for state in states]
    for end in ends:
        y, states = run(x[start:end], states)
        has_ended = (lengths == end)[:, None]
        last = [
            torch.where(has_ended, *pair) for pair in zip(states, last, strict=True)
        ]
        pieces.append(y)
        start = end
    return [torch.where(is_inside, torch.cat(pieces), 0), *last]


def run_cells(
    run: Callable[[Cell, Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]],
    x: Tensor,
    weights: Sequence[Tensor | None],
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    activations: Sequence[tuple[str, float, float]],
    reverse: bool = False,
    batch_first: bool = False,
    clip: float | None = None,
) -> tuple[Tensor, ...]:
    """`weights` are W, R, B and P. `activations` has those of each direction in turn."""
    assert weights[1] is not None
    directions, _, width = weights[1].shape
    tensors = [each for each in (x, *weights, *initial) if each is not None]
    is_tracked = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    is_cast = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    in_place = not (is_tracked or is_cast or is_recorded())
    if batch_first:
        x = x.transpose(0, 1)
        initial = [None if each is None else each.transpose(0, 1) for each in initial]

    def ordered(values: Tensor, direction: int) -> Tensor:
        if not (reverse or direction):
            return values
        if lengths is None:
            return values.flip(0)
        return reverse_sequence(values, lengths, 1, 0)

    def advance(
        cell: Cell, x: Tensor, states: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        if not in_place or x.shape[1] != 1:
            return run(cell, x, states)
        y, states = run(cell, x[:, 0], [state[0] for state in states])
        return y[:, None], [state[None] for state in states]

    results, count = [], len(activations) // directions
    for i in range(directions):
        own = [None if each is None else each[i] for each in weights]
        cell = Cell(own, activations[i * count :][:count], clip, in_place)
        states = [
            x.new_zeros(x.shape[1], width) if each is None else each[i]
            for each in initial
        ]
        bound = functools.partial(advance, cell)
        # Each call costs less in this mode. The results leave it by being stacked.
        with torch.inference_mode() if in_place else contextlib.nullcontext():
            y, *states = run_direction(bound, ordered(x, i), states, lengths)
        results.append((ordered(y, i), *states))
    y, *last = (torch.stack(parts) for parts in zip(*results, strict=True))
    if batch_first:
        return y.permute(2, 1, 0, 3), *(state.transpose(0, 1) for state in last)
    return y.transpose(0, 1), *last


def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    activations: Sequence[tuple[str, float, float]] = (),
    **options: Any,
) -> tuple[Tensor, ...]:
    activations = activations or [("tanh", 0, 0)] * len(w)
    return run_cells(
        Cell.rnn, x, (w, r, bias, None), lengths, [h], activations, **options
    )


def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    activations: Sequence[tuple[str, float, float]] = (),
    linear_before_reset: bool = False,
    **options: Any,
) -> tuple[Tensor, ...]:
    activations = activations or [("sigmoid", 0, 0), ("tanh", 0, 0)] * len(w)
    run = functools.partial(Cell.gru, linear_before_reset=linear_before_reset)
    return run_cells(run, x, (w, r, bias, None), lengths, [h], activations, **options)


def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    activations: Sequence[tuple[str, float, float]] = (),
    input_forget: bool = False,
    feedback: Callable[[Tensor], Tensor] | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    """`feedback` is applied to the hidden state on its way into the next step."""
    usual = [("sigmoid", 0, 0), ("tanh", 0, 0), ("tanh", 0, 0)] * len(w)
    run = functools.partial(Cell.lstm, input_forget=input_forget, feedback=feedback)
    weights = (w, r, bias, peepholes)
    return run_cells(run, x, weights, lengths, [h, c], activations or usual, **options)


class Recurrent(nn.Module):
    """A recurrent layer that PyTorch's own cannot express. Its weights, its gates' order and its results are ONNX's."""

    gates: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        peepholes: bool = False,
        bidirectional: bool = False,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__()

        def weight(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.zeros(1 + bidirectional, *shape, dtype=dtype))

        rows, self.options = self.gates * hidden_size, options
        self.weight_ih = weight(rows, input_size)
        self.weight_hh = weight(rows, hidden_size)
        self.bias = weight(2 * rows) if bias else None
        self.peepholes = weight(3 * hidden_size) if peepholes else None


class RNN(Recurrent):
    gates = 1

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, h: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        weights = self.weight_ih, self.weight_hh, self.bias
        return rnn(x, *weights, lengths, h, **self.options)


class GRU(Recurrent):
    gates = 3

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, h: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        weights = self.weight_ih, self.weight_hh, self.bias
        return gru(x, *weights, lengths, h, **self.options)


class LSTM(Recurrent):
    gates = 4

    def forward(
        self,
        x: Tensor,
        lengths: Tensor | None = None,
        h: Tensor | None = None,
        c: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        weights = self.weight_ih, self.weight_hh, self.bias
        return lstm(x, *weights, lengths, h, c, self.peepholes, **self.options)


def run_packed(
    layer: nn.RNNBase, x: Tensor, lengths: Tensor, state: Any = None
) -> tuple[Tensor, Any]:
    """Runs PyTorch's own layer on padded sequences. The states after an empty one are zero."""
    first, steps = layer.batch_first, x.shape[layer.batch_first]
    if lengths.is_meta or (not is_recorded() and set(lengths.tolist()) <= {steps}):
        y, state = layer(x, state)
        return y, state
    counts = lengths.cpu().long().clamp(min=1)
    y, state = layer(nn.utils.rnn.pack_padded_sequence(x, counts, first, False), state)
    y = nn.utils.rnn.pad_packed_sequence(y, first, total_length=steps)[0]
    is_empty = (lengths == 0)[:, None]
    y = y.masked_fill(is_empty[:, None] if first else is_empty, 0)
    if isinstance(state, tuple):
        return y, tuple(each.masked_fill(is_empty, 0) for each in state)
    return y, state.masked_fill(is_empty, 0)
