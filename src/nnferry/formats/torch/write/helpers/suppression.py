"""Non-maximum suppression, for all images and classes at once. A row is one class in one image."""

import math

import torch
from torch import Tensor


def overlaps(a: Tensor, b: Tensor, threshold: float) -> Tensor:
    """Whether the intersection over union of each pair exceeds it. The first axis has the corners and the area."""
    a, b = a.contiguous()[..., None], b.contiguous()[..., None, :]
    sides = a[2:4].minimum(b[2:4]).sub_(a[:2].maximum(b[:2])).relu_()
    shared = sides[0].mul_(sides[1])
    return shared.div_(torch.add(a[4], b[4], out=sides[1]).sub_(shared)).gt_(threshold)


def ranked_boxes(scores: Tensor, is_candidate: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's candidates by falling score, padded to one length, and how many it has."""
    rows, boxes = is_candidate.nonzero().unbind(1)
    counts = rows.bincount(minlength=len(scores))
    places = (
        torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[rows]
    )
    padded = scores.new_full((len(scores), int(counts.max())), -math.inf)
    order = torch.zeros_like(padded, dtype=torch.int64)
    padded[rows, places], order[rows, places] = scores[rows, boxes], boxes
    return order.gather(1, padded.argsort(dim=1, descending=True, stable=True)), counts


def survivors(boxes: Tensor, counts: Tensor, limit: int, threshold: float) -> Tensor:
    """Which of the ranked boxes overlap none that survived before them. It decides a block of ranks at a time."""
    kept = torch.arange(boxes.shape[2], device=boxes.device) < counts[:, None]
    start, rows = 0, counts.nonzero()[:, 0]
    while len(rows):
        end = start + max(32, min(192, math.isqrt(2**17 // len(rows))))
        own, before = boxes[..., :end].index_select(1, rows), kept[rows, :start]
        block, free = own[..., start:], kept[rows, None, start:end]
        if start:
            ranks = before.any(0).nonzero()[:, 0]
            hits = overlaps(own[..., ranks], block, threshold)
            free = free & (before[:, None, ranks].type_as(hits) @ hits == 0)
        hits, alive = overlaps(block, block, threshold).triu_(1), free
        # Each round settles at least one more box, and usually most.
        while not alive.equal(update := free & (alive.type_as(hits) @ hits == 0)):
            alive = update
        kept[rows, start:end] = alive[:, 0]
        rows = rows[(counts[rows] > end) & (kept[rows, :end].sum(1) < limit)]
        start = end
    return kept & (kept.cumsum(1) <= limit)


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: int = 0,
    iou_threshold: float = 0,
    score_threshold: float | None = None,
    centered: bool = False,
) -> Tensor:
    """Rows of batch, class and box: by batch, then class, then falling score. Of equal scores, the first box wins."""
    if limit <= 0 or scores.numel() == 0:
        return scores.new_empty(0, 3, dtype=torch.int64)
    boxes, scores = boxes.detach(), scores.detach()
    numbers = torch.arange(scores.shape[2], device=scores.device)
    if score_threshold is not None:  # Most boxes pass in no class.
        passing = numbers[~(scores.amax((0, 1)) <= score_threshold)]
        if 2 * len(passing) < len(numbers):
            numbers, boxes, scores = passing, boxes[:, passing], scores[..., passing]
    a, b = boxes.permute(2, 0, 1).split(2)
    low, high = (a - b / 2, a + b / 2) if centered else (a.minimum(b), a.maximum(b))
    boxes = torch.cat([low, high, (high - low).prod(0, keepdim=True)])
    classes, count = scores.shape[1:]
    scores = scores.flatten(0, 1).contiguous()
    firsts = torch.arange(len(scores), device=scores.device)[:, None] // classes * count
    passes = ~scores.isnan() if score_threshold is None else scores > score_threshold
    total, depth = int(passes.count_nonzero()), 3 * limit
    while True:
        # Ranking costs the most, so it first tries only the best of a crowd. The best of the groups' bests bound those.
        is_cut = total > 4096 and total > 4 * depth * len(scores)
        candidates = passes
        if is_cut:
            groups = scores[:, : count - count % (2 * depth)].unflatten(
                1, (-1, 2 * depth)
            )
            cut = (
                groups.amax(1)
                .topk(depth)
                .values[:, -1:]
                .nan_to_num(-math.inf, neginf=-math.inf)
            )
            candidates = passes & (scores >= cut)
        order, counts = ranked_boxes(scores, candidates)
        ranked = boxes.flatten(1).index_select(1, (firsts + order).flatten())
        kept = survivors(ranked.unflatten(1, order.shape), counts, limit, iou_threshold)
        is_short = kept.sum(1) < limit
        if not is_cut or counts[is_short].equal(passes[is_short].sum(1)):
            rows, ranks = kept.nonzero().unbind(1)
            found = numbers[order[rows, ranks]]
            return torch.stack([rows // classes, rows % classes, found], 1)
        depth *= 4
