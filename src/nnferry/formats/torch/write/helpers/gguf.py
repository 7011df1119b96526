"""Decoders of GGUF's formats. Each takes one row of bytes for each block, and gives one row of float32 for it."""

import torch
from torch import Tensor

from .casts import float4_from_bits
from .packing import regroup_bits


def float_field(blocks: Tensor, at: int, dtype: torch.dtype = torch.float16) -> Tensor:
    field = blocks[:, at : at + dtype.itemsize]
    return field.clone(memory_format=torch.contiguous_format).view(dtype).float()


def bit_planes(data: Tensor, bits: int, run: int = 1) -> Tensor:
    """The lowest `bits` of `run` bytes, then their next `bits`, and so on; then those of the next run."""
    shifts = torch.arange(0, 8, bits, dtype=torch.int32, device=data.device)
    planes: Tensor = data.unflatten(1, (-1, 1, run)) >> shifts.unsqueeze(1)
    return (planes & ((1 << bits) - 1)).flatten(1)


def for_each_element(values: Tensor, count: int = 256) -> Tensor:
    """Repeats the values of a block's equal parts for the elements of each."""
    return values.repeat_interleave(count // values.shape[1], 1)


def codebook_rows(codebook: Tensor, low: Tensor, high: Tensor | int = 0) -> Tensor:
    return codebook[low.long() + 256 * high].flatten(1)


def even_signs(fields: Tensor) -> Tensor:
    """Each field holds seven signs. The eighth makes the count of negative ones even."""
    bits = regroup_bits(fields.unsqueeze(-1), 7, 1, 7)
    return 1 - 2 * torch.cat([bits, bits.sum(-1, keepdim=True) & 1], -1).flatten(1)


def nonlinear_levels(codes: Tensor) -> Tensor:
    levels = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
    return torch.tensor(levels, dtype=torch.int8, device=codes.device)[codes]


def doubled_float4(codes: Tensor) -> Tensor:
    """These formats have no negative zero."""
    return 2 * float4_from_bits(codes) + 0


def decode_q1_0(blocks: Tensor) -> Tensor:
    return float_field(blocks, 0) * (2 * bit_planes(blocks[:, 2:], 1) - 1)


def decode_q2_0(blocks: Tensor) -> Tensor:
    return float_field(blocks, 0) * (bit_planes(blocks[:, 2:], 2) - 1)


def decode_q4_0(blocks: Tensor) -> Tensor:
    return float_field(blocks, 0) * (bit_planes(blocks[:, 2:], 4, 16) - 8)


def decode_q4_1(blocks: Tensor) -> Tensor:
    codes = bit_planes(blocks[:, 4:], 4, 16)
    return float_field(blocks, 0) * codes + float_field(blocks, 2)


def decode_q5_0(blocks: Tensor) -> Tensor:
    codes = bit_planes(blocks[:, 6:], 4, 16) + 16 * bit_planes(blocks[:, 2:6], 1)
    return float_field(blocks, 0) * (codes - 16)


def decode_q5_1(blocks: Tensor) -> Tensor:
    codes = bit_planes(blocks[:, 8:], 4, 16) + 16 * bit_planes(blocks[:, 4:8], 1)
    return float_field(blocks, 0) * codes + float_field(blocks, 2)


def decode_q8_0(blocks: Tensor) -> Tensor:
    return float_field(blocks, 0) * blocks[:, 2:].view(torch.int8)


def decode_q8_1(blocks: Tensor) -> Tensor:
    return float_field(blocks, 0) * blocks[:, 4:].view(torch.int8)


def decode_q2_k(blocks: Tensor) -> Tensor:
    scales = for_each_element(float_field(blocks, 80) * (blocks[:, :16] & 15))
    offsets = for_each_element(float_field(blocks, 82) * (blocks[:, :16] >> 4))
    return scales * bit_planes(blocks[:, 16:80], 2, 32) - offsets


def decode_q3_k(blocks: Tensor) -> Tensor:
    codes = bit_planes(blocks[:, 32:96], 2, 32) + 4 * bit_planes(blocks[:, :32], 1, 32)
    low, high = (
        bit_planes(blocks[:, 96:104], 4, 8),
        bit_planes(blocks[:, 104:108], 2, 4),
    )
    scales = float_field(blocks, 108) * (low + 16 * high - 32)
    return for_each_element(scales) * (codes - 4)


def apply_k_scales(blocks: Tensor, codes: Tensor) -> Tensor:
    """Twelve bytes hold eight scales and eight offsets, of six bits each."""
    first, second, rest = blocks[:, 4:16].split(4, 1)
    scales = torch.cat([first & 63, (rest & 15) + 16 * (first >> 6)], 1)
    offsets = torch.cat([second & 63, (rest >> 4) + 16 * (second >> 6)], 1)
    scaled = for_each_element(float_field(blocks, 0) * scales) * codes
    return scaled - for_each_element(float_field(blocks, 2) * offsets)


def decode_q4_k(blocks: Tensor) -> Tensor:
    return apply_k_scales(blocks, bit_planes(blocks[:, 16:], 4, 32))


def decode_q5_k(blocks: Tensor) -> Tensor:
    low, high = bit_planes(blocks[:, 48:], 4, 32), bit_planes(blocks[:, 16:48], 1, 32)
    return apply_k_scales(blocks, low + 16 * high)


def decode_q6_k(blocks: Tensor) -> Tensor:
    low = bit_planes(blocks[:, :128], 4, 64)
    high = bit_planes(blocks[:, 128:192], 2, 32)
    scales = float_field(blocks, 208) * blocks[:, 192:208].view(torch.int8)
    return for_each_element(scales) * (low + 16 * high - 32)


def decode_q8_k(blocks: Tensor) -> Tensor:
    return float_field(blocks, 0, torch.float32) * blocks[:, 4:260].view(torch.int8)


def decode_iq1_s(blocks: Tensor, codebook: Tensor) -> Tensor:
    fields = regroup_bits(blocks[:, 34:].unflatten(1, (8, 2)), 8, 3, 6)
    levels = codebook_rows(codebook, blocks[:, 2:34], fields[..., :4].flatten(1))
    scales = float_field(blocks, 0) * (2 * fields[..., 4] + 1)
    shifts = (1 - 2 * fields[..., 5]).float() / 8
    return for_each_element(scales) * (levels + for_each_element(shifts))


def decode_iq1_m(blocks: Tensor, codebook: Tensor) -> Tensor:
    high = bit_planes(blocks[:, 32:48], 4)
    levels = codebook_rows(codebook, blocks[:, :32], high & 7)
    # The block's scale is spread over the top four bits of the words that hold its parts' scales.
    whole = regroup_bits(blocks[:, 49::2] >> 4, 4, 8, 2).to(torch.uint8)
    parts = regroup_bits(blocks[:, 48:].unflatten(1, (4, 2)), 8, 3, 4).flatten(1)
    scales = float_field(whole, 0) * (2 * parts + 1)
    shifts = (1 - 2 * (high >> 3)).float() / 8
    return for_each_element(scales) * (levels + for_each_element(shifts))


def apply_xxs_words(blocks: Tensor, words: Tensor, levels: Tensor) -> Tensor:
    """Each four bytes of `words` hold the signs and the scale of 32 elements."""
    fields = regroup_bits(words, 8, 7, 5)
    scales = float_field(blocks, 0) * (2 * fields[..., 4] + 1)
    return for_each_element(scales) * levels * even_signs(fields[..., :4].flatten(1))


def decode_iq2_xxs(blocks: Tensor, codebook: Tensor) -> Tensor:
    indices, words = blocks[:, 2:].unflatten(1, (8, 8)).split(4, 2)
    return apply_xxs_words(blocks, words, codebook_rows(codebook, indices)) / 8


def decode_iq2_xs(blocks: Tensor, codebook: Tensor) -> Tensor:
    low, high = blocks[:, 2:66:2], blocks[:, 3:66:2].int()
    levels = codebook_rows(codebook, low, high & 1)
    scales = float_field(blocks, 0) * (2 * bit_planes(blocks[:, 66:], 4) + 1) / 8
    return for_each_element(scales) * levels * even_signs(high >> 1)


def decode_iq2_s(blocks: Tensor, codebook: Tensor) -> Tensor:
    levels = codebook_rows(codebook, blocks[:, 2:34], bit_planes(blocks[:, 66:74], 2))
    scales = float_field(blocks, 0) * (2 * bit_planes(blocks[:, 74:], 4) + 1) / 8
    return for_each_element(scales) * levels * (1 - 2 * bit_planes(blocks[:, 34:66], 1))


def decode_iq3_xxs(blocks: Tensor, codebook: Tensor) -> Tensor:
    levels = codebook_rows(codebook, blocks[:, 2:66])
    return apply_xxs_words(blocks, blocks[:, 66:].unflatten(1, (8, 4)), levels) / 4


def decode_iq3_s(blocks: Tensor, codebook: Tensor) -> Tensor:
    levels = codebook_rows(codebook, blocks[:, 2:66], bit_planes(blocks[:, 66:74], 1))
    scales = float_field(blocks, 0) * (2 * bit_planes(blocks[:, 106:], 4) + 1)
    signs = 1 - 2 * bit_planes(blocks[:, 74:106], 1)
    return for_each_element(scales) * levels * signs


def decode_iq4_nl(blocks: Tensor) -> Tensor:
    return float_field(blocks, 0) * nonlinear_levels(bit_planes(blocks[:, 2:], 4, 16))


def decode_iq4_xs(blocks: Tensor) -> Tensor:
    parts = bit_planes(blocks[:, 4:8], 4) + 16 * bit_planes(blocks[:, 2:4], 2)
    scales = float_field(blocks, 0) * (parts - 32)
    return for_each_element(scales) * nonlinear_levels(bit_planes(blocks[:, 8:], 4, 16))


def decode_tq1_0(blocks: Tensor) -> Tensor:
    """Each byte is a fraction of 256, whose first digits in base 3 are the elements."""
    places = 3 ** torch.arange(5, device=blocks.device).unsqueeze(1)
    digits = (blocks[:, None, :52] * places % 256 * 3) >> 8
    runs = [digits[..., :32], digits[..., 32:48], digits[:, :4, 48:]]
    codes = torch.cat([run.flatten(1) for run in runs], 1)
    return float_field(blocks, 52) * (codes - 1)


def decode_tq2_0(blocks: Tensor) -> Tensor:
    return float_field(blocks, 64) * (bit_planes(blocks[:, :64], 2, 32) - 1)


def decode_mxfp4(blocks: Tensor) -> Tensor:
    scales = torch.exp2(blocks[:, :1].float() - 128)
    return scales * doubled_float4(bit_planes(blocks[:, 1:], 4, 16))


def decode_nvfp4(blocks: Tensor) -> Tensor:
    """A scale is a float8 whose sign is ignored, and whose NaN means zero."""
    stored = blocks[:, :4]
    sizes = (stored & 127).view(torch.float8_e4m3fn).float().nan_to_num(480)
    scales = torch.where(stored == 127, 0, sizes / 2)
    return for_each_element(scales, 64) * doubled_float4(
        bit_planes(blocks[:, 4:], 4, 8)
    )
