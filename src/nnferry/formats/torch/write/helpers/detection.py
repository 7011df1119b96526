"""Pools the regions that a detector proposes."""

import torch
from torch import Tensor

from .resizing import filter_taps, weighted_rows


def roi_taps(
    start: Tensor, step: Tensor, bins: int, samples: int, size: int
) -> tuple[Tensor, Tensor]:
    """The indices that each region reads on one axis and their weights, by bin, then sample, then neighbour."""
    start, step = start[:, None, None], step[:, None, None]
    first = start + torch.arange(bins, device=start.device)[:, None] * step
    within = (torch.arange(samples, device=start.device) + 0.5) * step / samples
    positions = first + within
    is_inside = (positions >= -1) & (positions <= size)
    index, weight = filter_taps(positions.clamp(0, size - 1), None)
    return index.clamp(0, size - 1).flatten(1), (weight * is_inside[..., None]).flatten(
        1
    )


def pool_samples(
    x: Tensor,
    batch: Tensor,
    start: Tensor,
    step: Tensor,
    size: tuple[int, int],
    samples: list[int],
    mode: str,
) -> Tensor:
    """Pools regions that have the same number of samples in a bin. The channels come last."""
    rows, down = roi_taps(start[:, 0], step[:, 0], size[0], samples[0], x.shape[1])
    columns, across = roi_taps(start[:, 1], step[:, 1], size[1], samples[1], x.shape[2])
    rows = (batch[:, None] * x.shape[1] + rows) * x.shape[2]

    def pairs(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """Spread to [region, bin down, bin across, tap down, tap across]."""
        first, second = (
            first.unflatten(1, (size[0], -1)),
            second.unflatten(1, (size[1], -1)),
        )
        return first[:, :, None, :, None], second[:, None, :, None]

    places = torch.add(*pairs(rows, columns)).flatten(3)
    weights = torch.mul(*pairs(down, across)).flatten(3)
    # ONNX's maximum is that of the weighted neighbours, not of the interpolated samples.
    if mode == "max":
        return (x.flatten(0, 2)[places] * weights[..., None]).amax(3).to(x.dtype)
    shares = weights / (samples[0] * samples[1])
    return weighted_rows(x.flatten(0, 2), places, shares).to(x.dtype)


def roi_align(
    x: Tensor,
    rois: Tensor,
    batch: Tensor,
    size: tuple[int, int],
    spatial_scale: float = 1,
    sampling_ratio: int = 0,
    aligned: bool = True,
    mode: str = "avg",
) -> Tensor:
    rois = rois.to(torch.promote_types(rois.dtype, torch.float32))
    corners = rois.unflatten(1, (2, 2)).flip(2) * spatial_scale - 0.5 * aligned
    start, extent = corners[:, 0], corners[:, 1] - corners[:, 0]
    step = (extent if aligned else extent.clamp(min=1)) / extent.new_tensor(size)
    if sampling_ratio > 0 or x.is_meta:
        groups = [
            ([max(sampling_ratio, 1)] * 2, torch.arange(len(rois), device=x.device))
        ]
    else:
        counts = step.detach().ceil().long()
        groups = [
            (samples.tolist(), (counts == samples).all(1).nonzero()[:, 0])
            for samples in counts[(counts > 0).all(1)].unique(dim=0)
        ]
    x = x.permute(0, 2, 3, 1).contiguous()
    y = x.new_zeros(len(rois), x.shape[3], *size)
    most_values = 2**20  # Held at once, which bounds the memory.
    for samples, members in groups:
        taps, channels = 4 * samples[0] * samples[1], max(x.shape[3], 1)
        reads = (
            size[0] * size[1] * (taps * channels if mode == "max" else taps + channels)
        )
        for part in members.split(max(most_values // reads, 1)):
            regions = batch[part], start[part], step[part]
            y[part] = pool_samples(x, *regions, size, samples, mode).permute(0, 3, 1, 2)
    return y


def max_in_bins(x: Tensor, axis: int, bins: list[list[int]]) -> Tensor:
    """An empty bin gives 0."""
    parts = [x.narrow(axis, start, end - start) for start, end in bins]
    return torch.stack(
        [part.amax(axis) if part.shape[axis] else part.sum(axis) for part in parts],
        axis,
    )


def max_roi_pool(
    x: Tensor, rois: Tensor, size: tuple[int, int], spatial_scale: float = 1
) -> Tensor:
    if x.is_meta or len(rois) == 0:
        return x.new_zeros(len(rois), x.shape[1], *size)
    corners = rois[:, 1:].detach().float() * spatial_scale
    corners = corners.trunc() + (2 * corners.frac()).trunc()
    bounds = []
    for axis, count in enumerate(size):
        first, last = corners[:, 1 - axis, None], corners[:, 3 - axis, None]
        step = (last - first + 1).clamp(min=1) / first.new_full((), count)
        edges = torch.arange(count + 1, device=x.device) * step
        bins = torch.stack([edges[:, :-1].floor(), edges[:, 1:].ceil()], 2)
        bins = (first[..., None] + bins).clamp(0, x.shape[2 + axis])
        bounds.append(bins.long().tolist())
    return torch.stack(
        [
            max_in_bins(max_in_bins(x[batch], 1, rows), 2, columns)
            for batch, rows, columns in zip(
                rois[:, 0].long().tolist(), *bounds, strict=True
            )
        ]
    )
