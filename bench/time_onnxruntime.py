"""Times ONNX Runtime, with the options and the output of `tandem bench --json`."""

import argparse
import json
import time

import numpy as np
import onnxruntime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for option in ("--threads", "--runs", "--warmup"):
        parser.add_argument(option, type=int, required=True)
    args = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(args.model, options, providers=["CPUExecutionProvider"])
    load_ms = 1e3 * (time.perf_counter() - start)

    random = np.random.default_rng(0)
    inputs = {value.name: random.standard_normal(value.shape, dtype=np.float32) for value in session.get_inputs()}
    times = []
    for _ in range(args.warmup + args.runs):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(1e3 * (time.perf_counter() - start))
    least, median, p99 = np.percentile(times[args.warmup :], [0, 50, 99])
    print(json.dumps({"median_ms": median, "min_ms": least, "p99_ms": p99, "load_ms": load_ms}))


if __name__ == "__main__":
    main()
