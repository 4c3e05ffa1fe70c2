"""The quantised files that `make bench` times and `make test-models` checks, made with ONNX Runtime's tools."""

import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.models import DECODER, FOLDER, MODELS, Model

PRETRAINED_MOBILENET = Model("mobilenet_v2_pretrained", "timm_pretrained", "mobilenetv2_100.ra_in1k")


def quantize_statically(model: Model, path: Path, **options: Any) -> None:
    """Calibrated on seeded noise, which suits measures of speed and of agreement, and not of accuracy."""
    from onnxruntime import quantization

    (spec,) = model.inputs
    images = iter(np.random.default_rng(0).standard_normal((4, *spec.shape()), np.float32))

    class Reader:
        def get_next(self) -> dict[str, Any] | None:
            return next(({spec.name: image} for image in images), None)

    quantization.quant_pre_process(model.onnx_file(), path, skip_symbolic_shape=True)
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(path, path, Reader(), per_channel=True, **types, **options)


def quantize_dynamically(model: Model, path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(model.onnx_file(), path, weight_type=quantization.QuantType.QInt8, reduce_range=True)


def quantize_to_4_bits(model: Model, path: Path, **options: Any) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(model.onnx_file()), block_size=32, is_symmetric=True, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def link_published(model: Model, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    path.symlink_to(hf_hub_download(model.source_name, "onnx/model_quantized.onnx"))


QUANTIZED: dict[str, tuple[Model, Callable[[Model, Path], None]]] = {
    "resnet50_int8": (MODELS["resnet50"], quantize_statically),
    "mobilenet_v2_int8": (PRETRAINED_MOBILENET, quantize_statically),
    "resnet50_int7": (MODELS["resnet50"], partial(quantize_statically, reduce_range=True)),
    "mobilenet_v2_int7": (PRETRAINED_MOBILENET, partial(quantize_statically, reduce_range=True)),
    "minilm_int8": (MODELS["minilm"], link_published),
    "minilm_int4": (MODELS["minilm"], quantize_to_4_bits),
    "smollm2_int8": (DECODER, quantize_dynamically),
    "smollm2_int4": (DECODER, partial(quantize_to_4_bits, accuracy_level=4)),
}


def quantized_file(name: str) -> Path:
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        model, quantize = QUANTIZED[name]
        model.onnx_file()
        logging.disable(logging.WARNING)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            quantize(model, Path(scratch, path.name))
            Path(scratch, path.name).replace(path)
    return path


if __name__ == "__main__":
    for wanted in sys.argv[1:] or QUANTIZED:
        print(quantized_file(wanted))
