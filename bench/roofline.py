"""The limits of this machine, and how near a network's steps come to them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from bench.program import TANDEM, output_of


@dataclass(frozen=True)
class Product:
    """Dense rows times constant weights."""

    rows: int
    depth: int
    columns: int

    @property
    def gflop(self) -> float:
        return 2e-9 * self.rows * self.depth * self.columns

    def inputs(self) -> dict[str, NDArray[Any]]:
        return {"x": np.ones((self.rows, self.depth), np.float32)}

    def write(self, folder: Path) -> Path:
        folder.mkdir()
        save_file({"w": np.ones((self.depth, self.columns), np.float32)}, folder / "weights.safetensors")
        graph = {
            "format": "tandem-graph",
            "version": 1,
            "opset": 21,
            "weights": "weights.safetensors",
            "inputs": [{"name": "x", "dtype": "float32", "shape": [self.rows, self.depth]}],
            "nodes": [{"name": "y", "op": "MatMul", "inputs": ["x", "w"]}],
            "outputs": ["y"],
        }
        (folder / "product.json").write_text(json.dumps(graph))
        return folder / "product.json"


# The first stays in the caches, and so gives the peak of arithmetic. The second gives that of memory.
CACHED = Product(384, 496, 512)
STREAMED = Product(1, 8192, 8192)


def steps_of(model: Path, threads: int, *options: object) -> list[Any]:
    command = (TANDEM, "bench", model, "--json", "--threads", threads, "--runs", 5, "--warmup", 1, *options)
    return list(json.loads(output_of(*command))["profile"])


def memory_gb_per_s(threads: int, folder: Path) -> float:
    return float(max(step["gb_per_s"] for step in steps_of(STREAMED.write(folder / "streamed"), threads)))


@dataclass(frozen=True)
class Roofline:
    steps: list[Any]
    run_ms: float  # Timed in turns with the peak. The steps are scaled to it, as the machine's speed may have changed.
    gflop_per_s: float
    gb_per_s: float

    @property
    def over_arithmetic(self) -> float:
        """The run's time, over that of the operations in the operators' definitions at the peak."""
        return float(self.run_ms * self.gflop_per_s / sum(step["gflop_per_s"] * step["ms"] for step in self.steps))

    @property
    def slow_share(self) -> float:
        """The share of the time in steps that reach less than half of both limits."""
        total_ms = sum(step["ms"] for step in self.steps)

        def is_slow(step: Any) -> bool:
            reached = max(step["gflop_per_s"] / self.gflop_per_s, step["gb_per_s"] / self.gb_per_s)
            return bool(reached * total_ms / self.run_ms < 0.5)

        return float(sum(step["ms"] for step in self.steps if is_slow(step)) / total_ms)
