"""Writes a Llama checkpoint for llama.cpp, every matrix in one type. Takes its folder, int4 or int8, and a file."""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401  # Teaches NumPy bfloat16.
from safetensors.numpy import load_file

TYPES = {"int4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, "int8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0}


def write_floats(checkpoint: Path, path: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(checkpoint / "model.safetensors").items():
        if count := heads.get(
            name.split(".")[-2]
        ):  # The checkpoint rotates halves of a head, and llama.cpp neighbours.
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    checkpoint, precision, path = sys.argv[1:]
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.pure = TYPES[precision], True
    llama_cpp._logger.set_verbose(False)
    with tempfile.NamedTemporaryFile(dir=Path(path).parent) as floats:
        write_floats(Path(checkpoint), Path(floats.name))
        if llama_cpp.llama_model_quantize(floats.name.encode(), path.encode(), options):
            sys.exit(f"llama.cpp could not write {path}")


if __name__ == "__main__":
    main()
