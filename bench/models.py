"""The networks that `make test-models` checks and `make bench` times, exported to ONNX on first use."""

import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

ROOT = Path(__file__).resolve().parent.parent
FOLDER = Path(os.environ.get("TANDEM_MODELS", ROOT / ".deps" / "models"))
INPUT_NAME = "input"
OPSET = 17


def timm_pretrained(name: str) -> "torch.nn.Module":
    import timm

    return timm.create_model(name, pretrained=True)


def torchvision_seeded(name: str) -> "torch.nn.Module":
    """Random weights, with the biases and BatchNorm parameters that a fresh network leaves at 0 or 1 random too."""
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.get_model(name, weights=None)
    for layer in network.modules():
        if getattr(layer, "bias", None) is not None:
            torch.nn.init.normal_(layer.bias, std=0.1)
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            layer.momentum = None
    with torch.no_grad():  # Gathers real statistics, so that the signal neither dies nor explodes with depth.
        network.train()(torch.randn(8, 3, 224, 224))
    return network


SOURCES = {"timm": timm_pretrained, "torchvision": torchvision_seeded}


@dataclass(frozen=True)
class Model:
    name: str
    source: str  # A key of SOURCES.
    source_name: str
    input_shape: tuple[int, ...] = (1, 3, 224, 224)

    def sample_input(self) -> NDArray[np.float32]:
        return np.random.default_rng(0).standard_normal(self.input_shape, dtype=np.float32)

    def onnx_file(self) -> Path:
        path = FOLDER / f"{self.name}.onnx"
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.partial")
            try:
                self._export(partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return path

    def _export(self, path: Path) -> None:
        import torch

        print(f"Exporting {self.name} to {path.parent}", file=sys.stderr)
        network = SOURCES[self.source](self.source_name).eval()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            torch.onnx.export(
                network,
                (torch.from_numpy(self.sample_input()),),
                str(path),
                input_names=[INPUT_NAME],
                output_names=["output"],
                opset_version=OPSET,
                do_constant_folding=False,  # Leaves BatchNorm for each engine to fold.
                dynamo=False,
            )


MODELS = {
    model.name: model
    for model in [
        Model("resnet50", "timm", "resnet50.a1_in1k"),
        Model("resnet18", "timm", "resnet18.a1_in1k"),
        Model("mobilenet_v2", "torchvision", "mobilenet_v2"),
        Model("squeezenet1_1", "torchvision", "squeezenet1_1"),
    ]
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(MODELS[name].onnx_file())
