"""ONNX Runtime as a judge, for `verify`, the sweeps and the tests: exact on every CPU, and able to show its noise."""
