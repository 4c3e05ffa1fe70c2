"""Requests whose shapes the process has never seen: their speed beside ONNX Runtime, and the memory that they leave."""

import json
import statistics
import sys
from typing import Any

from bench.models import DECODER, MODELS
from bench.program import output_of

LEAST_ENCODER_SPEED = 1.2
MOST_COST_OF_NEW_SHAPES = 1.1
LEAST_DECODER_SPEED = 1.0
MOST_COST_OF_FIRST_PROMPT = 2.0
MOST_GROWTH = 1.1


def report_of(task: str, model: object, threads: int, seed: int = 0) -> Any:
    return json.loads(output_of(sys.executable, "-m", "bench.shapes_worker", task, model, threads, seed))


def measure_shapes(threads: int, rounds: int) -> list[str]:
    """Prints a table, and returns the missed targets."""
    encoder, decoder = MODELS["minilm"].onnx_file(), DECODER.onnx_file()
    reports = [
        report_of("encoder", encoder, threads, seed) | report_of("decoder", decoder, threads) for seed in range(rounds)
    ]
    missed = []

    def median(work: str, above: str, below: str | None = None) -> float:
        return statistics.median(float(it[work][above] / (it[work][below] if below else 1)) for it in reports)

    print(f"\nNew shapes on {threads} thread{'s' * (threads > 1)}, in ms a request")
    print(f"{'':<36} Tandem  ONNX Rt.   speed  new / repeated")
    for work in (name for name in reports[0] if name != "prompt"):
        speed, cost = median(work, "onnxruntime", "tandem"), median(work, "tandem", "repeated")
        times = "".join(f"{median(work, engine):>9.2f}" for engine in ("tandem", "onnxruntime"))
        print(f"{work:<34}{times} {speed:>8.2f} {cost:>15.2f}", flush=True)
        is_encoder = work.startswith("MiniLM")
        if speed < (LEAST_ENCODER_SPEED if is_encoder else LEAST_DECODER_SPEED):
            missed.append(f"{work}, {threads} threads: its speed on new shapes is {speed:.2f}")
        if is_encoder and cost > MOST_COST_OF_NEW_SHAPES:
            missed.append(f"{work}, {threads} threads: new shapes take {cost:.2f} times as long")
    first = median("prompt", "first", "later")
    print(f"SmolLM2's first prompt takes {median('prompt', 'first'):.1f} ms, or {first:.2f} times a later one")
    return missed + [f"{threads} threads: the first prompt is slow"] * (first > MOST_COST_OF_FIRST_PROMPT)


def measure_growth(threads: int) -> list[str]:
    many, one = (report_of(task, MODELS["minilm"].onnx_file(), threads) for task in ("many", "largest"))
    print(
        f"\nMiniLM's first layer holds {many / 1e6:.1f} MB after 5,000 shapes; {one / 1e6:.1f} after the largest alone"
    )
    return [f"memory grows to {many / one:.2f} times after 5,000 shapes"] * (many > MOST_GROWTH * one)


if __name__ == "__main__":
    sys.exit("\n".join([*measure_shapes(1, rounds=3), *measure_shapes(2, rounds=3), *measure_growth(2)]) or None)
