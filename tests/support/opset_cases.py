"""ONNX's node cases, moved to other opsets by nnferry and by ONNX's version converter.

As a script: opset_cases.py [REGEX on their names] [--opsets N ...] [--constants] [--no-rival] [--refusals]
"""

import argparse
import collections
import multiprocessing
import os
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnx.version_converter
from node_cases import as_array, assert_matches, load_cases, with_constants

import nnferry
from nnferry.judge import sessions

NEWEST = onnx.defs.onnx_opset_version()
OPSETS = (9, 11, 13, 17, 21, NEWEST)
STATUSES = ("right", "refused", "unjudged", "invalid", "wrong", "crashed")
# Their answers are random, or expect more precision than their float16 graphs have.
LEFT_OUT = re.compile(r"bernoulli|training_dropout(?!_zero)|small_log_probability.*expanded")


def by_nnferry(model, opset, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "in.onnx"))
        nnferry.export(Path(folder, "in.onnx"), Path(folder, "out.onnx"), opset=opset, **options)
        return onnx.load(Path(folder, "out.onnx"))


def by_runtime(model, feeds):
    return sessions.start(model, threads=1).run(None, feeds)


def by_reference(model, feeds):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    return [
        each.astype(object) if isinstance(each, np.ndarray) and each.dtype.kind == "U" else each for each in results
    ]


def mismatch(results, case, atol):
    try:
        assert_matches(results, list(case.data_sets[0][1]), case.rtol, atol)
    except (AssertionError, AttributeError, TypeError) as error:
        return repr(error)
    return ""


def verdict(judge, model, case, feeds):
    """`right`, `wrong` or `unjudged`, and the message."""
    try:
        results = [as_array(each) for each in judge(model, feeds)]
    except Exception as error:  # noqa: BLE001
        return "unjudged", repr(error)
    message = mismatch(results, case, case.atol)
    # ONNX Runtime's approximations can miss a value near zero. The next judge then decides, at the case's tolerance.
    if message and judge is by_runtime and not mismatch(results, case, 1e-6):
        return "unjudged", message
    return ("wrong", f"by {judge.__name__}: {message}") if message else ("right", "")


def fault_in(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return ""


def move_case(case, opset, convert=by_nnferry, constants=False, judges=(by_runtime, by_reference)):
    """One of STATUSES, and the message. A judge that gets the unmoved case wrong too has no say."""
    source, inputs = case.model, [as_array(value) for value in case.data_sets[0][0]]
    if constants:
        source, inputs = with_constants(source, inputs)
    feeds = {each.name: value for each, value in zip(source.graph.input, inputs, strict=False)}
    refusal = nnferry.Error if convert is by_nnferry else Exception
    try:
        moved = convert(source, opset)
    except refusal as error:
        return "refused", str(error).partition("\n")[2] or str(error)
    if (fault := fault_in(moved)) and not fault_in(source):
        return "invalid", fault
    messages = []
    for judge in judges:
        status, message = verdict(judge, moved, case, feeds)
        if status == "right" or (status == "wrong" and verdict(judge, source, case, feeds)[0] != "wrong"):
            return status, message
        messages.append(message[:150])
    return "unjudged", "; ".join(messages)


def isolated(jobs):
    """Yields each job's result from a child process, since a judge or the rival may crash. Such a job gives None."""
    done = 0
    while done < len(jobs):
        reader, writer = multiprocessing.Pipe(duplex=False)
        if (child := os.fork()) == 0:
            try:
                for job in jobs[done:]:
                    writer.send(move_case(*job))
            finally:
                os._exit(0)
        writer.close()
        while done < len(jobs):
            done += 1
            try:
                yield reader.recv()
            except EOFError:
                yield None
                break
        os.waitpid(child, 0)


def move_all(cases, opsets, convert=by_nnferry, constants=False):
    """Yields (name, opset, status, message). Where ONNX Runtime crashes, the reference evaluator judges alone."""
    jobs = [(case, opset, convert, constants) for case in cases for opset in opsets]
    for job, result in zip(jobs, isolated(jobs), strict=True):
        (retried,) = [result] if result else isolated([(*job, (by_reference,))])
        yield job[0].name, job[1], *(retried or ("crashed", ""))


def usable_cases(pattern=""):
    return [case for name, case in load_cases().items() if re.search(pattern, name) and not LEFT_OUT.search(name)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--opsets", type=int, nargs="+", default=OPSETS)
    parser.add_argument("--constants", action="store_true", help="make all inputs but the first initializers")
    parser.add_argument("--no-rival", action="store_true", help="leave out ONNX's version converter")
    parser.add_argument("--refusals", action="store_true", help="print nnferry's reasons too")
    arguments = parser.parse_args()
    cases = usable_cases(arguments.pattern)
    converters = {"nnferry": by_nnferry, "version_converter": onnx.version_converter.convert_version}
    for label, convert in list(converters.items())[: 1 if arguments.no_rival else 2]:
        counts = collections.Counter()
        for name, opset, status, message in move_all(cases, arguments.opsets, convert, arguments.constants):
            counts[opset, status] += 1
            if label == "nnferry" and status != "right" and (status != "refused" or arguments.refusals):
                print(name, opset, status, " ".join(message.split())[:330], flush=True)
        print(f"| {label}: opset |", " | ".join(STATUSES), "|")
        for opset in arguments.opsets:
            print(f"| {opset} |", " | ".join(str(counts[opset, status]) for status in STATUSES), "|", flush=True)


if __name__ == "__main__":
    main()
