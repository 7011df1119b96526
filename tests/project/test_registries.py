"""The registries, against ONNX's schemas and against the page that is made from them."""

import runpy

import onnx
import pytest
from support import ROOT

from nnferry import _native

# ONNX Runtime defines these in ONNX's own domain.
RUNTIME_ONLY = {"SimplifiedLayerNormalization"}
# ONNX has dropped their schemas.
RETIRED = {
    "Affine",
    "ConstantFill",
    "Crop",
    "DynamicSlice",
    "FC",
    "GivenTensorFill",
    "GRUUnit",
    "ImageScaler",
    "ParametricSoftplus",
    "Scale",
    "ScaledTanh",
    "SpatialBN",
}


@pytest.mark.parametrize("name", ["operators_page.py", "tflite_operators_page.py"])
def test_the_page_is_current(name):
    tool = runpy.run_path(str(ROOT / "tools" / name))
    assert tool["PAGE"].read_text() == tool["render"](), "run `make operators`"


def test_every_name_and_version_is_onnxs():
    defined = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        defined.setdefault((schema.domain, schema.name), []).append(schema.since_version)
    rows = _native.operators()
    assert {(domain, name): versions for domain, name, versions, _, _ in rows if versions} == {
        key: sorted(versions) for key, versions in defined.items()
    }
    foreign = ("com.microsoft", "qonnx.", "finn.", "onnx.brevitas")
    others = {(domain, name) for domain, name, versions, _, _ in rows if not (versions or domain.startswith(foreign))}
    assert others - {("", name) for name in RETIRED | RUNTIME_ONLY} == set()
    assert [(name, steps) for _, name, versions, _, steps in rows if versions and set(steps) - set(versions)] == []


def test_every_operator_but_gradient_is_covered():
    assert [name for _, name, _, handling, _ in _native.operators() if handling == "refused"] == ["Gradient"]
