"""One round of bench/shapes.py, in a process of its own. Takes a task, a model, the threads and a seed."""

import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from bench.models import MODELS
from bench.program import ROOT, resident_bytes

sys.path.insert(0, str(ROOT / "build" / "site"))
import tandem

Inputs = dict[str, Any]
Engine = Callable[[Inputs], Sequence[Any]]

TURN = 8  # Requests. A Session keeps more shapes than this, so a turn that is run again repeats its shapes.
PAUSE_S = 0.05  # Until the other engine's threads have stopped spinning.


def engines_for(path: str, threads: int) -> dict[str, Engine]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return {"onnxruntime": lambda inputs: session.run(None, inputs), "tandem": tandem.load(path, threads=threads).run}


def timed(engine: Engine, inputs: Inputs) -> float:
    start = time.perf_counter()
    engine(inputs)
    return 1e3 * (time.perf_counter() - start)


def mean_times(engines: dict[str, Engine], requests: Sequence[Any], make: Callable[[Any], Inputs]) -> dict[str, float]:
    """Every request counts, also one that needs a plan. The engines take turns, in an order that alternates."""
    total = dict.fromkeys([*engines, "repeated"], 0.0)
    for number, first in enumerate(range(0, len(requests), TURN)):
        turn = [make(request) for request in requests[first : first + TURN]]
        for name in ["onnxruntime", "tandem", "repeated"] if number % 2 else ["tandem", "repeated", "onnxruntime"]:
            time.sleep(PAUSE_S)
            total[name] += sum(timed(engines.get(name, engines["tandem"]), inputs) for inputs in turn)
    return {name: ms / len(requests) for name, ms in total.items()}


def text_of(shape: tuple[int, int]) -> Inputs:
    return MODELS["minilm"].sample_inputs(batch=shape[0], sequence=shape[1])


def time_encoder(path: str, threads: int, seed: int) -> dict[str, Any]:
    engines, chance = engines_for(path, threads), random.Random(seed)
    for engine in engines.values():
        engine(text_of((1, 3)))
    short = chance.sample([(1, length) for length in range(4, 44)], 40)
    others = [(batch, length) for batch in range(1, 9) for length in range(4, 129) if (batch, length) not in short]
    return {
        "MiniLM, 4 to 43 tokens": mean_times(engines, short, text_of),
        "MiniLM, 1 to 8 times 4 to 128": mean_times(engines, chance.sample(others, 32), text_of),
    }


def time_decoder(path: str, threads: int, _seed: int) -> dict[str, Any]:
    engines = engines_for(path, threads)
    caches = [value for value in onnx.load(path).graph.input if value.name.startswith("past")]
    _, heads, _, depth = (dim.dim_value for dim in caches[0].type.tensor_type.shape.dim)
    noise = np.random.default_rng(0).standard_normal((1, heads, 4096, depth), np.float32)

    def step(past: int, new: int = 1) -> Inputs:
        inputs = {"input_ids": np.ones((1, new), np.int64), "attention_mask": np.ones((1, past + new), np.int64)}
        inputs["position_ids"] = np.arange(past, past + new)[None]
        return inputs | {value.name: noise[:, :, :past].copy() for value in caches}

    first, *later = (timed(engines["tandem"], step(0, new)) for new in (16, 15, 17, 14, 18))
    engines["onnxruntime"](step(0, 16))
    steps = {
        f"SmolLM2, a token after {past:,}": mean_times(engines, range(past, past + 32), step) for past in (32, 2048)
    }
    return steps | {"prompt": {"first": first, "later": statistics.median(later)}}


def memory_after(shapes: Sequence[tuple[int, int]], path: str, threads: int) -> int:
    """Only the first layer runs, which saves time and hides less behind the weights."""
    proto = onnx.load(path)
    del proto.graph.output[:]
    proto.graph.output.add().name = [node for node in proto.graph.node if "layer.0/" in node.name][-1].output[0]
    source = proto.SerializeToString()
    before = resident_bytes("RssAnon")
    model = tandem.load(source, threads=threads)
    output = np.empty(max(batch * length for batch, length in shapes) * 384, np.float32)
    for batch, length in shapes:
        model.run(text_of((batch, length)), out=[output[: batch * length * 384].reshape(batch, length, 384)])
    return resident_bytes("RssAnon") - before


def main() -> None:
    task, path, threads, seed = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    if task in ("encoder", "decoder"):
        print(json.dumps((time_encoder if task == "encoder" else time_decoder)(path, threads, seed)))
        return
    all_shapes = [(batch, length) for batch in range(1, 513) for length in range(1, 513)]
    shapes = sorted(all_shapes, key=lambda shape: (shape[0] * shape[1], shape[1]))[:5000]
    random.Random(seed).shuffle(others := shapes[:-1])
    print(memory_after([*others, shapes[-1]] if task == "many" else shapes[-1:], path, threads))


if __name__ == "__main__":
    main()
