"""Calls the tandem program."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from bench.models import ROOT

TANDEM = Path(os.environ.get("TANDEM_PROGRAM", ROOT / "build" / "bin" / "tandem"))


def output_of(*command: object) -> str:
    """Runs a program to its end. Its errors go to this process's stderr."""
    return subprocess.check_output([str(word) for word in command], text=True)


def plan(model: Path, *options: object) -> Any:
    return json.loads(output_of(TANDEM, "plan", model, "--json", *options))
