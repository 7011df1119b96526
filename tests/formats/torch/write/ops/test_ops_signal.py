"""Fourier transforms, windows and the mel filter bank."""

import numpy as np
import pytest
from support import Case, assert_same, check, check_case, convert, floats, parse, run_module

import nnferry

REAL, COMPLEX = floats(2, 10, 7, 1), floats(2, 10, 7, 2)
N = np.int64

CASES = [
    Case("DFT", [REAL], opset=17),
    Case("DFT", [REAL], {"onesided": 1}),
    Case("DFT", [REAL, N(16)], {"axis": 2, "onesided": 1}, opset=17),
    Case("DFT", [REAL, None, N(0)], {"inverse": 1}),
    Case("DFT", [COMPLEX, N(6), N(-3)]),
    Case("DFT", [COMPLEX.astype(np.float64), N(9)], {"inverse": 1}),
    Case("DFT", [COMPLEX], {"inverse": 1, "onesided": 1}),
    Case("DFT", [COMPLEX, N(13)], {"inverse": 1, "onesided": 1}),
    Case("STFT", [floats(2, 50, 1), N(7), floats(16)]),
    Case("STFT", [floats(2, 50, 1), N(3), None, N(9)], {"onesided": 0}),
    Case("STFT", [floats(2, 50), N(5), floats(20), N(20)], opset=17),
    Case("STFT", [floats(1, 720, 1), N(160), floats(400)], opset=17),
    Case("STFT", [floats(1, 50, 2), N(7), None, N(16)], {"onesided": 0}),
    Case("HannWindow", [N(9)]),
    Case("HammingWindow", [N(10)], {"periodic": 0}),
    Case("BlackmanWindow", [np.int32(12)], {"output_datatype": 11}),
    Case("MelWeightMatrix", [N(80), N(400), N(16000), np.float32(0), np.float32(8000)]),
    Case("MelWeightMatrix", [N(13), N(255), N(22050), np.float32(20.3), np.float32(7600)], {"output_datatype": 11}),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    check_case(case, tmp_path)


@pytest.mark.parametrize("size", [1, 2, 11])
def test_windows_of_a_known_size(size, tmp_path):
    graph = f"""g () => (float[?] a, float[?] b, float[?] c, float[?] d) {{
        n = Constant <value = int64 {{{size}}}> ()
        a = HannWindow(n)
        b = HammingWindow(n)
        c = HammingWindow <periodic = 0> (n)
        d = BlackmanWindow(n)
    }}"""
    model = parse(graph if size > 1 else graph.replace("BlackmanWindow", "HannWindow <periodic = 0>"))
    check(model, tmp_path, [])


def test_the_newest_hamming_window_has_other_coefficients(tmp_path):
    model, inputs = Case("HammingWindow", [N(9)], {"periodic": 0}, opset=29).model()
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [np.hamming(9).astype(np.float32)])


def test_an_empty_batch(tmp_path):
    model, inputs = Case("DFT", [floats(0, 8, 1)], {"onesided": 1}).model("free")
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [np.zeros((0, 5, 2), np.float32)])


@pytest.mark.parametrize(
    "case", [Case("DFT", [floats(2, 4, 3)]), Case("STFT", [floats(1, 9, 1), N(0), None, N(4)])], ids=str
)
def test_refuses(case, tmp_path):
    with pytest.raises(nnferry.Refusal):
        convert(case.model("constants")[0], tmp_path)
