"""Runs in Paddle's environment for paddle_judge.py: saves each job's program, reloads it and records its outputs."""

import importlib.util
import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import paddle
from paddle import static
from paddle.base.layer_helper import LayerHelper

IS_PIR = paddle.__version__.startswith("3")
given_weights = {}


@paddle.jit.not_to_static
def weight(*shape, values=None):
    """A parameter of seeded noise, or of these values. In a script it is a constant."""
    if values is None:
        values = np.random.default_rng([len(given_weights), *shape]).standard_normal(shape).astype("float32")
    values, name = np.asarray(values), f"weight_{len(given_weights)}"
    given_weights[name] = values
    if paddle.base.dygraph.base.in_to_static_mode():
        return paddle.assign(values)
    attr = paddle.ParamAttr(name, paddle.nn.initializer.Constant(0), trainable=False)
    return static.create_parameter(list(values.shape), values.dtype.name, attr=attr)


def op(kind, inputs, outputs="Out", /, **attributes):
    """A legacy operator. `outputs` is like `Out Index:int32 _Mean Parts*3`; an underscore drops that result."""
    helper, slots, results = LayerHelper(kind), {}, []
    for word in outputs.split():
        word, _, count = word.partition("*")
        slot, _, dtype = word.partition(":")
        made = [helper.create_variable_for_type_inference(dtype or "float32") for _ in range(int(count or 1))]
        slots[slot.lstrip("_")] = made
        results += [] if slot.startswith("_") else made
    helper.append_op(type=kind, inputs=inputs, outputs=slots, attrs=attributes)
    return results[0] if len(results) == 1 else results


NAMES = {
    "np": np,
    "paddle": paddle,
    "static": static,
    "nn": paddle.nn,
    "F": paddle.nn.functional,
    "V": paddle.vision.ops,
    "C": paddle._C_ops,
    "op": op,
    "weight": weight,
}


def pack(array):
    array = np.asarray(array)
    return array.dtype.str, array.shape, array.tobytes()


def unpack(dtype, shape, data):
    return np.frombuffer(data, dtype).reshape(shape).copy()


def flatten(result):
    return [leaf for each in result for leaf in flatten(each)] if isinstance(result, list | tuple) else [result]


def function_of(job, folder):
    """The job's code as a function in a file, where `to_static` can read it."""
    lines = job["code"].splitlines()
    body = "".join(f"    {line}\n" for line in [*lines[:-1], f"return flatten([{lines[-1]}])"])
    path = folder.parent / f"row_{folder.name}.py"
    path.write_text(f"def forward({', '.join(job['shapes'])}):\n{body}")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    vars(module).update(NAMES, flatten=paddle.utils.flatten if job["script"] else flatten)
    spec.loader.exec_module(module)
    return module.forward


def set_weights(program):
    """Stores the given weights, and perturbs those that a layer starts as all zeros or all ones."""
    random = np.random.default_rng(0)
    for name in sorted({each.name for each in program.list_vars() if each.persistable}):
        variable = static.global_scope().find_var(name)
        if variable is None or not variable.get_tensor()._is_initialized():
            continue
        values = given_weights.get(name, np.array(variable.get_tensor()))
        if name not in given_weights and values.dtype.kind == "f" and values.size and np.ptp(values) == 0:
            values = (values + random.uniform(-0.3, 0.3, values.shape)).astype(values.dtype)
        variable.get_tensor().set(values, paddle.CPUPlace())


def save_static(forward, specs, prefix):
    paddle.enable_static()
    main, startup, executor = static.Program(), static.Program(), static.Executor(paddle.CPUPlace())
    with static.program_guard(main, startup), static.scope_guard(static.Scope()), paddle.utils.unique_name.guard():
        inputs = [static.data(name, shape, dtype) for name, shape, dtype in specs]
        outputs = forward(*inputs)
        if IS_PIR:  # Its saver takes a final `x + 1` for a copy, and drops it.
            outputs = [paddle.assign(y) if y.get_defining_op().name() == "pd_op.scale" else y for y in outputs]
        executor.run(startup)
        set_weights(main)
        # The GRU does not run without its results for training.
        has_gru = not IS_PIR and any(each.type == "gru" for each in main.global_block().ops)
        static.save_inference_model(prefix, inputs, outputs, executor, program=main, clip_extra=not has_gru)


def save_script(forward, specs, prefix):
    paddle.disable_static()
    inputs = [static.InputSpec(shape, dtype, name) for name, shape, dtype in specs]
    paddle.jit.save(paddle.jit.to_static(forward, input_spec=inputs, full_graph=True), prefix)


def run_saved(prefix, feeds, **files):
    """The outputs for each dict of inputs, from the plain executor: no oneDNN and no IR optimisation."""
    paddle.enable_static()
    executor = static.Executor(paddle.CPUPlace())
    with static.scope_guard(static.Scope()):
        program, names, outputs = static.load_inference_model(prefix, executor, **files)
        answers = []
        for feed in feeds:
            results = executor.run(program, {name: feed[name] for name in names}, outputs, return_numpy=False)
            answers.append([pack(np.array(each)) for each in results])
        return answers


def save_row(job, folder):
    given_weights.clear()
    paddle.seed(0)
    feeds = [dict(zip(job["shapes"], [unpack(*each) for each in feed], strict=True)) for feed in job["feeds"]]
    specs = [(name, shape, feeds[0][name].dtype.name) for name, shape in job["shapes"].items()]
    (save_script if job["script"] else save_static)(function_of(job, folder), specs, str(folder / "model"))
    if job["like"]:
        (folder / "like").mkdir()
        return save_row(job | {"code": job["like"], "like": None}, folder / "like")
    return run_saved(str(folder / "model"), feeds)


def serve(do_job):
    """Does each job in a scratch folder, and then renames that. An empty `.failure` file is what a crash leaves."""
    scratch = Path(sys.argv[1])
    for destination, job in pickle.loads((scratch / "jobs").read_bytes()):
        folder = scratch / Path(destination).name
        failure = folder.with_suffix(".failure")
        failure.touch()
        folder.mkdir()
        try:
            (folder / "answers").write_bytes(pickle.dumps(do_job(job, folder)))
        except Exception:  # noqa: BLE001 - It fails the job's own test, and no other.
            failure.write_text(traceback.format_exc(limit=-4)[-2500:])
        else:
            folder.rename(destination)
            failure.unlink()


if __name__ == "__main__":
    serve(save_row)
