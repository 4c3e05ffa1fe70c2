"""Calls the tandem program."""

import json
import os
import resource
import subprocess
from pathlib import Path
from typing import Any

from bench.models import ROOT

TANDEM = Path(os.environ.get("TANDEM_PROGRAM", ROOT / "build" / "bin" / "tandem"))


def output_of(*command: object) -> str:
    """Runs a program to its end. Its errors go to this process's stderr."""
    return subprocess.check_output([str(word) for word in command], text=True)


def output_and_cpu_seconds(*command: object) -> tuple[str, float]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = output_of(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def corpus_folder(name: str) -> Path:
    """Where other people's problems are kept, which are not in this repository."""
    return Path(os.environ.get("TANDEM_CORPUS", "corpus"), name)


def plan(model: Path, *options: object) -> Any:
    return json.loads(output_of(TANDEM, "plan", model, "--json", *options))
