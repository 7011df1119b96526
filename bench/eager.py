"""Runs converted models beside the original modules and the peers' conversions. Usage: eager.py FOLDER [MODEL]...

Time is CPU time on one thread, and the modules take turns, so other load matters little. Exits with status 1 if a
target is missed.
"""

import copy
import importlib
import itertools
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx2pytorch
import onnx2torch
import torch
from measuring import verdict
from torch import Tensor, nn

import nnferry
from nnferry.packages import import_package

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
zoo = importlib.import_module("zoo")

LAYERS = 4
LENGTH = 64
LARGE_BATCH = {"lstm": 64, "mobilenet_v3": 16, "bert": 16}
USUAL_LARGE_BATCH = 8
SECONDS = 8  # For each model and batch size.
FEWEST_ROUNDS = 10
MOST_ROUNDS = 60
LEVEL = 1.05
PEERS: dict[str, Callable[[Path], nn.Module]] = {
    "onnx2torch": onnx2torch.convert,
    "onnx2pytorch": lambda path: onnx2pytorch.ConvertModel(onnx.load(path), experimental=True),
}
EXPORTERS: dict[str, dict[str, Any]] = {
    "script": {"dynamo": False, "opset_version": 17},  # The newest that both peers take.
    "dynamo": {"dynamo": True},
}


def build(name: str) -> Any:
    """At its real widths. A plain stack of transformer layers is cut short, which leaves more rounds."""
    subject = zoo.build(name, full=True)
    for layers in list(subject.module.modules()):
        if isinstance(layers, nn.ModuleList) and len(layers) >= 12:
            del layers[LAYERS:]
    return subject


def contenders(name: str, subject: Any, folder: Path) -> Iterator[tuple[str, nn.Module]]:
    yield "original", subject.module
    for exporter, options in EXPORTERS.items():
        path = folder / f"eager_{name}_{exporter}.onnx"
        if not path.exists():
            # Tracing leaves tensors in Swin's attributes.
            zoo.export(copy.deepcopy(subject), path.with_suffix(".partial"), **options)
            path.with_suffix(".partial").rename(path)
        nnferry.export(path, path.with_suffix(""), force=True)
        yield exporter, import_package(path.with_suffix("")).load()
    for peer, convert in PEERS.items():
        try:
            yield peer, convert(folder / f"eager_{name}_script.onnx").eval()
        except Exception as error:  # noqa: BLE001
            print(f"  {name}: {peer} fails: {error!s:.70}")


def run_once(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, int]:
    """The result, and the most bytes in use at once: the module's tensors, and all that PyTorch allocates."""
    with torch.profiler.profile(profile_memory=True) as profile:
        result = module(*inputs)
    recorded: Any = profile.profiler
    events = [event for event in recorded.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    stored = {each.data_ptr(): each.nbytes for each in (*module.parameters(), *module.buffers())}
    return result, sum(stored.values()) + max(itertools.accumulate(changes))


def peaks_of(modules: dict[str, nn.Module], inputs: tuple[Tensor, ...]) -> dict[str, int]:
    """Leaves out a peer that fails or gives another result."""
    expected, peak = run_once(modules["original"], inputs)
    peaks = {"original": peak}
    for name, module in list(modules.items())[1:]:
        try:
            result, peak = run_once(module, inputs)
            torch.testing.assert_close(result, expected, rtol=0, atol=1e-3 * float(expected.abs().max()))
            peaks[name] = peak
        except Exception as error:
            if name not in PEERS:
                raise
            print(f"  {name} fails: {' '.join(str(error).split()):.70}")
    return peaks


def times_of(modules: dict[str, nn.Module], inputs: tuple[Tensor, ...]) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in modules}
    order = list(modules)
    end = time.process_time() + SECONDS
    for done in range(MOST_ROUNDS):
        if done >= FEWEST_ROUNDS and time.process_time() > end:
            break
        for name in order:
            start = time.process_time()
            modules[name](*inputs)
            times[name].append(time.process_time() - start)
        order.append(order.pop(0))
    return times


def bench(name: str, folder: Path) -> bool:
    subject = build(name)
    modules = dict(contenders(name, subject, folder))
    is_met = True
    for batch in (1, LARGE_BATCH.get(name, USUAL_LARGE_BATCH)):
        inputs = subject.inputs(batch, LENGTH)
        with torch.no_grad():
            peaks = peaks_of(modules, inputs)
            times = times_of({each: modules[each] for each in peaks}, inputs)
        base = times.pop("original")
        ratios = {each: statistics.median(a / b for a, b in zip(times[each], base, strict=True)) for each in times}
        cells = [f"{each} {ratios[each]:.2f}x {peaks[each] / peaks['original']:.2f}m" for each in times]
        own = f"{statistics.median(base) * 1e3:7.1f} ms {peaks['original'] / 1e6:4.0f} MB"
        print(f"  {name:13}{batch:3} {own}  {'  '.join(cells)}  ({len(base)} rounds)", flush=True)
        fastest = min([1, *(ratios[peer] for peer in PEERS if peer in ratios)])
        is_met &= all(ratios[each] <= LEVEL * fastest and peaks[each] <= 1.1 * peaks["original"] for each in EXPORTERS)
    return is_met


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    os.environ["KINETO_LOG_LEVEL"] = "6"  # The profiler would announce each start and stop.
    warnings.simplefilter("ignore")
    print("Model, batch size, the original's time and peak memory, and each conversion's over those (x and m)")
    results = [bench(name, folder) for name in names or zoo.SUBJECTS]
    target = f"at most {LEVEL} times the time of the original and of each peer, and 1.1 times the original's memory"
    sys.exit(not verdict(target, all(results)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
