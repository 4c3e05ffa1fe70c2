"""Times Tandem's programs on graphs of 10,000 and of 100,000 nodes: python -m bench.scaling [CASE...].

Exits with 1 if a large graph takes over 15 times as long as its small one, or over 10 s. Times are the CPU seconds of
the whole process, the least of each size's rounds. The stack is small, so that recursion on a graph's depth crashes.
"""

import argparse
import fnmatch
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import large_graphs as graphs
from bench.program import ROOT, TANDEM, cpu_seconds_of_children

MOST_RATIO = 15
MOST_SECONDS = 10
PATIENCE_SECONDS = 30
STACK_BYTES = 1 << 20
PLAN = "plan --json"
BY_NAME = (TANDEM.resolve().with_name("bench_by_name"),)
IN_PYTHON = (Path(sys.executable), ROOT / "bench" / "by_name.py")


@dataclass(frozen=True)
class Case:
    write: Callable[[int, Path], None]
    command: str | Callable[[int], str] = PLAN  # What is given besides the model, maybe by the number of nodes.
    refusal: str = ""  # A part of the error, if there should be one.
    program: tuple[Path, ...] = (TANDEM.resolve(),)
    is_long: bool = (
        False  # It has a word for each node. So it gets the usual stack, and 2 MB allow a fifth of the nodes.
    )


def of(family: Callable[..., graphs.Graph], *arguments: object) -> Callable[[int, Path], None]:
    return lambda count, path: family(count, *arguments).save(path)


def in_turns(count: int) -> graphs.Graph:
    return graphs.chain(count, fields=lambda number: {"device_type": ("cpu", "sim")[number % 2]})


