"""What detectors do with boxes."""

import itertools

import torch
from torch import Tensor

from .resizing import filter_taps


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
    values = x[batch[:, None, None], rows[:, :, None], columns[:, None]]
    values = values * (down[:, :, None] * across[:, None])[..., None]
    values = torch.unflatten(values.unflatten(2, (size[1], -1)), 1, (size[0], -1))
    # ONNX's maximum is that of the weighted neighbours, not of the interpolated samples.
    if mode == "max":
        return values.amax((2, 4)).to(x.dtype)
    return (values.sum((2, 4)) / (samples[0] * samples[1])).to(x.dtype)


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
    y = x.new_zeros(len(rois), *size, x.shape[3])
    most_values = 2**22  # Read at once, which bounds the memory.
    for samples, members in groups:
        reads = 4 * samples[0] * samples[1] * size[0] * size[1] * max(x.shape[3], 1)
        for part in members.split(max(most_values // reads, 1)):
            regions = batch[part], start[part], step[part]
            y[part] = pool_samples(x, *regions, size, samples, mode)
    return y.permute(0, 3, 1, 2).contiguous()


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
    corners = (rois[:, 1:].detach().float() * spatial_scale).double()
    corners = (corners + 0.5 * corners.sign()).trunc().float()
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


def overlapping_pairs(a: Tensor, b: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The indices of the pairs whose intersection over union exceeds the threshold. Each column is a box."""
    # Few pairs touch at all, so only those are measured.
    touch = (a[0, :, None] < b[2]) & (a[2, :, None] > b[0])
    touch &= (a[1, :, None] < b[3]) & (a[3, :, None] > b[1])
    i, j = touch.nonzero().unbind(1)
    a, b = a[:, i], b[:, j]
    shared = (
        (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp(min=0).prod(0)
    )
    union = (a[2:] - a[:2]).prod(0) + (b[2:] - b[:2]).prod(0) - shared
    overlaps = shared / union > threshold
    return i[overlaps], j[overlaps]


def surviving_boxes(
    boxes: Tensor, order: Tensor, limit: int, threshold: float
) -> Tensor:
    """Takes boxes in `order`, but none that overlaps one taken before. It decides a block of them at a time."""
    kept = order[:0]
    for block in order.split(512):
        if len(kept) >= limit:
            break
        is_free = torch.ones_like(block, dtype=torch.bool)
        is_free[overlapping_pairs(boxes[:, kept], boxes[:, block], threshold)[1]] = (
            False
        )
        block = block[is_free]
        i, j = overlapping_pairs(boxes[:, block], boxes[:, block], threshold)
        better, worse = i[i < j], j[i < j]
        # Each round settles at least one more box, and usually most.
        keep = everything = torch.ones_like(block, dtype=torch.bool)
        while not keep.equal(
            update := everything.index_fill(0, worse[keep[better]], False)
        ):
            keep = update
        kept = torch.cat([kept, block[keep]])
    return kept[: max(limit, 0)]


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: int = 0,
    iou_threshold: float = 0,
    score_threshold: float | None = None,
    centered: bool = False,
) -> Tensor:
    """Rows of batch, class and box: by batch, then class, then falling score. Of equal scores, the first box wins."""
    a, b = boxes.detach().transpose(1, 2).split(2, 1)
    corners = (a - b / 2, a + b / 2) if centered else (a.minimum(b), a.maximum(b))
    boxes = torch.cat(corners, 1)
    ranked, orders = scores.detach().sort(dim=2, descending=True, stable=True)
    rows = [orders.new_empty(0, 3)]
    for batch, label in itertools.product(*map(range, scores.shape[:2])):
        order = orders[batch, label]
        if score_threshold is not None:
            order = order[ranked[batch, label] > score_threshold]
        if len(order) > 0:
            kept = surviving_boxes(boxes[batch], order, limit, iou_threshold)
            prefix = kept.new_tensor([batch, label]).expand(len(kept), 2)
            rows.append(torch.cat([prefix, kept[:, None]], 1))
    return torch.cat(rows)
