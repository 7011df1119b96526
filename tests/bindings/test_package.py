"""The Python package in a process with others."""

import os
import subprocess
import sys
import threading

import pytest
from frameworks import python_of
from support import ROOT

import nnferry

MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Relu (x) }'
USES = {
    "nnferry": "import nnferry; nnferry.export('model.txt', 'out.onnx', opset=11, force=True)",
    "onnx": "import onnx; onnx.checker.check_model(onnx.parser.parse_model(open('model.txt').read()), True)",
    "torch": "import torch; assert torch.ones(2).sum() == 2",
    "paddle": "import paddle; assert paddle.ones([2]).sum() == 2",
}


def test_importing_nnferry_imports_no_framework():
    script = "import sys, nnferry; assert not {'torch', 'onnx', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "python", check=True)


@pytest.mark.parametrize("order", ["nnferry onnx torch paddle", "torch paddle onnx nnferry", "paddle nnferry onnx"])
def test_shares_a_process_with_the_frameworks(order, tmp_path):
    (tmp_path / "model.txt").write_text(MODEL)
    (paddle_site,) = python_of("paddle3").parents[1].glob("lib/python*/site-packages")
    script = [f"import sys; sys.path.append({str(paddle_site)!r})", *(USES[name] for name in order.split() * 2)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    subprocess.run([sys.executable, "-c", "\n".join(script)], cwd=tmp_path, env=environment, check=True)


def test_conversion_releases_the_gil(tmp_path):
    steps = " ".join(f"v{i + 1} = Relu (v{i})" for i in range(5000))
    (tmp_path / "model.txt").write_text(f"{MODEL.partition(' g ')[0]} g (float v0) => (float v5000) {{ {steps} }}")
    thread = threading.Thread(target=nnferry.export, args=[tmp_path / "model.txt", tmp_path / "out"])
    # With so long an interval, this thread runs only while the other has let go by itself.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        ran_meanwhile = thread.is_alive()
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert ran_meanwhile
    assert (tmp_path / "out" / "model.py").exists()
