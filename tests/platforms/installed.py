"""Tries an installed wheel, with nothing but Python's own library: the module and the command write the same."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import nnferry

MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Relu (x) }'


def main(loader):
    command = [*loader, Path(sysconfig.get_path("scripts"), "nnferry")]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "模型 folder")
        folder.mkdir()
        (source := folder / "模型.onnxtxt").write_text(MODEL)
        nnferry.export(source, folder / "from_module")
        subprocess.run([*command, "convert", source, "-o", folder / "from_command"], check=True)
        for file in (folder / "from_module").iterdir():
            assert file.read_bytes() == (folder / "from_command" / file.name).read_bytes()
        assert "relu" in (folder / "from_module" / "model.py").read_text()
        try:
            nnferry.export(folder / "没有.onnx", folder / "none")
        except nnferry.Error as error:
            assert "没有.onnx" in str(error)
        else:
            raise AssertionError("a missing file was converted")
        # The command starts this interpreter, which finds that it lacks numpy.
        arguments = [*command, "verify", source, folder / "from_module"]
        done = subprocess.run(
            arguments,
            capture_output=True,
            env={**os.environ, "NNFERRY_PYTHON": sys.executable} if loader else None,
            check=False,
        )
        assert (done.returncode, b"needs numpy" in done.stderr) == (1, True), done
    print(f"the wheel works in Python {sys.version.split()[0]} on {sysconfig.get_platform()}")


if __name__ == "__main__":
    main(sys.argv[1:])
