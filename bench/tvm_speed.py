"""Times Tandem beside TVM's graph executor, on the same library. Alone: python -m bench.tvm_speed THREADS..."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench.models import FOLDER
from bench.program import output_of
from bench.turns import TANDEM_IN_TURNS, input_words, take_turns

TVM_PYTHON = os.environ.get("TANDEM_TVM_PYTHON")
NO_TVM = "no TVM was asked for; give make TANDEM_TVM_PYTHON=PATH or THIRD_PARTY_TVM=1 (see docs/tvm.md)"
TVM_PEER = (TVM_PYTHON, "-E", "-s", Path(__file__).with_name("tvm_peer.py"))
TIMED_MODELS = ["resnet18", "mobilenet", "reshape_topk"]
LEAST_BUSY_THREADS = 1.05


def compiled(model: str, variant: str = "llvm") -> Path:
    """The folder of a model that TVM compiled, which is kept for later."""
    folder = FOLDER / "tvm" / f"{model}-{variant}"
    if not (folder / "outputs.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        output_of(*TVM_PEER, "export", model, variant, folder)
    return folder


def measure_model(model: str, threads: int, count: int, seconds: float, scratch: Path) -> list[str]:
    """Both get the same inputs. Tandem takes part twice: how far it differs from itself is the noise."""
    folder = compiled(model)
    words = (folder / "model.so", threads, *input_words(np.load(folder / "inputs.npz"), scratch))
    what = f"TVM's {model}, threads={threads}"
    if threads > 1 and float(output_of(*TVM_PEER, "threads", *words)) < LEAST_BUSY_THREADS:
        print(f"{what}: not compared, since this build of TVM ran it on one thread.", flush=True)
        return []
    tandem = (TANDEM_IN_TURNS, *words)
    rounds = take_turns({"tandem": tandem, "tvm": (*TVM_PEER, "turns", *words), "control": tandem}, count, seconds)
    median = {name: rounds.median(name, "median_ms") for name in rounds.reports}
    best = {name: min(rounds.values(name, "min_ms")) for name in rounds.reports}
    speed, control = (rounds.ratio(name, "tandem", "median_ms") for name in ("tvm", "control"))
    best_speed, best_control = (best[name] / best["tandem"] for name in ("tvm", "control"))
    print(
        f"{what}: median {median['tandem']:.4g} against TVM's {median['tvm']:.4g} ms, a speed of {speed:.2f} "
        f"(control {control:.2f}); best {best['tandem']:.4g} against {best['tvm']:.4g} ms, {best_speed:.2f} "
        f"(control {best_control:.2f}).",
        flush=True,
    )
    if speed < 1 - abs(control - 1) and best_speed < 1 - abs(best_control - 1):
        return [f"{what}: slower than TVM's executor by more than the noise, in the median and in the best run"]
    return []


def measure_tvm(threads: int, count: int, seconds: float) -> list[str]:
    """Returns the missed targets."""
    if not TVM_PYTHON:
        print(f"Skipped the comparison with TVM, threads={threads}: {NO_TVM}.")
        return []
    with tempfile.TemporaryDirectory() as scratch:
        return [it for model in TIMED_MODELS for it in measure_model(model, threads, count, seconds, Path(scratch))]


if __name__ == "__main__":
    sys.exit("\n".join(target for threads in sys.argv[1:] for target in measure_tvm(int(threads), 3, 1.5)) or 0)
