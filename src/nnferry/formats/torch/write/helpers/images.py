"""Decodes, assembles and crops images."""

import io
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .windows import windows


def decode_image(encoded: Tensor, pixel_format: str) -> Tensor:
    """Height, width and channels. What cannot be decoded gives an empty image."""
    mode, channels = ("L", 1) if pixel_format == "Grayscale" else ("RGB", 3)
    formats = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
    stream = io.BytesIO(bytes(encoded.tolist()))
    try:
        image = Image.open(stream, formats=formats).convert(mode)
    except (OSError, SyntaxError, ValueError):
        return encoded.new_empty(0, 0, channels)
    pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8)
    pixels = pixels.reshape(image.height, image.width, channels).to(encoded.device)
    return pixels.flip(2) if pixel_format == "BGR" else pixels


def columns_to_image(
    x: Tensor,
    size: Sequence[int],
    block: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Tensor:
    """`F.fold` for any rank, type and padding."""
    rank, area = len(size), math.prod(block)
    pads = pads or [0] * 2 * rank
    padded = [size[axis] + pads[axis] + pads[rank + axis] for axis in range(rank)]
    places = torch.arange(math.prod(padded), device=x.device).reshape(1, 1, *padded)
    places = windows(places, block, strides or [1] * rank, dilations or [1] * rank)
    x = x.unflatten(1, (x.shape[1] // area, area)).flatten(2)
    y: Tensor = x.new_zeros(*x.shape[:2], math.prod(padded))
    y = y.index_add(2, places.reshape(-1, area).T.flatten(), x).unflatten(2, padded)
    for axis in range(rank):
        y = y.narrow(2 + axis, pads[axis], size[axis])
    return y


def center_crop_pad(x: Tensor, size: Sequence[int], axes: Sequence[int] = ()) -> Tensor:
    """The odd element is added to the end, or taken from it."""
    pads = [0] * 2 * x.ndim
    for axis, wanted in zip(axes or range(x.ndim), size, strict=True):
        change = wanted - x.shape[axis]
        place = 2 * (~axis % x.ndim)
        pads[place] = int(change / 2)
        pads[place + 1] = change - pads[place]
    return F.pad(x, pads)
