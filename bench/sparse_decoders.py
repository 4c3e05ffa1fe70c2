"""Writes 4-bit decoders in onnxruntime-genai's form, whose weights are a hole in a sparse file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

BLOCK = 32
DEPTH = 128


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    heads: int
    key_heads: int
    inner: int
    experts: int = 0
    vocabulary: int = 151_936


class Decoder:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.prefix, self.weight_bytes = sizes, "/model", 0
        self.nodes: list[onnx.NodeProto] = []
        self.weights = [helper.make_tensor("one", TensorProto.INT64, [1], [1])]
        self.weights.append(helper.make_tensor("minus_one", TensorProto.INT64, [], [-1]))
        self.weights.append(helper.make_tensor("rows", TensorProto.INT64, [2], [-1, sizes.experts]))
        self.inputs = [
            helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "new"]),
            helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]),
        ]
        self.outputs: list[onnx.ValueInfoProto] = []

    def weight(self, *shape: int, kind: int = TensorProto.FLOAT) -> str:
        size = math.prod(shape) * helper.tensor_dtype_to_np_dtype(kind).itemsize
        tensor = TensorProto(name=f"w{len(self.weights)}", data_type=kind, dims=shape, data_location="EXTERNAL")
        for key, value in (("location", "weights"), ("offset", self.weight_bytes), ("length", size)):
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(tensor)
        self.weight_bytes += size
        return str(tensor.name)

    def add(self, op: str, *inputs: str, more: tuple[str, ...] = (), **attributes: Any) -> str:
        """`more` are the outputs after the first."""
        domain, _, op = op.rpartition(".")
        name = f"{self.prefix}/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name, *more], name, domain=domain, **attributes))
        return name

    def codes(self, *shape: int) -> tuple[str, str]:
        *rest, terms = shape
        return self.weight(*rest, terms // 2, kind=TensorProto.UINT8), self.weight(*rest, terms // BLOCK)

    def product(self, x: str, terms: int, columns: int) -> str:
        codes = self.weight(columns, terms // BLOCK, BLOCK // 2, kind=TensorProto.UINT8)
        sizes = {"K": terms, "N": columns, "bits": 4, "block_size": BLOCK, "accuracy_level": 4}
        return self.add("com.microsoft.MatMulNBits", x, codes, self.weight(columns, terms // BLOCK), more=(), **sizes)

    def normalized(self, x: str, y: str) -> tuple[str, str]:
        """The normalised sum, and the sum."""
        total, scale = f"sum_{len(self.nodes)}", self.weight(self.sizes.width)
        return self.add("com.microsoft.SkipSimplifiedLayerNormalization", x, y, scale, more=("", "", total)), total

    def attention(self, x: str, layer: int, shared: list[str]) -> str:
        sizes = self.sizes
        pasts, presents = ([f"{time}.{layer}.{kind}" for kind in ("key", "value")] for time in ("past", "present"))
        for names, infos, length in ((pasts, self.inputs, "old"), (presents, self.outputs, "total")):
            shape = ["batch", sizes.key_heads, length, DEPTH]
            infos += [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]
        x = self.product(x, sizes.width, (sizes.heads + 2 * sizes.key_heads) * DEPTH)
        heads = {"num_heads": sizes.heads, "kv_num_heads": sizes.key_heads, "do_rotary": 1}
        x = self.add("com.microsoft.GroupQueryAttention", x, "", "", *pasts, *shared, more=tuple(presents), **heads)
        return self.product(x, sizes.heads * DEPTH, sizes.width)

    def feed_forward(self, x: str) -> str:
        width, inner, experts = self.sizes.width, self.sizes.inner, self.sizes.experts
        if not experts:
            gate = self.product(x, width, inner)
            gate = self.add("Mul", gate, self.add("Sigmoid", gate))
            return self.product(self.add("Mul", gate, self.product(x, width, inner)), inner, width)
        logits = self.add("Reshape", self.add("MatMul", x, self.weight(width, experts)), "rows")
        weights = *self.codes(experts, 2 * inner, width), "", *self.codes(experts, width, inner)
        gated = {"activation_type": "swiglu", "swiglu_fusion": 1, "expert_weight_bits": 4, "block_size": BLOCK}
        return self.add("com.microsoft.QMoE", x, logits, *weights, more=(), k=experts // 16, **gated)

    def save(self, folder: Path) -> Path:
        sizes = self.sizes
        last = self.add("Sub", self.add("ReduceSum", "attention_mask", "one", keepdims=0), "one")
        total = self.add("Gather", self.add("Shape", "attention_mask"), "minus_one")
        shared = [self.add("Cast", count, to=TensorProto.INT32) for count in (last, total)]
        shared += [self.weight(8192, DEPTH // 2) for _ in range(2)]
        codes, scales = self.codes(sizes.vocabulary, sizes.width)
        rest = self.add("com.microsoft.GatherBlockQuantized", codes, "input_ids", scales, bits=4, block_size=BLOCK)
        x = self.add("SimplifiedLayerNormalization", rest, self.weight(sizes.width))
        for layer in range(sizes.layers):
            self.prefix = f"/model/layers.{layer}"
            x, rest = self.normalized(rest, self.attention(x, layer, shared))
            x, rest = self.normalized(rest, self.feed_forward(x))
        self.prefix = "/lm_head"
        logits = self.product(self.add("Gather", x, "minus_one", axis=1), sizes.width, sizes.vocabulary)
        outputs = [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None), *self.outputs]
        graph = helper.make_graph(self.nodes, "decoder", self.inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        (folder / "model.onnx").write_bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())
        with (folder / "weights").open("wb") as file:
            file.truncate(self.weight_bytes)
        return folder / "model.onnx"
