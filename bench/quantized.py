"""Quantised networks: each engine's speed, and its distance from the operators' definitions."""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.peer_turns import LOADERS
from bench.program import TANDEM, output_of, plan
from bench.quantized_models import QUANTIZED, quantized_file
from bench.speed import ENGINES, PEER
from bench.turns import input_words, take_turns

NAMES = [name for name in QUANTIZED if not name.startswith("smollm2")]
PEERS = ("onnxruntime", "exact", "openvino")
MOST_WEIGHTS_OVER_FILE = 1.15

# The models, the peers of which the fastest counts, and the least geometric mean of the speeds.
TARGETS = [
    (("resnet50_int8", "mobilenet_v2_int8"), ("exact",), 1.4),
    (("resnet50_int8", "mobilenet_v2_int8"), ("onnxruntime", "openvino"), 1.0),
    (("resnet50_int7", "mobilenet_v2_int7"), ("onnxruntime", "openvino"), 1.15),
    (("minilm_int8",), ("onnxruntime",), 1.3),
    (("minilm_int4",), ("onnxruntime",), 1.3),
]


def measure_quantized(threads: int, rounds: int, seconds: float) -> list[str]:
    """Prints a table, and returns the missed targets."""
    output_of(sys.executable, "-m", "bench.quantized_models", *NAMES)
    print(f"\nQuantised, threads={threads}: Tandem's ms, and each peer's time over that")
    print(f"{'':<18} {'ms':>8}", *(f"{peer:>11}" for peer in PEERS))
    speeds = {}
    for name in NAMES:
        with tempfile.TemporaryDirectory() as folder:
            words = (quantized_file(name), threads, *input_words(QUANTIZED[name][0].sample_inputs(), Path(folder)))
            engines = ENGINES | {"exact": (*PEER, "exact")}
            measured = take_turns({engine: (*command, *words) for engine, command in engines.items()}, rounds, seconds)
        speeds[name] = {peer: measured.ratio(peer, "tandem", "median_ms") for peer in PEERS}
        ratios = (f"{speed:>11.2f}" for speed in speeds[name].values())
        print(f"{name:<18} {measured.median('tandem', 'median_ms'):>8.2f}", *ratios, flush=True)
    missed = []
    for names, peers, least in TARGETS:
        mean = statistics.geometric_mean(min(speeds[name][peer] for peer in peers) for name in names)
        line = f"{' and '.join(names)}, threads={threads}: {mean:.2f} times {' or '.join(peers)}; the target is {least}"
        print(line)
        missed += [line] * (mean < least)
    return missed


def errors_on(file: Path, inputs: dict[str, Any]) -> list[float]:
    """The root mean square of the first output's error, over that of the output."""
    with tempfile.TemporaryDirectory() as folder:
        words = input_words(inputs, Path(folder))
        given = [
            word for pair in zip(words[::2], words[1::2], strict=True) for word in ("--input", "{}={}".format(*pair))
        ]
        output_of(TANDEM, "run", file, *given, "--output-dir", Path(folder, "out"))
        outputs = {"tandem": np.load(next(Path(folder, "out").iterdir()))}
    outputs |= {peer: LOADERS[peer](str(file), 2, inputs)()[0].copy() for peer in PEERS}
    expected = LOADERS["unoptimised"](str(file), 2, inputs)()[0]
    return [float(np.linalg.norm(output - expected) / np.linalg.norm(expected)) for output in outputs.values()]


def mean_errors(name: str) -> list[float]:
    """Chance decides how early a rounding first falls the other way, so one input says little."""
    sample = QUANTIZED[name][0].sample_inputs()
    turned = ({key: np.roll(value, shift, -1) for key, value in sample.items()} for shift in range(8))
    rows = [errors_on(quantized_file(name), inputs) for inputs in turned]
    return [statistics.mean(column) for column in zip(*rows, strict=True)]


def measure_errors() -> list[str]:
    print("\nQuantised: error against ONNX Runtime without optimisations, and Tandem's weights over the file's size")
    print(f"{'':<18}", *(f"{title:>11}" for title in ("tandem", *PEERS, "weights")))
    missed = []
    for name in NAMES:
        file = quantized_file(name)
        (cpu,) = plan(file, *QUANTIZED[name][0].shape_options())["devices"]
        weights = cpu["weight_bytes"] / file.stat().st_size
        print(f"{name:<18}", *(f"{error:>11.2g}" for error in mean_errors(name)), f"{weights:>11.2f}", flush=True)
        missed += [f"{name}: its weights take {weights:.2f} times its file"] * (weights > MOST_WEIGHTS_OVER_FILE)
    return missed


if __name__ == "__main__":
    sys.exit("\n".join([*measure_quantized(1, 3, 2), *measure_quantized(2, 3, 2), *measure_errors()]) or None)
