"""The rules on which folder may include which, and on where tests stand."""

import re

import pytest
from support import ROOT

LIBRARY = ROOT / "src" / "nnferry"
# Each uses only those before it.
LAYERS = ["graph", "io", "schema", "analysis", "build", "convert", "passes", "formats", "cases", "verify", "api"]
FORMATS = sorted(path.name for path in (LIBRARY / "formats").iterdir())


def includes(folder):
    """Each source file under the folder, with each of the library's headers that it names."""
    sources = [path for path in (LIBRARY / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    assert sources
    return [
        (str(path.relative_to(LIBRARY)), header)
        for path in sources
        for header in re.findall(r'#include ["<]nnferry/(.+)[">]', path.read_text())
    ]


def test_every_file_is_in_a_layer():
    assert sorted(path.name for path in LIBRARY.iterdir()) == sorted(LAYERS)
    assert [path.name for folder in ("passes", "formats") for path in (LIBRARY / folder).glob("*.*")] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_no_include_points_upward(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert [each for each in includes(layer) if each[1].split("/")[0] not in allowed] == []


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_includes_another(name):
    others = tuple(f"formats/{other}/" for other in FORMATS if other != name)
    assert [each for each in includes(f"formats/{name}") if each[1].startswith(others)] == []


def test_only_the_list_names_the_readers_and_writers():
    pattern = re.compile(r"formats/\w+/(read/reader|write/writer)\.h")
    assert {source for source, header in includes("api") if pattern.fullmatch(header)} == {"api/formats.cpp"}


def test_tests_mirror_the_source():
    tests = ROOT / "tests"
    apart = {"project", "pretrained"}
    for path in [*tests.rglob("test_*.py"), *tests.rglob("*_test.cpp")]:
        folder = path.parent.relative_to(tests)
        assert folder.parts, path
        assert folder.parts[0] in apart or (LIBRARY / folder).is_dir() or (ROOT / "src" / folder).is_dir(), path
