"""Plans decoders with half of their weights' size as a GPU's budget, and exits with 1 if a target is missed.

The rates are predicted from bench/desktop_costs.json. Only the time and the memory of planning are measured.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench.decoders import decoder_file
from bench.program import ROOT, TANDEM
from bench.sparse_decoders import Decoder, Sizes

MOST_COPIES, MOST_SECONDS, MOST_BYTES = 4, 10, 1e9
DECODERS = {
    "Mixture of 1 billion": Sizes(layers=12, width=1024, heads=8, key_heads=2, inner=512, experts=48, vocabulary=49152),
    "Mixture of 30 billion": Sizes(layers=48, width=2048, heads=32, key_heads=4, inner=768, experts=128),
    "Dense, 33 billion": Sizes(layers=64, width=5120, heads=64, key_heads=8, inner=25600),
}


def plan(file: Path, budget: int, rules: list[str]) -> Any:
    """With the time and the memory that it took. None if it does not fit."""
    options = ["--state=auto", f"--budget=cuda={budget}", f"--costs={ROOT}/bench/desktop_costs.json", "--json"]
    command = [str(TANDEM), "plan", str(file), *options, *(f"--place={rule}" for rule in rules)]
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as errors:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=errors).pid, 0)
        output.seek(0)
        errors.seek(0)
        if status == 0:
            return json.load(output) | {"seconds": time.perf_counter() - start, "bytes": 1024 * usage.ru_maxrss}
        if "is too small" not in (message := errors.read()):
            sys.exit(message)
    return None


def best_by_hand(file: Path, budget: int, layers: int, has_experts: bool) -> dict[str, float]:
    """Tokens a second with the first layers on the CPU, or only their experts."""
    best = {}
    for kind, part in [("layers", "*"), ("experts", "QMoE*")][: 1 + has_experts]:
        on_cpu = [f"/model/layers.{layer}/{part}=cpu" for layer in range(layers)]
        splits = (["*=cuda", "op:*GatherBlockQuantized=cpu", *on_cpu[:count]] for count in range(layers + 1))
        plans = (plan(file, budget, rules) for rules in splits)
        best[kind] = max(found["predicted_tokens_per_s"] for found in plans if found)
    return best


def measure(name: str, file: Path, layers: int, has_experts: bool) -> list[str]:
    budget = (
        sum(part.stat().st_size for part in file.parent.iterdir() if part.name.startswith(("model", "weights"))) // 2
    )
    auto = plan(file, budget, ["auto"])
    copies = [copy for copy in auto["copies"] if copy["kind"] != "weight" or copy.get("streamed")]
    rate, by_hand = (
        auto["predicted_tokens_per_s"],
        best_by_hand(file, budget, layers, has_experts) if layers <= 30 else {},
    )
    cells = [f"{budget / 1e6:,.0f}", len(copies), f"{rate:.1f}", f"{auto['predicted_prompt_tokens_per_s']:,.0f}"]
    cells += [f"{by_hand[kind]:.1f}" if kind in by_hand else "" for kind in ("layers", "experts")]
    print(f"| {name}", *cells, f"{auto['seconds']:.1f}", f"{auto['bytes'] / 1e6:.0f} |", sep=" | ", flush=True)
    targets = {
        "too many copies": not has_experts and len(copies) > MOST_COPIES,
        "a cache is copied": any(copy["value"].startswith(("past", "present")) for copy in copies),
        "a split by hand is faster": rate < max(by_hand.values(), default=0),
        "planning takes too long": auto["seconds"] > MOST_SECONDS,
        "planning takes too much memory": auto["bytes"] > MOST_BYTES,
    }
    return [f"{name}: {miss}" for miss, is_missed in targets.items() if is_missed]


def main() -> None:
    print("| Decoder | Budget, MB | Copies | Tokens/s | In a prompt | By layers | By experts | Planning, s | MB |")
    missed = measure("SmolLM2", decoder_file("smollm2", "int4"), 30, has_experts=False)
    for name, sizes in DECODERS.items():
        with tempfile.TemporaryDirectory() as folder:
            missed += measure(name, Decoder(sizes).save(Path(folder)), sizes.layers, sizes.experts > 0)
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
