"""The local models' weights: published as safetensors, served as 8-bit GGUF."""

import json
import logging
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import gguf
import numpy as np
from gguf import TokenType
from numpy.typing import NDArray
from platformdirs import user_cache_path

from papergraft.config import Published
from papergraft.helpers.downloads import fetch

log = logging.getLogger(__name__)

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]
TEMPLATE = "chat_template.jinja"  # Granite 4's is a file of its own.
# llama.cpp's name for the rule by which each type of model splits its text.
_SPLITTERS = {"llama": "smollm", "granite": "refact", "granitemoehybrid": "dbrx"}

Tensors = Iterator[tuple[str, NDArray[np.float32]]]


def published_files(model: Published) -> dict[str, Path]:
    names = [*FILES, *model.weights] + [TEMPLATE] * model.calls_tools
    return fetch(model.repository, names, model.download)


def local_weights(model: Published) -> Path:
    """The converted file, which is downloaded and built on first use. It is half as large."""
    folder = user_cache_path("papergraft", ensure_exists=True)
    target = folder / f"{model.repository.partition('/')[2].lower()}-q8_0.gguf"
    if not target.exists():
        files = published_files(model)
        log.info("Converting it to %s", target)
        partial = target.with_suffix(f".{os.getpid()}.partial")
        _convert(files, partial)
        partial.replace(target)
    return target


def _convert(files: dict[str, Path], target: Path) -> None:
    config = json.loads(files["config.json"].read_bytes())
    is_granite = config["model_type"].startswith("granite")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "granite" if is_granite else "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    if is_granite:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    writer.add_tokenizer_pre(_SPLITTERS[config["model_type"]])
    _add_tokenizer(writer, files, config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    parts = (_tensors(path) for name, path in files.items() if name.endswith(".safetensors"))
    for name, weights in _as_llama(chain.from_iterable(parts)):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates adjacent pairs, where the original rotates the halves of a head.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        renamed = str(names.get_name(name, try_suffixes=(".weight",)))
        if weights.ndim == 1:
            writer.add_tensor(renamed, weights)
        else:
            writer.add_tensor(renamed, gguf.quantize(weights, q8), raw_dtype=q8)
    finish_writing(writer)


def _as_llama(tensors: Tensors) -> Tensors:
    """Granite stacks the gate and up matrices of each layer, and has other names for them."""
    stacked = "shared_mlp.input_linear"
    for name, weights in tensors:
        if stacked in name:
            gate, up = np.split(weights, 2)
            yield name.replace(stacked, "mlp.gate_proj"), gate
            yield name.replace(stacked, "mlp.up_proj"), up
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weights


def finish_writing(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, files: dict[str, Path], end_token: int) -> None:
    tokenizer = json.loads(files["tokenizer.json"].read_bytes())
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary = tokenizer["model"]["vocab"] | added
    kinds = {
        token["content"]: TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, TokenType.NORMAL) for token in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_eos_token_id(end_token)
    writer.add_add_bos_token(False)
    settings = json.loads(files["tokenizer_config.json"].read_bytes())
    writer.add_chat_template(settings.get("chat_template") or files[TEMPLATE].read_text("utf-8"))


def _tensors(path: Path) -> Tensors:
    """Read bfloat16 safetensors, which the safetensors package cannot do without torch."""
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            top_halves = np.frombuffer(data, "<u2", (end - begin) // 2, start + begin)
            yield name, (top_halves.astype("<u4") << 16).view(np.float32).reshape(entry["shape"])
