"""Families of graphs that can be made with any number of nodes, each hard on another part of the planner."""

import json
import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROW = (1, 16)


@dataclass
class Graph:
    """Has the input "x" unless told otherwise, and its last node's output unless `outputs` are given."""

    inputs: dict[str, Sequence[int | str]] = field(default_factory=lambda: {"x": ROW})
    nodes: list[dict[str, Any]] = field(default_factory=list)
    constants: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, Sequence[int]] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)

    def add(self, op: str, *inputs: str, **fields: object) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append({"name": name, "op": op, "inputs": inputs, **fields})
        return name

    def constant(self, dtype: str, *values: float) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append({"name": name, "dtype": dtype, "shape": [len(values)], "values": values})
        return name

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = shape
        return name

    def join(self, values: Iterable[str]) -> "Graph":
        self.add("Concat", *values, attrs={"axis": 1})
        return self

    def extend(self, count: int, link: Callable[[str, int], str], last: str = "x") -> "Graph":
        """Adds a chain up to `count` nodes. `link` takes the value before it and its own number."""
        number = 0
        while len(self.nodes) < count:
            last = link(last, number)
            number += 1
        return self

    def save(self, path: Path) -> None:
        document = {
            "format": "tandem-graph",
            "version": 1,
            "opset": 21,
            "inputs": [{"name": name, "dtype": "float32", "shape": shape} for name, shape in self.inputs.items()],
            "constants": self.constants,
            "nodes": self.nodes,
            "outputs": self.outputs or [self.nodes[-1]["name"]],
        }
        if self.weights:
            document["weights"] = path.with_suffix(".safetensors").name
            save_zeros(self.weights, path.with_suffix(".safetensors"))
        path.write_text(json.dumps(document))


def save_zeros(shapes: dict[str, Sequence[int]], path: Path) -> None:
    entries = {}
    end = 0
    for name, shape in shapes.items():
        begin, end = end, end + 4 * math.prod(shape)
        entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": [begin, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(end))


def save_npy_row(path: Path) -> None:
    header = repr({"descr": "<f4", "fortran_order": False, "shape": ROW}).encode().ljust(117) + b"\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + bytes(4 * math.prod(ROW)))


def chain(count: int, op: str = "Softmax", fields: Callable[[int], dict[str, Any]] = lambda _: {}) -> Graph:
    """Softmax fuses with nothing, so by default each node is a kernel."""
    graph = Graph()
    return graph.extend(count, lambda last, number: graph.add(op, last, **fields(number)))


def shuffled(graph: Graph) -> Graph:
    graph.outputs = graph.outputs or [graph.nodes[-1]["name"]]
    random.Random(0).shuffle(graph.nodes)
    return graph


def scalings(count: int) -> Graph:
    graph = Graph()
    factor = graph.constant("float32", 1)
    return graph.extend(count, lambda last, _: graph.add("Mul", last, factor))


def views(count: int, folded: bool = False) -> Graph:
    graph = Graph()
    shapes = graph.constant("int64", 4, 4), graph.constant("int64", *ROW)
    first = graph.weight(*ROW) if folded else "x"
    return graph.extend(count, lambda last, number: graph.add("Reshape", last, shapes[number % 2]), first)


def folded_arithmetic(count: int) -> Graph:
    graph = Graph()
    graph.extend(count - 1, lambda last, _: graph.add("Neg", last), graph.weight(*ROW))
    graph.add("Add", "x", graph.nodes[-1]["name"])
    return graph


def symbolic(count: int) -> Graph:
    graph = Graph({"x": ("batch", ROW[1])})
    return graph.extend(count, lambda last, _: graph.add("Reshape", graph.add("Relu", last), graph.add("Shape", last)))


def stages(count: int) -> Graph:
    """Each shape is computed from the data before it."""
    graph = Graph({"x": (1,)})
    size = graph.constant("int64", 1)

    def link(last: str, _: int) -> str:
        known_late = graph.add("Cast", graph.add("Equal", last, last), attrs={"to": 7})
        return graph.add("Reshape", graph.add("Relu", last), graph.add("Max", known_late, size))

    return graph.extend(count, link)


def layers(count: int, op: str = "MatMul") -> Graph:
    """Each layer has a weight of its own."""
    x, weight = ((1, 8, 4, 4), (8, 8, 1, 1)) if op == "Conv" else ((1, 8), (8, 8))
    graph = Graph({"x": x})
    return graph.extend(count, lambda last, _: graph.add("Relu", graph.add(op, last, graph.weight(*weight))))


def biases(count: int) -> Graph:
    graph = Graph()
    return graph.extend(count, lambda last, _: graph.add("Add", last, graph.weight(*ROW)))


def late_peak(count: int) -> Graph:
    """Its values need most room at the end. Under a budget, weights can be fetched far ahead until then."""
    graph = layers(count - 2)
    wide = graph.add("Expand", graph.nodes[-1]["name"], graph.constant("int64", 2 * count, 8))
    graph.add("Softmax", wide)
    return graph


def copies(count: int) -> Graph:
    graph = Graph()
    ways = {"from": "cpu", "to": "sim"}, {"from": "sim", "to": "cpu"}
    return graph.extend(count, lambda last, number: graph.add("Copy", graph.add("Neg", last), attrs=ways[number % 2]))


