"""Decision trees, support vector machines, and what is done to their scores."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .precision import FixedBuffers
from .recurrent import is_recorded


class DecisionForest(FixedBuffers):
    """Walks all trees for all rows at once, and combines the votes of the leaves.

    The leaves are the first nodes, and lead to themselves. A node's four branches are for a feature that is below
    its threshold, equal to it, above it, and NaN. A vote for the target past the last is padding.
    """

    roots: Tensor
    features: Tensor
    thresholds: Tensor
    branches: Tensor
    leaf_targets: Tensor
    leaf_weights: Tensor

    def __init__(
        self,
        trees: int,
        depth: int,
        splits: int,
        leaves: int,
        targets: int,
        votes: int = 1,
        reduce: str = "sum",
        unvoted: float = 0.0,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.depth = depth
        self.targets = targets
        self.reduce = reduce
        self.unvoted = unvoted
        nodes = leaves + splits
        self.register_buffer("roots", torch.zeros(trees, dtype=torch.int64))
        self.register_buffer("features", torch.zeros(nodes, dtype=torch.int64))
        self.register_buffer("thresholds", torch.zeros(nodes, dtype=dtype))
        self.register_buffer("branches", torch.zeros(nodes, 4, dtype=torch.int64))
        self.register_buffer(
            "leaf_targets", torch.zeros(leaves, votes, dtype=torch.int64)
        )
        self.register_buffer("leaf_weights", torch.zeros(leaves, votes, dtype=dtype))

    def find_leaves(self, x: Tensor) -> Tensor:
        rows = torch.arange(len(x), device=x.device).repeat_interleave(len(self.roots))
        starts, nodes = rows * x.shape[1], self.roots.repeat(len(x))
        places, leaves = torch.arange(len(nodes), device=x.device), nodes.clone()
        values, branches = x.flatten(), self.branches.flatten()
        for level in range(self.depth):
            # Few walks are as long as the longest, so those that have ended drop out.
            if level % 4 == 0 and level > 4 and not (x.is_meta or is_recorded()):
                leaves[places] = nodes
                going = (nodes >= len(self.leaf_targets)).nonzero()[:, 0]
                starts, nodes, places = starts[going], nodes[going], places[going]
            value = values.index_select(
                0, starts + self.features.index_select(0, nodes)
            )
            threshold = self.thresholds.index_select(0, nodes)
            side = (
                (value >= threshold).byte()
                + (value > threshold)
                + 3 * value.isnan().byte()
            )
            nodes = branches.index_select(0, side.long().add_(nodes, alpha=4))
        return leaves.index_copy(0, places, nodes).reshape(len(x), len(self.roots))

    def combine(self, leaves: Tensor) -> Tensor:
        # On the CPU this adds the trees in order, so a tie between classes rounds as it does in ONNX Runtime.
        weights = F.embedding(leaves, self.leaf_weights).flatten(1)
        targets = F.embedding(leaves, self.leaf_targets).flatten(1)
        scores = weights.new_full((leaves.shape[0], self.targets + 1), self.unvoted)
        scores = scores.scatter_reduce(
            1, targets, weights, self.reduce, include_self=False
        )
        return scores[:, :-1]

    def forward(self, x: Tensor) -> Tensor:
        # Takes the rows in parts, which bounds the memory for their votes.
        votes = self.roots.shape[0] * self.leaf_weights.shape[1]
        parts = x.split(max(1, 2**21 // votes))
        return torch.cat([self.combine(self.find_leaves(part)) for part in parts])


def rbf_kernel(x: Tensor, vectors: Tensor, gamma: float) -> Tensor:
    # The form with a matrix product loses the distance between close points.
    distances = torch.cdist(x, vectors, compute_mode="donot_use_mm_for_euclid_dist")
    return torch.exp(-gamma * distances.square())


def class_pairs(classes: int, device: torch.device) -> tuple[Tensor, Tensor]:
    first, second = torch.triu_indices(classes, classes, 1, device=device)
    return first, second


class OneVsOne(nn.Module):
    """The margin for each pair of classes, from the kernel's values. `counts` has each class's number of vectors."""

    def __init__(self, counts: tuple[int, ...]) -> None:
        super().__init__()
        self.counts = counts
        classes = len(counts)
        self.weight = nn.Parameter(torch.zeros(classes - 1, sum(counts)))
        self.bias = nn.Parameter(torch.zeros(classes * (classes - 1) // 2))

    def forward(self, kernel: Tensor) -> Tensor:
        blocks = zip(
            kernel.split(self.counts, 1), self.weight.split(self.counts, 1), strict=True
        )
        shares = torch.stack([F.linear(*block) for block in blocks], 1)
        first, second = class_pairs(len(self.counts), kernel.device)
        return shares[:, first, second - 1] + shares[:, second, first] + self.bias


def most_wins(margins: Tensor, classes: int) -> Tensor:
    winners = torch.where(margins > 0, *class_pairs(classes, margins.device))
    wins = winners.new_zeros(winners.shape[0], classes)
    return wins.scatter_add(1, winners, torch.ones_like(winners)).argmax(1)


def couple_probabilities(pairwise: Tensor, classes: int) -> Tensor:
    """Each class's probability from those of the pairs, by LIBSVM's iteration. Each row stops on its own."""
    first, second = class_pairs(classes, pairwise.device)
    pairwise = pairwise.clamp(1e-7, 1 - 1e-7)
    beats = pairwise.new_zeros(pairwise.shape[0], classes, classes)
    beats[:, first, second] = pairwise
    beats[:, second, first] = 1 - pairwise
    form = torch.diag_embed(beats.square().sum(1)) - beats * beats.mT
    units = torch.eye(classes, dtype=pairwise.dtype, device=pairwise.device)

    def residuals(p: Tensor) -> Tensor:
        slope = (form * p[:, None]).sum(2)
        return (p * slope).sum(1, keepdim=True) - slope

    p = pairwise.new_full((pairwise.shape[0], classes), 1 / classes)
    for _ in range(100):
        done = residuals(p).abs().amax(1, keepdim=True) < 0.005 / classes
        if not done.is_meta and done.all():
            break
        better = p
        for i in range(classes):
            step = (residuals(better)[:, i] / form[:, i, i])[:, None]
            better = (better + step * units[i]) / (1 + step)
        p = torch.where(done, p, better)
        if done.is_meta:
            break
    return p


def probit(p: Tensor) -> Tensor:
    """The normal quantile, by the approximation of erfinv that ONNX's runtimes use."""
    x = 2 * p - 1
    logarithm = torch.log((1 - x) * (1 + x))
    middle = 2 / (3.14159 * 0.147) + 0.5 * logarithm
    square = torch.sqrt(middle.square() - logarithm / 0.147) - middle
    return 1.41421356 * square.sqrt().copysign(x)


def softmax_of_nonzero(scores: Tensor) -> Tensor:
    """A score of zero stays zero."""
    counts = scores.abs() > 1e-7
    top = scores.amax(1, keepdim=True)
    powers = torch.where(counts, (scores - top).exp(), scores * (-top).exp())
    return powers / (powers * counts).sum(1, keepdim=True)
