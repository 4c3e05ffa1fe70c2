"""ResNet-50 with seeded weights, as a Tandem graph that PyTorch can run too."""

import json
import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

Floats = NDArray[np.float32]


class ResNet50:
    def __init__(self, width: int = 64, side: int = 224) -> None:
        self.weights: dict[str, Floats] = {}
        self._nodes: list[dict[str, Any]] = []
        self._side = side
        self._random = np.random.default_rng(0)

        x = self._node("Relu", self._convolve("input", 3, width, 7, 2))
        x = self._node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        channels = width
        for stage, blocks in enumerate([3, 4, 6, 3]):
            for block in range(blocks):
                x = self._bottleneck(x, channels, width << stage, 2 if stage > 0 and block == 0 else 1)
                channels = 4 * width << stage
        x = self._node("Flatten", self._node("GlobalAveragePool", x))
        self._node("Gemm", x, self._filter(1000, channels), self._uniform(-0.2, 0.2, 1000), transB=1)

    def images(self, batch: int) -> Floats:
        """Each has its own colour and contrast, or all would get much the same answer."""
        noise = self._random.standard_normal((batch, 3, self._side, self._side))
        colour, contrast = self._random.uniform([-1, 0.5], [1, 1.5], (batch, 3, 1, 1, 2)).transpose(4, 0, 1, 2, 3)
        return np.asarray(colour + contrast * noise, np.float32)

    def save(self, path: Path) -> None:
        save_safetensors(self.weights, path.with_suffix(".safetensors"))
        graph = {
            "format": "tandem-graph",
            "version": 1,
            "opset": 21,
            "weights": path.with_suffix(".safetensors").name,
            "inputs": [{"name": "input", "dtype": "float32", "shape": ["batch", 3, self._side, self._side]}],
            "nodes": self._nodes,
            "outputs": [self._nodes[-1]["name"]],
        }
        path.write_text(json.dumps(graph))

    def forward(self, weights: Mapping[str, torch.Tensor], images: torch.Tensor) -> torch.Tensor:
        """Lets go of each value after its last reader, as a torch.nn.Module would."""
        last_reader = {name: node for node in self._nodes for name in node["inputs"]}
        values = {**weights, "input": images}
        for node in self._nodes:
            inputs = [values.pop(name) if last_reader[name] is node else values[name] for name in node["inputs"]]
            values[node["name"]] = apply(node["op"], node["attrs"], *inputs)
        return values[self._nodes[-1]["name"]]

    def _bottleneck(self, x: str, channels: int, width: int, stride: int) -> str:
        y = self._node("Relu", self._convolve(x, channels, width, 1))
        y = self._node("Relu", self._convolve(y, width, width, 3, stride))
        y = self._convolve(y, width, 4 * width, 1, gain=0.25)  # Small, as after training, so that values stay moderate.
        if channels != 4 * width:
            x = self._convolve(x, channels, 4 * width, 1, stride, gain=0.7)
        return self._node("Relu", self._node("Add", y, x))

    def _convolve(self, x: str, channels: int, filters: int, size: int, stride: int = 1, gain: float = 1) -> str:
        x = self._node(
            "Conv", x, self._filter(filters, channels, size, size), strides=[stride] * 2, pads=[size // 2] * 4
        )
        ranges = [(0.5 * gain, 1.5 * gain), (-0.2, 0.2), (-0.2, 0.2), (0.8, 1.5)]  # Scale, bias, mean and variance.
        return self._node("BatchNormalization", x, *(self._uniform(low, high, filters) for low, high in ranges))

    def _filter(self, *shape: int) -> str:
        most = math.sqrt(6 / math.prod(shape[1:]))
        return self._uniform(-most, most, *shape)

    def _uniform(self, low: float, high: float, *shape: int) -> str:
        name = f"weight{len(self.weights)}"
        self.weights[name] = self._random.uniform(low, high, shape).astype(np.float32)
        return name

    def _node(self, op: str, *inputs: str, **attrs: object) -> str:
        name = f"{op}{len(self._nodes)}"
        self._nodes.append({"name": name, "op": op, "inputs": inputs, "attrs": attrs})
        return name


def apply(op: str, attrs: Mapping[str, Any], x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
    """The calls of torchvision's ResNet, in place where those are."""
    match op:
        case "Conv":
            return functional.conv2d(x, others[0], stride=attrs["strides"], padding=attrs["pads"][:2])
        case "BatchNormalization":
            scale, bias, mean, variance = others
            return functional.batch_norm(x, mean, variance, scale, bias)
        case "Relu":
            return x.relu_()
        case "Add":
            return x.add_(others[0])
        case "MaxPool":
            return functional.max_pool2d(x, attrs["kernel_shape"], attrs["strides"], attrs["pads"][:2])
        case "GlobalAveragePool":
            return functional.adaptive_avg_pool2d(x, 1)
        case "Flatten":
            return x.flatten(1)
        case "Gemm":
            return functional.linear(x, *others)
    raise ValueError(op)


def save_safetensors(arrays: Mapping[str, Floats], path: Path) -> None:
    """The safetensors package may be missing."""
    entries, end = {}, 0
    for name, array in arrays.items():
        entries[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(b"".join([struct.pack("<Q", len(header)), header, *map(np.ndarray.tobytes, arrays.values())]))
