"""Makes up inputs that the source accepts."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.verify.compare import Array, is_float
from nnferry.verify.outline import Input
from nnferry.verify.side import Feeds, RunFailed, Side

Shapes = tuple[tuple[int, ...], ...]

# Networks want multiples of their stride, or the size that they were trained at, or a whole frame of sound.
_IMAGE_SIZES = (64, 96, 128, 224, 256, 320, 384, 512, 640, 112, 299, 32, 48, 28, 24, 8, 2, 1)
_LENGTHS = (7, 12, 16, 32, 64, 128, 256, 512, 1024, 16000, 24000, 3, 2, 1)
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


class _Values:
    """Elements that suit what an input is used for, or else what it is called."""

    def __init__(self, seed: Sequence[int], length: int, is_cautious: bool) -> None:
        self._random = np.random.default_rng(seed)
        self._length, self._is_cautious, self._parity = length, is_cautious, seed[-1] % 2

    def _mask(self, shape: tuple[int, ...]) -> Array:
        if len(shape) > 2:
            mask = self._random.random(shape) < 0.8
            mask[..., :1] = True
            return mask
        mask = np.ones(shape, bool)
        if len(shape) == 2 and shape[0] > 1 and not self._is_cautious:
            mask[-1, max(1, shape[1] - 2) :] = False
        return mask

    def _integers(self, spec: Input, shape: tuple[int, ...]) -> Array:
        name, size = spec.name.lower(), int(np.prod(shape))
        if spec.compared_with is not None and size == 1:
            return np.full(shape, spec.compared_with)
        if re.search(r"(^|_)sr$|sampl.*rate", name):
            return np.full(shape, 16000)
        if "len" in name and len(shape) <= 1:
            return np.maximum(1, self._length - np.arange(size)).reshape(shape)
        if self._is_cautious:
            return self._random.integers(0, 2, shape)
        if spec.dtype in ("uint8", "int8") or size >= 256:  # So many are data, and no sizes or counts.
            return self._random.integers(0, 256, shape)
        return self._random.integers(1, 4, shape)

    def _elements(self, spec: Input, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        name = spec.name.lower()
        if dtype.kind == "O":
            return _WORDS[self._random.integers(len(_WORDS), size=shape), ...]
        if "mask" in name and spec.rows is None:
            return self._mask(shape)
        if dtype.kind == "b":
            return self._random.random(shape) < 0.5 if np.prod(shape) > 1 else np.full(shape, self._parity)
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
        real = self._random.standard_normal(shape)
        return real + 1j * self._random.standard_normal(shape) if dtype.kind == "c" else real

    def make(self, spec: Input, shape: tuple[int, ...]) -> Any:
        dtype = numpy_type(spec.dtype)
        tensors = [
            np.array(self._elements(spec, shape, dtype)).astype(dtype, order="C")
            for _ in range(1 + 2 * spec.is_sequence)
        ]
        return tensors if spec.is_sequence else tensors[0]


def make_feeds(specs: Sequence[Input], shapes: Shapes, seed: Sequence[int], is_cautious: bool = False) -> Feeds:
    """With `is_cautious`, floats are positive and integers are 0 or 1."""
    free = [
        size
        for spec, shape in zip(specs, shapes, strict=True)
        for axis, size in enumerate(shape)
        if isinstance((spec.dims or [])[axis], str) and _role(spec, axis) == "length"
    ]
    length = next(iter(free or [shape[1] for shape in shapes if len(shape) > 1]), 1)
    values = _Values(seed, length, is_cautious)
    return {spec.name: values.make(spec, shape) for spec, shape in zip(specs, shapes, strict=True)}


def _has_nan(values: list[Any]) -> bool:
    return any(isinstance(each, np.ndarray) and each.dtype.kind == "f" and np.isnan(each).any() for each in values)


@dataclass
class Sample:
    """Inputs, and the source's outputs for them."""

    feeds: Feeds
    expected: list[Any]
    shapes: Shapes = ()


def _try(source: Side, specs: Sequence[Input], shapes: Shapes, seed: Sequence[int], is_cautious: bool) -> Sample:
    feeds = make_feeds(specs, shapes, seed, is_cautious)
    sample = Sample(feeds, source.run(feeds), shapes)
    if is_cautious or not _has_nan(sample.expected):
        return sample
    # NaN spreads, and hides whatever else is wrong.
    try:
        tame = _try(source, specs, shapes, seed, True)
    except RunFailed:
        return sample
    return sample if _has_nan(tame.expected) else tame


def _search(source: Side, specs: Sequence[Input], candidates: list[Shapes], seed: Sequence[int]) -> Sample:
    failures = []
    for is_cautious, shapes in itertools.product((False, True), dict.fromkeys(candidates)):
        try:
            return _try(source, specs, shapes, seed, is_cautious)
        except RunFailed as failure:
            failures.append(failure)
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
