"""Times ONNX Runtime or OpenVINO in float32, with the options and the output of `tandem bench --json`."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]
Shapes = dict[str, list[int]]
Signature = dict[str, tuple[list[int], bool]]  # By input: its shape, and whether it holds integers.
Loaded = tuple[Callable[[Inputs], object], Signature]
Loader = Callable[[argparse.Namespace, Shapes], Loaded]


def onnxruntime_loader() -> Loader:
    import onnxruntime

    def load(args: argparse.Namespace, shapes: Shapes) -> Loaded:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = args.threads
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_DISABLE_ALL if args.no_fuse else levels.ORT_ENABLE_ALL
        session = onnxruntime.InferenceSession(args.model, options, providers=["CPUExecutionProvider"])
        signature = {x.name: (shapes.get(x.name, x.shape), "int" in x.type) for x in session.get_inputs()}
        return lambda inputs: session.run(None, inputs), signature

    return load


def openvino_loader() -> Loader:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It then sends no usage statistics.
    import openvino

    def load(args: argparse.Namespace, shapes: Shapes) -> Loaded:
        core = openvino.Core()
        model = core.read_model(args.model)
        if shapes:
            model.reshape(shapes)
        settings = {
            "INFERENCE_NUM_THREADS": args.threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
        }
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        signature = {x.any_name: (list(x.shape), x.element_type.is_integral()) for x in model.inputs}
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True), signature

    return load


LOADERS = {"onnxruntime": onnxruntime_loader, "openvino": openvino_loader}


def resident_bytes(figure: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(f"{figure}:") + 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=list(LOADERS))
    parser.add_argument("model")
    for option in ("--threads", "--runs", "--warmup"):
        parser.add_argument(option, type=int, required=True)
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1x128")
    parser.add_argument("--no-fuse", action="store_true", help="ONNX Runtime only")
    args = parser.parse_args()
    shapes = {name: list(map(int, sizes.split("x"))) for name, sizes in (word.split("=") for word in args.shape)}

    load = LOADERS[args.engine]()
    random = np.random.default_rng(0)
    resident_before = resident_bytes("VmRSS")
    start = time.perf_counter()
    run, signature = load(args, shapes)
    load_ms = 1e3 * (time.perf_counter() - start)

    inputs = {
        name: random.integers(2, size=shape) if integral else random.random(shape, np.float32)
        for name, (shape, integral) in signature.items()
    }
    times = []
    for _ in range(args.warmup + args.runs):
        start = time.perf_counter()
        run(inputs)
        times.append(1e3 * (time.perf_counter() - start))
    least, median = np.percentile(times[args.warmup :], [0, 50])
    peak = resident_bytes("VmHWM") - resident_before
    figures = {"median_ms": median, "min_ms": least, "load_ms": load_ms, "first_run_ms": times[0]}
    print(json.dumps(figures | {"peak_resident_bytes": peak}))


if __name__ == "__main__":
    main()
