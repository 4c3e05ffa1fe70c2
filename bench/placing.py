"""Scores the placement search against known optima: python -m bench.placing FOLDER. Exits with 1 on a miss.

FOLDER holds the cost graphs of github.com/msr-fiddle/dnn-partitioning, and a SOURCES.md with a table of
file, budget in percent, budget in bytes and optimum. The scoring shares no code with the search.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path
from statistics import mean
from typing import Any

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "bin" / "bench_place"
CASE = re.compile(r"^\| (\w+) \| (\d\d) \| (\d{6,}) \| (\d+\.\d+) \|", re.MULTILINE)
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


def place(program: Path, file: Path, budget: int) -> tuple[set[int], float]:
    """The GPU's nodes, and the CPU seconds that it took to find them."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    ids = subprocess.check_output([program, file, str(budget)], text=True).split()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return set(map(int, ids)), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(os.environ.get("TANDEM_CORPUS", "")) / "placement")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments = parser.parse_args()
    table = arguments.folder / "SOURCES.md"
    cases = CASE.findall(table.read_text()) if table.is_file() else []
    if not cases:
        parser.error(f"{table} lists no cases: name the folder, or set TANDEM_CORPUS")

    gaps, times, misses = [], [], []
    for name, percent, budget, optimum in cases:
        file, case = arguments.folder / f"{name}.json", f"{name} at {percent}%"
        graph = json.loads(file.read_text())
        on_gpu, seconds = place(arguments.program, file, int(budget))
        found = latency(graph, on_gpu)
        gaps.append(max(found / float(optimum) - 1, 0))
        times.append(seconds)
        print(f"{case:28} {found:9.3f} against {optimum:>8}: {gaps[-1]:6.2%} over, in {seconds:.2f} s")
        misses += [f"{case}: {fault}" for fault in faults(graph, on_gpu, int(budget))]
        if found < float(optimum) - TOLERANCE:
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
