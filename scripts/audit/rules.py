"""What makes the audit fail."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Flag, auto

from . import flags
from .code_objects import ON_MATRIX_UNITS, Kernel
from .estimate import Work
from .flow import loops, main_loop
from .gpus import CDNA, Family
from .instructions import Instruction, Unit


class Needs(Flag):
    NOTHING = 0
    MATRIX = auto()  # a matrix instruction in the main loop
    WIDE_LOADS = auto()  # weights read 16 bytes a lane there
    FLAGS = auto()  # workgroups that hand data to each other
    RANKS = auto()  # GPUs that do
    FP8 = auto()  # it is empty on a GPU with no FP8 matrix instruction


@dataclass(frozen=True)
class Entry:
    pattern: str  # matches the whole of a kernel's name, with its template arguments
    needs: Needs = Needs.NOTHING
    decode: Work | None = None
    family: Family | None = None  # if it is for one alone

    def matches(self, kernel: Kernel) -> bool:
        return self.family in (None, kernel.gpu.family) and bool(re.fullmatch(self.pattern, kernel.name))


def entry_of(kernel: Kernel, table: Sequence[Entry]) -> Entry | None:
    return next((entry for entry in table if entry.matches(kernel)), None)


def narrow_loads(loop: list[Instruction]) -> bool:
    """Weights are the non-temporal loads, or else all loads into registers. A quarter is left for their scales."""
    loads = [i for i in loop if i.loads and not i.loads_to_lds]
    widths = [i.lane_bytes for i in loads if i.non_temporal] or [i.lane_bytes for i in loads]
    return 16 * widths.count(16) <= 0.75 * sum(widths)


def spills_in_a_loop(kernel: Kernel) -> bool:
    """The outermost loop, over a team's items, does not count. These kernels use buffers for nothing else."""
    spills = [
        n for n, i in enumerate(kernel.code) if (i.loads or i.stores) and i.name.startswith(("scratch", "buffer"))
    ]
    nest = [set(loop) for loop in loops(kernel.code)] if spills else []
    return any(sum(n in loop for loop in nest) > 1 for n in spills)


def portable_faults(kernel: Kernel) -> Iterator[str]:
    on_cdna = kernel.gpu.family is CDNA
    if (kernel.vector_spills or kernel.scratch_bytes) and (on_cdna or spills_in_a_loop(kernel)):
        yield f"spills {kernel.vector_spills} vector registers, with {kernel.scratch_bytes} bytes of scratch"
    has_instruction = on_cdna or (kernel.gpu.bf16_rate and not re.search("<(float|double)", kernel.name))
    if has_instruction and not any(i.unit is Unit.MATRIX for i in main_loop(kernel.code)):
        yield "has no matrix instruction in a loop"


def faults(kernel: Kernel, table: Sequence[Entry]) -> Iterator[str]:
    if not kernel.any_xnack:
        yield 'built for one XNACK setting, not for "any"'
    if kernel.portable:
        # Those that only NVIDIA's GPUs run are next to empty.
        if ON_MATRIX_UNITS.search(kernel.name) and kernel.code_bytes > 2048:
            yield from portable_faults(kernel)
        return
    if kernel.vector_spills or kernel.scalar_spills:
        yield f"spills {kernel.vector_spills} vector and {kernel.scalar_spills} scalar registers"
    if kernel.scratch_bytes or kernel.dynamic_stack:
        yield f"uses {kernel.scratch_bytes} bytes of scratch a lane" + " and a dynamic stack" * kernel.dynamic_stack
    addresses = {i.address for i in kernel.code}
    if any(i.name in ("s_swappc_b64", "s_setpc_b64") and i.target not in addresses for i in kernel.code):
        yield "calls a function or jumps through a register, which the audit cannot follow"
    entry = entry_of(kernel, table)
    if not entry:
        yield "is missing from the table in scripts/audit/table.py"
        return
    if Needs.FP8 in entry.needs and kernel.gpu.fp8_rate == kernel.gpu.bf16_rate:
        return
    loop = main_loop(kernel.code)
    if Needs.MATRIX in entry.needs and kernel.gpu.bf16_rate and not any(i.unit is Unit.MATRIX for i in loop):
        yield "has no matrix instruction in a loop"
    if Needs.WIDE_LOADS in entry.needs and narrow_loads(loop):
        yield "narrow weight loads: the main loop does not read them 16 bytes a lane"
    if Needs.RANKS in entry.needs:
        yield from flags.narrow_scopes(kernel)
    elif any(map(flags.loads_tagged, kernel.code)):
        yield "loads 8 bytes past the caches, but the table gives it no tagged values"
    has_flags = any(flags.publishes(i) or flags.observes(i) for i in kernel.code)
    if Needs.FLAGS not in entry.needs:
        if has_flags:
            yield "has an atomic or an access of device scope, but the table gives it no flags"
        return
    if not has_flags:
        yield "has no atomic or access of device scope, but the table gives it flags"
    yield from dict.fromkeys(flags.missing_releases(kernel))
    yield from flags.missing_acquires(kernel)
