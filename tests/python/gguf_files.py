"""Writes small checkpoints as GGUF, as llama.cpp's converter does. Most names come from the gguf package."""

import json
import re

import gguf
import numpy as np
import tensors

ARCHITECTURES = {
    **dict.fromkeys(("llama", "mistral", "mixtral"), "llama"),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3"), "deepseek2"),
    **{"qwen3_moe": "qwen3moe", "gpt_oss": "gpt-oss", "glm4_moe": "glm4moe", "glm_moe_dsa": "glm-dsa"},
    **{"deepseek_v32": "deepseek32", "deepseek_v4": "deepseek4"},
}
KEYS = """block_count num_hidden_layers  context_length max_position_embeddings  embedding_length hidden_size
    feed_forward_length intermediate_size  attention.head_count num_attention_heads  attention.key_length head_dim
    attention.value_length head_dim  attention.head_count_kv num_key_value_heads  attention.q_lora_rank q_lora_rank
    attention.layer_norm_rms_epsilon rms_norm_eps  attention.sliding_window sliding_window
    attention.kv_lora_rank kv_lora_rank  attention.indexer.head_count index_n_heads  attention.indexer.top_k index_topk
    attention.indexer.key_length index_head_dim  attention.scale attention_multiplier  logit_scale logits_scaling
    embedding_scale embedding_multiplier  residual_scale residual_multiplier  rope.dimension_count qk_rope_head_dim
    expert_count n_routed_experts  expert_count num_local_experts  expert_used_count num_experts_per_tok
    expert_feed_forward_length moe_intermediate_size  expert_shared_count n_shared_experts  expert_group_count n_group
    expert_group_used_count topk_group  expert_weights_scale routed_scaling_factor  expert_weights_norm norm_topk_prob
    leading_dense_block_count first_k_dense_replace  rope.freq_base rope_theta  rope.scaling.factor factor
    rope.scaling.original_context_length original_max_position_embeddings  hash_layer_count num_hash_layers
    attention.compress_ratios compress_ratios  attention.compress_rope_freq_base compress_rope_theta
    attention.output_group_count o_groups  attention.output_lora_rank o_lora_rank  hyper_connection.count hc_mult
    nextn_predict_layers num_nextn_predict_layers"""
V4_NAMES = r"""^layers blk  ^embed token_embd  ^head output  ^norm output_norm  ^hc_head output_hc
    attn\.indexer\.compressor\. indexer_compressor_  attn\.compressor\. attn_compressor_  _wkv _kv  _wgate _gate
    attn\.indexer\.wq_b indexer.attn_q_b  attn\.indexer\.weights_proj indexer.proj  attn\.attn_sink attn_sinks
    attn\.q_norm attn_q_a_norm  attn\.kv_norm attn_kv_a_norm  attn\.wo attn_output  attn\.w attn_
    ffn\.gate\.bias exp_probs_b.bias  ffn\.gate\.tid2eid ffn_gate_tid2eid  ffn\.gate ffn_gate_inp
    \.w1 .gate  \.w2 .down  \.w3 .up  ffn\.shared_experts\.(\w+) ffn_\1_shexp  ffn\.experts\.(\w+) ffn_\1_exps"""


def pairs(text):
    words = text.split()
    return zip(words[::2], words[1::2], strict=True)


