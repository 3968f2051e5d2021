"""The GPUs that the audit knows. docs/amd.md gives the source of each figure."""

from dataclasses import dataclass

INSTRUCTION_CACHE_BYTES = 64 << 10  # on each of them, for a pair of compute units


@dataclass(frozen=True)
class Gpu:
    architecture: str
    product: str
    elf_machine: int
    compute_units: int
    hertz: float
    bandwidth: float  # bytes a second
    lds_bytes: int
    lds_rate: int  # bytes a cycle and compute unit
    bf16_rate: int  # FLOPs a cycle and compute unit
    fp8_rate: int  # likewise, or bf16's where there is no such instruction
    private_l2: bool  # whether a release must write the L2 cache back


GPUS = (
    Gpu("gfx90a", "MI250X", 0x3F, 110, 1.7e9, 1.6e12, 64 << 10, 128, 1024, 1024, private_l2=False),
    Gpu("gfx942", "MI300X", 0x4C, 304, 2.1e9, 5.3e12, 64 << 10, 128, 2048, 4096, private_l2=True),
    Gpu("gfx950", "MI355X", 0x4F, 256, 2.4e9, 8.0e12, 160 << 10, 256, 4096, 8192, private_l2=True),
)
