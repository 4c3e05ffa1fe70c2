"""Times Tandem beside TVM's graph executor, on the same library. Alone: python -m bench.tvm_speed THREADS..."""

import os
import sys
from pathlib import Path

from bench.models import FOLDER
from bench.program import output_of
from bench.rounds import ENGINES, Rounds

TVM_PYTHON = os.environ.get("TANDEM_TVM_PYTHON")
NO_TVM = "no TVM was asked for; give make TANDEM_TVM_PYTHON=PATH or THIRD_PARTY_TVM=1 (see docs/tvm.md)"
TVM_PEER = (TVM_PYTHON, "-E", "-s", Path(__file__).with_name("tvm_peer.py"))
RUNS = {"resnet18": 10, "mobilenet": 20, "reshape_topk": 2000}


def compiled(model: str, variant: str = "llvm") -> Path:
    """The folder of a model that TVM compiled, which is kept for later."""
    folder = FOLDER / "tvm" / f"{model}-{variant}"
    if not (folder / "outputs.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        output_of(*TVM_PEER, "export", model, variant, folder)
    return folder


def measure_tvm(threads: int, count: int) -> list[str]:
    """Returns the missed targets. Both run the same code, so Tandem misses one only if it is slower in every round."""
    if not TVM_PYTHON:
        print(f"Skipped the comparison with TVM, threads={threads}: {NO_TVM}.")
        return []
    missed = []
    for model, runs in RUNS.items():
        options = (compiled(model) / "model.so", "--threads", threads, "--runs", runs, "--warmup", 3)
        rounds = Rounds({"tandem": (*ENGINES["tandem"], *options), "tvm": (*TVM_PEER, "bench", *options)}, count)
        ours, theirs = (rounds.values(name, "median_ms") for name in rounds.reports)
        speeds = [their / our for our, their in zip(ours, theirs, strict=True)]
        what = f"TVM's {model}, threads={threads}"
        times = " against TVM's ".join(f"{rounds.median(name, 'median_ms'):.4g} ms" for name in rounds.reports)
        speed = rounds.ratio("tvm", "tandem", "median_ms")
        print(f"{what}: {times}, a speed of {speed:.2f} ({min(speeds):.2f} to {max(speeds):.2f}).", flush=True)
        if max(speeds) < 1:
            missed.append(f"{what}: slower than TVM's executor in every round")
    return missed


if __name__ == "__main__":
    sys.exit("\n".join(target for threads in sys.argv[1:] for target in measure_tvm(int(threads), 5)) or 0)
