"""The Python half of `nnferry cases sweep` and `nnferry cases run`. The command has checked the arguments."""

import argparse
import dataclasses
import json
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnferry.errors import Error
from nnferry.system import exit_on_signals
from nnferry.text import printable

if TYPE_CHECKING:
    from nnferry.cases.layout import Outcome

_LISTED_FAILURES = 20


def _report(outcomes: Sequence["Outcome"], columns: Sequence[str], as_json: bool, **heading: object) -> None:
    counts = {operator: dict.fromkeys(columns, 0) for operator in sorted({each.operator for each in outcomes})}
    for each in outcomes:
        counts[each.operator][each.status] += 1
    total = {column: sum(row[column] for row in counts.values()) for column in columns}
    if as_json:
        cases = [dataclasses.asdict(each) for each in outcomes]
        print(json.dumps({**heading, "operators": counts, "total": total, "cases": cases}, indent=2))
        return
    columns = [column for column in columns if column != "unreadable" or total[column]]
    named = [*counts.items(), ("total", total)]
    rows = [["operator", *columns], *([printable(name), *(str(row[c]) for c in columns)] for name, row in named)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def _sweep(arguments: argparse.Namespace) -> int:
    from nnferry.cases.sweeping import KINDS, sweep

    options = arguments.count, arguments.seed, arguments.timeout, arguments.apart
    outcomes = sweep(arguments.folder, arguments.op, *options, graphs=arguments.graphs)
    _report(outcomes, KINDS, arguments.json, seed=arguments.seed)
    if not (arguments.json or arguments.apart) and any(each.status != "agreed" for each in outcomes):
        print("Only the agreed cases are written. --json tells why the others are not, and --apart DIR keeps them.")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    from nnferry.cases.layout import GRAPHS
    from nnferry.cases.running import STATUSES, run

    outcomes = run(arguments.folder, arguments.backend, arguments.op, arguments.timeout, arguments.shrink)
    _report(outcomes, STATUSES, arguments.json, backend=arguments.backend)
    sys.stdout.flush()
    failures = [each for each in outcomes if each.status not in ("pass", "refused")]
    for each in failures[:_LISTED_FAILURES]:
        print(printable(f"{each.name}: {each.status}: {each.reason}"), file=sys.stderr)
    if len(failures) > _LISTED_FAILURES:
        print(f"... and {len(failures) - _LISTED_FAILURES} more, which --json lists", file=sys.stderr)
    if failures and not arguments.shrink and any(each.operator == GRAPHS for each in failures):
        print("--shrink DIR saves each as the smallest graph that still fails", file=sys.stderr)
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="nnferry cases")
    parser.add_argument("command", choices=["sweep", "run"])
    parser.add_argument("--folder", required=True)
    parser.add_argument("--op", action="append", default=[])
    parser.add_argument("--backend")
    parser.add_argument("--apart")
    parser.add_argument("--shrink")
    parser.add_argument("--graphs", action="store_true")
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    exit_on_signals()  # So that the children are ended too.
    try:
        return _sweep(arguments) if arguments.command == "sweep" else _run(arguments)
    except ModuleNotFoundError as error:
        print(f"error: {error}. Install what cases need with: pip install onnx onnxruntime", file=sys.stderr)
    except (Error, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1


if __name__ == "__main__":
    sys.exit(main())
