"""The GPUs that the audit knows. docs/amd.md gives the source of each figure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    name: str
    wave: int  # lanes
    simds: int  # of a compute unit
    slot: int  # cycles between two turns of a SIMD at the scheduler
    most_waves: int  # of a SIMD
    instruction_cache: int  # bytes, for a pair of compute units


CDNA, RDNA = Family("CDNA", 64, 4, 4, 8, 64 << 10), Family("RDNA", 32, 2, 1, 16, 32 << 10)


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
    bf16_rate: int  # FLOPs a cycle and compute unit; 0 with no matrix instruction
    fp8_rate: int  # likewise, or bf16's where the kernels use no such instruction
    private_l2: bool = False  # whether a release must write the L2 cache back
    family: Family = CDNA
    registers: int = 512  # vector registers of a SIMD's lane, which it deals out in 64ths

    @property
    def shows_scope(self) -> bool:
        """Whether its loads and stores tell the device's scope from the system's."""
        return self.private_l2 or self.architecture.startswith("gfx12")


GPUS = (
    Gpu("gfx90a", "MI250X", 0x3F, 110, 1.7e9, 1.6e12, 64 << 10, 128, 1024, 1024),
    Gpu("gfx942", "MI300X", 0x4C, 304, 2.1e9, 5.3e12, 64 << 10, 128, 2048, 4096, private_l2=True),
    Gpu("gfx950", "MI355X", 0x4F, 256, 2.4e9, 8.0e12, 160 << 10, 256, 4096, 8192, private_l2=True),
    Gpu("gfx1030", "RX 6800 XT", 0x36, 72, 2.25e9, 512e9, 64 << 10, 128, 0, 0, family=RDNA, registers=1024),
    Gpu("gfx1031", "RX 6700 XT", 0x37, 40, 2.58e9, 384e9, 64 << 10, 128, 0, 0, family=RDNA, registers=1024),
    Gpu("gfx1100", "RX 7900 XTX", 0x41, 96, 2.5e9, 960e9, 64 << 10, 128, 512, 512, family=RDNA, registers=1536),
    Gpu("gfx1151", "Strix Halo", 0x4A, 40, 2.9e9, 256e9, 64 << 10, 128, 512, 512, family=RDNA, registers=1536),
    Gpu("gfx1201", "RX 9070 XT", 0x4E, 64, 2.97e9, 640e9, 64 << 10, 128, 1024, 1024, family=RDNA, registers=1536),
)
