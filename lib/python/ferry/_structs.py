"""The structs of <ferry/ferry.h>. Written by scripts/generate_bindings.py: do not edit."""

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_double, c_float, c_int32, c_int64, c_uint64, c_void_p


class View(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("extents", c_int64 * 8),
        ("strides", c_int64 * 8),
        ("strided", c_int64),
    )


class ContextOptions(Structure):
    _fields_ = (
        ("kernels", c_int32),
        ("activations", c_int32),
        ("threads", c_int32),
        ("spin_wait", c_int32),
        ("vendor_blas", c_int32),
        ("by_local_rank", c_int32),
        ("local_rank", c_int32),
        ("reserved", c_int32 * 9),
    )


class DeviceInfo(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("architecture", c_char_p),
        ("pci_address", c_char_p),
        ("is_gpu", c_int32),
        ("number", c_int32),
        ("compute_units", c_int32),
        ("wave_width", c_int32),
        ("has_tuned_kernels", c_int32),
        ("reserved", c_int32 * 7),
    )


class KernelUse(Structure):
    _fields_ = (
        ("op", c_char_p),
        ("calls", c_int64),
        ("tuned", c_int32),
        ("fp8_activations", c_int32),
        ("vendor", c_int32),
        ("int8_activations", c_int32),
        ("reserved", c_int32 * 4),
    )


class Weights(Structure):
    _fields_ = (
        ("values", View),
        ("scales", View),
        ("block_rows", c_int64),
        ("block_columns", c_int64),
    )


class Window(Structure):
    _fields_ = (
        ("size", c_int64 * 3),
        ("stride", c_int64 * 3),
        ("padding", c_int64 * 3),
        ("dilation", c_int64 * 3),
        ("extra", c_int64 * 3),
        ("groups", c_int64),
        ("mode", c_int64),
    )


class Yarn(Structure):
    _fields_ = (
        ("factor", c_double),
        ("original_length", c_int64),
        ("beta_fast", c_double),
        ("beta_slow", c_double),
        ("no_truncation", c_int64),
    )


class Rotation(Structure):
    _fields_ = (
        ("frequencies", View),
        ("pairing", c_int32),
        ("magnitude", c_float),
    )


class Routing(Structure):
    _fields_ = (
        ("bias", View),
        ("groups", c_int64),
        ("kept_groups", c_int64),
        ("shared", c_int64),
        ("scoring", c_int32),
        ("unnormalized", c_int32),
        ("scale", c_double),
        ("reserved", c_int64 * 16),
    )


class MlpWeights(Structure):
    _fields_ = (
        ("gate", Weights),
        ("up", Weights),
        ("down", Weights),
        ("reserved", c_int64 * 40),
    )


class Batch(Structure):
    _fields_ = (
        ("page_table", View),
        ("lengths", View),
        ("starts", View),
    )


class Sampling(Structure):
    _fields_ = (
        ("temperature", c_double),
        ("top_k", c_int64),
        ("top_p", c_double),
        ("min_p", c_double),
        ("seed", c_uint64),
    )


class Embedding(Structure):
    _fields_ = (
        ("table", View),
        ("out", View),
        ("gain", View),
        ("normed", View),
        ("eps", c_double),
    )


class Attention(Structure):
    _fields_ = (
        ("q", View),
        ("q_rotary", View),
        ("keys", View),
        ("gain", View),
        ("cache", View),
        ("rotation", Rotation),
        ("eps", c_double),
        ("scale", c_double),
        ("reserved", c_int64 * 24),
    )


class Indexer(Structure):
    _fields_ = (
        ("q", View),
        ("weights", View),
        ("keys", View),
        ("gain", View),
        ("bias", View),
        ("cache", View),
        ("pairing", c_int32),
        ("hadamard", c_int32),
        ("eps", c_double),
        ("scale", c_double),
    )


class Compressor(Structure):
    _fields_ = (
        ("projected", View),
        ("position_bias", View),
        ("gain", View),
        ("recent", View),
        ("cache", View),
    )


class PooledIndexer(Structure):
    _fields_ = (
        ("keys", Compressor),
        ("q", View),
        ("weights", View),
        ("kept", c_int64),
        ("hadamard", c_int64),
        ("scale", c_double),
    )


