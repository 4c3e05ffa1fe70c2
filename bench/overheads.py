"""What Tandem costs beside the arithmetic: its start, its memory and each node. Each returns the missed targets."""

import json
import statistics
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bench.models import MODELS
from bench.program import TANDEM, output_of
from bench.rounds import run_rounds

ENGINES = {
    "tandem": (TANDEM, "bench", "--json"),
    "onnxruntime": (sys.executable, "-m", "bench.peer"),
}
MOST_START_RATIO = 0.5
MOST_PEAK_OVER_WEIGHTS = 1.2
MOST_MEMORY_RATIO = 1.25
MOST_NODE_RATIO = 0.5
LEAST_START_ROUNDS = 7  # The cost of new memory varies much from process to process.
CHAIN_NODES = 1000


def judge(what: str, ours: str, theirs: str, ratio: float, most: float) -> list[str]:
    print(f"{what}: {ours} against ONNX Runtime's {theirs}, a ratio of {ratio:.2f}.")
    return [f"{what}: the ratio is {ratio:.3f}, over {most}"] if ratio > most else []


def read_ms(files: Iterable[Path]) -> float:
    """The time to read the files through one small buffer, on one thread."""
    buffer = bytearray(1 << 18)
    start = time.perf_counter()
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return 1e3 * (time.perf_counter() - start)


def measure_start(threads: int, count: int, folder: Path) -> list[str]:
    model, packed, optimized = MODELS["resnet50"].onnx_file(), folder / "resnet50.json", folder / "optimized.onnx"
    options = ("--threads", threads, "--runs", 2, "--warmup", 1)
    output_of(TANDEM, "compile", model, "--pack", "--threads", threads, "-o", packed)
    output_of(*ENGINES["onnxruntime"], model, "--save-optimized", optimized, *options)
    commands = {
        "packed": (*ENGINES["tandem"], packed, *options),
        "peer optimized": (*ENGINES["onnxruntime"], optimized, "--no-fuse", *options),
        "plain": (*ENGINES["tandem"], model, *options),
        "peer": (*ENGINES["onnxruntime"], model, *options),
        "compact": (*ENGINES["tandem"], model, "--compact-weights", *options),
    }
    rounds = run_rounds(commands, max(count, LEAST_START_ROUNDS))
    start, peak = ("load_ms", "first_run_ms"), "peak_resident_bytes"
    ms = {name: f"{rounds.median(name, *start):.0f} ms" for name in commands}
    mb = {name: f"{rounds.median(name, peak) / 1e6:.0f} MB" for name in commands}
    what = f"ResNet-50, threads={threads}"
    missed = []
    for how, ours, theirs, files in (
        ("from each engine's own files", "packed", "peer optimized", list(folder.glob(f"{packed.name}*"))),
        ("from ONNX", "plain", "peer", [model]),
    ):
        ratio = rounds.ratio(ours, theirs, *start)
        missed += judge(f"{what}, first result {how}", ms[ours], ms[theirs], ratio, MOST_START_RATIO)
        reading, run = statistics.median(read_ms(files) for _ in range(3)), rounds.median(ours, "median_ms")
        best, their_best = (min(rounds.values(name, *start)) for name in (ours, theirs))
        print(f"  At best: {best:.0f} ms against {their_best:.0f} ms, a ratio of {best / their_best:.2f}.")
        print(
            f"  Reading its {sum(file.stat().st_size for file in files) / 1e6:.0f} MB takes {reading:.0f} ms"
            f" and a run {run:.0f} ms, which leaves {rounds.median(ours, *start) - reading - run:.0f} ms."
        )
    return [
        *missed,
        *judge(f"{what}, peak memory", mb["plain"], mb["peer"], rounds.ratio("plain", "peer", peak), MOST_MEMORY_RATIO),
        *judge(f"{what}, with compact weights", mb["compact"], mb["peer"], rounds.ratio("compact", "peer", peak), 1),
    ]


def measure_peak(threads: int, folder: Path) -> list[str]:
    """The model keeps its free sizes, and so the originals of its weights."""
    model = MODELS["bert_base"]
    inputs = []
    for name, value in model.sample_inputs().items():
        np.save(folder / f"{name}.npy", value)
        inputs += ["--input", f"{name}={folder / name}.npy"]
    command = (*ENGINES["tandem"], model.onnx_file(), *inputs, "--threads", threads, "--runs", 1, "--warmup", 1)
    peak, weights = json.loads(output_of(*command))["peak_resident_bytes"], model.onnx_file().stat().st_size
    what, ratio = f"BERT-base from ONNX, threads={threads}, peak memory", peak / weights
    print(f"{what}: {peak / 1e6:.0f} MB for {weights / 1e6:.0f} MB of weights, a ratio of {ratio:.2f}.")
    return (
        [f"{what}: the ratio is {ratio:.3f}, over {MOST_PEAK_OVER_WEIGHTS}"] if ratio > MOST_PEAK_OVER_WEIGHTS else []
    )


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
