"""Checks and times ResNet-50 in Tandem and in PyTorch, and saves each heat's Result in a folder of its name."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from gpu_check.heats import Heat, Result, Times, heats
from gpu_check.resnet import Floats, ResNet50

ROUNDS = 6
RUNS = 30
LAYOUTS = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}


class Tandem:
    """A gpu_timer, which starts to load at once."""

    def __init__(self, timer: Path, variables: Mapping[str, str], model: Path, heat: Heat, images: Floats) -> None:
        self.folder = model.parent / heat.name
        self.folder.mkdir()
        np.save(self.folder / "input.npy", images)
        self._process = subprocess.Popen(
            [timer, model, heat.precision, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables},
            text=True,
        )

    def answer(self) -> float:
        """NaN if the program has ended."""
        assert self._process.stdout
        return float(self._process.stdout.readline() or "nan")

    def time(self, place: str, runs: int) -> tuple[float, Floats]:
        print(place, runs, file=self._process.stdin, flush=True)
        if math.isnan(milliseconds := self.answer()):
            raise RuntimeError(f"gpu_timer exited with {self._process.wait()}")
        return milliseconds, np.load(self.folder / "output.npy")

    def kernels(self) -> str:
        nodes = json.loads((self.folder / "plan.json").read_text())["nodes"]
        counts = Counter(node["kernel"] for node in nodes if node.get("kernel") and not node.get("fused_into"))
        return ", ".join(f"{count} {kernel}" for kernel, count in counts.most_common())


class PyTorch:
    def __init__(self, network: ResNet50, precision: str, images: Floats, layout: str, device: str) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False

        self.layout = layout
        self._network = network
        self._dtype = torch.float16 if precision == "fp16" else torch.float32
        self._weights = {name: self._converted(torch.from_numpy(it).to(device)) for name, it in network.weights.items()}
        self._host_input = torch.from_numpy(images)
        self._input = self._host_input.to(device, copy=True)
        self._output = self._forward()
        self._graph = self._capture() if device == "cuda" else None

    def output(self) -> Floats:
        return np.asarray(self._output.cpu().numpy())

    def time(self, place: str, runs: int) -> tuple[float, Floats]:
        host_output = torch.empty_like(self._output, device="cpu")
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            if place == "host":
                self._input.copy_(self._host_input, non_blocking=True)
            self._run()
            if place == "host":
                host_output.copy_(self._output)
            elif self._graph is not None:
                torch.cuda.synchronize()
            times.append(1e3 * (time.perf_counter() - start))
        return statistics.median(times), self.output()

    def _converted(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(
            self._dtype, memory_format=LAYOUTS[self.layout] if tensor.dim() == 4 else torch.preserve_format
        )

    def _forward(self) -> torch.Tensor:
        return self._network.forward(self._weights, self._converted(self._input)).float()

    def _run(self) -> None:
        if self._graph is None:
            self._output = self._forward()
        else:
            self._graph.replay()

    def _capture(self) -> torch.cuda.CUDAGraph:
        torch.cuda.synchronize()
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):  # What a stream needs only once must not be captured.
            for _ in range(3):
                self._forward()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self._output = self._forward()
        return graph


def relative_error(actual: Floats, expected: Floats) -> float:
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return math.inf
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def race(tandem: Tandem, load_ms: float, rivals: list[PyTorch], expected: Floats, rehearsal: bool) -> Result:
    rounds, runs = (1, 1) if rehearsal else (ROUNDS, RUNS)
    pytorch = min(rivals, key=lambda rival: rival.time("device", runs)[0])
    engines: list[Tandem | PyTorch] = [tandem, pytorch]
    errors = dict.fromkeys(engines, 0.0)
    times = {}
    for place in ("device", "host"):
        medians: dict[Tandem | PyTorch, list[float]] = {engine: [] for engine in engines}
        for _ in range(rounds):
            for engine in engines:
                milliseconds, output = engine.time(place, runs)
                medians[engine].append(milliseconds)
                errors[engine] = max(errors[engine], relative_error(output, expected))
            engines.reverse()
        ratios = [theirs / ours for ours, theirs in zip(medians[tandem], medians[pytorch], strict=True)]
        times[place] = Times(*map(statistics.median, (medians[tandem], medians[pytorch], ratios)))
    return Result(
        errors[tandem], errors[pytorch], tandem.kernels(), load_ms, pytorch.layout, {} if rehearsal else times
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("timer", type=Path)
    parser.add_argument("variables", type=json.loads, help="for the timer's environment, as JSON")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    device = "cpu" if args.rehearse else "cuda"
    if not args.rehearse and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no GPU")
    print(f"PyTorch {torch.__version__} on {device}, with cuDNN {torch.backends.cudnn.version()}", flush=True)

    network = ResNet50(width=8, side=32) if args.rehearse else ResNet50()
    network.save(model := args.folder / "resnet50.json")
    every = heats(args.rehearse)
    images = {batch: network.images(batch) for batch in sorted({heat.batch for heat in every})}
    # Loading is slow, so all load at once. None is timed until all are idle.
    tandems = {heat: Tandem(args.timer, args.variables, model, heat, images[heat.batch]) for heat in every}
    expected = {batch: PyTorch(network, "fp32", x, "channels first", "cpu").output() for batch, x in images.items()}
    load_ms = {heat: tandem.answer() for heat, tandem in tandems.items()}

    for heat, tandem in tandems.items():
        try:
            if math.isnan(load_ms[heat]):
                raise RuntimeError("Tandem did not load and run it")
            rivals = [PyTorch(network, heat.precision, images[heat.batch], layout, device) for layout in LAYOUTS]
            race(tandem, load_ms[heat], rivals, expected[heat.batch], args.rehearse).save(tandem.folder)
        except Exception:  # The other heats may still run.
            print(f"{heat.name} failed: {traceback.format_exc()}", flush=True)


if __name__ == "__main__":
    main()
