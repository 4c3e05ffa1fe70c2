"""Runs engines in interleaved rounds: each in a fresh process, one at a time, in an order that rotates."""

import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.program import TANDEM, output_of

PEER = (sys.executable, Path(__file__).with_name("peer.py"))
ENGINES = {
    "tandem": (TANDEM, "bench", "--json"),
    "onnxruntime": (*PEER, "onnxruntime"),
    "openvino": (*PEER, "openvino"),
}


class Rounds:
    """What each command reported in each round."""

    def __init__(self, commands: Mapping[str, Sequence[object]], count: int) -> None:
        self.reports: dict[str, list[Any]] = {name: [] for name in commands}
        order = list(commands)
        for _ in range(count):
            for name in order:
                self.reports[name].append(json.loads(output_of(*commands[name])))
            order.append(order.pop(0))

    def values(self, name: str, *figures: str) -> list[float]:
        """The sum of the figures, in each round."""
        return [sum(report[figure] for figure in figures) for report in self.reports[name]]

    def median(self, name: str, *figures: str) -> float:
        return statistics.median(self.values(name, *figures))

    def ratio(self, above: str, below: str, *figures: str) -> float:
        """Compares within each round, so that a drift in the machine's speed cancels."""
        pairs = zip(self.values(above, *figures), self.values(below, *figures), strict=True)
        return statistics.median(first / second for first, second in pairs)