class PooledHeads(Structure):
    _fields_ = (
        ("q", View),
        ("keys", View),
        ("gain", View),
        ("sinks", View),
        ("cache", View),
        ("window_table", View),
        ("rotation", Rotation),
        ("eps", c_double),
        ("scale", c_double),
        ("window", c_int64),
        ("pooled", Compressor),
        ("indexer", PooledIndexer),
        ("reserved", c_int64 * 24),
    )


class HyperConnection(Structure):
    _fields_ = (
        ("projection", View),
        ("base", View),
        ("scale", View),
        ("norm_eps", c_double),
        ("eps", c_double),
        ("rounds", c_int64),
    )


class Port(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("extents", c_int64 * 8),
    )


class NetworkInfo(Structure):
    _fields_ = (
        ("inputs", c_int64),
        ("outputs", c_int64),
        ("steps", c_int64),
        ("scratch_bytes", c_int64),
        ("live_bytes", c_int64),
        ("reserved", c_int64 * 3),
    )


AllGather = CFUNCTYPE(c_int32, c_void_p, c_void_p, c_int64, c_void_p)


class Ranks(Structure):
    _fields_ = (
        ("rank", c_int32),
        ("size", c_int32),
        ("all_gather", AllGather),
        ("user", c_void_p),
        ("reserved", c_int64 * 4),
    )


ShouldStop = CFUNCTYPE(c_int32, c_void_p)


class DecoderOptions(Structure):
    _fields_ = (
        ("type", c_int32),
        ("latent_cache", c_int32),
        ("key_cache", c_int32),
        ("hadamard", c_int32),
        ("sequences", c_int64),
        ("cache_tokens", c_int64),
        ("drafts", c_int64),
        ("latent_norm_eps", c_double),
        ("more_context_count", c_int64),
        ("more_contexts", POINTER(c_void_p)),
        ("memory_limits", POINTER(c_int64)),
        ("group", c_void_p),
        ("should_stop", ShouldStop),
        ("user", c_void_p),
        ("reserved", c_int64 * 6),
    )


class SyntheticModel(Structure):
    _fields_ = (
        ("widths", c_char_p),
        ("layers", c_int64),
        ("dense_layers", c_int64),
        ("vocabulary", c_int64),
        ("seed", c_uint64),
        ("weights", c_int64),
    )


class ModelInfo(Structure):
    _fields_ = (
        ("model_type", c_char_p),
        ("layers", c_int64),
        ("vocabulary", c_int64),
        ("context_limit", c_int64),
        ("end_id_count", c_int64),
        ("end_ids", POINTER(c_int32)),
        ("reserved", c_int64 * 4),
    )


class Holding(Structure):
    _fields_ = (
        ("layers", c_int64),
        ("experts", c_int64),
        ("expert_bytes", c_int64),
        ("bytes", c_int64),
    )


OnToken = CFUNCTYPE(None, c_void_p, c_int64, c_int32)


class Generation(Structure):
    _fields_ = (
        ("max_new", c_int64),
        ("sampling", Sampling),
        ("ignore_end_ids", c_int32),
        ("form", c_int32),
        ("on_token", OnToken),
        ("user", c_void_p),
        ("start", c_int64),
        ("reserved", c_int64 * 3),
    )


class GenerationReport(Structure):
    _fields_ = (
        ("form", c_int64),
        ("steps", c_int64),
        ("drafts", c_int64),
        ("accepted", c_int64),
        ("fallback", c_char_p),
    )


class StepInput(Structure):
    _fields_ = (
        ("sequence", c_int64),
        ("token", c_int32),
        ("stream", c_int32),
        ("sampling", Sampling),
        ("end_id_count", c_int64),
        ("mask_words", c_int64),
        ("end_ids", POINTER(c_int32)),
        ("mask", c_void_p),
        ("reserved", c_int64 * 4),
    )


class StepOptions(Structure):
    _fields_ = (
        ("max_new", c_int64),
        ("likeliest", c_int64),
        ("form", c_int64),
        ("reserved", c_int64 * 5),
    )


class Likely(Structure):
    _fields_ = (
        ("id", c_int32),
        ("log_probability", c_float),
    )


class GgufMetadata(Structure):
    _fields_ = (
        ("json", c_char_p),
        ("bytes", c_int64),
    )