def with_ids(count: int, nodes_per_id: int) -> graphs.Graph:
    return graphs.chain(count, "Neg", lambda number: {"storage_id": number // nodes_per_id})


def rules(count: int) -> str:
    return PLAN + "".join(f" --place n{node}=cpu" for node in range(0, count, 25))


def input_files(count: int) -> str:
    return "run" + "".join(f" --input=x{index}=x.npy" for index in range(count))


CASES = {
    "chain": Case(of(graphs.chain)),
    "chain-text": Case(of(graphs.chain), "plan"),
    "chain-fusable": Case(of(graphs.chain, "Neg")),
    "chain-shuffled": Case(of(lambda count: graphs.shuffled(graphs.chain(count)))),
    "scalings": Case(of(graphs.scalings)),
    "views": Case(of(graphs.views)),
    "folded-views": Case(of(graphs.views, True)),
    "folded-arithmetic": Case(of(graphs.folded_arithmetic)),
    "symbolic": Case(of(graphs.symbolic), PLAN + " --shape x=2x16"),
    "stages": Case(of(graphs.stages)),
    "matmuls": Case(of(graphs.layers)),
    "convs": Case(of(graphs.layers, "Conv")),
    "long-skips": Case(of(graphs.long_skips)),
    "random-skips": Case(of(graphs.varied_sizes, 1000)),
    "fan-concat": Case(of(graphs.fan)),
    "fan-sum": Case(of(graphs.fan, "Sum")),
    "tree": Case(of(graphs.tree)),
    "split": Case(of(graphs.split)),
    "all-live": Case(of(graphs.varied_sizes)),
    "inputs": Case(of(graphs.many_inputs)),
    "outputs": Case(of(graphs.many_outputs)),
    "weights": Case(of(graphs.biases)),
    "one-id": Case(of(lambda count: with_ids(count, count))),
    "many-ids": Case(of(lambda count: graphs.shuffled(with_ids(count, 4)))),
    "devices-in-turn": Case(of(in_turns)),
    "copies": Case(of(graphs.copies)),
    "rules": Case(of(graphs.chain), rules),
    "auto": Case(of(graphs.layers), PLAN + " --place auto --devices cpu,sim"),
    "budget": Case(of(graphs.late_peak), lambda count: f"{PLAN} --device sim --budget sim={160 * count}"),
    "onnx": Case(graphs.save_onnx_chain),
    "tvm": Case(graphs.save_tvm_chain),
    "run-chain": Case(of(graphs.chain), "run --input x.npy"),
    "run-weights": Case(of(graphs.biases), "run --input x.npy"),
    "run-fan": Case(of(graphs.fan), "run --input x.npy"),
    "run-inputs": Case(of(graphs.wide_sum), input_files, is_long=True),
    "run-pairs": Case(of(graphs.many_pairs), input_files, is_long=True),
    "cpp-pairs": Case(of(graphs.many_pairs), "cpp", program=BY_NAME),
    "c-pairs": Case(of(graphs.many_pairs), "c", program=BY_NAME),
    "python-pairs": Case(of(graphs.many_pairs), "run", program=IN_PYTHON),
    "check-inputs": Case(of(graphs.many_inputs), "check"),
    "check-stages": Case(of(graphs.stages), "check"),
    "compile": Case(of(in_turns), "compile -o compiled.json"),
    "pictures-fan": Case(of(graphs.fan), "plan --dot plan.dot --html plan.html"),
    "pictures-outputs": Case(of(graphs.many_outputs), "plan --dot plan.dot --html plan.html"),
    "cycle": Case(of(graphs.cycle), refusal="form a cycle"),
    "misspelt": Case(of(graphs.misspelt_output), refusal="did you mean"),
    "unknown-operators": Case(of(graphs.unknown_operators), refusal="unsupported operators"),
}


def limit_child(case: Case) -> None:
    if not case.is_long:
        resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (PATIENCE_SECONDS, PATIENCE_SECONDS))


def seconds_for(case: Case, count: int, folder: Path) -> float:
    """Raises RuntimeError unless the program ends as it should."""
    verb, *options = (case.command if isinstance(case.command, str) else case.command(count)).split()
    before = cpu_seconds_of_children()
    result = subprocess.run(
        [*case.program, verb, f"{count}.model", *options],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(TANDEM.resolve().parents[1] / "python")},
        preexec_fn=lambda: limit_child(case),
    )
    if result.returncode != (1 if case.refusal else 0) or case.refusal not in result.stderr:
        raise RuntimeError(f"status {result.returncode} with {count} nodes. {result.stderr[:300]}")
    return cpu_seconds_of_children() - before


def measure(name: str, count: int, rounds: int, folder: Path) -> list[str]:
    """Prints a row of the table, and returns the missed targets."""
    case = CASES[name]
    count //= 5 if case.is_long else 1
    sizes = count // 10, count
    for size in sizes:
        case.write(size, folder / f"{size}.model")
    try:
        times = [[seconds_for(case, size, folder) for size in sizes] for _ in range(rounds)]
    except RuntimeError as failure:
        return [f"{name}: {failure}"]
    small, large = (min(column) for column in zip(*times, strict=True))
    label = f"{name}, with a fifth" if case.is_long else name
    print(f"| {label} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)
    limits = (("times as long", large / small, MOST_RATIO), ("seconds", large, MOST_SECONDS))
    return [f"{name}: {value:.1f} {unit}, over {most}" for unit, value, most in limits if value > most]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["*"], help="globs among: " + ", ".join(CASES))
    parser.add_argument("--nodes", type=int, default=100_000, help="in the large graph")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    names = [name for name in CASES if any(fnmatch.fnmatch(name, glob) for glob in args.cases)]
    if not names:
        parser.error("no case has such a name")
    print(f"| Case | {args.nodes // 10:,} nodes, s | {args.nodes:,} nodes, s | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        graphs.save_npy_row(Path(scratch, "x.npy"))
        missed = [miss for name in names for miss in measure(name, args.nodes, args.rounds, Path(scratch))]
    for miss in missed:
        print(f"Missed: {miss}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
