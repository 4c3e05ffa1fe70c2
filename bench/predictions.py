"""Compares predicted latencies with the clock over a sweep, with cpu and sim on one core each.

Run it on a quiet machine with two cores or more. It fails if any placement's prediction is too far off.
"""

import argparse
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="resnet50", choices=sorted(MODELS))
    points = sweep(MODELS[parser.parse_args().model].onnx_file())

    width = max(len(point["label"]) for point in points)
    for point in points:
        clock = f"{point['median_ms']:8.2f} ms {point['timing']:9}"
        print(f"{point['label']:{width}}  {clock}  {point['predicted_ms']:8.2f} ms predicted  {error_of(point):+6.1%}")
    errors = [abs(error_of(point)) for point in points]
    print(f"{len(points)} placements: the mean error is {statistics.mean(errors):.1%}, the worst {max(errors):.1%}.")
    if max(errors) <= MOST_ERROR:
        return 0
    print(f"Missed: every prediction is to be within {MOST_ERROR:.0%}.", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
