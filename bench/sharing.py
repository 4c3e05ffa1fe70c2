"""Two processes with two threads each on the same two cores, against two with one thread each."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from bench.models import MODELS
from bench.speed import MAIN_MODELS
from bench.turns import TANDEM_IN_TURNS, Engine, input_words

LEAST_SHARE = 0.8
TURN_MS = 500
TURNS_IN_A_ROUND = 3


def runs_per_second(pair: Sequence[Engine], runs: int) -> float:
    start = time.perf_counter()
    for engine in pair:
        engine.start_turn(runs)
    for engine in pair:
        engine.end_turn()
    return len(pair) * runs / (time.perf_counter() - start)


def rates_by_threads(model: str, rounds: int) -> list[dict[int, float]]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        inputs = input_words(MODELS[model].sample_inputs(), Path(folder))
        pairs = {
            threads: [Engine((TANDEM_IN_TURNS, MODELS[model].onnx_file(), threads, *inputs), stack) for _ in range(2)]
            for threads in (1, 2)
        }
        runs = max(2, round(TURN_MS / min(min(engine.turn(3)) for engine in pairs[1])))
        runs_per_second(pairs[2], 1)
        return [
            {threads: runs_per_second(pair, runs) for threads, pair in pairs.items()}
            for _ in range(rounds * TURNS_IN_A_ROUND)
        ]


def measure_sharing(models: Sequence[str], rounds: int) -> list[str]:
    """Prints a table, and returns the missed targets."""
    print("\nTwo processes on two cores, in runs a second of both\nmodel            1 thread each  2 each   ratio")
    missed = []
    for model in models:
        turns = rates_by_threads(model, rounds)
        one, two = (statistics.median(turn[threads] for turn in turns) for threads in (1, 2))
        share = statistics.median(turn[2] / turn[1] for turn in turns)
        print(f"{model:<16} {one:>13.1f} {two:>7.1f} {share:>7.2f}", flush=True)
        if share < LEAST_SHARE:
            missed.append(f"{model}: two processes that share cores keep {share:.2f} of their speed")
    return missed


if __name__ == "__main__":
    sys.exit("\n".join(measure_sharing(sys.argv[1:] or MAIN_MODELS, rounds=3)) or None)
