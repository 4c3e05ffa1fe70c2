"""Runs the bundle's programs on this machine's NVIDIA libraries, within a deadline."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

Command = Sequence[str | Path]

MOST_PROCESSES = 12  # Each holds a CUDA context, and most of its time goes to planning on one core.


@dataclass(frozen=True)
class Run:
    status: int | None  # None if time ran out.
    output: str
    seconds: float

    def ending(self) -> str:
        return "ran out of time" if self.status is None else f"exited with {self.status}"

    def excerpt(self) -> str:
        return "\n".join(["```", *self.output.strip().splitlines()[-25:], "```"])


def toolkits() -> list[Path]:
    nvcc = shutil.which("nvcc")
    named = [os.environ.get("CUDA_HOME"), Path(nvcc).resolve().parents[1] if nvcc else None, "/usr/local/cuda"]
    return [Path(folder) for folder in named if folder]


def nvidia_folders() -> list[Path]:
    """Python's packages come first, so that Tandem and PyTorch have the same cuDNN."""
    packages = [folder for entry in sys.path for folder in sorted(Path(entry).absolute().glob("nvidia/*/lib"))]
    inherited = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    return [*packages, *inherited, *(toolkit / name for toolkit in toolkits() for name in ("lib64", "lib"))]


def find_sanitizer() -> str | None:
    folders = [toolkit / name for toolkit in toolkits() for name in ("bin", "compute-sanitizer")]
    return shutil.which("compute-sanitizer", path=os.pathsep.join([*os.get_exec_path(), *map(str, folders)]))


class Machine:
    def __init__(self, bundle: Path, scratch: Path, log: TextIO, standins_build: Path | None) -> None:
        self.bundle = bundle
        self.scratch = scratch
        self.rehearsal = standins_build is not None
        self.deadline = 0.0  # By time.monotonic.
        self._log = log
        self._logging = threading.Lock()

        standins = [standins_build.resolve() / name for name in ("standins", "mock_driver")] if standins_build else []
        folders = dict.fromkeys(folder for folder in [*standins, bundle / "lib", *nvidia_folders()] if folder.is_dir())
        # Only for the bundle's programs: its C++ runtime must not replace PyTorch's.
        self.variables = {
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, folders)),
            "TANDEM_TEST_DATA": str(bundle / "tests" / "data"),
            "TANDEM_EXAMPLES": str(bundle / "examples"),
            "TANDEM_STANDIN_GPUS": "2" if standins else "0",
        }

    def program(self, name: str) -> Path:
        return self.bundle / "bin" / name

    def run(self, command: Command, variables: Mapping[str, str] | None = None) -> Run:
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            status = self._wait_for(command, self.variables if variables is None else variables, output.fileno())
            output.seek(0)
            run = Run(status, output.read(), time.monotonic() - start)
        with self._logging:
            heading = f"$ {shlex.join(map(str, command))}\n# {run.ending()} after {run.seconds:.1f} s"
            print(heading, run.output[-100_000:], sep="\n", file=self._log, flush=True)
        return run

    def run_all(self, commands: Sequence[Command]) -> list[Run]:
        pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_PROCESSES))
        try:
            return list(pool.map(self.run, commands))
        except KeyboardInterrupt:
            self.deadline = 0
            raise
        finally:
            pool.shutdown()

    def _wait_for(self, command: Command, variables: Mapping[str, str], output: int) -> int | None:
        if time.monotonic() >= self.deadline:
            return None
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, **variables},
            start_new_session=True,
        )
        try:
            while process.poll() is None and time.monotonic() < self.deadline:
                time.sleep(0.05)
            return process.returncode
        finally:  # Its children too. One that hangs in the driver may never end, so nothing waits for them.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
