"""Compares predicted latencies with the clock over a sweep, with cpu and sim on one core each.

Run it on a quiet machine with two cores or more. It fails if any placement's prediction is too far off. Each round
profiles and sweeps afresh. Other load only adds time, so a placement's least prediction is held against its least time.
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.models import MODELS
from bench.program import TANDEM, output_of

MOST_ERROR = 0.15
OPTIONS = ("--devices", "cpu,sim", "--threads", 1)


def sweep(model: Path) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        costs = Path(folder) / "costs.json"
        output_of(TANDEM, "profile", model, "-o", costs, *OPTIONS)
        report = json.loads(output_of(TANDEM, "bench", model, "--sweep", "--json", "--costs", costs, *OPTIONS))
    return list(report["sweep"])


def error_of(point: Any) -> float:
    return float(point["predicted_ms"] / point["median_ms"] - 1)


def least_of(rounds: list[list[Any]]) -> list[Any]:
    least: dict[str, Any] = {}
    for point in itertools.chain(*rounds):
        known = least.setdefault(point["label"], dict(point))
        known.update({key: min(known[key], point[key]) for key in ("predicted_ms", "median_ms")})
    return list(least.values())


def summarize(what: str, points: list[Any]) -> float:
    errors = [abs(error_of(point)) for point in points]
    print(f"{what}, {len(points)} placements: mean error {statistics.mean(errors):.1%}, worst {max(errors):.1%}.")
    return max(errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="resnet50", choices=sorted(MODELS))
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    arguments = parser.parse_args()
    rounds = []
    for number in range(1, arguments.rounds + 1):
        rounds.append(sweep(MODELS[arguments.model].onnx_file()))
        summarize(f"Round {number}", rounds[-1])

    points = least_of(rounds)
    width = max(len(point["label"]) for point in points)
    for point in points:
        clock = f"{point['median_ms']:8.2f} ms {point['timing']:9}"
        print(f"{point['label']:{width}}  {clock}  {point['predicted_ms']:8.2f} ms predicted  {error_of(point):+6.1%}")
    if summarize("The least of all rounds", points) <= MOST_ERROR:
        return 0
    print(f"Missed: every prediction is to be within {MOST_ERROR:.0%}.", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
