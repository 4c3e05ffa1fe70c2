"""PyTorch's side of bench/models.py: the networks, and their export. Each takes its inputs in order."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import nn


class Wrapped(nn.Module):  # type: ignore[misc]
    """A network that is called through a function."""

    def __init__(self, network: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.network = network
        self.call = call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.network, *inputs)


def randomise(network: nn.Module, run: Callable[[torch.Tensor], Any], size: int) -> nn.Module:
    """Makes random the biases and BatchNorm parameters that a fresh network leaves at 0 or 1."""
    for layer in network.modules():
        if getattr(layer, "bias", None) is not None:
            nn.init.normal_(layer.bias, std=0.1)
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            layer.momentum = None
    with torch.no_grad():  # Gathers real statistics, so that the signal neither dies nor explodes with depth.
        run(torch.randn(8, 3, size, size))
    return network


def sharpen(network: nn.Module) -> nn.Module:
    """Gives a small transformer seeded weights, so large that every token and position tells."""
    torch.manual_seed(0)
    for name, weight in network.named_parameters():
        nn.init.normal_(weight, mean=float(name.endswith("norm.weight")), std=1.0 if "embed" in name else 0.15)
    return network.eval().requires_grad_(False)


def timm_pretrained(name: str) -> nn.Module:
    return timm.create_model(name, pretrained=True)


def torchvision_seeded(name: str) -> nn.Module:
    network = torchvision.models.get_model(name, weights=None)
    return randomise(network, network, 224)


def text_encoder(name: str) -> nn.Module:
    from transformers import AutoModel

    return Wrapped(AutoModel.from_pretrained(name), lambda bert, *inputs: bert(*inputs).to_tuple())


def language_model(name: str) -> nn.Module:
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    return Wrapped(network, lambda gpt, tokens, mask: gpt(tokens, attention_mask=mask).logits)


def image_transformer(name: str) -> nn.Module:
    from transformers import AutoModelForImageClassification

    return Wrapped(AutoModelForImageClassification.from_pretrained(name), lambda vit, images: vit(images).logits)


def speech_encoder(name: str) -> nn.Module:
    from transformers import WhisperModel

    return Wrapped(WhisperModel.from_pretrained(name).encoder, lambda encoder, mel: encoder(mel).last_hidden_state)


def detector(name: str) -> nn.Module:
    """Gives boxes, scores and labels, with all of torchvision's processing before and after the network."""
    ssd = torchvision.models.get_model(name, weights_backbone=None, num_classes=4, detections_per_img=20)
    randomise(ssd, lambda images: ssd.head(list(ssd.backbone(images).values())), 320)
    return Wrapped(ssd, lambda network, images: tuple(network([images[0]])[0].values()))


def unet_level(channels: int, depth: int) -> nn.Module:
    """Halves the picture, and joins what comes back to its input. Levels take turns in how they enlarge it."""
    wide = 2 * channels
    inner = [unet_level(wide, depth - 1), unet_block(2 * wide, wide)] if depth > 1 else []
    enlarge = [nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(wide, channels, 1)]
    if depth % 2 == 0:
        enlarge = [nn.ConvTranspose2d(wide, channels, 2, stride=2)]
    path = nn.Sequential(nn.MaxPool2d(2), unet_block(channels, wide), *inner, *enlarge)
    return Wrapped(path, lambda network, skip: torch.cat([skip, network(skip)], dim=1))


def unet_block(inputs: int, outputs: int) -> nn.Module:
    first = [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*first, nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.ReLU())


def unet(_name: str) -> nn.Module:
    network = nn.Sequential(unet_block(3, 16), unet_level(16, 4), unet_block(32, 16), nn.Conv2d(16, 2, 1))
    return randomise(network, network, 64)


def wavenet(_name: str) -> nn.Module:
    """Gated convolutions of a waveform, whose dilations double, with residual and skip connections."""
    channels, dilations = 64, [2**level for level in range(8)] * 2
    layers = nn.ModuleDict(
        {
            "first": nn.Conv1d(1, channels, 7, padding=3),
            "gates": nn.ModuleList(nn.Conv1d(channels, 2 * channels, 3, padding=d, dilation=d) for d in dilations),
            "mixes": nn.ModuleList(nn.Conv1d(channels, 2 * channels, 1) for _ in dilations),
            "last": nn.Sequential(nn.ReLU(), nn.Conv1d(channels, channels, 1), nn.ReLU(), nn.Conv1d(channels, 1, 1)),
        }
    )

    def call(network: nn.ModuleDict, wave: torch.Tensor) -> Any:
        signal, skips = network["first"](wave), []
        for gate, mix in zip(network["gates"], network["mixes"], strict=True):
            content, opening = gate(signal).chunk(2, dim=1)
            residual, skip = mix(content.tanh() * opening.sigmoid()).chunk(2, dim=1)
            signal = signal + residual
            skips.append(skip)
        return network["last"](sum(skips[1:], skips[0]))

    return Wrapped(layers, call)


def build(source: str, name: str) -> nn.Module:
    """Calls the function of this file that is named `source`, with a fixed seed."""
    torch.manual_seed(0)
    return globals()[source](name).eval()


def export(
    network: nn.Module, inputs: dict[str, Any], symbols: dict[str, dict[int, str]], path: Path, **options: Any
) -> None:
    """`symbols` names the free axes of each input."""
    if not options["dynamo"]:
        # Without folding, BatchNorm is left for each engine to fold.
        options = {"dynamic_axes": symbols, "do_constant_folding": False} | options
    elif any(symbols.values()):
        options |= {"dynamic_shapes": (tuple(symbols.values()),)}  # As Wrapped takes them.
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(network, tensors, path, input_names=list(inputs), verbose=False, **options)


def export_decoder(name: str, path: Path) -> None:
    """One step of a language model, with its cache as inputs and outputs, and its attention spelled out."""
    from transformers import AutoModelForCausalLM, DynamicCache

    network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    config = network.config

    def step(model: nn.Module, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys[:, :, :0], values[:, :, :0], layer)
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        is_earlier = torch.arange(mask.shape[1])[None, None, None, :] <= positions[:, None, :, None]
        bias = torch.where(is_earlier & (mask[:, None, None, :] > 0), 0.0, -1e9)
        result = model(ids, attention_mask=bias, position_ids=positions, past_key_values=cache, use_cache=True)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    parts = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    cached = torch.zeros(2, config.num_key_value_heads, 5, config.hidden_size // config.num_attention_heads).numpy()
    inputs = {"input_ids": torch.ones(2, 3).long().numpy(), "attention_mask": torch.ones(2, 8).long().numpy()}
    inputs["position_ids"] = torch.arange(5, 8).repeat(2, 1).numpy()
    symbols = {input_: {0: "batch", 1: "total" if input_ == "attention_mask" else "new"} for input_ in inputs}
    for part in parts:
        inputs[f"past_key_values.{part}"], symbols[f"past_key_values.{part}"] = cached.copy(), {0: "batch", 2: "past"}
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    # Folding makes the weights initializers of their products, where quantisers look for them.
    options = {"output_names": outputs, "dynamo": False, "opset_version": 17, "do_constant_folding": True}
    export(Wrapped(network, step).eval(), inputs, symbols, path, **options)
