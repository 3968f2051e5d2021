"""Runs clang-tidy on every C, C++ and HIP source of the repository.

Usage: tidy.py BUILD_FOLDER, from the repository's root, after configuring that folder with the lint preset.

Most of clang-tidy's time goes into headers, so that preset joins a target's sources into a few units. Version 22 takes
a third of the time of 19, as it does not check the system's headers.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def sources_of(unit: Path) -> set[Path]:
    if "Unity" not in unit.parts:
        return {unit}
    return {Path(name) for name in re.findall(r'#include "(.*)"', unit.read_text())}


def commands(build: Path) -> list[list[str]]:
    root = Path.cwd()
    entries = json.loads((build / "compile_commands.json").read_text())
    units = sorted({Path(entry["file"]) for entry in entries if not entry["file"].endswith(".f90")})
    built = set().union(*map(sources_of, units))
    resources = subprocess.check_output(["clang++-19", "-print-resource-dir"], text=True).strip()
    tidy = [
        "clang-tidy-22",
        "--quiet",
        f"--config-file={root / '.clang-tidy'}",
        "--checks=-bugprone-suspicious-include",
        f"--extra-arg=-idirafter{resources}/include",  # for omp.h
    ]
    jobs = [[*tidy, "-p", str(build), str(unit)] for unit in units]

    # The rest belongs to other builds.
    folders = (root, root / "offload/include", root / "ops/include", root / "lib/include", build / "generated")
    flags = ["-std=c++20", "-DFMT_HEADER_ONLY", f"-I{root}/tests", *(f"-I{folder}" for folder in folders)]
    flags += subprocess.check_output(["mpicc", "--showme:compile"], text=True).replace("-I", "-isystem").split()
    flags += ["-DOMPI_SKIP_MPICXX", f"-isystem{root}/.deps/catch2/include"]
    hip = ["-x", "hip", "--offload-arch=gfx942", "--cuda-host-only", "--rocm-path=/usr", "-nogpulib"]
    hip.append("-D__AMDGCN_WAVEFRONT_SIZE=64")  # see cmake/KernelFlags.cmake
    # Clang's own CUDA header includes one of cuRAND's, of which no kernel uses anything.
    (build / "generated/curand_mtgp32_kernel.h").touch()
    cuda = ["-x", "cuda", "--offload-arch=sm_90a", "--cuda-host-only", f"--cuda-path={root}/.deps/cuda", "-nogpulib"]
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.c", "*.cpp", "*.hip"]
    for name in subprocess.check_output(listing, text=True).split("\0"):
        if name and root / name not in built:
            language = cuda if "/hopper/" in name else hip if name.endswith(".hip") else ["-fopenmp"]
            jobs.append([*tidy, str(root / name), "--", *flags[name.endswith(".c") :], *language])
    return jobs


def passes(command: list[str]) -> bool:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sys.exit(0 if all(list(pool.map(passes, commands(Path(sys.argv[1]).resolve())))) else 1)