def write(path, metadata, arrays, shard_tensors=0):
    """An array may come as its blocks and their type."""
    metadata = dict(metadata)
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture"), split_max_tensors=shard_tensors)
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, array in arrays.items():
        data, kind = array if isinstance(array, tuple) else (array, None)
        writer.add_tensor(name, np.ascontiguousarray(data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_arrays(folder):
    stored, arrays = {}, {}
    for name, tensor in tensors.load(folder).items():
        kind = {"I8": "U8", "F8_E8M0": "U8"}.get(tensor.dtype, tensor.dtype)
        stored[re.sub(r"\.scale$", ".weight_scale", name)] = tensor._replace(dtype=kind)
    for name, tensor in stored.items():
        if tensor.dtype == "I64":
            arrays[name] = np.frombuffer(tensor.data, "<i8").reshape(tensor.shape).astype(np.int32)
        elif "weight_scale" not in name and not name.startswith("mtp."):
            shape, values = tensors.decode(stored, name)
            arrays[name] = np.float32(values).reshape(shape)
    return arrays


def with_stacked_experts(arrays):
    stacks = {}
    for name in sorted(arrays, key=lambda name: (len(name), name)):
        stacks.setdefault(re.sub(r"experts\.\d+", "experts", name), []).append(arrays[name])
    for name, parts in stacks.items():
        x = parts[0] if name in arrays else np.stack(parts)
        if found := re.fullmatch(r"(.*)(gate_up|down)_proj(_bias)?", name):  # gpt-oss
            x, ending = (x, "bias") if found[3] else (x.swapaxes(1, 2), "weight")
            halves = {"down": x} if found[2] == "down" else {"gate": x[:, ::2], "up": x[:, 1::2]}
            yield from ((f"{found[1]}{own}_proj.{ending}", half) for own, half in halves.items())
        elif "input_linear" in name:
            for own, half in zip(("w1", "w3"), np.split(x, 2, axis=1), strict=True):
                yield name.replace("input_linear", f"experts.{own}"), half
        else:
            yield name, x


def gguf_name(name, architecture, layers):
    if architecture == "deepseek4":
        for pattern, replacement in pairs(V4_NAMES):
            name = re.sub(pattern, replacement, name)
        return name if name.endswith((".weight", ".bias")) else name + ".weight"
    like = {"deepseek32": "glm-dsa", "qwen3moe": "glm4moe"}.get(architecture, architecture)
    names = gguf.get_tensor_name_map(next(k for k, v in gguf.MODEL_ARCH_NAMES.items() if v == like), layers + 1)
    name = name.replace("correction_bias", "correction.bias").replace("sinks", "sinks.weight")
    return names.get_name(name, (".weight", ".bias"))


def convert(folder):
    """The metadata and the arrays."""
    c = json.loads((folder / "config.json").read_text())
    c |= c.get("rope_parameters") or c.get("rope_scaling") or {}
    architecture, heads = ARCHITECTURES.get(c["model_type"], c["model_type"]), c["num_attention_heads"]
    own = {key: c[usual] for key, usual in pairs(KEYS) if c.get(usual) is not None}
    arrays = {}
    for name, x in with_stacked_experts(read_arrays(folder)):
        if architecture in ("llama", "granitemoe") and re.search("[qk]_proj", name):
            x = x.reshape(-1, 2, c["head_dim"] // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        parts = {name: x}
        if "kv_b_proj" in name and c["q_lora_rank"]:  # older files have it whole
            keys, values = np.split(x.reshape(heads, -1, x.shape[1]), [c["qk_nope_head_dim"]], axis=1)
            parts = {name.replace("kv_b", "k_b"): keys.swapaxes(1, 2), name.replace("kv_b", "v_b"): values}
        arrays |= {gguf_name(name, architecture, own["block_count"]): x for name, x in parts.items()}

    if "kv_lora_rank" in c:
        ending = "_mla" if "blk.0.attn_k_b.weight" in arrays else ""
        own[f"attention.key_length{ending}"] = c["qk_nope_head_dim"] + c["qk_rope_head_dim"]
        own[f"attention.value_length{ending}"] = c["v_head_dim"]
    if "partial_rotary_factor" in c:
        own["rope.dimension_count"] = int(c["head_dim"] * c["partial_rotary_factor"])
    if "indexer_types" in c:
        own["attention.indexer.types"] = [kind == "full" for kind in c["indexer_types"]]
    if architecture == "deepseek4":
        own["swiglu_clamp_exp"] = [c["swiglu_limit"]] * own["block_count"]
    else:
        own["block_count"] += own.get("nextn_predict_layers", 0)
    if (scaling := c.get("rope_type", c.get("type"))) == "yarn":
        own["rope.scaling.type"] = scaling
        own |= {"rope.scaling.yarn_truncate": False} if c.get("truncate") is False and architecture != "gpt-oss" else {}
        own |= {"rope.scaling.yarn_log_multiplier": 0.1 * c["mscale_all_dim"]} if "mscale_all_dim" in c else {}
    elif scaling == "llama3":
        factor, length = own.pop("rope.scaling.factor"), own.pop("rope.scaling.original_context_length")
        turns = length / (2 * np.pi) * c["rope_theta"] ** -(np.arange(0, c["head_dim"], 2) / c["head_dim"])
        kept = np.interp(turns, [c["low_freq_factor"], c["high_freq_factor"]], [0, 1])
        arrays["rope_freqs.weight"] = np.float32(1 / (kept + (1 - kept) / factor))
    return {"general.architecture": architecture} | {f"{architecture}.{key}": x for key, x in own.items()}, arrays
