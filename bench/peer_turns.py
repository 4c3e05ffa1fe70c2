"""ONNX Runtime's or OpenVINO's side of bench/turns.py. OpenVINO is told to compute in float32."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]


def load_onnxruntime(
    model: str, threads: int, inputs: Inputs, exact: bool = False, optimised: bool = True
) -> Callable[[], Any]:
    """With `exact`, its sums of 8-bit products do not saturate."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = ["CPUExecutionProvider"]
    for declared in onnxruntime.InferenceSession(model, options, providers=providers).get_inputs():
        for axis, size in zip(declared.shape, inputs[declared.name].shape, strict=True):
            if isinstance(axis, str):  # The others are told their shapes too.
                options.add_free_dimension_override_by_name(axis, size)
    session = onnxruntime.InferenceSession(model, options, providers=providers)
    return lambda: session.run(None, inputs)


def load_openvino(model: str, threads: int, inputs: Inputs) -> Callable[[], Any]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It then sends no usage statistics.
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


LOADERS: dict[str, Callable[[str, int, Inputs], Callable[[], Any]]] = {
    "onnxruntime": load_onnxruntime,
    "exact": partial(load_onnxruntime, exact=True),
    "unoptimised": partial(load_onnxruntime, exact=True, optimised=False),
    "openvino": load_openvino,
}


def milliseconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - start)


def main() -> None:
    engine, model, threads, *words = sys.argv[1:]
    inputs = {name: np.load(file) for name, file in zip(words[::2], words[1::2], strict=True)}
    run = LOADERS[engine](model, int(threads), inputs)
    for count in sys.stdin:
        print(*[milliseconds_of(run) for _ in range(int(count))], flush=True)


if __name__ == "__main__":
    main()
