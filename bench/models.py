"""The networks that `make test-models` checks and `make bench` times, fetched or exported to ONNX on first use."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.program import ROOT

FOLDER = Path(os.environ.get("TANDEM_MODELS", ROOT / ".deps" / "models"))
USUAL_SIZES = {"batch": 1, "sequence": 128}


def made_once(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder among the models, which appears only when it is complete."""
    folder = FOLDER / name
    if not folder.exists():
        print(f"Putting {name} in {FOLDER}", file=sys.stderr)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            Path(scratch, name).mkdir()
            fill(Path(scratch, name))
            Path(scratch, name).replace(folder)
    return folder


@dataclass(frozen=True)
class Input:
    name: str
    axes: tuple[int | str, ...]  # Text is a key of USUAL_SIZES, and leaves the size free.
    choices: int = 0  # For integers: how many there are.

    def shape(self, **sizes: int) -> tuple[int, ...]:
        return tuple((USUAL_SIZES | sizes)[axis] if isinstance(axis, str) else axis for axis in self.axes)

    def symbols(self) -> dict[int, str]:
        return {index: axis for index, axis in enumerate(self.axes) if isinstance(axis, str)}

    def sample(self, **sizes: int) -> NDArray[Any]:
        random, shape = np.random.default_rng(0), self.shape(**sizes)
        if self.name == "attention_mask":  # Each row is padded at its end.
            lengths = random.integers(shape[1] // 2, shape[1], size=(shape[0], 1)) + 1
            return (np.arange(shape[1]) < lengths).astype(np.int64)
        return random.integers(self.choices, size=shape) if self.choices else random.standard_normal(shape, np.float32)


def images(size: int = 224, batch: int = 1) -> tuple[Input]:
    return (Input("input", (batch, 3, size, size)),)


TEXT = (Input("input_ids", ("batch", "sequence"), 30000), Input("attention_mask", ("batch", "sequence"), 2))
TEXT_PAIRS = (*TEXT, Input("token_type_ids", ("batch", "sequence"), 2))


@dataclass(frozen=True)
class Model:
    name: str
    # "published" for an ONNX file on Hugging Face, "float16" for another of these models as ONNX Runtime's converter
    # halves it, "decoder" for a language model with its cache, or else a function of bench/networks.py.
    source: str
    source_name: str
    inputs: tuple[Input, ...] = images()
    dynamo: bool = False  # Which of PyTorch's two exporters to use.
    opset: int = 17

    def sample_inputs(self, **sizes: int) -> dict[str, NDArray[Any]]:
        return {value.name: value.sample(**sizes) for value in self.inputs}

    def shape_options(self) -> list[str]:
        """Gives the free axes their usual sizes."""
        shapes = (f"{value.name}={'x'.join(map(str, value.shape()))}" for value in self.inputs if value.symbols())
        return [word for shape in shapes for word in ("--shape", shape)]

    def onnx_file(self) -> Path:
        path = FOLDER / f"{self.name}.onnx"
        if not path.exists():
            print(f"Putting {self.name} in {FOLDER}", file=sys.stderr)
            FOLDER.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
                makers = {"published": self._link, "float16": self._halve, "decoder": self._export_decoder}
                makers.get(self.source, self._export)(Path(scratch, path.name))
                for file in sorted(Path(scratch).iterdir(), reverse=True):  # External data goes first.
                    file.replace(FOLDER / file.name)
        return path

    def _link(self, path: Path) -> None:
        from huggingface_hub import hf_hub_download

        path.symlink_to(hf_hub_download(self.source_name, "onnx/model.onnx"))

    def _halve(self, path: Path) -> None:
        """Convolutions take their BatchNorm first, as in the files that people publish."""
        import onnx
        from onnxruntime.quantization import quant_pre_process
        from onnxruntime.transformers.float16 import convert_float_to_float16

        source = MODELS[self.source_name].onnx_file()
        if any(node.op_type == "Conv" for node in onnx.load(source).graph.node):
            quant_pre_process(source, path, skip_symbolic_shape=True)
            source = path
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), path)

    def _export_decoder(self, path: Path) -> None:
        from bench import networks

        networks.export_decoder(self.source_name, path)

    def _export(self, path: Path) -> None:
        from bench import networks

        network = networks.build(self.source, self.source_name)
        symbols = {value.name: value.symbols() for value in self.inputs}
        inputs = self.sample_inputs(batch=2)  # An exporter takes a size of 1 to be fixed.
        networks.export(network, inputs, symbols, path, dynamo=self.dynamo, opset_version=self.opset)


MODELS = {
    model.name: model
    for model in [
        Model("resnet50", "timm_pretrained", "resnet50.a1_in1k"),
        Model("resnet50_batch16", "timm_pretrained", "resnet50.a1_in1k", images(batch=16)),
        Model("resnet18", "timm_pretrained", "resnet18.a1_in1k"),
        Model("mobilenet_v2", "torchvision_seeded", "mobilenet_v2"),
        Model("squeezenet1_1", "torchvision_seeded", "squeezenet1_1"),
        Model("efficientnet_b0", "torchvision_seeded", "efficientnet_b0"),
        Model("densenet121", "torchvision_seeded", "densenet121"),
        Model("resnext50", "torchvision_seeded", "resnext50_32x4d"),
        Model("regnet_y", "torchvision_seeded", "regnet_y_800mf"),
        Model("shufflenet_v2", "torchvision_seeded", "shufflenet_v2_x1_0"),
        Model("mobilenet_v3", "torchvision_seeded", "mobilenet_v3_large"),
        Model("convnext_tiny", "torchvision_seeded", "convnext_tiny"),
        Model("swin_t", "torchvision_seeded", "swin_t"),
        Model("wavenet", "wavenet", "", (Input("input", (1, 1, 8000)),)),
        Model("whisper_encoder", "speech_encoder", "openai/whisper-tiny", (Input("input", (1, 80, 3000)),)),
        Model("unet", "unet", "", images(128), dynamo=True, opset=21),
        Model("ssdlite", "detector", "ssdlite320_mobilenet_v3_large", images(320), opset=11),
        Model("minilm", "published", "Xenova/all-MiniLM-L6-v2", TEXT_PAIRS),
        Model("bert_base", "text_encoder", "google-bert/bert-base-uncased", TEXT_PAIRS),
        Model("vit_b16", "image_transformer", "google/vit-base-patch16-224", dynamo=True, opset=20),
        Model("distilgpt2", "language_model", "distilbert/distilgpt2", TEXT, dynamo=True, opset=23),
        Model("resnet50_fp16", "float16", "resnet50"),
        Model("mobilenet_v2_fp16", "float16", "mobilenet_v2"),
        Model("minilm_fp16", "float16", "minilm", TEXT_PAIRS),
    ]
}
DECODER = Model("smollm2", "decoder", "HuggingFaceTB/SmolLM2-135M-Instruct", ())

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print((DECODER if name == DECODER.name else MODELS[name]).onnx_file())
