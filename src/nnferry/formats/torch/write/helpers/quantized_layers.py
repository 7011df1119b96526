"""Layers that hold quantized weights. They take and give real numbers, and pass gradients straight through."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .microsoft_quantized import dequantize_gates, dynamic_quantized_lstm
from .precision import FixedBuffers, full_precision, without_autocast
from .quantization import fit_uint8, straight_through


def nearest_steps(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Rounds ties to even and saturates, perhaps in place. The gradient passes wherever nothing was cut off."""
    if not x.requires_grad:
        return x.round_().clamp_min_(low).clamp_max_(high)
    steps = x.detach().round().clamp(low, high)
    return straight_through(steps, torch.where(steps == x.detach().round(), x, 0))


def scaled(x: Tensor, scale: Tensor) -> Tensor:
    """In place, unless a gradient needs `x`."""
    return x * scale if x.requires_grad else x.mul_(scale)


class Quantizer(FixedBuffers):
    """Rounds to the nearest multiple of `scale`, from `low` to `high` times it."""

    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("low", torch.tensor(-128.0))
        self.register_buffer("high", torch.tensor(127.0))

    def steps(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Whole numbers as floats, and their scale."""
        steps = nearest_steps(full_precision(x) / self.scale, self.low, self.high)
        return steps, self.scale

    def rescale(self, sums: Tensor, scale: Tensor) -> Tensor:
        """Rounds numbers that count steps of another scale, perhaps in place."""
        steps = nearest_steps(scaled(sums, scale / self.scale), self.low, self.high)
        return scaled(steps, self.scale)

    def forward(self, x: Tensor) -> Tensor:
        return scaled(*self.steps(x)).to(x.dtype)


class DynamicQuantizer(nn.Module):
    """Rounds to 256 levels that it fits to each input as a whole."""

    def steps(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scale, zero_point = fit_uint8(x)
        steps = nearest_steps(full_precision(x) / scale, -zero_point, 255 - zero_point)
        return steps, scale

    def forward(self, x: Tensor) -> Tensor:
        return scaled(*self.steps(x)).to(x.dtype)


class RowQuantizer(nn.Module):
    """Rounds to 8 bits, at a scale that it fits to each row. A row is the last `axes`."""

    def __init__(self, axes: int, symmetric: bool) -> None:
        super().__init__()
        self.axes, self.symmetric = list(range(-axes, 0)), symmetric

    def forward(self, x: Tensor) -> Tensor:
        real = full_precision(x)
        low = real.detach().amin(self.axes, keepdim=True).clamp(max=0)
        high = real.detach().amax(self.axes, keepdim=True).clamp(min=0)
        if self.symmetric:
            scale = torch.maximum(high, -low).clamp(min=1e-30) / 127
            lowest = torch.full_like(scale, -128)
        else:
            scale = (high - low).clamp(min=1e-30) / 255
            lowest = (low / scale).round()
        return (nearest_steps(real / scale, lowest, lowest + 255) * scale).to(x.dtype)


class QuantizedSiLU(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.output = Quantizer(), Quantizer()

    def forward(self, x: Tensor) -> Any:
        return self.output(x * self.gate(x.sigmoid()))


class QuantizedHardswish(QuantizedSiLU):
    def forward(self, x: Tensor) -> Any:
        return self.output(x * self.gate((x * (1 / 6) + 0.5).clamp(0, 1)))


class QuantizedMatMul(nn.Module):
    def __init__(self, rounds: bool = True) -> None:
        super().__init__()
        self.input, self.other = Quantizer(), Quantizer()
        self.output = Quantizer() if rounds else None

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        (a, a_scale), (b, b_scale) = self.input.steps(x), self.other.steps(y)
        sums, scale = without_autocast(torch.matmul, a, b), a_scale * b_scale
        result = self.output.rescale(sums, scale) if self.output else sums * scale
        return result.to(x.dtype)


def unpack_levels(packed: Tensor, bits: int) -> Tensor:
    """Gives each field of 2 or 4 bits its own byte, lowest first. Shifting words is twice as fast as stacking."""
    words = packed.to(torch.int16)
    levels = (words | words << 4).bitwise_and_(0x0F0F).view(torch.int8)
    if bits == 4:
        return levels
    words = levels.to(torch.int16)
    return (words | words << 6).bitwise_and_(0x0303).view(torch.int8)


class QuantizedWeight(FixedBuffers):
    """Each real weight is `(weight - weight_zero_point) * weight_scale`.

    Levels of 2 or 4 bits are packed into bytes, and stored with half their range added.
    """

    weight: Tensor
    weight_scale: Tensor
    weight_zero_point: Tensor | None
    weight_limits: Tensor
    codes: Tensor | None
    output_axis = 0

    def hold_weight(
        self,
        bits: int = 8,
        block_size: int = 0,
        symmetric: bool = True,
        has_codes: bool = False,
        stored: torch.dtype = torch.int8,
        trains: bool = False,
    ) -> None:
        """Replaces the float weight.

        Args:
            block_size: So many neighbours in a row share a scale. With 0, all the weights of an output do.
            symmetric: Its blocks have no zero points.
            has_codes: A level is an index into the 16 numbers of `codes`.
            trains: `weight` is a parameter of real numbers, which each call rounds to levels within `weight_limits`.
        """
        shape = list(self.weight.shape)
        scales = [shape[self.output_axis]]
        scales += [-(-shape[1] // block_size)] if block_size else []
        self.bits, self.block_size = bits, block_size
        del self.weight
        if trains:
            self.weight = nn.Parameter(torch.zeros(shape))
            self.register_buffer("weight_limits", torch.tensor([-128.0, 127.0]))
        elif bits < 8:
            packed = torch.zeros(shape[0], shape[1] * bits // 8, dtype=torch.uint8)
            self.register_buffer("weight", packed)
        else:
            self.register_buffer("weight", torch.zeros(shape, dtype=stored))
        self.register_buffer("weight_scale", torch.ones(scales))
        zero_point = None if block_size and symmetric else torch.zeros(scales)
        self.register_buffer("weight_zero_point", zero_point)
        self.register_buffer("codes", torch.zeros(16) if has_codes else None)

    def grouped_weight(self, rows: Any = ...) -> tuple[Tensor, Tensor]:
        """The levels as floats that count from the zero point, and scales that broadcast to them."""
        levels = self.weight[rows]
        if self.bits < 8:
            levels = unpack_levels(levels, self.bits)
            if self.codes is None:
                levels.sub_(2 ** (self.bits - 1))
            else:
                levels = self.codes[levels.int()]
        scale = self.weight_scale[rows]
        spread = (*scale.shape, *[1] * (self.weight.ndim - 1 - self.output_axis))
        if self.block_size:
            if missing := -levels.shape[-1] % self.block_size:
                levels = F.pad(levels, (0, missing))
            levels = levels.unflatten(-1, (scale.shape[-1], self.block_size))
        scale, zero = scale.reshape(spread), self.weight_zero_point
        zero = None if zero is None else zero[rows].reshape(spread)
        if isinstance(self.weight, nn.Parameter):
            low, high = (
                each if zero is None else each - zero for each in self.weight_limits
            )
            return nearest_steps(levels / scale, low, high), scale
        steps = levels.to(scale.dtype, copy=True)
        return steps if zero is None else steps.sub_(zero), scale

    def real_weight(self, rows: Any = ...) -> Tensor:
        real = scaled(*self.grouped_weight(rows))
        if not self.block_size:
            return real
        return real.flatten(-2)[..., : self.weight.shape[1] * 8 // self.bits]


class QuantizedEmbedding(QuantizedWeight, nn.Embedding):
    output_type: Tensor

    def __init__(
        self, count: int, width: int, dtype: torch.dtype | None = None, **form: Any
    ) -> None:
        nn.Embedding.__init__(self, count, width, device="meta")
        self.hold_weight(**form)
        self.register_buffer("output_type", torch.zeros(0, dtype=dtype))

    def forward(self, indices: Tensor) -> Tensor:
        rows = self.real_weight(indices.flatten().long()).to(self.output_type.dtype)
        return rows.reshape(*indices.shape, self.embedding_dim)


class QuantizedLayer(QuantizedWeight):
    """`mode` says what is rounded beside the weight.

    static: The input and the output, at stored scales. The bias is rounded to a step of the sums.
    simulated: The same, but the bias stays as it is.
    input, output, weight: Only that.
    dynamic: The input, at a scale that is fitted to it.
    floored: That, and the bias is rounded down to a step of the sums.
    rows, symmetric_rows: The input, at a scale that is fitted to each row or sample.
    """

    bias: Any
    input: Any

    def __init__(
        self,
        *sizes: Any,
        mode: str = "static",
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        names = ("bits", "block_size", "symmetric", "has_codes", "stored", "trains")
        form = {name: options.pop(name) for name in names if name in options}
        super().__init__(*sizes, **options, device="meta")
        self.hold_weight(**form)
        self.mode = mode
        if self.bias is not None:
            self.bias = nn.Parameter(torch.zeros(self.bias.shape, dtype=dtype))
        if mode in ("weight", "output"):
            self.input = None
        elif mode.endswith("rows"):
            self.input = RowQuantizer(self.weight.ndim - 1, mode != "rows")
        else:
            is_dynamic = mode in ("dynamic", "floored")
            self.input = DynamicQuantizer() if is_dynamic else Quantizer()
        self.output = Quantizer() if mode in ("static", "simulated", "output") else None

    def product(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def real_product(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return self.product(x, self.real_weight().to(x.dtype), bias)

    def forward(self, x: Tensor) -> Any:
        if self.input is None or self.block_size or self.mode.endswith("rows"):
            y = self.real_product(x if self.input is None else self.input(x))
            return y if self.output is None else self.output(y)
        # Float32 adds whole numbers exactly, up to 2**24.
        steps, scale = self.input.steps(x)
        scale, bias = scale * self.weight_scale, None
        if self.output_axis == 1:
            scale = scale.repeat(getattr(self, "groups", 1))
        if self.bias is not None and self.mode in ("static", "floored"):
            bias = self.bias / scale
            bias = straight_through(
                bias.round() if self.mode == "static" else bias.floor(), bias
            )
        sums = without_autocast(self.product, steps, self.grouped_weight()[0], bias)
        spread = (-1, *[1] * (self.weight.ndim - 2))
        if self.output is not None and self.mode == "static":
            return self.output.rescale(sums, scale.reshape(spread)).to(x.dtype)
        y = scaled(sums, scale.reshape(spread))
        if bias is None and self.bias is not None:
            y = y + self.bias.reshape(spread)
        return (y if self.output is None else self.output(y)).to(x.dtype)


class QuantizedLinear(QuantizedLayer, nn.Linear):
    def product(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(x, weight, bias)

    def real_product(self, x: Tensor) -> Tensor:
        """On the CPU, only as many rows are floats at a time as fit its cache."""
        count = max(2**20 // self.in_features, 1)
        if not x.is_cpu or count >= self.out_features:
            return super().real_product(x)
        pieces = [slice(i, i + count) for i in range(0, self.out_features, count)]
        weights = (self.real_weight(rows).to(x.dtype) for rows in pieces)
        y = torch.cat([F.linear(x, weight) for weight in weights], -1)
        return y if self.bias is None else y + self.bias.to(y.dtype)


class QuantizedConv(QuantizedLayer):
    def product(self: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        window = self.stride, self.padding, self.dilation
        ends = self.transposed, self.output_padding
        return torch.convolution(x, weight, bias, *window, *ends, self.groups)


class QuantizedConv1d(QuantizedConv, nn.Conv1d):
    pass


class QuantizedConv2d(QuantizedConv, nn.Conv2d):
    pass


class QuantizedConv3d(QuantizedConv, nn.Conv3d):
    pass


class QuantizedConvTranspose1d(QuantizedConv, nn.ConvTranspose1d):  # type: ignore[misc]
    output_axis = 1


class QuantizedConvTranspose2d(QuantizedConv, nn.ConvTranspose2d):  # type: ignore[misc]
    output_axis = 1


class QuantizedConvTranspose3d(QuantizedConv, nn.ConvTranspose3d):  # type: ignore[misc]
    output_axis = 1


class DynamicQuantizedLSTM(FixedBuffers):
    """Is called like `nn.LSTM`. Its gates are in ONNX's order, and its weights have a column for each unit."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        batch_first: bool = False,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self.batch_first, self.bidirectional = batch_first, bidirectional
        count, units = 1 + bidirectional, 4 * hidden_size
        for name, size in (("weight_ih", input_size), ("weight_hh", hidden_size)):
            levels = torch.zeros(count, size, units, dtype=torch.int8)
            self.register_buffer(name, levels)
            self.register_buffer(f"{name}_scale", torch.ones(count, units))
            self.register_buffer(f"{name}_zero_point", torch.zeros(count, units))
        self.bias = nn.Parameter(torch.zeros(count, 2 * units)) if bias else None

    def real_weight(self, name: str) -> Tensor:
        parts = (name, f"{name}_scale", f"{name}_zero_point")
        return dequantize_gates(*map(self.get_buffer, parts))

    def forward(
        self, x: Tensor, state: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        h, c = state or (None, None)
        y, last_h, last_c = dynamic_quantized_lstm(
            full_precision(x.transpose(0, 1) if self.batch_first else x),
            self.real_weight("weight_ih"),
            self.real_weight("weight_hh"),
            self.bias,
            None,
            h,
            c,
            None,
        )
        y = y.permute(2, 0, 1, 3) if self.batch_first else y.transpose(1, 2)
        return y.flatten(2).to(x.dtype), (last_h.to(x.dtype), last_c.to(x.dtype))
