"""Write a small chat model and a small vision model as GGUF files, which llama-server serves in the tests.

Usage: python3 convert.py FOLDER
Needs: pip install gguf huggingface_hub numpy safetensors
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy
from huggingface_hub import hf_hub_download
from safetensors import deserialize

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"


def settings(model: str, name: str) -> dict[str, Any]:
    return json.loads(Path(hf_hub_download(model, name)).read_text(encoding="utf-8"))


def tensors(model: str) -> Iterator[tuple[str, numpy.ndarray]]:
    """numpy has no bfloat16, which is the upper half of a float32."""
    for name, stored in deserialize(Path(hf_hub_download(model, "model.safetensors")).read_bytes()):
        halves = numpy.frombuffer(stored["data"], numpy.uint16)
        yield name, (halves.astype(numpy.uint32) << 16).view(numpy.float32).reshape(stored["shape"])


def add(writer: gguf.GGUFWriter, name: str, tensor: numpy.ndarray) -> None:
    if tensor.ndim == 2 and "position" not in name:
        small = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(name, gguf.quantize(tensor, small), raw_dtype=small)
    else:
        writer.add_tensor(name, tensor)


def close(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: gguf.GGUFWriter, model: str) -> None:
    tokenizer, usage = settings(model, "tokenizer.json"), settings(model, "tokenizer_config.json")
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(ids[usage["bos_token"]])
    writer.add_eos_token_id(ids[usage["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(usage["chat_template"])


def paired(weights: numpy.ndarray, width: int) -> numpy.ndarray:
    """Within a head, transformers rotates row i with row i + width/2, and llama.cpp rotates neighbours."""
    order = numpy.arange(width).reshape(2, -1).T.ravel()
    return weights.reshape(-1, width, weights.shape[1])[:, order].reshape(weights.shape)


def write_language_model(model: str, output: Path) -> None:
    config = settings(model, "config.json")
    config = config.get("text_config", config)
    width = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_name(model)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(width)
    add_tokenizer(writer, model)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, tensor in tensors(model):
        if name := names.get_name(source.replace("text_model.", ""), (".weight",)):
            add(writer, name, paired(tensor, width) if "q_proj" in source or "k_proj" in source else tensor)
    close(writer)


def write_projector(model: str, output: Path) -> None:
    config, pictures = settings(model, "config.json"), settings(model, "preprocessor_config.json")
    eyes = config["vision_config"]
    writer = gguf.GGUFWriter(output, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(config["model_type"])
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    # One tile of half the width, where the model's own 16 would take minutes on a small machine.
    side = eyes["image_size"] // eyes["patch_size"]
    writer.add_vision_image_size(eyes["image_size"] // 2)
    writer.add_vision_preproc_image_size(eyes["image_size"] // 2)
    writer.add_vision_patch_size(eyes["patch_size"])
    writer.add_vision_embedding_length(eyes["hidden_size"])
    writer.add_vision_feed_forward_length(eyes["intermediate_size"])
    writer.add_vision_block_count(eyes["num_hidden_layers"])
    writer.add_vision_head_count(eyes["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(eyes["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(pictures["image_mean"])
    writer.add_vision_image_std(pictures["image_std"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, eyes["num_hidden_layers"])
    for source, tensor in tensors(model):
        if "position_embedding" in source:
            tensor = tensor.reshape(side, side, -1)[::2, ::2].reshape(side * side // 4, -1)
        if name := names.get_name(source, (".weight", ".bias")):
            add(writer, name, tensor)
    close(writer)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_language_model(CHAT, folder / "chat.gguf")
    write_language_model(VISION, folder / "vision.gguf")
    write_projector(VISION, folder / "projector.gguf")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
