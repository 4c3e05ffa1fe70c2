"""The cases that test_decoders.py runs on the stand-ins for CUDA."""

import pytest

from bench import whisper
from bench.decoders import decoder_file
from tests.models import twins
from tests.models.generation import with_state

PLACES = {"whole": {"device": "cuda"}, "split": {"place": "*layers.1*=cuda"}}


@pytest.fixture(params=PLACES)
def options(request):
    return PLACES[request.param] | {"precision": "fp32", "cuda_graphs": True}


@pytest.mark.parametrize("name, form", twins.TOYS)
def test_greedy_tokens(name, form, options):
    file = decoder_file(name, form)
    twins.check_greedy(name, file, with_state(file, **options))


@pytest.mark.parametrize("name, form", twins.TOYS)
def test_rows_of_different_lengths(name, form, options):
    twins.check_ragged_batch(name, form, with_state(decoder_file(name, form), **options))


@pytest.mark.parametrize("name, form", twins.QUANTIZED_TOYS)
def test_quantised_weights(name, form, options):
    file = decoder_file(name, form)
    twins.check_divergence(name, file, with_state(file, **options))


def test_a_merged_decoder(options):
    twins.check_toy_whisper(with_state(whisper.toy_file(), **options))
