"""Fourier transforms, windows and filter banks."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .precision import full_precision


def dft(
    x: Tensor,
    axis: int,
    length: int | None = None,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    """The last axis, of `x` and of the result, holds a real part and maybe an imaginary one."""
    axis %= x.ndim
    gives_real = inverse and onesided
    if length is None:
        length = 2 * (x.shape[axis] - 1) if gives_real else x.shape[axis]
    bins = length // 2 + 1 if onesided and not inverse else length
    if x.numel() == 0:  # PyTorch's transforms reject an empty batch.
        shape = (*x.shape[:axis], bins, *x.shape[axis + 1 : -1])
        return x.new_zeros(*shape, 1 if gives_real else 2)
    parts = x.to(torch.promote_types(x.dtype, torch.float32)).unbind(-1)
    signal = parts[0] if len(parts) == 1 else torch.complex(parts[0], parts[1])
    if gives_real:
        y: Tensor = torch.fft.irfft(signal, length, axis)
        return y[..., None].to(x.dtype)
    if inverse:
        y = torch.fft.ifft(signal, length, axis)
    elif onesided and len(parts) == 1:
        y = torch.fft.rfft(signal, length, axis)
    else:
        y = torch.fft.fft(signal, length, axis).narrow(axis, 0, bins)
    return torch.view_as_real(y.resolve_conj()).to(x.dtype)


def stft(
    x: Tensor,
    length: int,
    step: int,
    window: Tensor | None = None,
    onesided: bool = True,
) -> Tensor:
    """From [batch, samples, 1 or 2] to [batch, frames, bins, 2], without padding."""
    frames = full_precision(x).unfold(1, length, step)
    if window is not None:
        frames = frames * window
    y = dft(frames.transpose(2, 3), 2, onesided=onesided)
    # The faint bins of a constant frame may cancel to exactly zero, and a phase taken by division would be NaN. In
    # the source they hold rounding noise.
    noise = y.detach().abs().amax((2, 3), keepdim=True) * torch.finfo(y.dtype).eps ** 2
    is_real = torch.arange(2, device=y.device) == 0
    return (y + noise * ((y == 0) & is_real)).to(x.dtype)


def cosine_window(
    size: int,
    periodic: bool,
    coefficients: Sequence[float],
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """A sum of cosines of rising frequency, with alternating signs."""
    period = size if periodic else size - 1
    angles = [i * math.tau / period if period else math.nan for i in range(size)]
    values = [
        sum((-1) ** k * c * math.cos(k * angle) for k, c in enumerate(coefficients))
        for angle in angles
    ]
    wide = torch.promote_types(dtype, torch.float32)
    return torch.tensor(values, dtype=wide, device=device).to(dtype)


def mel_weight_matrix(
    bands: int,
    length: int,
    sample_rate: int,
    low: float,
    high: float,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """A triangle for each band, with its corners on whole bins of the spectrum."""
    first, last = (2595 * math.log10(1 + hertz / 700) for hertz in (low, high))
    # The last corner lies one step short of `high`, as ONNX has it.
    step = (last - first) / (bands + 2)
    edges = (700 * (10 ** ((first + i * step) / 2595) - 1) for i in range(bands + 2))
    corners = torch.tensor(
        [math.floor((length + 1) * hertz / sample_rate) for hertz in edges],
        dtype=torch.promote_types(dtype, torch.float32),
        device=device,
    )
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = torch.arange(length // 2 + 1, device=device)[:, None]
    slopes = torch.where(
        bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak)
    )
    return torch.where(bins == peak, 1, slopes.clamp(min=0)).to(dtype)
