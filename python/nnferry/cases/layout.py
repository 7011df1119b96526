"""ONNX's backend-test layout: `NAME/model.onnx`, `NAME/test_data_set_N/{input,output}_K.pb` and `NAME/data.json`."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from nnferry.errors import Error
from nnferry.protos import fed_inputs

DEFAULT_RTOL = 1e-3
DEFAULT_ATOL = 1e-7
GRAPHS = "(graphs)"
"""What stands for the operator of a case that is a drawn graph."""


@dataclass
class StoredCase:
    model: onnx.ModelProto
    data_sets: list[tuple[list[Any], list[Any]]]
    """The inputs and the expected outputs."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What `data.json` holds."""


@dataclass(frozen=True)
class Outcome:
    """What a sweep or a run found of one case."""

    name: str
    operator: str
    status: str
    reason: str


def decode(message: bytes, declared: onnx.TypeProto, folder: str = "") -> Any:
    """Only the declared type tells which kind of message it is."""
    kind = declared.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(message), folder)
    if kind == "optional_type":
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(message), folder)
    if kind == "map_type":
        return numpy_helper.to_dict(onnx.MapProto.FromString(message), folder)
    return numpy_helper.to_array(onnx.TensorProto.FromString(message), folder)


def encode(value: Any, declared: onnx.ValueInfoProto) -> bytes:
    writers: dict[str | None, Any] = {
        "sequence_type": numpy_helper.from_list,
        "optional_type": numpy_helper.from_optional,
        "map_type": numpy_helper.from_dict,
    }
    write = writers.get(declared.type.WhichOneof("value"), numpy_helper.from_array)
    return bytes(write(value, declared.name).SerializeToString())


def find_cases(folder: Path) -> list[Path]:
    """The cases directly in `folder`, or that folder if it is one itself."""
    if not folder.is_dir():
        raise Error(f"{folder} is not a folder")
    found = sorted(each.parent for each in folder.glob("*/model.onnx") if not each.parent.name.startswith("."))
    if not found and not (folder / "model.onnx").exists():
        raise Error(f"{folder} holds no cases: a case is a folder with model.onnx and test_data_set_0")
    return found or [folder]


def read_notes(folder: Path) -> dict[str, Any]:
    path = folder / "data.json"
    notes = json.loads(path.read_bytes()) if path.exists() else {}
    if not isinstance(notes, dict):
        raise Error("data.json is not an object")
    if not all(isinstance(notes.get(name, 0), int | float) for name in ("rtol", "atol")):
        raise Error("a tolerance in data.json is not a number")
    return notes


def _read_values(folder: Path, prefix: str, declared: Sequence[onnx.ValueInfoProto]) -> list[Any]:
    paths = [folder / f"{prefix}_{i}.pb" for i in range(len(declared))]
    if (count := len(list(folder.glob(f"{prefix}_*.pb")))) != len(paths):
        raise Error(f"{folder.name} has {count} {prefix}s, but the model has {len(paths)}")
    return [decode(path.read_bytes(), each.type, str(folder)) for path, each in zip(paths, declared, strict=True)]


def read_case(folder: Path) -> StoredCase:
    model = onnx.load(folder / "model.onnx")
    data_sets = [
        (_read_values(each, "input", fed_inputs(model)), _read_values(each, "output", model.graph.output))
        for each in sorted(folder.glob("test_data_set*"))
    ]
    if not data_sets:
        raise Error("it has no test_data_set_0")
    return StoredCase(model, data_sets, read_notes(folder))


def write_case(case: StoredCase, folder: Path) -> None:
    """`folder` must not exist."""
    folder.mkdir()
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    (folder / "data.json").write_text(json.dumps(case.notes, indent=2) + "\n")
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for prefix, values, infos in (
            ("input", inputs, fed_inputs(case.model)),
            ("output", outputs, case.model.graph.output),
        ):
            for i, (value, declared) in enumerate(zip(values, infos, strict=True)):
                (data / f"{prefix}_{i}.pb").write_bytes(encode(value, declared))


def _is_swept(folder: Path) -> bool:
    try:
        return not folder.is_symlink() and "sweep" in read_notes(folder)
    except (OSError, ValueError, Error):
        return False


def publish(case: StoredCase, destination: Path) -> None:
    """The case arrives whole. It replaces only one that a sweep wrote."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".nnferry-", dir=destination.parent) as staging:
        write_case(case, Path(staging, "new"))
        if destination.exists() or destination.is_symlink():
            if not _is_swept(destination):
                raise Error(f"{destination} exists, and is not a case that a sweep wrote")
            destination.rename(Path(staging, "old"))
        Path(staging, "new").rename(destination)


def declare_ranks(case: StoredCase) -> None:
    """A valid model declares its outputs' ranks. A second data set that gives other ranks has to go."""
    ranks = [[np.ndim(each) if isinstance(each, np.ndarray) else None for each in outs] for _, outs in case.data_sets]
    case.data_sets = [each for each, own in zip(case.data_sets, ranks, strict=True) if own == ranks[0]]
    for declared, rank in zip(case.model.graph.output, ranks[0], strict=True):
        if rank is not None and declared.type.HasField("tensor_type"):
            declared.type.tensor_type.shape.SetInParent()
            for _ in range(rank):
                declared.type.tensor_type.shape.dim.add()
