"""Writes a Llama checkpoint as ONNX, in the forms of attention that no exporter here gives."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from transformers import AutoModelForCausalLM

FLOAT, INT32, INT64, BOOL = (getattr(onnx.TensorProto, name) for name in ("FLOAT", "INT32", "INT64", "BOOL"))
POSITIONS = 256  # Of the rotary tables, and of the cache that TensorScatter fills.
MICROSOFT = "com.microsoft"


class Writer:
    """Its form is "attention" (with past and present), "scatter" (into a cache of fixed size) or "multi_head"."""

    def __init__(self, config: Any, form: str) -> None:
        self.form, self.config, self.scope = form, config, "/model"
        self.heads, self.depth = config.num_attention_heads, config.head_dim
        # MultiHeadAttention knows no groups of heads.
        self.cached_heads = self.heads if form == "multi_head" else config.num_key_value_heads
        self.graph = onnx.GraphProto(name=form)

    def input(self, name: str, dtype: int, *shape: int | str) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, *shape: int | str) -> str:
        self.graph.output.append(helper.make_tensor_value_info(name, FLOAT, shape))
        return name

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, operator: str, *inputs: Any, outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        """An input that is no name becomes a constant. Returns the first output."""
        name = f"{self.scope}/{operator}_{len(self.graph.node)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.graph.node.append(helper.make_node(operator, names, outputs or [name], name, **attributes))
        return outputs[0] if outputs else name

    def linear(self, x: str, layer: Any) -> str:
        return self.node("MatMul", x, layer.weight.T)

    def norm(self, x: str, layer: Any) -> str:
        operator = "SimplifiedLayerNormalization" if self.form == "multi_head" else "RMSNormalization"
        return self.node(operator, x, layer.weight, axis=-1, epsilon=self.config.rms_norm_eps)

    def rotate(self, x: str, heads: int) -> str:
        if self.form == "multi_head":
            return self.node("RotaryEmbedding", x, "position_ids", *self.tables, domain=MICROSOFT)
        return self.node("RotaryEmbedding", x, *self.tables, "position_ids", num_heads=heads)

    def project_for_cache(self, x: str, layer: Any) -> str:
        by_head = layer.weight.unflatten(0, (-1, self.depth))
        return self.node("MatMul", x, by_head.repeat_interleave(self.cached_heads // len(by_head), 0).flatten(0, 1).T)

    def cache(self, name: str) -> tuple[str, str]:
        past, total = (POSITIONS, POSITIONS) if self.form == "scatter" else ("past", "total")
        return (
            self.input(f"past_key_values.{name}", FLOAT, "batch", self.cached_heads, past, self.depth),
            self.output(f"present.{name}", "batch", self.cached_heads, total, self.depth),
        )

    def split_heads(self, x: str) -> str:
        return self.node("Transpose", self.node("Reshape", x, [0, 0, -1, self.depth]), perm=[0, 2, 1, 3])

    def attend(self, x: str, layer: Any) -> str:
        q = self.rotate(self.linear(x, layer.q_proj), self.heads)
        k = self.rotate(self.project_for_cache(x, layer.k_proj), self.cached_heads)
        v = self.project_for_cache(x, layer.v_proj)
        pasts, presents = zip(*(self.cache(f"{layer.layer_idx}.{part}") for part in ("key", "value")), strict=True)
        outputs = (f"{self.scope}/attended", *presents)
        if self.form == "multi_head":
            options = {"num_heads": self.heads, "unidirectional": 1, "domain": MICROSOFT}
            return self.node("MultiHeadAttention", q, k, v, "", self.mask, "", *pasts, outputs=outputs, **options)
        if self.form == "attention":
            options = {"q_num_heads": self.heads, "kv_num_heads": self.cached_heads, "is_causal": 1}
            return self.node("Attention", q, k, v, self.mask, *pasts, outputs=outputs, **options)
        for past, new, present in zip(pasts, (k, v), presents, strict=True):
            self.node("TensorScatter", past, self.split_heads(new), "write_indices", outputs=(present,))
        y = self.node("Attention", self.split_heads(q), *presents, "", "", "", "nonpad_kv_seqlen", is_causal=1)
        return self.node("Reshape", self.node("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])

    def feed_forward(self, x: str, layer: Any) -> str:
        gate = self.linear(x, layer.gate_proj)
        gate = self.node("Mul", gate, self.node("Sigmoid", gate))
        return self.linear(self.node("Mul", gate, self.linear(x, layer.up_proj)), layer.down_proj)

    def declare_inputs(self) -> None:
        for name in ("input_ids", "position_ids"):
            self.input(name, INT64, "batch", "new")
        if self.form == "scatter":
            for name in ("write_indices", "nonpad_kv_seqlen"):
                self.input(name, INT64, "batch")
            return
        mask = self.input("attention_mask", INT64, "batch", "total")
        self.mask = self.node("Cast", mask, to=INT32 if self.form == "multi_head" else BOOL)
        if self.form == "attention":  # ONNX Runtime wants a row for each query.
            rows = self.node("Concat", self.node("Shape", "input_ids", start=1), [1], axis=0)
            self.mask = self.node("Expand", self.node("Unsqueeze", self.mask, [1, 2]), rows)

    def write(self, network: Any) -> None:
        self.declare_inputs()
        logits = self.output("logits", "batch", "new", self.config.vocab_size)
        tables = network.model.rotary_emb(torch.zeros(1), torch.arange(POSITIONS)[None])
        self.tables = [self.constant(table[0, :, : self.depth // 2]) for table in tables]
        x = self.node("Gather", network.model.embed_tokens.weight, "input_ids")
        for index, layer in enumerate(network.model.layers):
            self.scope = f"/model/layers.{index}"
            attended = self.attend(self.norm(x, layer.input_layernorm), layer.self_attn)
            x = self.node("Add", x, self.linear(attended, layer.self_attn.o_proj))
            x = self.node("Add", x, self.feed_forward(self.norm(x, layer.post_attention_layernorm), layer.mlp))
        self.scope = "/lm_head"
        self.node("MatMul", self.norm(x, network.model.norm), network.lm_head.weight.T, outputs=(logits,))


def write_decoder(checkpoint: Path, form: str, path: Path) -> None:
    network = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32).requires_grad_(False)
    writer = Writer(network.config, form)
    writer.write(network)
    opsets = {"attention": {"": 23}, "scatter": {"": 24}, "multi_head": {"": 21, MICROSOFT: 1}}[form]
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    onnx.save(helper.make_model(writer.graph, opset_imports=imports, ir_version=11), path)
