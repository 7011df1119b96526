"""Products of integer tensors. PyTorch multiplies integer matrices only on the CPU."""

import torch
from torch import Tensor

from .precision import from_float64, to_float64


def multiply_integers(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, from a bounded number of single products at a time."""
    if b.ndim == 1:
        return (a * b).sum(-1, dtype=a.dtype)
    if a.ndim == 1:
        return multiply_integers(a[None], b).squeeze(-2)
    a, b = a[..., None], b[..., None, :, :]
    total = (a[..., :0, :] * b[..., :0, :]).sum(-2, dtype=a.dtype)
    step = max(2**22 // max(total.numel(), 1), 1)
    for rows, columns in zip(a.split(step, -2), b.split(step, -2), strict=True):
        total = total + (rows * columns).sum(-2, dtype=a.dtype)
    return total


def integer_einsum(equation: str, *operands: Tensor) -> Tensor:
    """Keeps the letters that are summed over until the end, so that PyTorch only multiplies elements."""
    terms, arrow, kept = equation.partition("->")
    letters = sorted(set(terms) - {",", "."})
    if not arrow:
        single = "".join(each for each in letters if terms.count(each) == 1)
        kept = "..." + single
    summed = "".join(each for each in letters if each not in kept)
    summed += "..." if "..." in terms and "..." not in kept else ""
    products = torch.einsum(f"{terms}->{kept}{summed}", *operands)
    first = len(kept) if "..." not in kept else products.ndim - len(summed)
    axes = tuple(range(first, products.ndim))
    return products.sum(axes, dtype=products.dtype) if axes else products


def scale_integers(x: Tensor, alpha: float, y: Tensor | None, beta: float) -> Tensor:
    scaled = alpha * to_float64(x)
    return from_float64(scaled if y is None else scaled + beta * to_float64(y), x)
