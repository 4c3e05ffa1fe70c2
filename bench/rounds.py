"""Runs engines in interleaved rounds: each in a fresh process, one at a time, in an order that rotates."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bench.program import output_of


@dataclass
class Rounds:
    """What each engine reported in each round."""

    reports: dict[str, list[Any]]

    def values(self, name: str, *figures: str) -> list[float]:
        """The sum of the figures, in each round."""
        return [sum(report[figure] for figure in figures) for report in self.reports[name]]

    def median(self, name: str, *figures: str) -> float:
        return statistics.median(self.values(name, *figures))

    def ratio(self, above: str, below: str, *figures: str) -> float:
        """Compares within each round, so that a drift in the machine's speed cancels."""
        pairs = zip(self.values(above, *figures), self.values(below, *figures), strict=True)
        return statistics.median(first / second for first, second in pairs)


def run_rounds(commands: Mapping[str, Sequence[object]], count: int) -> Rounds:
    reports: dict[str, list[Any]] = {name: [] for name in commands}
    order = list(commands)
    for _ in range(count):
        for name in order:
            reports[name].append(json.loads(output_of(*commands[name])))
        order.append(order.pop(0))
    return Rounds(reports)
