"""Finds the AMD code objects in a library or object file, and reads their kernels with LLVM's tools."""

import json
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import instructions
from .gpus import CDNA, GPUS, Gpu
from .instructions import Instruction

LLVM = 22  # the first of Debian's that knows gfx950
HSA_ELF = b"\x7fELF\x02\x01\x01\x40"
ON_MATRIX_UNITS = re.compile("(Tile|Fragment|Panel|Flash|Latent)Kernel")  # of the portable kernels
OPENMP_PREFIX = re.compile(r"__omp_offloading_[0-9a-f]+_[0-9a-f]+_(.*)_l\d+(_\d+)?$")


@dataclass(frozen=True)
class Kernel:
    name: str
    gpu: Gpu
    portable: bool
    any_xnack: bool
    generic_mode: bool
    vector_registers: int  # with the accumulation registers
    scalar_registers: int
    vector_spills: int
    scalar_spills: int
    scratch_bytes: int
    dynamic_stack: bool
    lds_bytes: int
    threads: int
    code_bytes: int
    code: list[Instruction]

    @property
    def dynamic_lds(self) -> bool:
        return not self.lds_bytes and any(
            i.name.startswith(("ds_read", "ds_write", "ds_load", "ds_store")) for i in self.code
        )

    @property
    def waves_a_group(self) -> int:
        return -(-self.threads // self.gpu.family.wave)

    @property
    def waves_a_unit(self) -> int:
        """How many waves a compute unit holds. LDS that is sized at launch is not in the code, and not counted."""
        family, granule = self.gpu.family, self.gpu.registers // 64
        a_simd = min(family.most_waves, 64 // -(-max(self.vector_registers, 1) // granule))
        if family is CDNA:
            a_simd = min(a_simd, 800 // max(self.scalar_registers, 1))
        by_lds = self.gpu.lds_bytes // max(self.lds_bytes, 1)
        return min(family.simds * a_simd // self.waves_a_group, by_lds) * self.waves_a_group


def tool(name: str, *arguments: str | Path) -> str:
    return subprocess.run([f"llvm-{name}-{LLVM}", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def images(content: bytes) -> Iterator[tuple[Gpu, int, bytes]]:
    """Each embedded code object, with its ELF flags. The section headers are its last part."""
    for match in re.finditer(re.escape(HSA_ELF), content):
        start = match.start()
        headers, flags, size, count = struct.unpack_from("<QI6xHH", content, start + 40)
        for gpu in GPUS:
            if flags & 0xFF == gpu.elf_machine:
                yield gpu, flags, content[start : start + headers + size * count]


def short_name(demangled: str) -> str:
    """The function with its template arguments, without namespaces, result or parameters."""
    name = re.sub(r"(\(anonymous namespace\)|\w+)::", "", demangled).removeprefix("void ")
    return re.sub(r"(?<=[<, ])\(\w+\)", "", name).split("(")[0].replace(", unsigned long", "")


def read_image(gpu: Gpu, flags: int, image: bytes, path: Path) -> Iterator[Kernel]:
    path.write_bytes(image)
    (elf,) = json.loads(tool("readobj", "--elf-output-style=JSON", "--notes", "--sections", "--dyn-symbols", path))
    sections = [entry["Section"] for entry in elf["Sections"]]
    symbols = {entry["Symbol"]["Name"]["Name"]: entry["Symbol"] for entry in elf["DynamicSymbols"]}
    metadata = elf["NoteSections"][0]["NoteSection"]["Notes"][0]["AMDGPU Metadata"]
    entries = re.split(r"^  - (?=\.)", metadata, flags=re.MULTILINE)[1:]
    fields = [dict(re.findall(r"^(?:    )?\.(\w+): +(.*)$", entry, re.MULTILINE)) for entry in entries]
    if not fields:
        return
    regions = [OPENMP_PREFIX.match(field["name"]) for field in fields]
    names = tool("cxxfilt", *(region[1] if region else f["name"] for region, f in zip(regions, fields, strict=True)))
    wanted = [
        f["name"] for region, f in zip(regions, fields, strict=True) if not region or ON_MATRIX_UNITS.search(f["name"])
    ]
    which = f"--disassemble-symbols={','.join(wanted)}" if all(regions) else "--disassemble"
    code = instructions.parse(tool("objdump", which, path)) if wanted else []

    def is_generic(name: str) -> bool:
        # The third byte of a region's environment is its mode, in which 2 is the bit for SPMD.
        symbol = symbols[f"{name}_kernel_environment"]
        section = sections[symbol["Section"]["Value"]]
        return not image[section["Offset"] + symbol["Value"] - section["Address"] + 2] & 2

    for field, region, name in zip(fields, regions, names.splitlines(), strict=True):
        start, size = (symbols[field["name"]][key] for key in ("Value", "Size"))
        yield Kernel(
            name=short_name(name),
            gpu=gpu,
            portable=bool(region),
            any_xnack=flags & 0x300 <= 0x100,
            generic_mode=bool(region) and is_generic(field["name"]),
            vector_registers=int(field["vgpr_count"]),
            scalar_registers=int(field["sgpr_count"]),
            vector_spills=int(field["vgpr_spill_count"]),
            scalar_spills=int(field["sgpr_spill_count"]),
            scratch_bytes=int(field["private_segment_fixed_size"]),
            dynamic_stack=field["uses_dynamic_stack"] == "true",
            lds_bytes=int(field["group_segment_fixed_size"]),
            threads=int(field["max_flat_workgroup_size"]),
            code_bytes=size,
            code=[instruction for instruction in code if start <= instruction.address < start + size],
        )


def read_kernels(file: Path) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "image"
        return [kernel for image in images(file.read_bytes()) for kernel in read_image(*image, path)]
