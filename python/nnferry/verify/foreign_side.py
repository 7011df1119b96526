"""Runs a Paddle, MXNet or TFLite model in a process of its own, which may be that of another interpreter."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.text import one_line
from nnferry.verify.frameworks import pip_command
from nnferry.verify.side import Digest, Feeds, Node, RunFailed, Trace, trace_graph

_TITLES = {"paddle": "Paddle", "mxnet": "MXNet", "tflite": "LiteRT"}
_REQUIREMENTS = {
    "paddle": ["paddlepaddle", "setuptools"],
    "mxnet": ["mxnet==1.9.1", "numpy==1.23.5"],
    "tflite": ["ai-edge-litert"],
}
_MOST_CRASHES = 3


class ForeignSide:
    """A context manager. `runners/serving.py` describes what it says to the process."""

    def __init__(
        self,
        framework: str,
        python: str | PathLike[str] | None,
        files: Sequence[str],
        cut: Sequence[str],
        is_judge: bool,
        fixed: Feeds | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """A judge runs without optimisations, some of which are wrong. A result runs as users run it.

        The inputs in `fixed` always have those values. `options` are the conversion's, with the names of all its inputs
        and outputs.
        """
        self._fixed = fixed or {}
        self._framework, self._file = framework, files[0]
        self._variable = f"NNFERRY_{framework.upper()}_PYTHON"
        self._python = os.fspath(python or os.environ.get(self._variable) or sys.executable)
        paths = [os.path.abspath(file) for file in files]
        self._opening = {"files": paths, "cut": list(cut), "is_judge": is_judge, "options": options or {}}
        self._temporary = tempfile.TemporaryDirectory(prefix="nnferry-")
        self._folder = Path(self._temporary.name)
        self._process: subprocess.Popen[str] | None = None
        self._crashes = 0
        self.title = ""
        self.output_count = 0

    def __enter__(self) -> "ForeignSide":  # noqa: PYI034 - Python 3.10 has no Self.
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._temporary.cleanup()

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            with suppress(OSError):
                self._process.communicate()
        self._process = None

    def _start(self) -> None:
        name = _TITLES[self._framework]
        script = Path(__file__).with_name("runners") / f"run_{self._framework}.py"
        advice = f"name the interpreter that has {name} with --{self._framework}-python or {self._variable}"
        try:
            with (self._folder / "log").open("w") as log:
                self._process = subprocess.Popen(
                    [self._python, "-B", script, self._folder],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                )
        except OSError as error:
            raise Error(f"cannot start {self._python}: {error.strerror}; {advice}") from None
        reply = self._ask(self._opening)
        if "missing" in reply:
            raise Error(
                f"running {self._file} needs {name}, which {self._python} cannot import "
                f"({one_line(reply['missing'])}). Run\n"
                f"  {pip_command(self._python, _REQUIREMENTS[self._framework])}\nor {advice}."
            )
        if "failure" in reply:
            raise Error(f"{name} cannot load {self._file}: {one_line(reply['failure'])}")
        self.title, self.output_count = f"{name} {reply['version']}", reply["output_count"]

    def _ask(self, message: dict[str, Any]) -> dict[str, Any]:
        process = self._process
        assert process is not None and process.stdin is not None and process.stdout is not None
        with suppress(OSError, ValueError):
            print(json.dumps(message), file=process.stdin, flush=True)
            return dict(json.loads(process.stdout.readline()))
        self._stop()
        self._crashes += 1
        log = (self._folder / "log").read_text(errors="replace")
        return {"failure": f"its process ended with status {process.returncode}: {log[-400:]}"}

    def _evaluate(self, feeds: Feeds, is_traced: bool) -> dict[str, Any]:
        feeds = {**feeds, **self._fixed}
        self.process_id()
        for number, value in enumerate(feeds.values()):
            np.save(self._folder / f"input_{number}.npy", value, allow_pickle=False)
        reply = self._ask({"inputs": list(feeds), "is_traced": is_traced})
        if "failure" in reply and self._crashes >= _MOST_CRASHES:
            raise Error(f"{self.title} keeps crashing on {self._file}: {one_line(reply['failure'])}")
        if "failure" in reply:
            raise RunFailed(one_line(reply["failure"]))
        return reply

    def _load(self, reply: dict[str, Any], name: str) -> Any:
        file = reply["files"].get(name)
        return None if file is None else np.load(self._folder / file, allow_pickle=False)

    def process_id(self) -> int:
        if self._process is None:
            self._start()
        assert self._process is not None
        return self._process.pid

    def run(self, feeds: Feeds) -> list[Any]:
        reply = self._evaluate(feeds, False)
        return [self._load(reply, name) for name in reply["outputs"]]

    def trace(self, feeds: Feeds, digest: Digest) -> Trace:
        reply = self._evaluate(feeds, True)
        nodes = [Node(*fields) for fields in reply["nodes"]]
        return trace_graph(nodes, reply["outputs"], feeds, lambda name: self._load(reply, name), digest)
