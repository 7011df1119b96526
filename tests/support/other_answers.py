"""For the rows of operator tables whose answer is not ONNX Runtime's."""

import warnings

from onnx.reference import ReferenceEvaluator
from support import FORMS, assert_same, convert, run_module

TOLERANCE = 1e-4


def run_reference(model, inputs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = [each.name for each in model.graph.input]
        return ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))


def check_answer(case, expected, folder):
    """In every form."""
    for form in FORMS:
        model, inputs = case.model(form)
        assert_same(run_module(convert(model, folder).load(), inputs), expected, TOLERANCE)
