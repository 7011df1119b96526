"""A child process that does jobs one by one, and is replaced when it crashes or hangs."""

import contextlib
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from typing import IO, Any

from nnferry.errors import Error
from nnferry.system import kill_family

# The pipes are put aside before any import, so that what the child prints or reads never mixes with the messages.
_START = (
    "import os, sys; pipes = os.dup(0), os.dup(1); os.dup2(os.open(os.devnull, os.O_RDONLY), 0); os.dup2(2, 1); "
    "sys.path[:] = sys.argv[1:]; from nnferry.cases.worker import serve; serve(*pipes)"
)
_ENDED = object()
_START_SECONDS = 600
_STOP_SECONDS = 5


class Lost(Exception):
    """The child crashed or hung over a job."""


def describe(error: BaseException) -> str:
    """One line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:600]


def _send(pipe: IO[bytes] | None, message: Any) -> None:
    assert pipe is not None
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _collect(pipe: IO[bytes], answers: "queue.SimpleQueue[Any]") -> None:
    """On a thread of its own, since Windows cannot wait for a pipe with a time limit."""
    with pipe, contextlib.suppress(Exception):
        while True:
            answers.put(pickle.load(pipe))
    answers.put(_ENDED)


def serve(job_pipe: int, answer_pipe: int) -> None:
    """The child's side."""
    warnings.simplefilter("ignore")
    with contextlib.suppress(EOFError, BrokenPipeError), open(job_pipe, "rb") as jobs, open(answer_pipe, "wb") as out:
        module, factory, arguments = pickle.load(jobs)
        try:
            handle = getattr(importlib.import_module(module), factory)(*arguments)
        except Exception as error:  # noqa: BLE001
            return _send(out, str(error) if isinstance(error, Error) else describe(error))
        _send(out, None)
        while True:
            _send(out, handle(*pickle.load(jobs)))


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
        self._ask(self._child or self._start(), job, self._timeout)

    def _ask(self, child: "subprocess.Popen[bytes]", message: Any, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError):  # `result` then finds it gone.
            _send(child.stdin, message)

    def result(self) -> Any:
        """That of the last job. Raises `Lost`."""
        try:
            answer = self._answers.get(timeout=max(self._deadline - time.monotonic(), 0))
        except queue.Empty:
            self._stop(patience=0)
            raise Lost(f"no answer within {self._timeout:g} s") from None
        if answer is _ENDED:
            status = self._stop(patience=_STOP_SECONDS)
            raise Lost(f"the process ended: {f'exit status {status}' if status >= 0 else signal.strsignal(-status)}")
        return answer

    def _start(self) -> "subprocess.Popen[bytes]":
        child = self._child = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "TMPDIR": self._scratch.name},
            process_group=0,  # A new session would escape `nice`.
        )
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_collect, args=(child.stdout, self._answers), daemon=True).start()
        self._ask(child, self._setup, _START_SECONDS)
        try:
            problem = self.result()
        except Lost as lost:
            problem = f"the backend did not start: {lost}"
        if problem:
            raise Error(problem)
        return child

    def _stop(self, patience: float) -> int:
        child, self._child = self._child, None
        if child is None:
            return 0
        assert child.stdin is not None
        with contextlib.suppress(OSError):
            child.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(patience)
        kill_family(child.pid)
        child.kill()
        return child.wait()
