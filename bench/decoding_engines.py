"""One engine of bench/decoding.py, in the manner of bench/turns.py. Takes its name, a file, threads and a setting.

For each length on stdin it runs NEW_TOKENS after a prompt of that length. It prints the milliseconds of the prompt and
of the tokens, and the bytes by which its process has grown at most.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.program import ROOT, resident_bytes

PROMPT, LONG_PROMPT, NEW_TOKENS = 128, 2048, 64
CAPACITY = LONG_PROMPT + NEW_TOKENS
TOKENS = np.random.default_rng(0).integers(1000, 20000, (1, CAPACITY))
MASK = np.ones_like(TOKENS)
MEMORY_BYTES = 2**27

# Forgets the tokens from a start on, runs those up to an end, and gives the last one's logits.
Decode = Callable[[int, int], NDArray[Any]]


def load_tandem(file: str, threads: int, cache_precision: Any) -> Decode:
    sys.path.append(str(ROOT / "build" / "site"))
    import tandem

    model = tandem.load(file, state="auto", capacity=CAPACITY, threads=threads, cache_precision=cache_precision)
    state = model.new_state()

    def decode(start: int, end: int) -> NDArray[Any]:
        if start < state.length:
            state.truncate(start)
        return np.asarray(state.run(input_ids=TOKENS[:, start:end], attention_mask=MASK[:, :end])[0])

    return decode


def load_onnxruntime(file: str, threads: int, head_size: str) -> Decode:
    """Each past shares a buffer with its present."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options)
    binding, logits = session.io_binding(), np.empty((1, *session.get_outputs()[0].shape[1:]), np.float32)
    buffers = {"logits": onnxruntime.OrtValue.ortvalue_from_numpy(logits)}
    for past in session.get_inputs()[2:]:
        cache = np.zeros((1, past.shape[1], CAPACITY, int(head_size)), np.float32)
        buffers[past.name.replace("past_key_values", "present")] = value = onnxruntime.OrtValue.ortvalue_from_numpy(
            cache
        )
        binding.bind_ortvalue_input(past.name, value)

    def decode(start: int, end: int) -> NDArray[Any]:
        binding.bind_cpu_input("input_ids", TOKENS[:, start:end])
        binding.bind_cpu_input("attention_mask", MASK[:, :end])
        session.run_with_iobinding(binding)
        return np.asarray(buffers["logits"].numpy())

    for name, value in buffers.items():
        binding.bind_ortvalue_output(name, value)
    return decode


def load_llama(file: str, threads: int, flash_attention: str) -> Decode:
    import llama_cpp as llama

    llama._logger.set_verbose(False)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(file.encode(), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx, options.n_batch, options.flash_attn_type = CAPACITY, LONG_PROMPT, int(flash_attention == "flash")
    options.n_threads = options.n_threads_batch = threads
    context, tokens = llama.llama_init_from_model(model, options), (llama.llama_token * CAPACITY)()
    shape = (llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model)),)

    def decode(start: int, end: int) -> NDArray[Any]:
        tokens[: end - start] = TOKENS[0, start:end].tolist()
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, start, -1)
        if llama.llama_decode(context, llama.llama_batch_get_one(tokens, end - start)):
            sys.exit("llama.cpp failed to decode")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), shape)

    return decode


def load_memory(_file: str, threads: int, _setting: str) -> Decode:
    """Only reads MEMORY_BYTES that no cache holds. BLAS does that as fast as a plain loop over several streams."""
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    matrices = np.ones((8, MEMORY_BYTES // 4 // 4096, 4096), np.float32)
    return lambda start, _end: matrices[start % len(matrices)] @ matrices[0, 0]


def main() -> None:
    engine, file, threads, setting = sys.argv[1:]
    resident = resident_bytes("VmRSS")
    decode, cached = globals()[f"load_{engine}"](file, int(threads), setting), 0
    for length in map(int, sys.stdin):
        times = [time.perf_counter()]
        if length != cached or length == PROMPT:  # The long prompt is too slow to repeat.
            decode(0, cached := length)
        times.append(time.perf_counter())
        for start in range(length, length + NEW_TOKENS):
            decode(start, start + 1)
        times.append(time.perf_counter())
        print(*1e3 * np.diff(times), resident_bytes("VmHWM") - resident, flush=True)


if __name__ == "__main__":
    main()
