"""`--simplify` beside onnxslim and onnxsim: python bench/simplify.py FOLDER [FOLDER_OF_MODELS]...

It exports transformers and a detector with both exporters, and adds every ONNX file under the further folders.
The targets are the fewest nodes on 97% of the files, and on BERT-base a fifth of the faster peer's time in 150 MB.
"""

import importlib
import subprocess
import sys
import timeit
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
from measuring import compare, measure, show, verdict

from nnferry.judge.editing import all_nodes

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
zoo = importlib.import_module("zoo")

PEERS = {"onnxslim": "onnxslim.slim(model)", "onnxsim": "onnxsim.simplify(model)[0]"}


def commands(source: Path, out: Path) -> dict[str, list[str | Path]]:
    script = "import sys, onnx, {}; model = onnx.load(sys.argv[1]); onnx.save({}, sys.argv[2])"
    return {
        "nnferry": ["nnferry", "convert", source, "-o", out / "nnferry.onnx", "--simplify", "--force"],
        **{
            name: [sys.executable, "-c", script.format(name, call), source, out / f"{name}.onnx"]
            for name, call in PEERS.items()
        },
    }


def exports(folder: Path) -> Iterator[Path]:
    for name in ("bert", "gpt2", "llama", "vit", "swin"):
        for dynamo in (False, True):
            path = folder / f"{name}_{'dynamo' if dynamo else 'script'}.onnx"
            if not path.exists():
                zoo.export(zoo.build(name), path, dynamo)
            yield path
    if not (path := folder / "ssdlite_script.onnx").exists():
        detector = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
        torch.onnx.export(detector.eval(), ([torch.rand(3, 320, 320)],), path, dynamo=False)
    yield path


def run_time(path: Path) -> float:
    """Of ONNX Runtime with one thread, with free sizes of 8. NaN if it does not run so."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(path, options)
        feeds: dict[str, Any] = {}
        for each in session.get_inputs():
            dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(each.type[7:-1].upper()))
            feeds[each.name] = np.ones([size if isinstance(size, int) else 8 for size in each.shape], dtype)
        times: list[float] = []
        while len(times) < 50 and sum(times) < 0.2:
            times.append(timeit.timeit(lambda: session.run(None, feeds), number=1))
        return min(times)
    except Exception:  # noqa: BLE001 - Its exceptions have no base of their own.
        return np.nan


def nodes_in(path: Path) -> int:
    return len(list(all_nodes(onnx.load(path, load_external_data=False))))


def compare_nodes(files: list[Path], folder: Path) -> bool:
    """Where a peer fails, the source stands for its result."""
    counts, times, larger = [], [], 0
    print(f"  {'':36}  source nnferry onnxslim onnxsim")
    for source in files:
        results = [source]
        for name, command in commands(source, folder).items():
            try:
                measure(command)
                results.append(folder / f"{name}.onnx")
            except subprocess.CalledProcessError:
                results.append(source)
        counts.append([nodes_in(path) for path in results])
        times.append([run_time(path) for path in results])
        larger += results[1].stat().st_size > source.stat().st_size
        print(f"  {source.parent.name + '/' + source.stem:36.36}", *(f"{each:7}" for each in counts[-1]), flush=True)
    nodes, seconds = np.array(counts), np.array(times)
    ratios = (seconds / seconds[:, :1])[np.isfinite(seconds).all(1)]
    best = int((nodes[:, 1] <= nodes[:, 2:].min(1)).sum())
    print(f"  {'all':36}", *(f"{each:7}" for each in nodes.sum(0)))
    print(
        f"  {f'run time, geometric mean of {len(ratios)}':36}",
        *(f"{each:7.2f}" for each in np.exp(np.log(ratios).mean(0))),
    )
    print(f"  the fewest nodes on {best} of {len(files)} files; {larger} became larger")
    return verdict("the fewest on 97%, and none larger", best >= 0.97 * len(files) and not larger)


def main() -> int:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    published = sorted(path for each in sys.argv[2:] for path in Path(each).rglob("*.onnx"))
    has_fewest = compare_nodes([*published, *exports(folder)], folder)
    if not (bert := folder / "bert_base.onnx").exists():
        zoo.export(zoo.build("bert", full=True), bert, False)
    results = compare(commands(bert, folder / "out"), folder / "out", 1)
    for name, result in results.items():
        show(name, result, results["nnferry"])
    ours = results.pop("nnferry")
    is_fast = 5 * ours.seconds <= min(each.seconds for each in results.values()) and ours.megabytes < 150
    return 0 if verdict("BERT-base in a fifth of the time and 150 MB", is_fast) and has_fewest else 1


if __name__ == "__main__":
    sys.exit(main())
