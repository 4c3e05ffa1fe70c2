"""Checks bench_pack's offsets for the allocation corpus, and prints the figures: python -m bench.packing FOLDER."""

import argparse
import bisect
import csv
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.program import TANDEM, corpus_folder, output_and_cpu_seconds

MIB = 1 << 20
# Where no packer is known to meet the bound, the smallest arena that other packers gave.
BEST_SEEN = {
    "minimalloc_D": 1045504,
    "iopddl_S": 1542556691,
    "somas_bert_base": 15734936741,
    "somas_bert_nezha": 16986728937,
    "somas_pangu_2.6B": 5572042819,
}


@dataclass(frozen=True)
class Buffer:
    id: str
    lower: int
    upper: int
    size: int


def read_buffers(path: Path) -> list[Buffer]:
    with path.open() as file:
        return [
            Buffer(row["id"], int(row["lower"]), int(row["upper"]), int(row["size"])) for row in csv.DictReader(file)
        ]


def replay(buffers: list[Buffer], offsets: dict[str, int]) -> tuple[int, int]:
    """Returns the arena and the peak of live bytes. Raises ValueError if two live buffers share a byte."""
    events = [(time, starts, it) for it in buffers if it.size for time, starts in ((it.lower, True), (it.upper, False))]
    live: list[tuple[int, int]] = []
    arena = peak = load = 0
    for time, starts, buffer in sorted(events, key=lambda event: event[:2]):
        begin, end = offsets[buffer.id], offsets[buffer.id] + buffer.size
        place = bisect.bisect_left(live, (begin, end))
        if not starts:
            del live[place]
            load -= buffer.size
            continue
        if begin < (live[place - 1][1] if place else 0) or (place < len(live) and live[place][0] < end):
            raise ValueError(f"buffer {buffer.id} at offset {begin} is not in free bytes at time {time}")
        live.insert(place, (begin, end))
        load += buffer.size
        arena, peak = max(arena, end), max(peak, load)
    return arena, peak


def measure(path: Path) -> list[str]:
    """Prints a row of the table, and returns the missed targets."""
    buffers = read_buffers(path)
    lines, seconds = output_and_cpu_seconds(TANDEM.with_name("bench_pack"), path)
    offsets = {name: int(offset) for name, offset in csv.reader(lines.splitlines())}
    arena, bound = replay(buffers, offsets)
    best = BEST_SEEN.get(path.stem, bound)
    if path.stem.startswith("minimalloc"):
        most_bytes, most_seconds = bound if best == bound else MIB, 5
    else:
        most_bytes, most_seconds = best * 101 // 100, 10
    print(f"| {path.stem} | {len(buffers)} | {arena} | {arena / bound:.4f} | {arena / best:.4f} | {seconds:.2f} |")
    limits = (("bytes", arena, most_bytes), ("seconds", seconds, most_seconds))
    return [f"{path.stem}: {value} {unit}, over {most}" for unit, value, most in limits if value > most]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=corpus_folder("allocation"))
    paths = sorted(parser.parse_args().folder.glob("*.csv"))
    if not paths:
        parser.error("there are no CSV files; give their folder, or set TANDEM_CORPUS")
    print("| File | Buffers | Arena | Arena / bound | Arena / best seen | CPU seconds |\n|---|--:|--:|--:|--:|--:|")
    missed = [miss for path in paths for miss in measure(path)]
    for miss in missed:
        print(f"Missed: {miss}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
