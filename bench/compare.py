"""Times Tandem beside ONNX Runtime on the CPU, and exits with 1 if a target for speed or memory is missed.

Each round runs each engine in a fresh process, one at a time, in an order that rotates. ONNX Runtime runs twice, and
its speed against itself shows how much of a ratio is noise.
"""

import argparse
import json
import os
import platform
import statistics
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from bench.models import MODELS
from bench.program import TANDEM, output_of, plan

DEFAULT_MODELS = ["resnet50", "resnet18", "mobilenet_v2", "squeezenet1_1"]
MIN_SPEED = {"resnet50": 0.9, "mobilenet_v2": 0.9}  # The median ratio to ONNX Runtime's speed.
MAX_ARENA_BYTES = {"resnet50": 10_000_000}
MAX_ARENA_OVER_BOUND = 1.05

ONNXRUNTIME = (sys.executable, Path(__file__).with_name("time_onnxruntime.py"))
ENGINES = {"tandem": (TANDEM, "bench", "--json"), "onnxruntime": ONNXRUNTIME, "control": ONNXRUNTIME}

HEADER = """\
                          median ms          speed / ONNX Runtime's            arena MB
model            threads  Tandem  ONNX Rt.   median    best  control     used  lower bound"""


@dataclass(frozen=True)
class Result:
    model: str
    threads: int
    rounds: dict[str, list[dict[str, float]]]  # By engine: what it reported in each round.
    arena_bytes: int
    lower_bound_bytes: int

    def times(self, engine: str, figure: str = "median_ms") -> list[float]:
        return [report[figure] for report in self.rounds[engine]]

    def median_speed(self, engine: str) -> float:
        """Compares within each round, so that a drift in the machine's speed cancels."""
        pairs = zip(self.times("onnxruntime"), self.times(engine), strict=True)
        return statistics.median(theirs / ours for theirs, ours in pairs)

    def best_speed(self, engine: str) -> float:
        return min(self.times("onnxruntime", "min_ms")) / min(self.times(engine, "min_ms"))

    def row(self) -> str:
        tandem, onnxruntime = (statistics.median(self.times(engine)) for engine in ("tandem", "onnxruntime"))
        return (
            f"{self.model:<16} {self.threads:>7} {tandem:>7.2f} {onnxruntime:>9.2f}"
            f" {self.median_speed('tandem'):>8.2f} {self.best_speed('tandem'):>7.2f}"
            f" {self.median_speed('control'):>8.2f}"
            f" {self.arena_bytes / 1e6:>8.2f} {self.lower_bound_bytes / 1e6:>12.2f}"
        )

    def missed_targets(self) -> list[str]:
        missed = []
        if (speed := self.median_speed("tandem")) < MIN_SPEED.get(self.model, 0):
            missed.append(f"the speed is {speed:.3f} of ONNX Runtime's, under {MIN_SPEED[self.model]}")
        if (excess := self.arena_bytes / self.lower_bound_bytes) > MAX_ARENA_OVER_BOUND:
            missed.append(f"the arena is {excess:.3f} times its lower bound, over {MAX_ARENA_OVER_BOUND}")
        if self.model in MAX_ARENA_BYTES and self.arena_bytes >= MAX_ARENA_BYTES[self.model]:
            missed.append(f"the arena has {self.arena_bytes} bytes, not under {MAX_ARENA_BYTES[self.model]}")
        return [f"{self.model}, threads={self.threads}: {target}" for target in missed]


def measure(model: str, threads: int, rounds: int, runs: int, warmup: int) -> Result:
    file = MODELS[model].onnx_file()
    shapes = MODELS[model].shape_options()
    options = ("--threads", threads, "--runs", runs, "--warmup", warmup, *shapes)
    reports: dict[str, list[dict[str, float]]] = {engine: [] for engine in ENGINES}
    order = list(ENGINES)
    for _ in range(rounds):
        for engine in order:
            reports[engine].append(json.loads(output_of(*ENGINES[engine], file, *options)))
        order.append(order.pop(0))
    (cpu,) = plan(file, "--threads", threads, *shapes)["devices"]
    return Result(model, threads, reports, cpu["arena_bytes"], cpu["lower_bound_bytes"])


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=DEFAULT_MODELS)
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2][: len(os.sched_getaffinity(0))])
    parser.add_argument("--rounds", type=positive, default=6)
    parser.add_argument("--runs", type=positive, default=30, help="timed runs per engine and round")
    parser.add_argument("--warmup", type=positive, default=5)
    args = parser.parse_args()

    for model in args.models:
        output_of(sys.executable, "-m", "bench.models", model)  # Keeps PyTorch's threads out of this process.
    print(f"{processor()}, ONNX Runtime {metadata.version('onnxruntime')}, {args.rounds} rounds of {args.runs} runs\n")
    print(HEADER)
    missed = []
    for model in args.models:
        for threads in args.threads:
            result = measure(model, threads, args.rounds, args.runs, args.warmup)
            print(result.row(), flush=True)
            missed += result.missed_targets()
    if missed:
        sys.exit("\n  ".join(["\nMissed targets:", *missed]))
    print("\nEvery target holds.")


if __name__ == "__main__":
    main()
