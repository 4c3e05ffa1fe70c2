"""Runs a file with Tandem and with ONNX Runtime."""

import numpy as np
import onnxruntime

from bench.program import TANDEM, output_of

TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2  # Each engine rounds to float16, which has 11 bits, at other places.


def reference_outputs(file, inputs):
    return onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"]).run(None, inputs)


def check_outputs(file, options, inputs, expected_outputs, folder, tolerance=TOLERANCE):
    for name, value in inputs.items():
        np.save(folder / f"{name}.npy", value)
        options = [*options, "--input", f"{name}={folder / name}.npy"]
    output_of(TANDEM, "run", file, "--output-dir", folder, *options)
    for index, expected in enumerate(expected_outputs):
        actual = np.load(folder / f"output_{index}.npy")
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        print(f"relative error {error:.1e}")
        assert error <= tolerance
