"""A child process that does jobs one by one, and is replaced when it crashes or hangs."""

import contextlib
import importlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from nnferry.errors import Error

_START = "import sys; sys.path[:] = sys.argv[2:]; from nnferry.cases.worker import serve; serve(int(sys.argv[1]))"
_START_SECONDS = 600
_STOP_SECONDS = 5


class Lost(Exception):
    """The child crashed or hung over a job."""


def describe(error: BaseException) -> str:
    """One line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:600]


def serve(descriptor: int) -> None:
    """The child's side."""
    os.setpgrp()  # So that the parent can end whatever this starts. A new session would escape `nice`.
    os.set_inheritable(descriptor, False)
    warnings.simplefilter("ignore")
    with Connection(descriptor) as parent, contextlib.suppress(EOFError, BrokenPipeError):
        module, factory, arguments = parent.recv()
        try:
            handle = getattr(importlib.import_module(module), factory)(*arguments)
        except Exception as error:  # noqa: BLE001
            parent.send(str(error) if isinstance(error, Error) else describe(error))
            return
        parent.send(None)
        while True:
            parent.send(handle(*parent.recv()))


class Worker:
    """In the child, `module.factory(*arguments)` makes the function that does each job."""

    def __init__(self, module: str, factory: str, *arguments: Any, timeout: float) -> None:
        self._setup = (module, factory, arguments)
        self._timeout = timeout
        self._deadline = 0.0
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Worker":  # noqa: PYI034 (Python 3.10 has no Self)
        # Whatever a killed child leaves behind is in here.
        self._scratch = tempfile.TemporaryDirectory(prefix="nnferry-", ignore_cleanup_errors=True)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._stop(patience=0 if error_type else _STOP_SECONDS)
        self._scratch.cleanup()

    def submit(self, *job: Any) -> None:
        if self._child is None:
            self._start()
        self._deadline = time.monotonic() + self._timeout
        with contextlib.suppress(ConnectionError):  # `result` then finds it gone.
            self._connection.send(job)

    def result(self) -> Any:
        """That of the last job. Raises `Lost`."""
        if not self._connection.poll(max(self._deadline - time.monotonic(), 0)):
            self._stop(patience=0)
            raise Lost(f"no answer within {self._timeout:g} s")
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._stop(patience=_STOP_SECONDS)
            ending = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
            raise Lost(f"the process ended: {ending}") from None

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # What it prints must not mix with our own output.
            self._child = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "TMPDIR": self._scratch.name},
            )
        self._connection.send(self._setup)
        self._deadline = time.monotonic() + _START_SECONDS
        try:
            problem = self.result()
        except Lost as lost:
            problem = f"the backend did not start: {lost}"
        if problem:
            raise Error(problem)

    def _stop(self, patience: float) -> int:
        child, self._child = self._child, None
        if child is None:
            return 0
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(patience)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        return child.wait()
