"""Seeds the fuzzers and runs each. Usage: run.py BUILD FOLDER SECONDS [TARGET]...

The seeds are ONNX's node cases, TFLite's operator tables, and the small models that `make test` had Paddle and MXNet
save. What a fuzzer finds is left in FOLDER/TARGET-*.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
sys.path.insert(0, str(Path(__file__).parents[1] / "formats" / "tflite" / "read"))
from node_cases import as_array, load_cases, with_constants

LARGEST = 16_384
SAVED = Path(sys.prefix).parent


def onnx_seeds():
    for index, case in enumerate(load_cases().values()):
        model, _ = with_constants(case.model, [as_array(each) for each in case.data_sets[0][0]])
        yield case.model.SerializeToString()
        if model.ByteSize() < LARGEST:
            yield onnx.printer.to_text(model).encode() if index % 2 else model.SerializeToString()


def saved_pairs(folder, graphs, weights):
    for graph in sorted(SAVED.glob(f"{folder}/**/{graphs}")):
        yield b"<weights>".join(path.read_bytes() for path in (graph, *sorted(graph.parent.glob(weights))[:1]))


def tflite_seeds():
    from test_tflite_ops import ROWS
    from test_tflite_quantized import rows
    from test_tflite_state import RECURRENT
    from tflite_files import assemble, serialized

    return (
        serialized(assemble(row.graph("image"))) for row in (*ROWS, *RECURRENT, *rows(np.int8), *rows(np.int16)) if row
    )


SEEDS = {
    "onnx": onnx_seeds,
    "paddle_legacy": lambda: saved_pairs("paddle_rows", "*.pdmodel", "*.pdiparams"),
    "paddle_pir": lambda: saved_pairs("paddle_rows", "*.json", "*.pdiparams"),
    "mxnet": lambda: saved_pairs("mxnet-answers", "*-symbol.json", "*.params"),
    "tflite": tflite_seeds,
}


def fuzz(build, folder, seconds, target):
    corpus = folder / target
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in SEEDS[target]():
        digest = hashlib.sha1(seed)
        if len(seed) < LARGEST:
            (corpus / digest.hexdigest()).write_bytes(digest.digest()[:1] + seed)
    assert any(corpus.iterdir()), f"there are no seeds for {target}: run `make test` first"
    limits = [f"-max_total_time={seconds}", f"-max_len={LARGEST}", "-timeout=30", "-rss_limit_mb=3072"]
    with tempfile.TemporaryDirectory() as scratch:
        command = [build / f"fuzz_{target}", corpus, f"-artifact_prefix={corpus}-", *limits]
        return subprocess.run(command, env={**os.environ, "TMPDIR": scratch}, check=False).returncode


if __name__ == "__main__":
    build, folder, seconds, *targets = sys.argv[1:]
    sys.exit(any([fuzz(Path(build), Path(folder), seconds, target) for target in targets or SEEDS]))  # noqa: C419
