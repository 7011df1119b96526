"""Streams of bits, which begin with the least significant bit of each word."""

import torch
from torch import Tensor


def regroup_bits(words: Tensor, width: int, new_width: int, count: int) -> Tensor:
    """Cuts each row of `width`-bit words into `count` words of `new_width` bits. Bits past its end are zero."""
    bits = words.long().unsqueeze(-1) >> torch.arange(width, device=words.device)
    missing = max(0, count * new_width - words.shape[-1] * width)
    bits = (bits & 1).flatten(-2)
    bits = torch.cat([bits, bits.new_zeros(*bits.shape[:-1], missing)], -1)
    bits = bits[..., : count * new_width].unflatten(-1, (count, new_width))
    return torch.sum(bits << torch.arange(new_width, device=words.device), -1)


def pack_digits(
    x: Tensor, axis: int, radix: int, group: int, dtype: torch.dtype
) -> Tensor:
    """Makes a number of each `group` digits, and packs those into words of `dtype`."""
    digits = x.movedim(axis, -1).long()
    count = -(-digits.shape[-1] // group)
    digits = torch.cat([digits, digits.new_zeros(*digits.shape[:-1], group)], -1)
    digits = digits[..., : count * group].unflatten(-1, (count, group))
    numbers = (digits * radix ** torch.arange(group, device=x.device)).sum(-1)
    width, word = (radix**group - 1).bit_length(), 8 * dtype.itemsize
    words = regroup_bits(numbers, width, word, -(-count * width // word))
    return words.movedim(-1, axis).to(dtype)


def unpack_digits(x: Tensor, count: int, axis: int, radix: int, group: int) -> Tensor:
    width = (radix**group - 1).bit_length()
    words = x.movedim(axis, -1)
    numbers = regroup_bits(words, 8 * x.itemsize, width, -(-count // group))
    places = radix ** torch.arange(group, device=x.device)
    digits: Tensor = numbers.unsqueeze(-1) // places % radix
    return digits.flatten(-2)[..., :count].movedim(-1, axis).to(torch.uint8)
