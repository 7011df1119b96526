"""For the commands that go on in Python."""

import signal
import sys


def exit_on_signals() -> None:
    """Lets a hang-up or a request to end clear up as an interruption does, unless it is ignored, as under nohup."""
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
