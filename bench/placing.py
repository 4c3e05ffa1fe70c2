"""Scores the placement search against known optima: python -m bench.placing FOLDER. Exits with 1 on a miss.

FOLDER holds latency-inputs/ of github.com/msr-fiddle/dnn-partitioning, under the names below. The scoring shares no
code with the search.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import mean
from typing import Any

from bench.program import TANDEM, corpus_folder, output_and_cpu_seconds

PERCENTS = (75, 50, 25)  # Of a graph's whole size, as the budget.
# For each of those, the least sum of times, from an integer program that HiGHS solved with no gap.
OPTIMA = {
    "layer_bert24": (153.475, 411.357, 668.235),
    "layer_gnmt": (293.052, 542.322, 1024.604),
    "layer_resnet50": (695.840, 925.089, 1278.333),
    "layer_inceptionv3": (926.485, 1390.243, 2040.743),
    "operator_bert3": (330.692, 500.249, 766.427),
    "operator_bert6": (492.298, 775.890, 1200.866),
    "operator_bert12": (2558.234, 4840.696, 7222.922),
    "operator_resnet50": (1220.277, 2271.417, 3343.583),
}
MOST_MEAN_GAP = 0.005
MOST_GAP = 0.03
MOST_SECONDS = 5
TOLERANCE = 0.001


def latency(graph: Any, on_gpu: set[int]) -> float:
    compute = sum(node["fpgaLatency" if node["id"] in on_gpu else "cpuLatency"] for node in graph["nodes"])
    crossing = [edge for edge in graph["edges"] if (edge["sourceId"] in on_gpu) != (edge["destId"] in on_gpu)]
    return float(compute + sum({edge["sourceId"]: edge["cost"] for edge in crossing}.values()))


def faults(graph: Any, on_gpu: set[int], budget: int) -> list[str]:
    there = [node for node in graph["nodes"] if node["id"] in on_gpu]
    classes = {node.get("colorClass") for node in there} - {None}
    checks = {
        "an id is not in the file": len(there) != len(on_gpu),
        "the budget is exceeded": sum(node["size"] for node in there) > budget,
        "a colour class is split": any(
            n.get("colorClass") in classes and n["id"] not in on_gpu for n in graph["nodes"]
        ),
    }
    return [fault for fault, found in checks.items() if found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=corpus_folder("placement"))
    folder = parser.parse_args().folder
    if absent := [name for name in OPTIMA if not (folder / f"{name}.json").is_file()]:
        parser.error(f"{folder} has no {absent[0]}.json; give the graphs' folder, or set TANDEM_CORPUS")
    cases = [(name, *case) for name, optima in OPTIMA.items() for case in zip(PERCENTS, optima, strict=True)]

    gaps, times, misses = [], [], []
    for name, percent, optimum in cases:
        file, case = folder / f"{name}.json", f"{name} at {percent}%"
        graph = json.loads(file.read_text())
        budget = int(sum(node["size"] for node in graph["nodes"])) * percent // 100
        ids, seconds = output_and_cpu_seconds(TANDEM.with_name("bench_place"), file, budget)
        on_gpu = set(map(int, ids.split()))
        found = latency(graph, on_gpu)
        gaps.append(max(found / optimum - 1, 0))
        times.append(seconds)
        print(f"{case:28} {found:9.3f} against {optimum:8.3f}: {gaps[-1]:6.2%} over, in {seconds:.2f} s")
        misses += [f"{case}: {fault}" for fault in faults(graph, on_gpu, budget)]
        if found < optimum - TOLERANCE:
            misses.append(f"{case}: it is below the optimum, so the scoring or the table is wrong")
    print(f"{len(cases)} cases: {mean(gaps):.2%} over on average, {max(gaps):.2%} at worst, {max(times):.2f} s at most")
    limits = {
        "the mean gap": (mean(gaps), MOST_MEAN_GAP),
        "a gap": (max(gaps), MOST_GAP),
        "a time": (max(times), MOST_SECONDS),
    }
    misses += [f"{what} is {value:.4f}, over {most}" for what, (value, most) in limits.items() if value > most]
    for miss in misses:
        print(f"Missed: {miss}", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
