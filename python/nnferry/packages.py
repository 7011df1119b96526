"""Imports generated packages from wherever they are."""

import importlib.util
import sys
import uuid
from os import PathLike
from pathlib import Path
from types import ModuleType


def import_package(folder: str | PathLike[str]) -> ModuleType:
    """Imports the package afresh, under a name that no other has."""
    name = f"nnferry_package_{uuid.uuid4().hex}"
    spec = importlib.util.spec_from_file_location(name, Path(folder, "__init__.py"))
    if spec is None or spec.loader is None:
        raise ImportError(f"{folder} is not a Python package")
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def forget_package(package: ModuleType) -> None:
    """Lets it be freed once nothing uses its classes."""
    for name in [name for name in sys.modules if name.partition(".")[0] == package.__name__]:
        del sys.modules[name]
