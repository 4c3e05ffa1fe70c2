"""Times SmolLM2 at 4 and 8 bits beside ONNX Runtime and llama.cpp, and exits with 1 if a target is missed."""

import argparse
import json
import math
import os
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import onnx

from bench.decoders import checkpoint, decoder_file
from bench.decoding_engines import CAPACITY, LONG_PROMPT, MEMORY_BYTES, NEW_TOKENS, PROMPT
from bench.models import DECODER, made_once
from bench.program import ROOT, output_of
from bench.rounds import Rounds
from bench.turns import Engine

LLAMA_PYTHON = (os.environ.get("TANDEM_LLAMA_PYTHON", ROOT / ".deps/llama/bin/python"), "-E", "-s")
PRECISIONS = ("int4", "int8")
PEERS = ("onnxruntime", "llama.cpp", "with flash")
SPARE_BYTES = 60e6

# What is timed, by the prompt's length and the part of the turn, and its least speed over the fastest peer's.
TARGETS = {
    f"prompt of {PROMPT}": (PROMPT, "prompt", 1.5),
    f"next {NEW_TOKENS}": (PROMPT, "tokens", 1.4),
    f"after {LONG_PROMPT:,}": (LONG_PROMPT, "tokens", 1.0),
}


def gguf_file(precision: str) -> Path:
    def write(folder: Path) -> None:
        output_of(
            *LLAMA_PYTHON, "-m", "bench.decoding_gguf", checkpoint(DECODER.name), precision, folder / "model.gguf"
        )

    return made_once(f"{DECODER.name}_gguf_{precision}", write) / "model.gguf"


def weight_bytes(file: Path) -> int:
    """Those that every token reads, as the file has them."""
    graph = onnx.load(file, load_external_data=False).graph
    read = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    weights = [weight for weight in graph.initializer if weight.name in read]
    return sum(math.prod(it.dims) * onnx.helper.tensor_dtype_to_np_dtype(it.data_type).itemsize for it in weights)


def take_turns(commands: dict[str, tuple[object, ...]], count: int) -> dict[int, Rounds]:
    """The reports for each length of prompt. The first turn with each only warms the engines up."""
    measured, order = {}, list(commands)
    with ExitStack() as stack:
        engines = {name: Engine(command, stack) for name, command in commands.items()}
        for length in (PROMPT, LONG_PROMPT):
            reports: dict[str, list[Any]] = {name: [] for name in commands}
            for _ in range(1 + count):
                for name in order:
                    reports[name].append(
                        dict(zip(("prompt", "tokens", "peak"), engines[name].turn(length), strict=True))
                    )
                order.append(order.pop(0))
            measured[length] = Rounds({name: turns[1:] for name, turns in reports.items()})
    return measured


def measure(precision: str, threads: int, rounds: int, cache_precision: str) -> list[str]:
    file, missed = decoder_file(DECODER.name, precision), []
    sizes = json.loads(file.with_name("genai_config.json").read_text())["model"]["decoder"]
    token_bytes = 2 * sizes["num_hidden_layers"] * sizes["num_key_value_heads"] * sizes["head_size"]
    token_bytes *= {"file": 4, "fp16": 2}[cache_precision]
    worker = ("-m", "bench.decoding_engines")
    commands: dict[str, tuple[object, ...]] = {
        "tandem": (sys.executable, *worker, "tandem", file, threads, cache_precision),
        "onnxruntime": (sys.executable, *worker, "onnxruntime", file, threads, sizes["head_size"]),
        "llama.cpp": (*LLAMA_PYTHON, *worker, "llama", gguf_file(precision), threads, "plain"),
        "with flash": (*LLAMA_PYTHON, *worker, "llama", gguf_file(precision), threads, "flash"),
        "memory": (sys.executable, *worker, "memory", "", threads, ""),
    }
    measured = take_turns(commands, rounds)

    for work, (length, part, least) in TARGETS.items():
        turns, count = measured[length], length if part == "prompt" else NEW_TOKENS
        rates = (f"{1e3 * count / turns.median(engine, part):>11.1f}" for engine in ("tandem", *PEERS))
        speed = min(turns.ratio(peer, "tandem", part) for peer in PEERS)
        read = weight_bytes(file) + (length + NEW_TOKENS / 2) * token_bytes
        share = f"{turns.ratio('memory', 'tandem', part) * read / MEMORY_BYTES:>10.0%}" if part == "tokens" else ""
        print(f"{precision}, {work:<14}", *rates, f"{speed:>6.2f} {least:>6.1f}{share}")
        missed += [f"{work}: {speed:.2f} times the fastest peer; the target is {least}"] * (speed < least)

    peak = max(measured[LONG_PROMPT].values("tandem", "peak"))
    most = sum(part.stat().st_size for part in file.parent.glob("model.onnx*")) + CAPACITY * token_bytes + SPARE_BYTES
    line = f"Tandem adds at most {peak / 1e6:.0f} MB to its process; the target is {most / 1e6:.0f}"
    milliseconds = statistics.mean(turns.median("memory", "tokens") for turns in measured.values())
    print(f"  {line}. Memory is read at {NEW_TOKENS * MEMORY_BYTES / milliseconds / 1e6:.1f} GB/s", flush=True)
    return [f"SmolLM2, {precision}, threads={threads}, {miss}" for miss in missed + [line] * (peak > most)]


def measure_decoding(
    threads: int, rounds: int, precisions: tuple[str, ...] = PRECISIONS, cache_precision: str = "file"
) -> list[str]:
    """Prints a table, and returns the missed targets."""
    output_of(sys.executable, "-m", "bench.decoders", *(f"{DECODER.name}/{precision}" for precision in precisions))
    print(f"\nSmolLM2, threads={threads}: tokens a second, and Tandem's speed over the fastest peer's")
    print(f"{'':<20}", *(f"{engine:>11}" for engine in ("tandem", *PEERS)), " speed target bandwidth", flush=True)
    return [miss for precision in precisions for miss in measure(precision, threads, rounds, cache_precision)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument(
        "--cache-precision", choices=["file", "fp16"], default="file", help="Tandem's; llama.cpp has fp16"
    )
    args = parser.parse_args()
    if min(args.rounds, *args.threads) < 1:
        parser.error("threads and rounds start at 1")
    options = args.rounds, args.precisions, args.cache_precision
    sys.exit("\n".join(miss for threads in args.threads for miss in measure_decoding(threads, *options)) or None)


if __name__ == "__main__":
    main()
