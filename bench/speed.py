"""Tandem's speed on whole networks, against the faster of ONNX Runtime and OpenVINO."""

import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.models import MODELS
from bench.program import plan
from bench.rounds import Rounds
from bench.turns import TANDEM_IN_TURNS, input_words, take_turns

PEER = (sys.executable, Path(__file__).with_name("peer_turns.py"))
ENGINES = {"tandem": (TANDEM_IN_TURNS,), "onnxruntime": (*PEER, "onnxruntime"), "openvino": (*PEER, "openvino")}
MAIN_MODELS = ["resnet18", "resnet50", "mobilenet_v2", "squeezenet1_1", "minilm"]
FURTHER_MODELS = ["bert_base", "vit_b16", "efficientnet_b0", "densenet121", "resnet50_batch16"]
HALF_MODELS = ["resnet50_fp16", "mobilenet_v2_fp16", "minilm_fp16"]
LEAST_HALF_SPEED = 1.2  # Over ONNX Runtime's.
LEAST_MEAN_SPEED = 1.25  # Geometric, over MAIN_MODELS.
MOST_ARENA_BYTES = {"resnet50": 10_000_000}
MOST_ARENA_OVER_BOUND = 1.05

HEADER = """\
                                  median ms          speed / faster peer's   speed /     arena MB
model            threads  Tandem  ONNX Rt. OpenVINO  median    best  control  ONNX Rt.   used  bound"""


@dataclass(frozen=True)
class Speed:
    model: str
    threads: int
    rounds: Rounds
    arena_bytes: int
    lower_bound_bytes: int

    @property
    def median(self) -> float:
        return min(self.rounds.ratio(peer, "tandem", "median_ms") for peer in ("onnxruntime", "openvino"))

    @property
    def over_onnxruntime(self) -> float:
        return self.rounds.ratio("onnxruntime", "tandem", "median_ms")

    def row(self) -> str:
        best = {name: min(self.rounds.values(name, "min_ms")) for name in ENGINES}
        times = "".join(f"{self.rounds.median(name, 'median_ms'):>9.2f}" for name in ENGINES)
        has_control = "control" in self.rounds.reports
        control = f"{self.rounds.ratio('onnxruntime', 'control', 'median_ms'):.2f}" if has_control else ""
        return (
            f"{self.model:<17} {self.threads:>5}{times} {self.median:>8.2f}"
            f" {min(best['onnxruntime'], best['openvino']) / best['tandem']:>7.2f} {control:>8}"
            f" {self.over_onnxruntime:>9.2f}"
            f" {self.arena_bytes / 1e6:>6.2f} {self.lower_bound_bytes / 1e6:>6.2f}"
        )

    def missed_targets(self) -> list[str]:
        missed = []
        if self.median < 1:
            missed.append(f"the speed is {self.median:.3f} of the faster peer's")
        if self.model in HALF_MODELS and self.over_onnxruntime < LEAST_HALF_SPEED:
            missed.append(f"the speed is {self.over_onnxruntime:.3f} of ONNX Runtime's, under {LEAST_HALF_SPEED}")
        if (excess := self.arena_bytes / self.lower_bound_bytes) > MOST_ARENA_OVER_BOUND:
            missed.append(f"the arena is {excess:.3f} times its lower bound, over {MOST_ARENA_OVER_BOUND}")
        if self.arena_bytes >= MOST_ARENA_BYTES.get(self.model, sys.maxsize):
            missed.append(f"the arena has {self.arena_bytes} bytes, not under {MOST_ARENA_BYTES[self.model]}")
        return [f"{self.model}, threads={self.threads}: {target}" for target in missed]


def measure_speed(model: str, threads: int, rounds: int, seconds: float) -> Speed:
    """The main models get a control, ONNX Runtime against itself, which shows how much of a ratio is noise."""
    file = MODELS[model].onnx_file()
    engines = ENGINES | ({"control": ENGINES["onnxruntime"]} if model in MAIN_MODELS else {})
    with tempfile.TemporaryDirectory() as folder:
        words = (file, threads, *input_words(MODELS[model].sample_inputs(), Path(folder)))
        measured = take_turns({name: (*command, *words) for name, command in engines.items()}, rounds, seconds)
    (cpu,) = plan(file, "--threads", threads, *MODELS[model].shape_options())["devices"]
    return Speed(model, threads, measured, cpu["arena_bytes"], cpu["lower_bound_bytes"])


def judge_means(results: list[Speed]) -> list[str]:
    """Prints the mean for each thread count at which all the main models ran, and returns the missed targets."""
    missed = []
    for threads in sorted({result.threads for result in results}):
        speeds = [result.median for result in results if result.threads == threads and result.model in MAIN_MODELS]
        if len(speeds) < len(MAIN_MODELS):
            continue
        mean = statistics.geometric_mean(speeds)
        print(f"The geometric mean over the main models, threads={threads}, is {mean:.3f}.")
        if mean < LEAST_MEAN_SPEED:
            missed.append(f"threads={threads}: the mean speed is {mean:.3f}, under {LEAST_MEAN_SPEED}")
    return missed
