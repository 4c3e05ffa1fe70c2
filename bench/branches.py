"""Times a model of two branches on `cpu`, on `sim` and as --place auto splits it: python -m bench.branches.

Each device has one thread, so it needs two idle cores. Exits with 1 if the split gains too little. Times with `sim`
are simulated: they show that devices overlap, and say nothing about a GPU. As in a sweep, the placements take turns,
and each keeps the median of its fastest turn.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import torch

from bench.program import TANDEM, output_of

LEAST_GAIN = 1.6
ROUNDS = 30
PLACEMENTS = {
    "cpu": ("--device", "cpu"),
    "sim": ("--device", "sim"),
    "auto": ("--place", "auto", "--devices", "cpu,sim"),
}


class TwoBranches(torch.nn.Module):
    """Two stacks of convolutions that read one image, and whose features are joined."""

    def __init__(self) -> None:
        super().__init__()
        self.left, self.right = self.branch(), self.branch()
        self.head = torch.nn.Linear(128, 10)

    @staticmethod
    def branch() -> torch.nn.Module:
        layers = [(torch.nn.Conv2d(inputs, 64, 3, padding=1), torch.nn.ReLU()) for inputs in (3, *[64] * 7)]
        return torch.nn.Sequential(*(part for layer in layers for part in layer), torch.nn.AdaptiveAvgPool2d(1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(torch.cat([self.left(image), self.right(image)], 1).flatten(1))
        return scores


def main() -> int:
    times: dict[str, list[float]] = {name: [] for name in PLACEMENTS}
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "branches.onnx"
        torch.manual_seed(0)
        warnings.filterwarnings("ignore", category=DeprecationWarning)  # PyTorch's, of its older exporter.
        torch.onnx.export(TwoBranches().eval(), (torch.rand(1, 3, 56, 56),), model, dynamo=False)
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
