"""Times Tandem beside ONNX Runtime, OpenVINO and TVM on the CPU, and exits with 1 if a target is missed."""

import argparse
import os
import platform
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from bench.decoding import measure_decoding
from bench.models import DECODER, MODELS
from bench.overheads import measure_nodes, measure_peak, measure_start
from bench.plot import plot_speeds
from bench.program import output_of
from bench.quantized import measure_errors, measure_quantized
from bench.serving import measure_serving
from bench.shapes import measure_growth, measure_shapes
from bench.sharing import measure_sharing
from bench.speed import HALF_MODELS, HEADER, MAIN_MODELS, WIDE_MODELS, judge_means, measure_speed
from bench.tvm_speed import measure_tvm


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=list(MODELS), default=MAIN_MODELS + WIDE_MODELS + HALF_MODELS)
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2][: len(os.sched_getaffinity(0))])
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--seconds", type=float, default=0.8, help="of timed runs, for each engine and round")
    parser.add_argument("--no-overheads", action="store_true", help="time only the networks")
    parser.add_argument("--plot", type=Path, help="write a picture of the speeds")
    args = parser.parse_args()

    needed = [*args.models, "resnet50", *([] if args.no_overheads else ["minilm", "bert_base", DECODER.name])]
    output_of(sys.executable, "-m", "bench.models", *needed)  # Keeps PyTorch out of this process.
    versions = f"ONNX Runtime {metadata.version('onnxruntime')}, OpenVINO {metadata.version('openvino')}"
    print(f"{processor()}, {versions}, {args.rounds} rounds\n\n{HEADER}")
    results = []
    for model in args.models:
        for threads in args.threads:
            results.append(measure_speed(model, threads, args.rounds, args.seconds))
            print(results[-1].row(), flush=True)
    print()
    missed = [target for result in results for target in result.missed_targets()] + judge_means(results)
    if args.plot:
        plot_speeds(results, args.plot)
    for threads in [] if args.no_overheads else args.threads:
        with tempfile.TemporaryDirectory() as folder:
            for measure in (measure_start, measure_nodes):
                missed += measure(threads, args.rounds, Path(folder))
            missed += measure_peak(threads, Path(folder))
        missed += measure_tvm(threads, args.rounds, args.seconds)
        missed += measure_shapes(threads, args.rounds)
        missed += measure_quantized(threads, args.rounds, args.seconds)
        missed += measure_decoding(threads, args.rounds)
    if not args.no_overheads:
        missed += measure_errors()
        missed += measure_growth(max(args.threads))
        missed += measure_serving(args.rounds)
        missed += measure_sharing(MAIN_MODELS, args.rounds)
    if missed:
        sys.exit("\n  ".join(["\nMissed targets:", *missed]))
    print("\nEvery target holds.")


if __name__ == "__main__":
    main()
