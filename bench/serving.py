"""Throughput and p99 with concurrent callers beside ONNX Runtime's, and the memory of a further Session."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from bench.models import MODELS
from bench.program import TANDEM, output_of
from bench.rounds import Rounds
from bench.turns import Engine

SERVE = TANDEM.with_name("bench_serve")
SERVING_PEER = (sys.executable, Path(__file__).with_name("serving_peer.py"))
TURN_MS = {"resnet50": 800, "mobilenet_v2": 200, "minilm": 500}  # Time for each caller to be served more than once.
TURNS = 4  # In each round, after one to warm up.
CALLERS_PER_CORE = 4
MOST_SESSION_OVERHEAD = 2_000_000


def peer_settings(cores: int) -> dict[str, dict[str, int]]:
    """All callers share one session. With `at_once`, they queue for that many places, as they do in Tandem's pool."""
    return {
        "1 thread": {"threads": 1, "spins": True, "at_once": 0},
        "1 thread, queued": {"threads": 1, "spins": True, "at_once": cores},
        "all threads": {"threads": cores, "spins": True, "at_once": 0},
        "all threads, no spinning": {"threads": cores, "spins": False, "at_once": 0},
        "all threads, queued": {"threads": cores, "spins": True, "at_once": 1},
    }


def job_for(name: str, folder: Path) -> dict[str, Any]:
    import onnx

    file, inputs = MODELS[name].onnx_file(), MODELS[name].sample_inputs()
    for key, value in inputs.items():
        np.save(folder / f"{key}.npy", value)
    declared = (value for value in onnx.load(file, load_external_data=False).graph.input if value.name in inputs)
    symbols = {
        axis.dim_param: size
        for value in declared
        for axis, size in zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True)
        if axis.dim_param
    }
    return {"model": str(file), "inputs": {key: str(folder / f"{key}.npy") for key in inputs}, "symbols": symbols}


def summarize(times: list[float], turn_ms: int) -> dict[str, float]:
    """A request that outlasts its turn counts in part towards the throughput."""
    sent, answered = np.reshape(times, (-1, 2)).T
    done = np.sum((np.minimum(answered, turn_ms) - sent) / (answered - sent))
    return {"per_second": float(1e3 * done / (TURNS * turn_ms)), "p99_ms": float(np.percentile(answered - sent, 99))}


def load_in_turns(commands: dict[str, tuple[object, ...]], count: int, turn_ms: int) -> Rounds:
    """Each round starts the engines afresh, and gives one report on all the turns of each."""
    reports: dict[str, list[Any]] = {name: [] for name in commands}
    order = list(commands)
    for _ in range(count):
        times: dict[str, list[float]] = {name: [] for name in commands}
        with ExitStack() as stack:
            engines = {name: Engine(command, stack) for name, command in commands.items()}
            for engine in engines.values():
                engine.turn(turn_ms // 2)
            for _ in range(TURNS):
                for name in order:
                    times[name] += engines[name].turn(turn_ms)
                order.append(order.pop(0))
        for name in commands:
            reports[name].append(summarize(times[name], turn_ms))
    return Rounds(reports)


def measure_load(name: str, count: int, folder: Path) -> list[str]:
    """Tandem has one setting. For each figure, it is held against whichever of the peer's does best."""
    cores = len(os.sched_getaffinity(0))
    job = job_for(name, folder) | {"callers": CALLERS_PER_CORE * cores}
    peers = {
        f"ONNX Runtime, {label}": (*SERVING_PEER, json.dumps(job | settings))
        for label, settings in peer_settings(cores).items()
    }
    rounds = load_in_turns({"Tandem": (SERVE, json.dumps(job | {"threads": 1})), **peers}, count, TURN_MS[name])

    title = f"{name}, {job['callers']} callers on {cores} cores"
    print(f"\n{title:<42} requests/s     p99 ms")
    for label in rounds.reports:
        print(f"{label:<42} {rounds.median(label, 'per_second'):>10.1f} {rounds.median(label, 'p99_ms'):>10.1f}")
    leads = {
        "throughput": min(rounds.ratio("Tandem", peer, "per_second") for peer in peers),
        "p99": min(rounds.ratio(peer, "Tandem", "p99_ms") for peer in peers),
    }
    print(f"{'Tandem over the best of those':<42} {leads['throughput']:>10.2f} {leads['p99']:>10.2f}", flush=True)
    return [f"{name} under load: the lead in {what} is {lead:.3f}" for what, lead in leads.items() if lead <= 1]


def measure_sessions(threads: int, folder: Path) -> list[str]:
    job = job_for("resnet50", folder) | {"threads": threads}
    session_bytes, arena_bytes = map(int, output_of(SERVE, json.dumps(job)).split())
    overhead = session_bytes - arena_bytes
    what = f"Each further Session of ResNet-50, threads={threads}"
    print(f"{what}: its arena of {arena_bytes / 1e6:.2f} MB and {overhead / 1e6:.2f} MB more.")
    return [f"{what}: {overhead} bytes beside its arena"] if overhead >= MOST_SESSION_OVERHEAD else []


def measure_serving(count: int, models: Iterable[str] = TURN_MS) -> list[str]:
    """Returns the missed targets."""
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            missed += measure_sessions(threads, Path(folder))
        for name in models:
            missed += measure_load(name, count, Path(folder))
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=list(TURN_MS), default=list(TURN_MS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if missed := measure_serving(args.rounds, args.models):
        sys.exit("\n  ".join(["\nMissed targets:", *missed]))


if __name__ == "__main__":
    main()
