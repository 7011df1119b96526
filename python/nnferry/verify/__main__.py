"""The Python half of `nnferry verify`."""

import argparse
import signal
import sys

from nnferry.errors import Error
from nnferry.system import exit_on_signals
from nnferry.verify import NoVerdict, verify


def main() -> int:
    parser = argparse.ArgumentParser("nnferry verify")
    parser.add_argument("src")
    parser.add_argument("out")
    parser.add_argument("--inputs", dest="values")
    parser.add_argument("--input", dest="inputs", action="append", default=[])
    parser.add_argument("--output", dest="outputs", action="append", default=[])
    parser.add_argument("--weights")
    parser.add_argument("--set", dest="constants", action="append", default=[])
    parser.add_argument("--signature")
    for flag in ("--dequantize", "--dynamic-batch", "--lengths", "--channels-first"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--paddle-python")
    parser.add_argument("--mxnet-python")
    parser.add_argument("--tflite-python")
    exit_on_signals()
    try:
        report = verify(**vars(parser.parse_args()))
    except Error as error:
        if isinstance(error, NoVerdict):
            print(error.report.table(), flush=True)
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    print(report.table(), flush=True)
    if report.same:
        print(report.verdict())
        return 0
    print(f"error: {report.verdict()}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
