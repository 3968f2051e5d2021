"""The audit's tables, in Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence

from .code_objects import Kernel
from .estimate import estimate
from .flow import main_loop
from .gpus import CDNA, GPUS, RDNA, Gpu
from .instructions import Instruction, Unit
from .rules import Entry, entry_of

TARGET = 0.85


def table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(heads), *([str(cell) for cell in row] for row in rows)]
    if len(cells) == 1:
        return f"{title}: none\n"
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in cells)
    return f"{title}\n\n" + "".join(f"| {line} |\n" for line in lines)


def widths(loads: Iterable[Instruction]) -> str:
    counts = Counter(load.lane_bytes for load in loads)
    return " ".join(f"{counts[width]}x{width}" for width in sorted(counts, reverse=True)) or "-"


def resources(kernel: Kernel) -> list[object]:
    lds = "at launch" if kernel.dynamic_lds else kernel.lds_bytes
    registers = [kernel.vector_registers, kernel.scalar_registers]
    return [
        kernel.name,
        kernel.gpu.architecture,
        *registers,
        lds,
        f"{kernel.waves_a_unit / kernel.gpu.family.simds:g}",
        kernel.code_bytes,
    ]


RESOURCES = ["Kernel", "Target", "VGPRs", "SGPRs", "LDS", "Waves a SIMD", "Code"]


def tuned(kernels: Sequence[Kernel]) -> str:
    def row(kernel: Kernel) -> list[object]:
        loop = main_loop(kernel.code)
        units = Counter(i.unit for i in loop)
        waits = [i.vmcnt for i in loop if i.vmcnt is not None]
        return [
            *resources(kernel),
            f"{kernel.code_bytes / kernel.gpu.family.instruction_cache:.0%}",
            widths(i for i in loop if i.loads and not i.loads_to_lds),
            widths(i for i in loop if i.loads_to_lds),
            *(units[unit] for unit in (Unit.MATRIX, Unit.VECTOR, Unit.SCALAR, Unit.LDS)),
            f"{len(waits)} ({min(waits)})" if waits else "-",
            sum(i.is_barrier for i in loop),
        ]

    title = "Tuned kernels and their main loops. Loads are count x bytes a lane; waits are count (lowest vmcnt)"
    heads = [*RESOURCES, "Of I-cache", "Loads", "To LDS", "Matrix", "VALU", "SALU", "DS", "Waits", "Barriers"]
    return table(title, heads, map(row, kernels))


def estimates(kernels: Sequence[Kernel], entries: Sequence[Entry]) -> str:
    cells: dict[str, dict[Gpu, str]] = {}
    for kernel in kernels:
        entry = entry_of(kernel, entries)
        if entry and entry.decode and (found := estimate(kernel, entry.decode)):
            ceilings = (f"{int(100 * s)}" if s < 10 else ">999" for s in (found.issue, found.lds, found.in_flight))
            together = f"{int(100 * found.together)}"
            cell = f"{together if found.together >= TARGET else f'**{together}**'} ({', '.join(ceilings)})"
            cells.setdefault(kernel.name, {})[kernel.gpu] = cell + " matrix" * found.matrix_bound
    tables = []
    for family, batch in ((CDNA, 32), (RDNA, 1)):
        title = (
            f"Estimate, not a measurement: percent of the roofline at GLM-5's shapes and batch {batch},\n"
            f"as together (issue, LDS, in flight). Bold is short of {TARGET:.0%}"
        )
        gpus = [gpu for gpu in GPUS if gpu.family is family and any(gpu in row for row in cells.values())]
        rows = ([f"`{name}`", *(row.get(gpu, "") for gpu in gpus)] for name, row in cells.items() if row.keys() & gpus)
        tables.append(table(title, ["Kernel", *(gpu.product for gpu in gpus)], rows))
    return "\n".join(tables)


def portable(kernels: Sequence[Kernel]) -> str:
    rows = [
        [*resources(k), k.vector_spills, k.scalar_spills, k.scratch_bytes, "generic" if k.generic_mode else "SPMD"]
        for k in kernels
    ]
    heads = [*RESOURCES, "VGPR spills", "SGPR spills", "Scratch", "Mode"]
    counts = (
        f"{sum(bool(k.scratch_bytes or k.dynamic_stack) for k in kernels)} use scratch, "
        f"{sum(bool(k.vector_spills) for k in kernels)} spill vector registers, "
        f"{sum(bool(k.scalar_spills) for k in kernels)} spill scalar registers, "
        f"{sum(k.generic_mode for k in kernels)} are in generic mode"
    )
    return table(f"Portable kernels: of {len(kernels)}, {counts}", heads, rows)