def fan(count: int, op: str = "Concat") -> Graph:
    graph = Graph()
    branches = [graph.add("Softmax", "x") for _ in range(count - 1)]
    graph.add(op, *branches, attrs={"axis": 1} if op == "Concat" else {})
    return graph


def tree(count: int) -> Graph:
    graph = Graph()
    values = [graph.add("Softmax", "x") for _ in range(count // 2)]
    for index in range(0, 2 * len(values) - 2, 2):
        values.append(graph.add("Add", values[index], values[index + 1]))
    return graph


def split(count: int) -> Graph:
    graph = Graph({"x": (1, count)})
    parts = [f"part{index}" for index in range(count)]
    graph.add("Split", "x", outputs=parts, attrs={"axis": 1, "num_outputs": count})
    return graph.join([graph.add("Neg", part) for part in parts])


def varied_sizes(count: int, reach: int | None = None) -> Graph:
    """Values of many sizes. Each is read again within `reach` nodes, or else all live to the end."""
    graph = Graph({f"x{size}": (1, 64 * size) for size in range(1, 33)})
    draw = random.Random(0)
    names = list(graph.inputs)
    if reach is None:
        return graph.join([graph.add("Softmax", draw.choice(names)) for _ in range(count - 1)])
    values: list[str] = []
    total = graph.add("ReduceSum", names[0])
    while len(graph.nodes) < count:
        values.append(graph.add("Add", draw.choice(names), total))
        total = graph.add("Add", graph.add("ReduceSum", draw.choice(values[-reach:])), total)
    return graph


def long_skips(count: int) -> Graph:
    """As in a U-Net, the second half reads the first from its end back."""
    graph = chain(count // 2)
    return graph.extend(count, lambda last, number: graph.add("Add", last, f"n{count // 2 - 1 - number}"))


def many_inputs(count: int) -> Graph:
    graph = Graph({f"x{index}": ROW for index in range(count)})
    return graph.extend(count, lambda last, number: graph.add("Add", last, f"x{number}"), "x0")


def many_outputs(count: int) -> Graph:
    graph = chain(count)
    graph.outputs = [node["name"] for node in graph.nodes]
    return graph


def many_pairs(count: int) -> Graph:
    """Each input has an output of its own."""
    graph = Graph({f"x{index}": ROW for index in range(count)})
    graph.outputs = [graph.add("Neg", name) for name in graph.inputs]
    return graph


def wide_sum(count: int) -> Graph:
    graph = Graph({f"x{index}": ROW for index in range(count)})
    graph.add("Sum", *graph.inputs)
    return graph


def cycle(count: int) -> Graph:
    graph = chain(count)
    graph.nodes[0]["inputs"] = [graph.nodes[-1]["name"]]
    return graph


def misspelt_output(count: int) -> Graph:
    graph = chain(count)
    graph.outputs = ["m1234"]
    return graph


def unknown_operators(count: int) -> Graph:
    graph = Graph()
    return graph.extend(count, lambda last, number: graph.add(f"Operator{number}", last))


def protobuf(number: int, *parts: bytes | int) -> bytes:
    """One field: an integer, or the bytes of a text or of a message."""

    def varint(value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)

    if isinstance(parts[0], int):
        return varint(8 * number) + varint(parts[0])
    body = b"".join(part for part in parts if isinstance(part, bytes))
    return varint(8 * number + 2) + varint(len(body)) + body


def save_onnx_chain(count: int, path: Path) -> None:
    """Written field by field, so that the benchmark needs nothing installed. The nodes have no names."""
    shape = protobuf(2, *(protobuf(1, protobuf(1, size)) for size in ROW))
    float_row = protobuf(2, protobuf(1, protobuf(1, 1), shape))
    nodes = (
        protobuf(1, protobuf(1, b"v%d" % index), protobuf(2, b"v%d" % (index + 1)), protobuf(4, b"Softmax"))
        for index in range(count)
    )
    ends = protobuf(11, protobuf(1, b"v0"), float_row), protobuf(12, protobuf(1, b"v%d" % count), float_row)
    path.write_bytes(protobuf(1, 10) + protobuf(7, *nodes, *ends) + protobuf(8, protobuf(2, 21)))


def save_tvm_chain(count: int, path: Path) -> None:
    """As TVM does, it repeats a function's name, and lets storage ids take turns."""
    attrs = {"func_name": "fused_exp", "flatten_data": "0", "num_inputs": "1", "num_outputs": "1"}
    calls = [{"op": "tvm_op", "name": "fused_exp", "attrs": attrs, "inputs": [[index, 0, 0]]} for index in range(count)]
    document = {
        "nodes": [{"op": "null", "name": "x", "inputs": []}, *calls],
        "arg_nodes": [0],
        "heads": [[count, 0, 0]],
        "node_row_ptr": list(range(count + 2)),
        "attrs": {
            "dltype": ["list_str", ["float32"] * (count + 1)],
            "shape": ["list_shape", [ROW] * (count + 1)],
            "storage_id": ["list_int", [0] + [1 + index % 2 for index in range(count)]],
        },
    }
    path.write_text(json.dumps(document))
