"""Ferry's operators, networks and decoder, on NumPy, PyTorch and other DLPack arrays. Nothing is copied.

The text front end is `ferry.chat`.
"""

from . import _operators
from ._abi import Error, NoDevice, OutOfMemory, version
from ._arrays import Array, Typed
from ._context import Context, DeviceInfo, KernelUse, context_of
from ._decoder import Decoder, Holding, ModelInfo, read_gguf_metadata, read_model_info
from ._group import Group
from ._network import Network, PlanInfo, Port
from ._operators import *  # noqa: F403
from ._records import (
    Attention,
    Batch,
    Compressor,
    Embedding,
    HyperConnection,
    Indexer,
    Mlp,
    PooledHeads,
    PooledIndexer,
    Rope,
    Routing,
    Sampling,
    Weights,
    Window,
    Yarn,
)
from ._step import StepInput, StepOutput
from ._wrappers import gemm, quantize, rope_frequencies


def __getattr__(name: str) -> str:
    if name == "__version__":
        return version()
    raise AttributeError(f"module 'ferry' has no attribute {name!r}")


__all__ = [
    "Array",
    "Attention",
    "Batch",
    "Compressor",
    "Context",
    "Decoder",
    "DeviceInfo",
    "Embedding",
    "Error",
    "Group",
    "Holding",
    "HyperConnection",
    "Indexer",
    "KernelUse",
    "Mlp",
    "ModelInfo",
    "Network",
    "NoDevice",
    "OutOfMemory",
    "PlanInfo",
    "PooledHeads",
    "PooledIndexer",
    "Port",
    "Rope",
    "Routing",
    "Sampling",
    "StepInput",
    "StepOutput",
    "Typed",
    "Weights",
    "Window",
    "Yarn",
    "context_of",
    "gemm",
    "quantize",
    "read_gguf_metadata",
    "read_model_info",
    "rope_frequencies",
]
__all__ += _operators.__all__
