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
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1x128")
    args = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(args.model, options, providers=["CPUExecutionProvider"])
    load_ms = 1e3 * (time.perf_counter() - start)

    random = np.random.default_rng(0)
    shapes = {name: list(map(int, sizes.split("x"))) for name, sizes in (word.split("=") for word in args.shape)}
    inputs = {}
    for value in session.get_inputs():
        shape = shapes.get(value.name, value.shape)
        is_integer = value.type == "tensor(int64)"
        inputs[value.name] = random.integers(2, size=shape) if is_integer else random.standard_normal(shape, np.float32)
    times = []
    for _ in range(args.warmup + args.runs):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(1e3 * (time.perf_counter() - start))
    least, median, p99 = np.percentile(times[args.warmup :], [0, 50, 99])
    print(json.dumps({"median_ms": median, "min_ms": least, "p99_ms": p99, "load_ms": load_ms}))


if __name__ == "__main__":
    main()
