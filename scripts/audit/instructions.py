"""One instruction of CDNA or RDNA, as llvm-objdump spells it."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

MEMORY = ("global_", "buffer_", "flat_", "scratch_")


class Unit(Enum):
    """The scheduler's categories. Internal instructions, such as waits, go to no unit."""

    MATRIX = "matrix"
    VECTOR = "vector"
    SCALAR = "scalar"
    MEMORY = "memory"
    LDS = "LDS"
    INTERNAL = "internal"


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    operands: str
    far_target: int | None = None  # of a jump by way of a register

    def has(self, modifier: str) -> bool:
        return modifier in self.operands.split()

    @cached_property
    def unit(self) -> Unit:
        if self.name.startswith(("v_mfma", "v_smfmac", "v_wmma")):
            return Unit.MATRIX
        if self.name.startswith("v_"):
            return Unit.VECTOR
        if self.name.startswith("ds_"):
            return Unit.LDS
        if self.name.startswith(MEMORY):
            return Unit.MEMORY
        if self.name.startswith(("s_wait", "s_nop", "s_barrier", "s_sleep", "s_setprio", "s_delay_alu", "s_clause")):
            return Unit.INTERNAL
        return Unit.SCALAR

    @property
    def loads(self) -> bool:
        return self.unit is Unit.MEMORY and "_load_" in self.name

    @property
    def stores(self) -> bool:
        return self.unit is Unit.MEMORY and "_store_" in self.name

    @property
    def atomic(self) -> bool:
        return self.unit is Unit.MEMORY and "_atomic_" in self.name

    @property
    def loads_to_lds(self) -> bool:
        return self.loads and ("_lds_" in self.name or self.has("lds"))

    @property
    def non_temporal(self) -> bool:
        return self.has("nt") or self.has("slc") or self.has("th:TH_LOAD_NT")

    @property
    def device_scope(self) -> bool:
        """Whether a load or store goes past the caches that other workgroups cannot see. Not all stores show it."""
        return self.has("sc1") or self.has("scope:SCOPE_DEV") or (self.has("glc") and not self.has("slc"))

    @property
    def system_scope(self) -> bool:
        """Whether it reaches other GPUs, on a GPU whose instructions tell."""
        return (self.has("sc0") and self.has("sc1")) or self.has("scope:SCOPE_SYS")

    @cached_property
    def lane_bytes(self) -> int:
        """What a memory or LDS instruction moves for one lane."""
        if words := re.search(r"_dword(?:x(\d))?", self.name):
            return 4 * int(words[1] or 1)
        if bits := re.search(r"_[buif](8|16|32|64|96|128)(_|$)", self.name):
            return int(bits[1]) // 8 * (2 if re.match(r"ds_(read|write|load_|store_)2", self.name) else 1)
        return 1 if "byte" in self.name else 2 if "short" in self.name else 4

    @property
    def vmcnt(self) -> int | None:
        """How many vector memory instructions may be outstanding after this wait."""
        if self.name.startswith("s_wait_loadcnt"):  # which may count LDS too, in the low byte
            return int(self.operands, 0) >> (8 if self.name.endswith("dscnt") else 0)
        count = re.search(r"vmcnt\((\d+)\)", self.operands) if self.name == "s_waitcnt" else None
        return int(count[1]) if count else None

    @property
    def waits_for_own_stores(self) -> bool:
        """On RDNA, which counts them apart from loads."""
        if self.name.startswith(("s_waitcnt_vscnt", "s_wait_storecnt")):
            return int(self.operands.split()[-1], 0) >> (8 if self.name.endswith("dscnt") else 0) == 0
        return False

    @property
    def is_barrier(self) -> bool:
        return self.name in ("s_barrier", "s_barrier_signal")

    @property
    def target(self) -> int | None:
        if not self.name.startswith(("s_branch", "s_cbranch")):
            return self.far_target
        return self.address + 4 + 4 * ((int(self.operands) + 0x8000) % 0x10000 - 0x8000)

    @property
    def falls_through(self) -> bool:
        return self.name not in ("s_branch", "s_endpgm", "s_setpc_b64")

    @property
    def flops(self) -> int:
        shape = re.search(r"_(\d+)x(\d+)x(\d+)", self.name) if self.unit is Unit.MATRIX else None
        if not shape:
            return 0
        m, n, k = map(int, shape.groups())
        return 2 * m * n * k * (16 if m == 4 else 1)


def with_far_targets(code: list[Instruction]) -> list[Instruction]:
    """A branch too long for its 16 bits reads the program counter, adds a constant and writes it back."""
    for at, jump in enumerate(code):
        if jump.name != "s_setpc_b64":
            continue
        offset = None
        for earlier in reversed(code[max(0, at - 8) : at]):
            if earlier.name in ("s_add_u32", "s_add_co_u32") and (word := re.search(r"0x\w+", earlier.operands)):
                offset = int(word[0], 16)
            elif earlier.name == "s_getpc_b64":
                if earlier.operands == jump.operands and offset is not None:
                    code[at] = replace(jump, far_target=(earlier.address + 4 + offset) % 2**32)
                break
    return code


def parse(listing: str) -> list[Instruction]:
    lines = re.findall(r"^\t(\w+) *(.*?) *// ([0-9A-F]+):", listing, re.MULTILINE)
    return with_far_targets([Instruction(int(address, 16), name, operands) for name, operands, address in lines])
