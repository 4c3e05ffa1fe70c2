"""Times a model of two branches on `cpu`, on `sim` and as --place auto splits it: python -m bench.branches.

Each device has one thread, so it needs two idle cores. Exits with 1 if the split gains too little. Times with `sim`
are simulated: they show that devices overlap, and say nothing about a GPU.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench.program import TANDEM, output_of
from bench.turns import TANDEM_IN_TURNS, input_words, take_turns

LEAST_GAIN = 1.6
ROUNDS = 5
SECONDS = 1.0
IMAGE_SHAPE = (1, 3, 56, 56)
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
    inputs = [{"name": "image", "dtype": "float32", "shape": IMAGE_SHAPE}]
    header = {"format": "tandem-graph", "version": 1, "opset": 21, "weights": "weights.safetensors"}
    model = folder / "branches.json"
    model.write_text(json.dumps(header | {"inputs": inputs, "nodes": nodes, "outputs": outputs}))
    return model


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = write_model(folder)
        inputs = input_words({"image": np.random.default_rng(0).random(IMAGE_SHAPE, np.float32)}, folder)
        for name, options in PLACEMENTS.items():
            output_of(TANDEM, "compile", model, "-o", folder / f"{name}.json", "--threads", 1, *options)
        commands = {name: (TANDEM_IN_TURNS, folder / f"{name}.json", 1, *inputs) for name in PLACEMENTS}
        rounds = take_turns(commands, ROUNDS, SECONDS)
    ms = {name: rounds.median(name, "median_ms") for name in PLACEMENTS}
    gain = min(rounds.ratio(alone, "auto", "median_ms") for alone in ("cpu", "sim"))
    print(f"cpu {ms['cpu']:.2f} ms measured; sim {ms['sim']:.2f} ms and auto {ms['auto']:.2f} ms simulated.")
    print(f"The split is {gain:.2f} times as fast as the faster device; the target is {LEAST_GAIN}.")
    return 0 if gain >= LEAST_GAIN else 1


if __name__ == "__main__":
    sys.exit(main())
