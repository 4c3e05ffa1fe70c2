"""Times engines in short turns, because a shared machine's speed changes within seconds.

An engine is a program that takes MODEL THREADS [INPUT FILE]..., and for each count on stdin runs the model so often and
prints each run's milliseconds on one line. Between its turns it is stopped, so that its idle threads take no core.
"""

import signal
import statistics
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.program import TANDEM
from bench.rounds import Rounds

TANDEM_IN_TURNS = TANDEM.with_name("bench_turns")
TURN_MS = 80
LEAST_TURNS = 4
MOST_RUNS = 2000
LONG_RUN_MS = 200  # A shorter run would feel the caches that the other engines have left.


def input_words(inputs: Mapping[str, NDArray[Any]], folder: Path) -> list[object]:
    """Saves the inputs, and returns them as an engine takes them."""
    words: list[object] = []
    for index, (name, value) in enumerate(inputs.items()):
        np.save(folder / f"{index}.npy", value)
        words += [name, folder / f"{index}.npy"]
    return words


class Engine:
    def __init__(self, command: Sequence[object], stack: ExitStack) -> None:
        words = [str(word) for word in command]
        self.process = stack.enter_context(
            subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(self.process.kill)

    def turn(self, runs: int) -> list[float]:
        self.start_turn(runs)
        return self.end_turn()

    def start_turn(self, runs: int) -> None:
        assert self.process.stdin
        self.process.send_signal(signal.SIGCONT)
        print(runs, file=self.process.stdin, flush=True)

    def end_turn(self) -> list[float]:
        assert self.process.stdout
        times = self.process.stdout.readline().split()
        if not times:
            raise subprocess.CalledProcessError(self.process.wait(), self.process.args)
        self.process.send_signal(signal.SIGSTOP)
        return [float(ms) for ms in times]


def take_turns(commands: Mapping[str, Sequence[object]], rounds: int, seconds: float) -> Rounds:
    """Each round starts the engines afresh, and times each for about `seconds`. Each turn gives one report."""
    reports: dict[str, list[Any]] = {name: [] for name in commands}
    order = list(commands)
    for _ in range(rounds):
        with ExitStack() as stack:
            engines = {name: Engine(commands[name], stack) for name in order}
            run_ms = {name: min(engine.turn(3)) for name, engine in engines.items()}
            for _ in range(max(LEAST_TURNS, round(1e3 * seconds / max(TURN_MS, *run_ms.values())))):
                for name in order:
                    engine, runs = engines[name], min(max(1, round(TURN_MS / run_ms[name])), MOST_RUNS)
                    times = engine.turn(runs + 1)[1:] if run_ms[name] < LONG_RUN_MS else engine.turn(1)
                    reports[name].append({"median_ms": statistics.median(times), "min_ms": min(times)})
                order.append(order.pop(0))
    return Rounds(reports)
