"""Converts a language model of Hugging Face to ONNX, with onnxruntime-genai's builder."""

import hashlib
import io
import logging
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

PRECISIONS = ("fp32", "int8", "int4")


def checkpoint_of(model: str) -> Path:
    """A folder as it is, or else the download of the model that has this name."""
    from huggingface_hub import snapshot_download

    if Path(model).is_dir():
        return Path(model)
    if model.startswith(("/", ".", "~")) or model.count("/") > 1:
        raise FileNotFoundError("there is no such folder")
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors"]))


def convert(checkpoint: Path, precision: str, folder: Path, *more_options: str) -> None:
    """Fills `folder` with a model that gives logits for the last token only, its tokeniser and genai_config.json."""
    import numpy  # noqa: F401  # First, or the builder would load the system's libstdc++, which may be too old.
    from onnxruntime_genai.models import builder

    options = ["hf_token=false", "prune_lm_head=true", "windowed_kv_cache=false", *more_options]
    options += ["accuracy_level=4"] * (precision != "fp32")
    logging.disable(logging.ERROR)  # At 8 bits it calls it an error that the embeddings stay in float32.
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        arguments = (None, str(checkpoint), str(folder), precision, "cpu", f"{scratch}/cache")
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, options))


def converted(model: str, precision: str, cache: Path) -> Path:
    """The folder of a model that is ready to run. What is not yet converted is converted once, into `cache`."""
    if Path(model, "genai_config.json").exists():
        return Path(model)
    source = Path(model).resolve() if Path(model).is_dir() else Path(model)
    folder = cache / f"{source.name}-{precision}-{hashlib.sha256(bytes(source)).hexdigest()[:8]}"
    if not folder.exists():
        checkpoint = checkpoint_of(model)
        print(f"Converting {model} into {folder}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            convert(checkpoint, precision, Path(scratch, "model"))
            Path(scratch, "model").replace(folder)
    return folder
