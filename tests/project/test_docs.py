"""Runs the examples of the README and the docs, page by page, on small stand-ins for the models that they name."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from frameworks import python_of
from paddle_judge import PaddleCase, Row
from support import COMMAND, ROOT, floats, parse, real_models, with_weights

import nnferry

FENCED = r"^```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$"
INDENTED = r"^    (?P<command>nnferry (?:.*\\\n)*.*)$"
NOT_RUN = re.compile(
    r"^(\S*/)?(\w+=\S+ )*(make|cmake|pip|git|sudo|unzip|python3? (-m (pip|venv)|bench/|examples/))\b.*$", re.MULTILINE
)
PRELUDES = {"README.md": "from torch import Tensor, nn", "adding-an-operator.md": "from support import Case, floats"}


def classifier(path, name="image", dims="batch, 3, 224, 224"):
    graph = f"""g (float[{dims}] {name}) => (fc1) {{
        patches = Conv<strides = [16, 16]>({name}, kernel)
        active = Relu(patches)
        pooled = GlobalAveragePool(active)
        features = Flatten(pooled)
        [fc1] fc1 = Gemm<transB = 1>(features, weight)
    }}"""
    onnx.save(with_weights(parse(graph, 17), kernel=floats(4, 3, 3, 3), weight=floats(10, 4)), path)
    return path


def encoder(path):
    graph = """g (int64[batch, seq] input_ids, int64[batch, seq] attention_mask) => (y) {
        x = Gather(table, input_ids) kept = Cast<to = 1>(attention_mask) y = Mul(x, kept) }"""
    onnx.save(with_weights(parse(graph), table=floats(9)), path)


def checkpoint(symbol, params):
    nnferry.export(classifier("stand-in.onnx", "data", "batch, 3, 112, 112"), "stand-in", "mxnet")
    Path(symbol).parent.mkdir(exist_ok=True)
    shutil.move("stand-in-symbol.json", symbol)
    shutil.move("stand-in-0000.params", params)


def program(path):
    """One weight has the same file in both of Paddle's formats."""
    row = Row("F.relu(x * weight(3, 1, 1))", floats(1, 3, 8, 8), free=(0, 2, 3))
    saved = PaddleCase(row, "pir" if path.endswith(".json") else "legacy").path()
    Path(path).parent.mkdir(exist_ok=True)
    shutil.copy(saved, path)
    shutil.copy(saved.with_suffix(".pdiparams"), Path(path).with_suffix(".pdiparams"))


STAND_INS = {
    "face_detection_short_range.tflite": lambda name: shutil.copy(
        real_models("..", "zoo", "tflite", "mp_face_short", name), name
    ),
    "model.onnx": classifier,
    "frozen.onnx": lambda name: classifier(name, dims="1, 3, 224, 224"),
    "bert.onnx": encoder,
    "sample.npz": lambda name: np.savez(name, image=floats(2, 3, 224, 224)),
    "net-symbol.json": lambda name: checkpoint(name, "net-0000.params"),
    "deploy.json": lambda name: checkpoint(name, "iter_1000.params"),
    "checkpoints/": lambda _: checkpoint("checkpoints/net-symbol.json", "checkpoints/net-0000.params"),
    "ch_PP-OCRv3_det_infer": lambda name: program(f"{name}/inference.pdmodel"),
    "inference.json": program,
    "inference.pdmodel": program,
    "model/inference.json": program,
    "--model_dir model": lambda _: program("model/inference.pdmodel"),
}


def examples_of(page):
    """In order, each as its language and code. An indented command stands alone, so it may replace a result."""
    for match in re.finditer(f"{FENCED}|{INDENTED}", page.read_text(), re.MULTILINE):
        language, code, command = match.group("language", "code", "command")
        if command and not re.search(r"\b(SRC|DIR)\b", command):
            yield "sh", command.replace("nnferry convert", "nnferry convert --force")
        elif language == "console":
            yield "sh", "\n".join(re.findall(r"^\$ ((?:.*\\\n)*.*)", code, re.MULTILINE))
        elif language in ("python", "sh", "diff"):
            yield language, textwrap.dedent(code)


def apply_diff(diff):
    head, *hunks = diff.split("@@\n")
    file = Path(head.split()[1])
    for hunk in hunks:
        old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != sign) for sign in "+-")
        assert file.read_text().count(old) == 1
        file.write_text(file.read_text().replace(old, new))


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if any(examples_of(page))]


@pytest.fixture
def as_a_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", f"{COMMAND.parent}:{Path(sys.executable).parent}", prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("NNFERRY_PYTHON", sys.executable)
    monkeypatch.setenv("NNFERRY_PADDLE_PYTHON", str(python_of("paddle3")))
    monkeypatch.setenv("NNFERRY_MXNET_PYTHON", str(python_of("mxnet")))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.usefixtures("as_a_user")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page):
    examples = list(examples_of(page))
    for name, make in STAND_INS.items():
        if any(name in code for _, code in examples):
            make(name)
    scope = {"__name__": "__main__"}
    exec(PRELUDES.get(page.name, ""), scope)  # noqa: S102
    for language, code in examples:
        if language == "sh":
            result = subprocess.run(["bash", "-ec", NOT_RUN.sub("", code)], capture_output=True, text=True, check=False)
            assert result.returncode == 0, f"{code}\n{result.stdout}{result.stderr}"
        elif language == "diff":
            apply_diff(code)
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(compile(code, page.name, "exec"), scope)  # noqa: S102


def test_the_readme_shows_real_code(tmp_path):
    nnferry.export(real_models("..", "zoo", "tflite", "mp_face_short"), tmp_path / "out")
    source, readme = (tmp_path / "out" / "model.py").read_text(), ROOT / "README.md"
    shown = next(code for language, code in examples_of(readme) if language == "python")
    assert [line for line in shown.splitlines() if line.strip() != "..." and line not in source.splitlines()] == []
    assert f"has {len(source.splitlines())} lines" in readme.read_text()


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(FENCED, "", page.read_text(), flags=re.MULTILINE)
        ):
            target = page.parent / file if file else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
