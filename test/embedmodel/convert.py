"""Write all-MiniLM-L6-v2 as a GGUF file, which llama-server serves in the memory tests.

Usage: python3 convert.py OUTPUT.gguf
Needs: pip install gguf huggingface_hub numpy safetensors
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def fetch(name: str) -> Path:
    return Path(hf_hub_download(MODEL, name))


def piece(token: str) -> str:
    """WordPiece marks the inside of a word; llama.cpp marks its start."""
    if token.startswith("[") and token.endswith("]"):
        return token
    return token[2:] if token.startswith("##") else "\u2581" + token


def main(output: str) -> None:
    config = json.loads(fetch("config.json").read_text())
    vocabulary = fetch("vocab.txt").read_text(encoding="utf-8").rstrip("\n").split("\n")
    writer = gguf.GGUFWriter(output, "bert")
    writer.add_name(MODEL)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([piece(token) for token in vocabulary])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_pad_token_id(vocabulary.index("[PAD]"))
    writer.add_unk_token_id(vocabulary.index("[UNK]"))
    writer.add_bos_token_id(vocabulary.index("[CLS]"))
    writer.add_sep_token_id(vocabulary.index("[SEP]"))
    writer.add_mask_token_id(vocabulary.index("[MASK]"))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in load_file(fetch("model.safetensors")).items():
        if name.startswith("pooler.") or name.endswith("position_ids"):
            continue
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), tensor.astype(numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
