"""What Tandem costs beside the arithmetic: its start, its memory and each node. Each returns the missed targets."""

import sys
from pathlib import Path

import numpy as np

from bench.models import MODELS
from bench.program import TANDEM, output_of
from bench.rounds import run_rounds

ENGINES = {
    "tandem": (TANDEM, "bench", "--json"),
    "onnxruntime": (sys.executable, "-m", "bench.peer"),
}
MOST_MEMORY_RATIO = 1.25
MOST_NODE_RATIO = 0.5
CHAIN_NODES = 1000


def judge(what: str, ours: str, theirs: str, ratio: float, most: float) -> list[str]:
    print(f"{what}: {ours} against ONNX Runtime's {theirs}, a ratio of {ratio:.2f}.")
    return [f"{what}: the ratio is {ratio:.3f}, over {most}"] if ratio > most else []


def measure_start(threads: int, count: int, folder: Path) -> list[str]:
    model, compiled = MODELS["resnet50"].onnx_file(), folder / "resnet50.json"
    output_of(TANDEM, "compile", model, "-o", compiled)
    options = ("--threads", threads, "--runs", 2, "--warmup", 1)
    commands = {
        "usual": (*ENGINES["tandem"], compiled, *options),
        "compact": (*ENGINES["tandem"], compiled, "--compact-weights", *options),
        "peer": (*ENGINES["onnxruntime"], model, *options),
    }
    rounds = run_rounds(commands, count)
    start, peak = ("load_ms", "first_run_ms"), "peak_resident_bytes"
    ms = {name: f"{rounds.median(name, *start):.0f} ms" for name in commands}
    mb = {name: f"{rounds.median(name, peak) / 1e6:.0f} MB" for name in commands}
    what = f"Precompiled ResNet-50, threads={threads}"
    return [
        *judge(f"{what}, first result", ms["usual"], ms["peer"], rounds.ratio("usual", "peer", *start), 1),
        *judge(f"{what}, peak memory", mb["usual"], mb["peer"], rounds.ratio("usual", "peer", peak), MOST_MEMORY_RATIO),
        *judge(f"{what}, with compact weights", mb["compact"], mb["peer"], rounds.ratio("compact", "peer", peak), 1),
    ]


def write_chain(path: Path) -> None:
    import onnx

    steps = [("Add", ["c"]), ("Relu", []), ("Mul", ["c"]), ("Neg", [])] * (CHAIN_NODES // 4)
    nodes = [onnx.helper.make_node(op, [f"v{i}", *rest], [f"v{i + 1}"]) for i, (op, rest) in enumerate(steps)]
    first, last = (onnx.helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, [1, 8]) for i in (0, len(nodes)))
    constant = onnx.numpy_helper.from_array(np.full((1, 8), 0.75, np.float32), "c")
    graph = onnx.helper.make_graph(nodes, "chain", [first], [last], [constant])
    onnx.save(onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 21)]), path)


def measure_nodes(threads: int, count: int, folder: Path) -> list[str]:
    write_chain(folder / "chain.onnx")
    options = (folder / "chain.onnx", "--no-fuse", "--threads", threads, "--runs", 1000, "--warmup", 100)
    rounds = run_rounds({name: (*ENGINES[name], *options) for name in ("tandem", "onnxruntime")}, count)
    ours, theirs = (f"{1e6 * rounds.median(name, 'median_ms') / CHAIN_NODES:.0f} ns" for name in rounds.reports)
    ratio = rounds.ratio("tandem", "onnxruntime", "median_ms")
    return judge(f"Each of {CHAIN_NODES} tiny unfused nodes, threads={threads}", ours, theirs, ratio, MOST_NODE_RATIO)
