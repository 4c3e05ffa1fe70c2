"""Tandem's speed on whole networks, against the faster of ONNX Runtime and OpenVINO."""

import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.models import MODELS
from bench.program import plan
from bench.roofline import CACHED, Roofline, memory_gb_per_s, steps_of
from bench.rounds import Rounds
from bench.turns import TANDEM_IN_TURNS, input_words, take_turns

PEER = (sys.executable, Path(__file__).with_name("peer_turns.py"))
ENGINES = {"tandem": (TANDEM_IN_TURNS,), "onnxruntime": (*PEER, "onnxruntime"), "openvino": (*PEER, "openvino")}
MAIN_MODELS = ["resnet18", "resnet50", "mobilenet_v2", "squeezenet1_1", "minilm"]
WIDE_MODELS = [
    *("resnext50", "regnet_y", "shufflenet_v2", "mobilenet_v3", "efficientnet_b0", "densenet121", "convnext_tiny"),
    *("swin_t", "vit_b16", "bert_base", "unet", "wavenet", "whisper_encoder", "resnet50_batch16"),
]
HALF_MODELS = ["resnet50_fp16", "mobilenet_v2_fp16", "minilm_fp16"]
LEAST_HALF_SPEED = 1.2  # Over ONNX Runtime's.
LEAST_MEAN_SPEEDS = {"main": (MAIN_MODELS, 1.55), "wide": (WIDE_MODELS, 1.4)}  # Geometric.
LEAST_SPEED = 1.2
MOST_OVER_ARITHMETIC = 1.15  # For a float32 model that is slower than that.
MOST_ARENA_BYTES = {"resnet50": 10_000_000}
MOST_ARENA_OVER_BOUND = 1.05

# The slow share is that of the time in steps that reach under half of their roofline.
HEADER = """\
                                  median ms          speed / faster peer's   speed /     arena MB     time /  slow
model            threads  Tandem  ONNX Rt. OpenVINO  median    best  control  ONNX Rt.   used  bound  at peak share"""


@dataclass(frozen=True)
class Speed:
    model: str
    threads: int
    rounds: Rounds
    arena_bytes: int
    lower_bound_bytes: int
    roofline: Roofline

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
            f" {self.roofline.over_arithmetic:>8.2f} {self.roofline.slow_share:>5.0%}"
        )

    def missed_targets(self) -> list[str]:
        missed = []
        over = self.roofline.over_arithmetic
        may_tie = self.model in HALF_MODELS or over <= MOST_OVER_ARITHMETIC
        if self.median < (1 if may_tie else LEAST_SPEED):
            missed.append(f"the speed is {self.median:.3f} of the faster peer's, in {over:.2f} of the time at the peak")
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
    shapes = MODELS[model].shape_options()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        words = (file, threads, *input_words(MODELS[model].sample_inputs(), folder))
        commands = {name: (*command, *words) for name, command in engines.items()}
        probe = CACHED.write(folder / "cached")
        commands["peak"] = (TANDEM_IN_TURNS, probe, threads, *input_words(CACHED.inputs(), probe.parent))
        measured = take_turns(commands, rounds, seconds)
        run_ms = measured.median("tandem", "median_ms")
        peak = 1e3 * CACHED.gflop / run_ms * measured.ratio("tandem", "peak", "median_ms")
        roofline = Roofline(steps_of(file, threads, *shapes), run_ms, peak, memory_gb_per_s(threads, folder))
    (cpu,) = plan(file, "--threads", threads, *shapes)["devices"]
    return Speed(model, threads, measured, cpu["arena_bytes"], cpu["lower_bound_bytes"], roofline)


def judge_means(results: list[Speed]) -> list[str]:
    """Prints the mean of each set for each thread count at which all of it ran, and returns the missed targets."""
    missed = []
    for threads in sorted({result.threads for result in results}):
        for name, (models, least) in LEAST_MEAN_SPEEDS.items():
            speeds = [result.median for result in results if result.threads == threads and result.model in models]
            if len(speeds) < len(models):
                continue
            mean = statistics.geometric_mean(speeds)
            print(f"The geometric mean over the {name} set, threads={threads}, is {mean:.3f}.")
            if mean < least:
                missed.append(f"threads={threads}: the {name} set's mean speed is {mean:.3f}, under {least}")
    return missed
