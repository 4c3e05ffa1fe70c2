"""Loads ONNX Runtime as bench/serve.cpp loads Tandem, with the same job and the same output."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime


def main() -> None:
    job = json.loads(sys.argv[1])
    inputs = {name: np.load(file) for name, file in job["inputs"].items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    options.add_session_config_entry("session.intra_op.allow_spinning", "1" if job["spins"] else "0")
    for symbol, size in job["symbols"].items():
        options.add_free_dimension_override_by_name(symbol, size)
    session = onnxruntime.InferenceSession(job["model"], options, providers=["CPUExecutionProvider"])
    run = partial(session.run, None, inputs)
    queue = ThreadPoolExecutor(job["at_once"]) if job["at_once"] else None

    def call(start: float, ms: float) -> list[float]:
        times = []
        while (sent := 1e3 * (time.perf_counter() - start)) < ms:
            if queue:
                queue.submit(run).result()
            else:
                run()
            times += [sent, 1e3 * (time.perf_counter() - start)]
        return times

    for line in sys.stdin:
        with ThreadPoolExecutor(job["callers"]) as callers:
            start = time.perf_counter()
            calls = [callers.submit(call, start, float(line)) for _ in range(job["callers"])]
        print(*(ms for caller in calls for ms in caller.result()), flush=True)


if __name__ == "__main__":
    main()
