"""Times what max_batch gains under load, and exits with 1 if a target is missed. All engines take turns."""

import argparse
import itertools
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

import tandem
from bench.decoders import decoder_file
from bench.decoding_engines import MASK, NEW_TOKENS, TOKENS
from bench.models import DECODER, MODELS
from bench.rounds import Rounds
from bench.serving import peer_settings
from bench.shapes_worker import PAUSE_S, Engine, Inputs, text_of

CALLERS, STATES = 16, 8
LENGTHS = {"6 to 20 tokens": range(6, 21), "12 tokens": [12]}
KINDS = ["minilm", "int4", "int8", "fp32"]  # All but the first are precisions of the decoder.
PROMPTS = (16, 128)
TURN_S = 1.0
LEAST_OVER_PEER, LEAST_OVER_ONE_STATE = 1.5, 2.5


def take_turns(engines: dict[str, Callable[[], float]], count: int) -> Rounds:
    """Each engine gives a rate. Its first turn only warms it up."""
    reports: dict[str, list[Any]] = {name: [] for name in engines}
    order = list(engines)
    for _ in range(1 + count):
        for name in order:
            time.sleep(PAUSE_S)
            reports[name].append({"rate": engines[name]()})
        order.append(order.pop(0))
    return Rounds({name: turns[1:] for name, turns in reports.items()})


def rate_of(callers: Sequence[Callable[[], int]]) -> float:
    """Calls each on a thread of its own. They return what they have done."""
    with ThreadPoolExecutor(len(callers)) as threads:
        start = time.perf_counter()
        calls = [threads.submit(caller) for caller in callers]
    return sum(call.result() for call in calls) / (time.perf_counter() - start)


def requests_a_second(engine: Engine, requests: Sequence[Inputs]) -> float:
    end = time.perf_counter() + TURN_S

    def call() -> int:
        count = 0
        while time.perf_counter() < end:
            engine(random.choice(requests))
            count += 1
        return count

    return rate_of([call] * CALLERS)


def load_peer(file: str, threads: int, spins: int, at_once: int) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "1" if spins else "0")
    session = onnxruntime.InferenceSession(file, options)
    places = threading.Semaphore(at_once) if at_once else nullcontext()

    def run(inputs: Inputs) -> Any:
        with places:
            return session.run(None, inputs)

    return run


def measure_encoder(rounds: int) -> list[str]:
    file, cores = str(MODELS["minilm"].onnx_file()), len(os.sched_getaffinity(0))
    peers = {f"ONNX Runtime, {label}": load_peer(file, **it) for label, it in peer_settings(cores).items()}
    own = {
        "Tandem": tandem.load(file, threads=1, max_batch=CALLERS).run,
        "Tandem, all threads": tandem.load(file, max_batch=CALLERS).run,
        "Tandem, no batches": tandem.load(file, threads=1).run,
    }
    missed = []
    for title, lengths in LENGTHS.items():
        requests = [text_of((1, length)) for length in lengths]
        turns = take_turns(
            {name: partial(requests_a_second, it, requests) for name, it in (own | peers).items()}, rounds
        )
        leads = {name: min(turns.ratio(name, peer, "rate") for peer in peers) for name in turns.reports}
        print(f"\n{f'MiniLM, {title}, {CALLERS} callers':<42}requests/s  over the best peer")
        for name, lead in leads.items():
            print(f"{name:<42}{turns.median(name, 'rate'):>10.0f}{lead:>20.2f}", flush=True)
        missed += [f"MiniLM, {title}: {leads['Tandem']:.2f} times the peer"] * (leads["Tandem"] < LEAST_OVER_PEER)
    return missed


def tokens_a_second(prompted: Sequence[tuple[Any, int]]) -> float:
    def decode(state: Any, start: int) -> int:
        state.truncate(start)
        token = TOKENS[:, start : start + 1]
        for end in range(start + 1, start + 1 + NEW_TOKENS):
            token = np.argmax(state.run(input_ids=token, attention_mask=MASK[:, :end])[0], axis=-1)
        return NEW_TOKENS

    return rate_of([partial(decode, *it) for it in prompted])


def measure_decoder(precision: str, prompt: int, threads: int, rounds: int) -> list[str]:
    """The prompts have from half of `prompt` tokens to one and a half. The lone state's has `prompt`."""
    file = decoder_file(DECODER.name, precision)
    model = tandem.load(file, state="auto", capacity=512, threads=threads, sessions=1, max_batch=STATES)
    prompted = [(model.new_state(), prompt // 2 + index * prompt // STATES) for index in range(STATES)]
    for state, length in prompted:
        state.run(input_ids=TOKENS[:, :length], attention_mask=MASK[:, :length])
    groups = {"one": [prompted[STATES // 2]], "all": prompted}
    turns = take_turns({name: partial(tokens_a_second, group) for name, group in groups.items()}, rounds)
    gain, title = turns.ratio("all", "one", "rate"), f"SmolLM2, {precision}, after {prompt}, threads={threads}"
    print(
        f"{title:<42}{turns.median('one', 'rate'):>10.0f}{turns.median('all', 'rate'):>10.0f}{gain:>10.2f}", flush=True
    )
    return [f"{title}: {STATES} states make {gain:.2f} times the tokens of one"] * (gain < LEAST_OVER_ONE_STATE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="for the decoder")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    missed = measure_encoder(args.rounds) if "minilm" in args.models else []
    if precisions := [name for name in args.models if name != "minilm"]:
        print(f"\n{'Tokens a second':<42}{'1 state':>10}{f'{STATES} states':>10}{'Gain':>10}")
        for case in itertools.product(precisions, PROMPTS, args.threads):
            missed += measure_decoder(*case, args.rounds)
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
