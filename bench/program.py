"""Calls the tandem program."""

import json
import os
import resource
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TANDEM = Path(os.environ.get("TANDEM_PROGRAM", ROOT / "build" / "bin" / "tandem"))


def output_of(*command: object) -> str:
    """Runs a program to its end. Its errors go to this process's stderr."""
    return subprocess.check_output([str(word) for word in command], text=True)


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def output_and_cpu_seconds(*command: object) -> tuple[str, float]:
    before = cpu_seconds_of_children()
    return output_of(*command), cpu_seconds_of_children() - before


def resident_bytes(figure: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(f"{figure}:") + 1])


def corpus_folder(name: str) -> Path:
    """Where other people's problems are kept, which are not in this repository."""
    return Path(os.environ.get("TANDEM_CORPUS", "corpus"), name)


def plan(model: Path, *options: object) -> Any:
    return json.loads(output_of(TANDEM, "plan", model, "--json", *options))
