"""Losses, and single steps of optimizers."""

import math

import torch
from torch import Tensor


def likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`F.nll_loss`, summed in at least 32 bits, and with a gradient for `weight`."""
    wide = torch.promote_types(x.dtype, torch.float32)
    counted = target != ignore_index
    target = target * counted
    shares = counted.to(wide) if weight is None else counted * weight[target].to(wide)
    picked = x.gather(1, target[:, None]).squeeze(1)
    loss = torch.where(counted, -picked, 0).to(wide) * shares
    if reduction != "none":
        loss = loss.sum() / shares.sum() if reduction == "mean" else loss.sum()
    return loss.to(x.dtype)


def adagrad_step(
    rate: Tensor,
    number: int,
    x: Tensor,
    gradient: Tensor,
    squares: Tensor,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> tuple[Tensor, Tensor]:
    gradient = norm_coefficient * x + gradient
    squares = squares + gradient * gradient
    rate = rate.to(x.dtype) / (1 + number * decay_factor)
    return x - rate * gradient / (squares.sqrt() + epsilon), squares


def adam_step(
    rate: Tensor,
    number: int,
    x: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    squares: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Tensor, Tensor, Tensor]:
    gradient = norm_coefficient * x + gradient
    velocity = alpha * velocity + (1 - alpha) * gradient
    squares = beta * squares + (1 - beta) * gradient * gradient
    rate = rate.to(x.dtype)
    if number > 0:
        rate = rate * math.sqrt(1 - beta**number) / (1 - alpha**number)
    x = x - rate * velocity / (squares.sqrt() + epsilon)
    return (1 - norm_coefficient_post) * x, velocity, squares


def momentum_step(
    rate: Tensor,
    number: int,
    x: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    alpha: float,
    beta: float,
    norm_coefficient: float,
    nesterov: bool,
) -> tuple[Tensor, Tensor]:
    gradient = norm_coefficient * x + gradient
    velocity = alpha * velocity + (beta if number > 0 else 1) * gradient
    direction = gradient + alpha * velocity if nesterov else velocity
    return x - rate.to(x.dtype) * direction, velocity
