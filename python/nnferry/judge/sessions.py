"""Starts ONNX Runtime as the judge."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from nnferry.judge.editing import all_nodes
from nnferry.judge.exactness import made_exact


def start(model: onnx.ModelProto, folder: Path | None = None, threads: int = 0, profile: Path | None = None) -> Any:
    """A session on the CPU, without graph optimisations.

    Args:
        folder: Where the model's external data is.
        threads: 0 for as many as there are cores.
        profile: How the name of a file starts that lists the nodes as they run.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # Each thread would fit its own range to its share of the batch.
    is_quantized_lstm = any(node.op_type == "DynamicQuantizeLSTM" for node in all_nodes(model))
    options.intra_op_num_threads = 1 if is_quantized_lstm else threads
    options.enable_cpu_mem_arena = False  # It would keep what the largest run took.
    options.enable_mem_reuse = False  # It takes sizes of one name to be equal.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder is not None:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    if profile is not None:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return onnxruntime.InferenceSession(
        made_exact(model).SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
