"""Merged encoder-decoders, whose first run makes a cache of the encoder's output for the later ones."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import tandem
from bench import whisper
from tests.models import twins
from tests.models.generation import greedy, with_onnxruntime, with_state, without_state

NAME = "openai/whisper-tiny"
# The quick brown fox jumps over the lazy dog, and then it runs into the forest.
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɪt ɹˈʌnz ˌɪntʊ ðə fˈɔːɹɪst."  # noqa: RUF001
ENGINES = {
    "the export itself": with_onnxruntime,
    "without state": without_state,
    "cpu": lambda file, _depth: with_state(file, capacity=1500),
    "layers on sim": lambda file, _depth: with_state(file, capacity=1500, place="*layers.1*=sim"),
}


def speech():
    """The phonemes as a voice of Piper says them without noise, at 16 kHz."""
    voice = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    config = json.loads(Path(hf_hub_download(voice[0], f"{voice[1]}.json")).read_bytes())
    ids = [config["phoneme_id_map"][letter][0] for letter in "_".join(f"^{PHONEMES}$")]
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
    samples = onnxruntime.InferenceSession(hf_hub_download(*voice)).run(None, inputs)[0]
    return resample_poly(samples.ravel(), 16000, config["audio"]["sample_rate"])


@pytest.fixture(scope="module")
def transcribed():
    """The features, the prompt, and PyTorch's greedy tokens up to the end of the text."""
    processor, network = WhisperProcessor.from_pretrained(NAME), WhisperForConditionalGeneration.from_pretrained(NAME)
    features = processor(speech(), sampling_rate=16000, return_tensors="pt").input_features
    marks = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt, tokens = processor.tokenizer.convert_tokens_to_ids(marks), []
    with torch.no_grad():
        encoded = network.model.encoder(features)
        while processor.tokenizer.eos_token_id not in tokens:
            logits = network(encoder_outputs=encoded, decoder_input_ids=torch.tensor([prompt + tokens])).logits
            tokens.append(int(logits[0, -1].argmax()))
    assert all(word in processor.decode(tokens) for word in ("quick", "brown", "lazy", "forest"))
    return features.numpy(), prompt, tokens


@pytest.mark.parametrize("engine", ENGINES)
def test_whisper_transcribes_as_pytorch_does(transcribed, engine):
    features, prompt, expected = transcribed
    encoded = tandem.load(whisper.published_file("encoder_model")).run(input_features=features)[0]
    file = whisper.published_file("decoder_model_merged")
    tokens, _ = greedy(file, ENGINES[engine](file, 64), prompt, len(expected), encoder_hidden_states=encoded)
    assert tokens == expected


@pytest.mark.family
@pytest.mark.parametrize("engine", ENGINES)
def test_a_toy(engine):
    twins.check_toy_whisper(ENGINES[engine](whisper.toy_file(), whisper.DEPTH))
