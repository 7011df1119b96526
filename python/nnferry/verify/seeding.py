"""Makes up inputs that the source accepts."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.system import limited_memory
from nnferry.verify.compare import Array, is_float
from nnferry.verify.outline import Input
from nnferry.verify.side import Feeds, RunFailed, Side

Shapes = tuple[tuple[int, ...], ...]

# Networks want multiples of their stride, or the size that they were trained at, or a whole frame of sound.
_IMAGE_SIZES = (64, 96, 128, 224, 256, 320, 384, 512, 640, 112, 299, 32, 48, 28, 24, 8, 2, 1)
_LENGTHS = (7, 12, 16, 32, 64, 128, 256, 512, 1024, 16000, 24000, 3, 2, 1)
_MOST_ELEMENTS = 1 << 24
_MOST_BYTES = 1 << 30
_PAST = 3
_WORDS = np.array(["ferry", "The", "river", "", "of", "naïve", "12", "a b"], object)


def _role(spec: Input, axis: int) -> str:
    """What a free dimension is taken for, by its name or else by its place."""
    dims = spec.dims or []
    name = str(dims[axis]).lower()
    if "total" in name or ("past" in name and "+" in name):
        return "total"
    for role, pattern in {"past": "past", "batch": "batch|^[nb]$", "channels": "chan|^c$"}.items():
        if re.search(pattern, name):
            return role
    if re.search("seq|len|time|frame|token|height|width|^[hwt]$", name):
        return "length"
    if axis == 0:
        return "batch"
    return "channels" if axis == 1 and len(dims) == 4 and not isinstance(dims[3], int) else "length"


@dataclass(frozen=True)
class _Plan:
    batch: int
    length: int
    spread: int = 0
    """By how much an input's free lengths differ, so that a swap of two axes shows."""
    past: int = _PAST
    only_last: bool = False
    """Only a last axis is long. Recurrent states have their batch in the middle."""

    def shapes(self, specs: Sequence[Input]) -> Shapes:
        sizes = {"batch": self.batch, "channels": 3, "past": self.past, "total": self.past + self.length}
        named: dict[str, int] = {}
        shapes = []
        for spec in specs:
            shape, lengths = [], itertools.count(self.length, self.spread)
            for axis, dim in enumerate(dims := spec.dims or []):
                if isinstance(dim, int):
                    shape.append(dim)
                elif (role := _role(spec, axis)) != "length":
                    shape.append(sizes[role])
                else:
                    size = self.batch if self.only_last and axis < len(dims) - 1 else next(lengths)
                    shape.append(named.setdefault(dim, size) if dim not in ("", "?") else size)
            shapes.append(tuple(shape))
        return tuple(shapes)


def _candidates(specs: Sequence[Input], batches: tuple[int, int], skipped: int) -> Iterator[Shapes]:
    has_image = any(
        isinstance(dim, str) and _role(spec, axis) == "length"
        for spec in specs
        if len(spec.dims or []) >= 4 and "past" not in spec.name
        for axis, dim in enumerate(spec.dims or [])
    )
    lengths, spread = (_IMAGE_SIZES, 32) if has_image else (_LENGTHS, 2)
    for batch, length in itertools.product(batches, [*lengths[skipped:], *lengths[:skipped]]):
        for plan in (
            _Plan(batch, length, spread),
            _Plan(batch, length),
            _Plan(batch, length, only_last=True),
            _Plan(batch, length, past=0),
        ):
            yield plan.shapes(specs)


def numpy_type(name: str) -> np.dtype[Any]:
    if name == "string":
        return np.dtype(object)
    if name in np.sctypeDict:
        return np.dtype(name)
    import onnx  # No other format has the types that numpy lacks.

    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name.replace("_", "").upper()))


@dataclass(frozen=True)
class Style:
    """How the elements are drawn."""

    label: str = ""
    gain: float = 1
    offset: float = 0
    is_cautious: bool = False
    """Floats are positive, integers are 0 or 1, and masks hide nothing."""
    zeros: float = 0
    """The share of the elements that are 0, as in a mask that has no telling name."""
    is_smooth: bool = False


PLAIN, CAUTIOUS = Style(), Style(is_cautious=True)
WITH_ZEROS = Style("with zeros", zeros=0.3)
LOUD = tuple(Style(f"{gain} times as large", gain) for gain in (8, 30, 1000))
"""These reach a network's clamps."""
OTHERS = (
    Style("like pixels", 60, 128, is_smooth=True),
    Style("from 0 to 1", 0.25, 0.5, is_smooth=True),
    Style("of small size", 0.05),
    Style("below zero", 1, -4),
    Style("above zero", 1, 4),
    Style("far below zero", 10, -300),
    Style("far above zero", 10, 300),
    Style("that are 0", 0),
    *(Style("with other flags") for _ in range(8)),
)
"""For a branch that has not run, or an output that has shown nothing."""


