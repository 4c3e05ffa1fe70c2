"""Times a model of two branches on `cpu`, on `sim` and as --place auto splits it: python -m bench.branches.

Each device has one thread, so it needs two idle cores. Exits with 1 if the split gains too little. Times with `sim`
are simulated: they show that devices overlap, and say nothing about a GPU. As in a sweep, the placements take turns,
and each keeps the median of its fastest turn.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench.program import TANDEM, output_of

LEAST_GAIN = 1.6
ROUNDS = 30
PLACEMENTS = {
    "cpu": ("--device", "cpu"),
    "sim": ("--device", "sim"),
    "auto": ("--place", "auto", "--devices", "cpu,sim"),
}


def write_model(folder: Path) -> Path:
    """Two stacks of convolutions that read one image, and whose features are joined."""
    shapes: dict[str, tuple[int, ...]] = {"head.w": (128, 10)}
    nodes: list[object] = []

    def add(name: str, op: str, *inputs: str, **attrs: object) -> str:
        nodes.append({"name": name, "op": op, "inputs": inputs, "attrs": attrs})
        return name

    def branch(side: str) -> str:
        last = "image"
        for layer in range(8):
            name = f"{side}{layer}"
            shapes[f"{name}.w"] = (64, 64 if layer else 3, 3, 3)
            last = add(f"{name}.relu", "Relu", add(name, "Conv", last, f"{name}.w", pads=[1] * 4))
        return add(side, "GlobalAveragePool", last)

    features = add("features", "Flatten", add("joined", "Concat", branch("left"), branch("right"), axis=1))
    outputs = [add("head", "MatMul", features, "head.w")]
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(shape, np.float32) / 16 for name, shape in shapes.items()}
    save_file(weights, folder / "weights.safetensors")
    inputs = [{"name": "image", "dtype": "float32", "shape": [1, 3, 56, 56]}]
    header = {"format": "tandem-graph", "version": 1, "opset": 21, "weights": "weights.safetensors"}
    model = folder / "branches.json"
    model.write_text(json.dumps(header | {"inputs": inputs, "nodes": nodes, "outputs": outputs}))
    return model


def main() -> int:
    times: dict[str, list[float]] = {name: [] for name in PLACEMENTS}
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder))
        for _ in range(ROUNDS):
            for name, options in PLACEMENTS.items():
                report = output_of(TANDEM, "bench", model, "--json", "--threads", 1, "--runs", 10, *options)
                times[name].append(json.loads(report)["median_ms"])
    ms = {name: min(values) for name, values in times.items()}
    gain = min(ms["cpu"], ms["sim"]) / ms["auto"]
    print(f"cpu {ms['cpu']:.2f} ms measured; sim {ms['sim']:.2f} ms and auto {ms['auto']:.2f} ms simulated.")
    print(f"The split is {gain:.2f} times as fast as the faster device; the target is {LEAST_GAIN}.")
    return 0 if gain >= LEAST_GAIN else 1


if __name__ == "__main__":
    sys.exit(main())
