"""Language models in each form that exporters give them, made on first use. Takes names such as tiny/scatter."""

import sys
from functools import partial
from pathlib import Path

from bench.models import DECODER, made_once
from examples.chat.convert import PRECISIONS, checkpoint_of, convert

BY_HAND = ("attention", "scatter", "multi_head")


def write_toy(name: str, folder: Path) -> None:
    from bench import decoders_toys

    decoders_toys.WRITERS[name](folder)


def checkpoint(name: str) -> Path:
    """`name` is smollm2, tiny, or experts, which is a tiny mixture of experts."""
    if name == DECODER.name:
        return checkpoint_of(DECODER.source_name)
    return made_once(f"{name}_checkpoint", partial(write_toy, name))


def export(name: str, form: str, folder: Path) -> None:
    if form in PRECISIONS:
        convert(checkpoint(name), form, folder)
    elif form == "qmoe":
        convert(checkpoint(name), "fp32", folder, "moe_quant_type=int4")
    elif form in BY_HAND:
        from bench.decoders_by_hand import write_decoder

        write_decoder(checkpoint(name), form, folder / "model.onnx")
    else:
        from bench.networks import export_decoder

        export_decoder(str(checkpoint(name)), folder / "model.onnx")


def decoder_file(name: str, form: str) -> Path:
    """`form` is one of BY_HAND, concat for PyTorch's export, or for onnxruntime-genai's builder a precision,
    or qmoe, where only the experts have 4 bits."""
    if (name, form) == (DECODER.name, "concat"):
        return DECODER.onnx_file()
    return made_once(f"{name}_{form}", partial(export, name, form)) / "model.onnx"


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(decoder_file(*wanted.split("/")))
