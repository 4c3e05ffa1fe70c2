"""The steps of the hardware check."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from gpu_check.heats import Heat, Result, heats
from gpu_check.machine import Command, Machine, Run, find_sanitizer
from gpu_check.report import Outcome, table

ALL_SKIPPED = 4  # Catch2's exit status.
TARGET_SPEED = 1.3


def failures(runs: Mapping[str, Run]) -> list[str]:
    return [f"**{name}** {run.ending()}:\n\n{run.excerpt()}" for name, run in runs.items()]


def find_gpu(machine: Machine) -> Outcome:
    devices = machine.run([machine.program("tandem"), "devices"])
    linked = machine.run(["ldd", machine.bundle / "lib" / "libtandem_cuda.so"])
    details = [devices.excerpt(), "The back end's libraries:", linked.excerpt()]
    first = re.search(r"cuda:0 +(available|missing) +(.+)", devices.output)
    if first is None:
        return Outcome("failed", f"`tandem devices` {devices.ending()}.", details)
    if first[1] == "missing":
        return Outcome("failed", f"There is no GPU to check: {first[2]}.", details)
    if first[2].startswith("Stand-in") != machine.rehearsal:
        return Outcome("failed", f"Stand-ins belong in a rehearsal and only there, but found: {first[2]}.", details)
    return Outcome("passed", f"{first[2]}.", details)


def run_tests(machine: Machine) -> Outcome:
    """Each case has a process of its own, because a fault on the GPU spoils all that follows it."""
    program = machine.program("test_cuda")
    names: list[str] = []
    for tag in ("[conformance]", "[cuda]"):
        listing = machine.run([program, tag, "--list-tests", "--verbosity", "quiet", "--order", "decl"])
        if listing.status != 0 or not listing.output.strip():
            return Outcome("failed", f"No {tag} tests were found.", [listing.excerpt()])
        names += listing.output.splitlines()

    commands: list[Command] = [[program, re.sub(r"([][,\\])", r"\\\1", name), "--abortx", "10"] for name in names]
    runs = dict(zip(names, machine.run_all(commands), strict=True))
    words: dict[int | None, str] = {0: "passed", ALL_SKIPPED: "skipped", None: "ran out of time"}
    endings = {name: words.get(run.status, "failed") for name, run in runs.items()}
    # Only a test of several GPUs has a reason to skip.
    faulty = {name: run for name, run in runs.items() if run.status != 0 and not needs_more_gpus(run)}
    rows = [[name, endings[name], f"{run.seconds:.1f}"] for name, run in runs.items()]
    counts = ", ".join(f"{count} {ending}" for ending, count in Counter(endings.values()).items())
    return Outcome(
        "failed" if faulty else "passed",
        f"Of the conformance, split and other cases, {counts}.",
        [table(["Case", "Outcome", "Seconds"], rows), *failures(faulty)],
    )


def needs_more_gpus(run: Run) -> bool:
    return run.status == ALL_SKIPPED and re.search(r"needs \d+ GPUs", run.output) is not None


def sanitize(machine: Machine) -> Outcome:
    if machine.rehearsal:
        return Outcome("not run", "compute-sanitizer needs a GPU.")
    if (sanitizer := find_sanitizer()) is None:
        return Outcome("failed", "compute-sanitizer is not on the PATH, in CUDA_HOME or in /usr/local/cuda.")

    def under(tool: str, tests: str, *options: str) -> tuple[str, Command]:
        # Some tests make a call fail on purpose.
        flags = ["--tool", tool, "--error-exitcode", "86", "--report-api-errors", "no", "--print-limit", "10"]
        return f"{tool} on {tests}", [sanitizer, *flags, *options, machine.program("test_cuda"), tests]

    teams = ("--kernel-name", "kns=_in_teams")  # Tandem's only kernels whose threads work together.
    commands = dict(
        [
            under("memcheck", "[conformance]"),
            under("memcheck", "each split case*"),
            under("memcheck", "each precision*"),
            under("racecheck", "[conformance]", *teams),
            under("synccheck", "[conformance]", *teams),
        ]
    )
    runs = dict(zip(commands, machine.run_all(list(commands.values())), strict=True))
    faulty = {name: run for name, run in runs.items() if run.status != 0}
    rows = [[name, run.ending(), f"{run.seconds:.1f}"] for name, run in runs.items()]
    return Outcome(
        "failed" if faulty else "passed",
        f"{len(runs) - len(faulty)} of {len(runs)} runs of compute-sanitizer were clean.",
        [table(["Run", "Outcome", "Seconds"], rows), *failures(faulty)],
    )


def race_resnet(machine: Machine) -> Outcome:
    """PyTorch gets a process of its own, which can be ended at the deadline."""
    folder = machine.scratch / "resnet"
    folder.mkdir()
    job = [folder, machine.program("gpu_timer"), json.dumps(machine.variables), *["--rehearse"] * machine.rehearsal]
    modules = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    run = machine.run(
        [sys.executable, "-m", "gpu_check.race", *map(str, job)], {"PYTHONPATH": os.pathsep.join(modules)}
    )

    every = heats(machine.rehearsal)
    results = {heat: result for heat in every if (result := Result.load(folder / heat.name))}
    wrong = [heat for heat, result in results.items() if not result.error <= heat.tolerance]
    summary = f"{len(results) - len(wrong)} of {len(every)} cases of ResNet-50 gave PyTorch's answers"
    details = [ANSWERS, answer_table(results)]
    slow = [result for result in results.values() if result.times and result.times["device"].speed < TARGET_SPEED]
    if machine.rehearsal:
        summary += ", on a narrowed network and small images"
    else:
        summary += f", and {len(results) - len(slow)} reached {TARGET_SPEED} times its speed"
        details += [SPEEDS, speed_table(results)]
    if run.status != 0 or len(results) < len(every):
        return Outcome("failed", f"{summary}. The race {run.ending()}.", [*details, run.excerpt()])
    return Outcome("failed" if wrong or slow else "passed", f"{summary}.", [run.excerpt(), *details])


ANSWERS = "Errors are relative to PyTorch's float32 answer on the CPU. Each is the largest of all rounds."

SPEEDS = """\
PyTorch runs its eager operators as one CUDA graph, with `cudnn.benchmark`, in the faster of its two layouts. It
does not fold BatchNorm. Both engines take float32 images with the channels first, return float32, keep float32
sums, and wait for each run. The tensors lie either on the device, which the target is for, or in pageable host
memory. Rounds alternate between the engines, and a speed is the median of PyTorch's time over Tandem's in each."""


def answer_table(results: Mapping[Heat, Result]) -> str:
    rows = [
        [heat.name, f"{it.error:.1e}", f"{heat.tolerance:.0e}", f"{it.pytorch_error:.1e}", it.kernels]
        for heat, it in results.items()
    ]
    return table(["Case", "Tandem's error", "Allowed", "PyTorch's own", "Tandem's kernels"], rows)


def speed_table(results: Mapping[Heat, Result]) -> str:
    rows = [
        [heat.name, place, *(f"{figure:.3f}" for figure in times), it.pytorch_layout, f"{it.load_ms / 1e3:.1f}"]
        for heat, it in results.items()
        for place, times in it.times.items()
    ]
    return table(
        ["Case", "Tensors on", "Tandem ms", "PyTorch ms", "Speed", "PyTorch's layout", "Tandem's load s"], rows
    )
