"""Whisper as Optimum exports it: the published files of whisper-tiny, and a toy's decoder in the same form."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnx import helper
from transformers import DynamicCache, EncoderDecoderCache, WhisperConfig, WhisperForConditionalGeneration

from bench.models import made_once
from bench.networks import Wrapped, export, sharpen

LAYERS, HEADS, DEPTH = 2, 4, 16
PARTS = [
    f"{layer}.{side}.{kind}" for layer in range(LAYERS) for side in ("decoder", "encoder") for kind in ("key", "value")
]


def published_file(part: str) -> Path:
    """`part` is encoder_model or decoder_model_merged. Optimum itself needs an older version of transformers."""
    return Path(hf_hub_download("Xenova/whisper-tiny", f"onnx/{part}.onnx"))


def toy() -> Any:
    sizes = {"vocab_size": 320, "d_model": HEADS * DEPTH, "decoder_layers": LAYERS, "decoder_ffn_dim": 96}
    sizes |= {"decoder_attention_heads": HEADS, "encoder_attention_heads": HEADS, "encoder_layers": 0}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    config = WhisperConfig(**sizes, **tokens, tie_word_embeddings=False, attn_implementation="eager")
    return sharpen(WhisperForConditionalGeneration(config))


def step(network: Any, ids: Any, encoded: Any, *past: Any) -> tuple[Any, ...]:
    """With a past it takes one token, which needs no mask."""
    sides = DynamicCache(), DynamicCache()
    for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        side, layer = sides[index % 2], index // 2
        side.update(keys[:, :, :0], values[:, :, :0], layer)
        side.layers[layer].keys, side.layers[layer].values = keys, values
    cache, decoder = EncoderDecoderCache(*sides), network.model.decoder
    start, steps = past[0].shape[2] if past else 0, torch.arange(ids.shape[1])
    mask = None if past else torch.where(steps <= steps[:, None], 0.0, torch.finfo().min)[None, None]
    x = decoder.embed_tokens(ids) + decoder.embed_positions.weight[start : start + ids.shape[1]]
    for block in decoder.layers:
        x = block(x, mask, encoded, cache=cache)
    layers = (side.layers[layer] for layer in range(LAYERS) for side in sides)
    return network.proj_out(decoder.layer_norm(x)), *(part for it in layers for part in (it.keys, it.values))


def export_branch(path: Path, cached: bool) -> Any:
    inputs = {"input_ids": np.ones((2, 1 if cached else 3), np.int64)}
    inputs["encoder_hidden_states"] = np.zeros((2, 5, HEADS * DEPTH), np.float32)
    symbols = {"input_ids": {0: "batch", 1: "new"}, "encoder_hidden_states": {0: "batch", 1: "frames"}}
    for part in PARTS * cached:
        inputs[f"past_key_values.{part}"] = np.zeros((2, HEADS, 5, DEPTH), np.float32)
        symbols[f"past_key_values.{part}"] = {0: "batch", 2: "past" if "decoder" in part else "past_frames"}
    outputs = ["logits", *(f"present.{part}" for part in PARTS)]
    options = {"output_names": outputs, "dynamo": False, "opset_version": 14}
    export(Wrapped(toy(), step).eval(), inputs, symbols, path, **options)
    return onnx.load(path)


def write_merged(folder: Path) -> None:
    first, later = (export_branch(folder / "model.onnx", cached) for cached in (False, True))
    for node in later.graph.node:
        if node.output[0].startswith("present") and "encoder" in node.output[0]:
            empty = onnx.numpy_helper.from_array(np.zeros((0, HEADS, 1, DEPTH), np.float32))
            node.CopyFrom(helper.make_node("Constant", [], list(node.output), node.name, value=empty))
    inputs = {value.name: value for model in (first, later) for value in model.graph.input}
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    shapes = {"logits": ["batch", "new", 320]}
    shapes |= {f"present.{it}": ["batch", HEADS, "total" if "decoder" in it else "frames", DEPTH] for it in PARTS}
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    branches = {
        name: helper.make_graph(model.graph.node, name, [], outputs)
        for name, model in (("else_branch", first), ("then_branch", later))
    }
    choice = helper.make_node("If", [flag.name], list(shapes), "optimum::if", **branches)
    graph = helper.make_graph([choice], "merged", [*inputs.values(), flag], outputs, first.graph.initializer)
    onnx.save(helper.make_model(graph, opset_imports=first.opset_import, ir_version=8), folder / "model.onnx")


def toy_file() -> Path:
    return made_once("whisper_toy", write_merged) / "model.onnx"
