"""Runs a source model and its result, each in its own framework, and compares them: `nnferry verify`."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from nnferry.files import Constants, as_list, constant_specs
from nnferry.verify.frameworks import require
from nnferry.verify.report import Difference, Divergence, NoVerdict, Place, Report, Run
from nnferry.verify.request import Request

__all__ = ["Difference", "Divergence", "NoVerdict", "Place", "Report", "Run", "verify"]


def verify(
    src: str | PathLike[str],
    out: str | PathLike[str],
    values: Mapping[str, Any] | str | PathLike[str] | None = None,
    *,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    weights: str | PathLike[str] | None = None,
    constants: Constants = (),
    lengths: bool = False,
    signature: str | None = None,
    channels_first: bool = False,
    dequantize: bool = False,
    dynamic_batch: bool = False,
    seed: int = 0,
    paddle_python: str | PathLike[str] | None = None,
    mxnet_python: str | PathLike[str] | None = None,
    tflite_python: str | PathLike[str] | None = None,
) -> Report:
    """Compares `out`, which `nnferry.export` wrote and which may have been edited since, with its source `src`.

    Args:
        values: The inputs by name, or an `.npz` file of them. Without them, it seeds inputs at two sizes.
        inputs: Each is `NAME:DIMS[:DTYPE]`. These, and the options up to `dynamic_batch`, are as in the conversion.
            A package has its own record of them.
        paddle_python: The interpreter that has Paddle. Without it, `$NNFERRY_PADDLE_PYTHON`, or else this one.
        mxnet_python: Likewise, with `$NNFERRY_MXNET_PYTHON`.
        tflite_python: The one that has LiteRT, with `$NNFERRY_TFLITE_PYTHON`.

    Raises:
        Error: There is no verdict: a file is bad, a framework is missing, or the source does not run.
        NoVerdict: An `Error` for when the two agree, but that proves nothing. It has the `report`.
    """
    require("Comparing", "numpy")
    from nnferry.verify.procedure import carry_out

    request = Request(
        source=Path(src),
        out=Path(out),
        values=values if values is None or isinstance(values, Mapping) else Path(values),
        inputs=as_list(inputs),
        outputs=as_list(outputs),
        weights=Path(weights) if weights else None,
        dynamic_batch=dynamic_batch,
        constants=constant_specs(constants),
        dequantize=dequantize,
        lengths=lengths,
        signature=signature,
        channels_first=channels_first,
        seed=seed,
        pythons={"paddle": paddle_python, "mxnet": mxnet_python, "tflite": tflite_python},
    )
    return carry_out(request)
