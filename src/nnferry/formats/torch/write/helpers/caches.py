"""The cache of a decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor


def split_cache(
    past: Sequence[Tensor],
    layers: int,
    kinds: int,
    shapes: Sequence[Sequence[int | str]] = (),
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    by_kind: bool = False,
) -> list[list[Tensor]]:
    """Each layer's tensors, such as its key and its value.

    Args:
        shapes: One for each kind, or one for all. Sizes of one name must be equal. They are 0 if `past` is empty.
        by_kind: In `past`, all layers' tensors of the first kind come first.
    """
    shapes = [*shapes] * kinds if len(shapes) == 1 else shapes
    if shapes and not past:
        empty = ([0 if isinstance(n, str) else n for n in shape] for shape in shapes)
        tensors = [torch.zeros(shape, dtype=dtype, device=device) for shape in empty]
        return [tensors] * layers
    if len(past) != layers * kinds:
        raise ValueError(f"the cache has {len(past)} tensors, not {layers * kinds}")
    known: dict[str, int] = {}
    cache: list[list[Tensor]] = [[] for _ in range(layers)]
    for i, tensor in enumerate(past):
        layer, kind = divmod(i, layers)[::-1] if by_kind else divmod(i, kinds)
        cache[layer].append(tensor)
        for axis, wanted in enumerate(shapes[kind] if shapes else ()):
            size = tensor.shape[axis]
            if isinstance(wanted, str):
                wanted = known.setdefault(wanted, size)
            if size != wanted:
                raise ValueError(
                    f"past[{i}] has a size of {size} where {shapes[kind]} needs {wanted}"
                )
    return cache
