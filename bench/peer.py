"""Times ONNX Runtime's start and runs on fixed float32 inputs, with the options and output of `tandem bench --json`."""

import argparse
import json
import time

import numpy as np
import onnxruntime

from bench.program import resident_bytes

ERRORS_ONLY = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for option in ("--threads", "--runs", "--warmup"):
        parser.add_argument(option, type=int, required=True)
    parser.add_argument("--no-fuse", action="store_true")
    parser.add_argument("--save-optimized", help="write the optimised model here; --no-fuse loads that fastest")
    args = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    if args.no_fuse:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if args.save_optimized:
        options.optimized_model_filepath = args.save_optimized
        options.log_severity_level = ERRORS_ONLY  # It would warn that the file suits only this processor.
    random = np.random.default_rng(0)
    resident_before = resident_bytes("VmRSS")
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(args.model, options, providers=["CPUExecutionProvider"])
    load_ms = 1e3 * (time.perf_counter() - start)

    inputs = {value.name: random.random(value.shape, np.float32) for value in session.get_inputs()}
    times = []
    for _ in range(args.warmup + args.runs):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(1e3 * (time.perf_counter() - start))
    peak = resident_bytes("VmHWM") - resident_before
    figures = {"median_ms": np.median(times[args.warmup :]), "load_ms": load_ms, "first_run_ms": times[0]}
    print(json.dumps(figures | {"peak_resident_bytes": peak}))


if __name__ == "__main__":
    main()
