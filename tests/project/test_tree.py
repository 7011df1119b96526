"""The rules on which folder may include which."""

import re

import pytest
from support import ROOT

LIBRARY = ROOT / "src" / "nnferry"
FORMATS = {"onnx", "paddle", "mxnet", "torch"}


def included_by(folder):
    texts = [path.read_text() for path in (LIBRARY / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    assert texts
    return set(re.findall(r'#include "nnferry/(\w+)/', "\n".join(texts))) - {folder}


def test_the_graph_depends_on_nothing():
    assert not included_by("graph")


@pytest.mark.parametrize("folder", ["io", "schema", "passes", *sorted(FORMATS)])
def test_no_format_is_included(folder):
    assert not included_by(folder) & FORMATS
