"""The user's own inputs."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.text import one_line
from nnferry.verify.compare import describe, is_float
from nnferry.verify.outline import Input
from nnferry.verify.seeding import numpy_type
from nnferry.verify.side import Feeds


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            if not file.read(6).startswith((b"PK", b"\x93NUMPY")):
                raise Error(f"{path} is not an .npz file")
            file.seek(0)
            contents = np.load(file, allow_pickle=False)
            return {"arr_0": contents} if isinstance(contents, np.ndarray) else dict(contents)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"cannot read {path}: {one_line(error)}") from None


def _fit(spec: Input, value: Any) -> Any:
    if value is None or not spec.dtype:
        return value
    array, dtype = np.asarray(value), numpy_type(spec.dtype)
    if spec.dims is not None and (
        len(spec.dims) != array.ndim
        or any(isinstance(dim, int) and dim != size for dim, size in zip(spec.dims, array.shape, strict=True))
    ):
        dims = ",".join(str(dim) or "?" for dim in spec.dims)
        raise Error(f"input {spec.name!r} is {spec.dtype}[{dims}], but its value is {describe(array)}")
    if dtype.kind == "O" and array.dtype.kind in "OSU":
        return array.astype(str).astype(object)
    if dtype.kind != "O" and array.dtype.kind not in "OSUMm" and (array.dtype.kind != "c" or dtype.kind == "c"):
        with np.errstate(all="ignore"):
            cast = array.astype(dtype, order="C")
        if is_float(dtype) or np.array_equal(cast, array):
            return cast
    raise Error(f"input {spec.name!r} holds {spec.dtype}, which cannot hold its value, a {describe(array)}")


def fit_values(specs: Sequence[Input], values: Mapping[str, Any]) -> Feeds:
    """Takes arrays by name, or in order if they have the names that `numpy.savez` makes up."""
    names = [spec.name for spec in specs]
    unnamed = [f"arr_{number}" for number in range(len(specs))]
    keys = unnamed if set(values) == set(unnamed) and set(names) != set(unnamed) else names
    if missing := [key for key in keys if key not in values]:
        raise Error(f"there is no value for input {missing[0]!r}; the values are named {', '.join(map(repr, values))}")
    return {
        spec.name: [_fit(spec, item) for item in values[key]] if spec.is_sequence else _fit(spec, values[key])
        for spec, key in zip(specs, keys, strict=True)
    }