class _Values:
    """Elements that suit what an input is used for, or else what it is called."""

    def __init__(self, seed: Sequence[int], length: int, style: Style) -> None:
        self._random = np.random.default_rng(seed)
        self._length, self._style, self._is_cautious, self._turn = length, style, style.is_cautious, seed[-1]

    def _mask(self, shape: tuple[int, ...]) -> Array:
        if len(shape) > 2:
            mask = self._random.random(shape) < 0.8
            mask[..., :1] = True
            return mask
        mask = np.ones(shape, bool)
        if shape and mask.size and not self._is_cautious:
            mask.reshape(-1, shape[-1])[-1, max(1, shape[-1] - 2) :] = False
        return mask

    def _integers(self, spec: Input, shape: tuple[int, ...]) -> Array:
        name, size = spec.name.lower(), int(np.prod(shape))
        if spec.compared_with and size == 1:
            # The first two turns take the first number. Later ones also take one that it is not compared with.
            options = [*spec.compared_with, next(n for n in itertools.count(1) if n not in spec.compared_with)]
            return np.full(shape, options[0 if self._turn < 2 else self._turn % len(options)])
        if re.search(r"(^|_)sr$|sampl.*rate", name):
            return np.full(shape, 16000)
        if "len" in name and len(shape) <= 1:
            return np.maximum(1, self._length - np.arange(size)).reshape(shape)
        if self._is_cautious or self._style.zeros:
            return self._random.integers(0, 2, shape)
        if spec.dtype in ("uint8", "int8") or size >= 256:  # So many are data, and no sizes or counts.
            return self._random.integers(0, 256, shape)
        return self._random.integers(1, max(4, int(self._style.gain)), shape)

    def _reals(self, shape: tuple[int, ...]) -> Array:
        style, real = self._style, self._random.standard_normal(shape)
        if style.is_smooth:
            for axis in [axis for axis, size in enumerate(shape) if size > 16]:
                real = np.take(real, np.arange(shape[axis]) // 8, axis)
            real = real.clip(-2, 2)
        shown = self._random.random(shape) >= style.zeros
        return np.asarray((real * style.gain + style.offset) * shown)

    def _elements(self, spec: Input, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        name = spec.name.lower()
        if dtype.kind == "O":
            return _WORDS[self._random.integers(len(_WORDS), size=shape), ...]
        if "mask" in name and spec.rows is None:
            return self._mask(shape)
        if dtype.kind == "b":
            is_drawn = np.prod(shape) > 1 or self._turn > 1
            return self._random.random(shape) < 0.5 if is_drawn else np.full(shape, self._turn)
        if "position" in name and shape and (spec.rows or not is_float(dtype)):
            return np.broadcast_to(np.arange(shape[-1]) % (spec.rows or shape[-1] or 1), shape)
        if spec.rows:
            largest = np.iinfo(dtype).max if dtype.kind in "iu" else 2048
            return self._random.integers(0, min(spec.rows, largest, 2 if self._is_cautious else spec.rows), shape)
        if not is_float(dtype):
            return self._integers(spec, shape)
        if self._is_cautious or re.search("scale|ratio|temperature|speed", name):
            return self._random.uniform(0.1, 0.9, shape)
        if re.search("shape|size", name):
            return self._random.integers(32, 64, shape)
        real = self._reals(shape)
        return real + 1j * self._reals(shape) if dtype.kind == "c" else real

    def lengths(self, rows: int, count: int) -> Array:
        """Of at most `count` sequences, none of them empty."""
        starts = np.sort(self._random.permutation(np.arange(1, rows))[: count - 1])
        return np.diff([0, *starts, rows]).astype(np.int64)

    def make(self, spec: Input, shape: tuple[int, ...]) -> Any:
        dtype = numpy_type(spec.dtype)
        tensors = [
            np.array(self._elements(spec, shape, dtype)).astype(dtype, order="C")
            for _ in range(1 + 2 * spec.is_sequence)
        ]
        return tensors if spec.is_sequence else tensors[0]


def make_feeds(specs: Sequence[Input], shapes: Shapes, seed: Sequence[int], style: Style = PLAIN) -> Feeds:
    free = [
        size
        for spec, shape in zip(specs, shapes, strict=True)
        for axis, size in enumerate(shape)
        if isinstance((spec.dims or [])[axis], str) and _role(spec, axis) == "length"
    ]
    length = next(iter(free or [shape[1] for shape in shapes if len(shape) > 1]), 1)
    values = _Values(seed, length, style)
    feeds = {spec.name: values.make(spec, shape) for spec, shape in zip(specs, shapes, strict=True)}
    for spec in reversed(specs):
        if spec.divides:
            feeds[spec.name] = values.lengths(len(feeds[spec.divides]), len(feeds[spec.name]) + 1)
    return feeds


def count_odd(values: list[Any]) -> int:
    """The elements that are NaN or infinite."""
    return sum(
        int(np.count_nonzero(~np.isfinite(each)))
        for each in values
        if isinstance(each, np.ndarray) and each.dtype.kind == "f"
    )


@dataclass
class Sample:
    """Inputs, and the source's outputs for them."""

    feeds: Feeds
    expected: list[Any]
    shapes: Shapes = ()
    style: Style = PLAIN


def make_sample(source: Side, specs: Sequence[Input], shapes: Shapes, seed: Sequence[int], style: Style) -> Sample:
    """Where sizes or counts are guessed, the source runs with a limit on its memory."""
    is_guess = any(isinstance(dim, str) for spec in specs for dim in spec.dims or ()) or bool(style.label)
    with limited_memory(source.process_id(), _MOST_BYTES) if is_guess else nullcontext():
        try:
            feeds = make_feeds(specs, shapes, seed, style)
            return Sample(feeds, source.run(feeds), shapes, style)
        except MemoryError:
            raise RunFailed(f"it takes more than {_MOST_BYTES >> 30} GiB") from None


def _try(source: Side, specs: Sequence[Input], shapes: Shapes, seed: Sequence[int], style: Style) -> Sample:
    sample = make_sample(source, specs, shapes, seed, style)
    if style == PLAIN and count_odd(sample.expected):
        # NaN spreads, and hides whatever else is wrong.
        with suppress(RunFailed):
            tame = make_sample(source, specs, shapes, seed, CAUTIOUS)
            return tame if count_odd(tame.expected) < count_odd(sample.expected) else sample
    return sample


def _search(source: Side, specs: Sequence[Input], candidates: list[Shapes], seed: Sequence[int]) -> Sample:
    is_fixed = len(set(candidates)) == 1
    small = [
        shapes for shapes in dict.fromkeys(candidates) if is_fixed or sum(map(math.prod, shapes)) <= _MOST_ELEMENTS
    ]
    failures = []
    for style, shapes in itertools.product((PLAIN, CAUTIOUS), small or candidates[:1]):
        try:
            return _try(source, specs, shapes, seed, style)
        except RunFailed as failure:
            failures.append(str(failure))
    raise Error(
        f"the source does not run on seeded inputs, at any of {len(failures) // 2} sizes: {failures[0]}\n"
        "Give it sizes with --input NAME:DIMS, or values with --inputs FILE.npz."
    )


def seed_samples(source: Side, specs: Sequence[Input], declared: Sequence[Input], seed: int) -> list[Sample]:
    """Two samples, of two sizes if the source has two. `declared` are the inputs as the file itself has them."""
    for spec in specs:
        if (spec.dims is None and not spec.is_sequence) or not spec.dtype:
            raise Error(
                f"there is too little known of input {spec.name!r} to seed it: "
                f"give --input {spec.name}:DIMS:DTYPE, or values with --inputs FILE.npz"
            )
    as_declared = list(itertools.islice(_candidates(narrowed(specs, declared), (1, 2), 0), 1))
    first = _search(source, specs, [*_candidates(specs, (1, 2), 0), *as_declared], [seed, 0])
    others = [shapes for shapes in _candidates(specs, (2, 1), 1) if shapes != first.shapes]
    return [first, _search(source, specs, [*others, first.shapes], [seed, 1])]


def narrowed(specs: Sequence[Input], others: Sequence[Input]) -> list[Input]:
    """`specs`, with the free dimensions fixed that the input of the same name among `others` fixes."""
    fixed = {other.name: other.dims for other in others if other.dims is not None}

    def narrow(spec: Input) -> Input:
        dims = fixed.get(spec.name)
        if dims is None or (spec.dims is not None and len(spec.dims) != len(dims)):
            return spec
        pairs = zip(spec.dims or dims, dims, strict=True)
        return replace(spec, dims=[new if isinstance(old, str) and isinstance(new, int) else old for old, new in pairs])

    return [narrow(spec) for spec in specs]
