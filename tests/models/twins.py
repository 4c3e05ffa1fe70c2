"""Checks a decoder's file against the PyTorch model that it was made from."""

import functools
import itertools

import numpy as np
import torch
from scipy.special import log_softmax
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench import whisper
from bench.decoders import BY_HAND, checkpoint, decoder_file
from tests.models.comparison import TOLERANCE
from tests.models.generation import CAPACITY, extend, greedy, step, with_onnxruntime
from tests.python.support import ROOT

FLOAT_FORMS = ("fp32", "concat", *BY_HAND)
TOYS = [*(("tiny", form) for form in FLOAT_FORMS), ("experts", "fp32"), ("experts", "qmoe")]
QUANTIZED_TOYS = list(itertools.product(["tiny", "experts"], ["int8", "int4"]))
STORY = "Once upon a time, in a lighthouse at the end of a long grey beach, there lived an old keeper who"


@functools.cache
def twin(name):
    return AutoModelForCausalLM.from_pretrained(checkpoint(name), dtype=torch.float32).requires_grad_(False)


def expected_logits(name, tokens):
    """Those after each token."""
    return twin(name)(torch.tensor([tokens])).logits[0].numpy()


def tokens_of(name, text):
    if name == "smollm2":
        return AutoTokenizer.from_pretrained(checkpoint(name)).encode(text)
    return list(text.encode()[::4])


def check_logits(actual, expected, tolerance=TOLERANCE):
    assert np.shape(actual) == np.shape(expected)
    error = np.abs(np.subtract(actual, expected)).max() / np.abs(expected).max()
    print(f"relative error {error:.1e}")
    assert error <= tolerance


def check_choices(tokens, logits, expected):
    """If PyTorch, after each start of these tokens, would choose the next, then they are its own greedy tokens."""
    assert tokens == expected.argmax(-1).tolist()
    assert len(set(tokens)) > len(tokens) / 10
    check_logits(logits, expected)


def check_greedy(name, file, state, count=200):
    prompt = tokens_of(name, STORY)
    tokens, logits = greedy(file, state, prompt, count)
    check_choices(tokens, logits, expected_logits(name, prompt + tokens[:-1])[-count:])


def check_toy_whisper(state, count=200):
    prompt, encoded = [3, 4, 5], np.random.default_rng(0).standard_normal((1, 20, 64), np.float32)
    tokens, logits = greedy(whisper.toy_file(), state, prompt, count, encoder_hidden_states=encoded)
    expected = whisper.toy()(encoder_outputs=[torch.tensor(encoded)], decoder_input_ids=torch.tensor([prompt + tokens]))
    check_choices(tokens, logits, expected.logits[0, -count - 1 : -1].numpy())


def check_ragged_batch(name, form, state, lengths=(30, 3, 17), count=8):
    """Each row gives what it would alone. PyTorch's export takes padding on the left, and the others on the right."""
    file, lengths, width = decoder_file(name, form), np.array(lengths), max(lengths)
    rows = [np.random.default_rng(length).integers(3, 320, length + count).tolist() for length in lengths]
    mask = np.arange(width) < lengths[:, None]
    mask, starts = (mask[:, ::-1], np.full_like(lengths, width)) if form == "concat" else (mask, lengths)
    prompts = np.zeros(mask.shape, np.int64)
    prompts[mask] = np.concatenate([row[:-count] for row in rows])
    step(file, state, prompts, mask, 0 * starts)
    logits = []
    for index in range(count):
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=True)
        logits.append(step(file, state, [[row[index - count]] for row in rows], mask, starts + index))
    check_logits(np.stack(logits, 1), [expected_logits(name, row)[-count:] for row in rows])


def divergences(name, file, state):
    """KL divergence from float32, after pieces of 16 tokens and after single ones."""
    tokens = tokens_of(name, " ".join((ROOT / "LICENSE").read_text().split())[2000:4000])[:CAPACITY]
    ends = [end for end in range(1, CAPACITY + 1) if not 0 < end % 64 < 16]
    logits = [extend(file, state, tokens[start:end], start) for start, end in itertools.pairwise([0, *ends])]
    expected = expected_logits(name, tokens)[np.array(ends) - 1]
    expected, actual = (log_softmax(np.array(it, np.float64), -1) for it in (expected, logits))
    return (np.exp(expected) * (expected - actual)).sum(-1)


def check_divergence(name, file, state):
    """Both engines round activations to 8 bits, so chance has a part: three standard errors of the difference."""
    ours = divergences(name, file, state)
    theirs = divergences(name, file, with_onnxruntime(file, twin(name).config.head_dim))
    chance = 3 * np.std(ours - theirs) / np.sqrt(len(ours))
    print(f"mean divergence {ours.mean():.4g}; ONNX Runtime's {theirs.mean():.4g}; chance {chance:.2g}")
    assert ours.mean() <= theirs.mean() + chance
    assert ours.mean() <= 1.25 * theirs.mean()  # A few wild tokens would widen the first bound.
