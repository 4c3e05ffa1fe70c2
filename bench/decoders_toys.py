"""Checkpoints of tiny language models with seeded weights."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from bench.networks import sharpen

SIZES = {"vocab_size": 320, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": 2}
MXFP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def save(network: Any, folder: Path, more_weights: dict[str, torch.Tensor]) -> None:
    """The builder insists on a tokeniser."""
    network.save_pretrained(folder, state_dict=network.state_dict() | more_weights, save_original_format=False)
    words = tokenizers.models.WordLevel({str(token): token for token in range(SIZES["vocab_size"])}, "0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)


def write_llama(folder: Path) -> None:
    config = transformers.LlamaConfig(**SIZES, max_position_embeddings=256)
    save(sharpen(transformers.LlamaForCausalLM(config)), folder, {})


def fill_exactly(name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    """Gives experts weights that 4-bit integers hold exactly. Returns them as MXFP4, which the builder reads."""
    experts, inputs, outputs = weight.shape
    choices = torch.nonzero(MXFP4.abs() < 4)[:, 0]
    codes = choices[torch.randint(len(choices), (experts, outputs, inputs // 32, 32))]
    codes[..., 0] = MXFP4.tolist().index(-4)  # So each block's step is a half.
    exponents = torch.randint(-5, -2, codes.shape[:-1])
    weight.copy_((MXFP4[codes] * 2.0 ** exponents[..., None]).flatten(2).mT)
    return {
        f"{name}_blocks": (codes[..., ::2] + 16 * codes[..., 1::2]).byte(),
        f"{name}_scales": (exponents + 127).byte(),
    }


def write_experts(folder: Path) -> None:
    """It also has sinks, biases, and a window in its first layer."""
    config = transformers.GptOssConfig(**SIZES, num_local_experts=8, num_experts_per_tok=2, sliding_window=24)
    config.max_position_embeddings = 256
    network = sharpen(transformers.GptOssForCausalLM(config))
    packed: dict[str, torch.Tensor] = {}
    for name, weight in network.named_parameters():
        if weight.ndim == 3:
            packed |= fill_exactly(name, weight)
    save(network, folder, packed)


WRITERS = {"tiny": write_llama, "experts": write_experts}
