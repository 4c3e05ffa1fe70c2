"""Trains the classifier that `make run` runs, and writes its graph, weights and held-out samples beside this file.

    tools/setup reference && .deps/reference/bin/python examples/digits/train.py

The data, as bundled with scikit-learn: E. Alpaydin and C. Kaynak (1998), "Optical Recognition of Handwritten Digits",
UCI Machine Learning Repository, doi:10.24432/C50P49, licensed under CC BY 4.0.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

FOLDER = Path(__file__).resolve().parent
CHANNELS = 24
SAMPLES = 16
EPOCHS = 30

Node = dict[str, Any]


def make_layers() -> nn.ModuleDict:
    layers = nn.ModuleDict({"logits": nn.Linear(CHANNELS * 4 * 4, 10)})
    for name, inputs in [("stem", 1), ("first", CHANNELS), ("second", CHANNELS)]:
        layers[f"{name}_conv"] = nn.Conv2d(inputs, CHANNELS, 3, padding=1, bias=False)
        layers[f"{name}_norm"] = nn.BatchNorm2d(CHANNELS)
    return layers


def forward(layers: nn.ModuleDict, images: torch.Tensor) -> torch.Tensor:
    def convolve(name: str, x: torch.Tensor) -> torch.Tensor:
        return layers[f"{name}_norm"](layers[f"{name}_conv"](x))

    stem = convolve("stem", images).relu()
    block = (convolve("second", convolve("first", stem).relu()) + stem).relu()
    return layers["logits"](nn.functional.max_pool2d(block, 2).flatten(1))


def make_nodes() -> list[Node]:
    """The network of `forward`, with its residual block pinned to the GPU."""

    def node(name: str, op: str, *inputs: str, **attrs: object) -> Node:
        return {"name": name, "op": op, "inputs": inputs} | ({"attrs": attrs} if attrs else {})

    def convolve(name: str, x: str) -> list[Node]:
        conv, norm = f"{name}_conv", f"{name}_norm"
        parameters = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return [
            node(conv, "Conv", x, f"{conv}.weight", pads=[1, 1, 1, 1]),
            node(norm, "BatchNormalization", conv, *parameters),
        ]

    stem = [*convolve("stem", "images"), node("stem_relu", "Relu", "stem_norm")]
    block = [
        *convolve("first", "stem_relu"),
        node("first_relu", "Relu", "first_norm"),
        *convolve("second", "first_relu"),
        node("residual", "Add", "second_norm", "stem_relu"),
        node("residual_relu", "Relu", "residual"),
    ]
    head = [
        node("pool", "MaxPool", "residual_relu", kernel_shape=[2, 2], strides=[2, 2]),
        node("features", "Flatten", "pool"),
        node("logits", "Gemm", "features", "logits.weight", "logits.bias", transB=1),
        node("probabilities", "Softmax", "logits"),
    ]
    return stem + [member | {"device_type": "cuda"} for member in block] + head


def write_graph(path: Path) -> None:
    fields = {
        "format": "tandem-graph",
        "version": 1,
        "opset": 21,
        "comment": "Written by train.py. Trained on the UCI handwritten digits (Alpaydin and Kaynak, CC BY 4.0).",
        "weights": "model.safetensors",
        "fallback_device": "cpu",
        "inputs": [{"name": "images", "dtype": "float32", "shape": [SAMPLES, 1, 8, 8]}],
        "outputs": ["probabilities"],
    }
    head = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in fields.items())
    nodes = ",\n".join(f"    {json.dumps(node)}" for node in make_nodes())
    path.write_text(f'{{\n{head}  "nodes": [\n{nodes}\n  ]\n}}\n')


def train(layers: nn.ModuleDict, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(layers.parameters(), lr=1e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(forward(layers, images[batch]), labels[batch]).backward()
            optimizer.step()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target, dtype=torch.int64)
    seen, held_out = train_test_split(np.arange(len(labels)), test_size=0.2, random_state=0)

    layers = make_layers()
    train(layers, images[seen], labels[seen])
    with torch.no_grad():
        probabilities = forward(layers.eval(), images[held_out]).softmax(1)
    print(f"{(probabilities.argmax(1) == labels[held_out]).sum()} of {len(held_out)} held-out digits are right")

    write_graph(FOLDER / "model.json")
    weights = {name: value for name, value in layers.state_dict().items() if value.is_floating_point()}
    save_file(weights, FOLDER / "model.safetensors")
    np.save(FOLDER / "images.npy", images[held_out[:SAMPLES]].numpy())
    np.save(FOLDER / "labels.npy", labels[held_out[:SAMPLES]].numpy())
    np.save(FOLDER / "probabilities.npy", probabilities[:SAMPLES].numpy())  # PyTorch's answers, for the tests.


if __name__ == "__main__":
    main()
