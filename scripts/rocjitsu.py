#!/usr/bin/env python3
"""Runs a build's tests and tiny checkpoints as AMD machine code, under AMD's emulator. See docs/amd.md."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).resolve().parents[1] / "tests/data"
UNITS = 4  # The emulator runs one at a time, and kernels size their grids by them.
# What each library's program runs. Those that are left out are for the host, or for a real GPU's speed.
LEFT_OUT = "~[host]~[long]~[large]~[config]~[files]~[stream]"
TUNED = "tile tuned tuned_heads moe attention indexer top_k cache norm sampling fused_step step queue"
CASES = {"omp": f"~[tuned]~[decoder]~[step]{LEFT_OUT}", "hip": ",".join(f"[{tag}]{LEFT_OUT}" for tag in TUNED.split())}
STEPS = ("glm-dsa", "launches"), ("glm-dsa", "graph"), ("deepseek-v3-fp8", "launches"), ("gpt-oss-mxfp4", "launches")
ALL_SKIPPED = 4  # Catch2's status


@dataclass(frozen=True)
class Job:
    name: str
    library: Path
    command: list[str | Path]
    ids: str | None = None  # what it must print


def version_of(architecture: str) -> int:
    """As the kernel driver spells it: 90010 for gfx90a."""
    return int(architecture[3:-2]) * 10000 + int(architecture[-2], 16) * 100 + int(architecture[-1], 16)


def small_gpu(configs: Path, architecture: str) -> str | None:
    """The emulator's own description of such a GPU, cut down."""
    for path in sorted(configs.glob("*.json"), key=lambda path: ("kmd" not in path.name, path)):  # with a kernel driver
        config = json.loads(path.read_text())
        gpu = config.get("vm", {}).get("gpu", {})
        if gpu.get("device", {}).get("gfx_target_version") != version_of(architecture) or gpu.get("num_gpus", 1) > 1:
            continue
        device = gpu["device"]
        device.update(num_shader_engines=1, num_shader_arrays_per_engine=1, num_cu_per_sh=UNITS)
        device.update(simd_count=UNITS * device["simd_per_cu"])
        for link in config["topology"]["links"]:
            for span in link.get("for_ranges", []):
                span["end"] = UNITS if span["var_name"] == "k" else 1
        return re.sub(r'"(\w+)\[0:\d+\]"', lambda m: f'"{m[1]}[0:{UNITS if m[1] == "cu" else 1}]"', json.dumps(config))
    return None


def jobs_of(build: Path) -> Iterator[Job]:
    for folder in sorted(path.parent for path in DATA.glob("*/greedy.txt")):
        options: list[str | Path] = ["--model", folder, "--tokens-file", folder / "tokens.txt", "--max-new", "16"]
        options += ["--device", "gpu:0", "--dtype", "f32", "--latent-norm-eps", "1e-6", "--ignore-eos"]
        ids = (folder / "greedy.txt").read_text()
        yield Job(f"checkpoint: {folder.name}", build / "lib/libferry_hip.so", [build / "bin/ferry-run", *options], ids)
    # In bf16 the ids may differ. These take the tuned kernels through their first-use checks.
    for name, step in STEPS:
        options = ["--model", DATA / name, "--tokens", "1,2,3", "--max-new", "3", "--device", "gpu:0", "--step", step]
        yield Job(f"first use: {name}, {step}", build / "lib/libferry_hip.so", [build / "bin/ferry-run", *options])
    for flavour, cases in reversed(CASES.items()):
        program = build / f"tests/ferry-tests-{flavour}"
        listing = subprocess.check_output([program, cases, "--list-tests", "--reporter", "json"], text=True)
        for case in json.loads(listing)["listings"]["tests"]:
            escaped = re.sub(r"([,\[\\])", r"\\\1", case["name"])
            yield Job(f"{flavour}: {case['name']}", build / f"lib/libferry_{flavour}.so", [program, escaped, "--abort"])


def run(job: Job, launcher: Path, config: Path, seconds: float) -> tuple[str, str]:
    """The verdict, and the output."""
    # libomptarget opens the GPU from Ferry's constructor, which must therefore run after the emulator's.
    preload = ["sh", "-c", 'LD_PRELOAD=$0:$LD_PRELOAD exec "$@"', str(job.library)]
    # Threads that spin would take the emulator's cores.
    settings = {
        "LIBOMPTARGET_AMDGPU_STREAM_BUSYWAIT": "0",
        "ROC_ACTIVE_WAIT_TIMEOUT": "0",
        "OMP_WAIT_POLICY": "passive",
    }
    with tempfile.TemporaryDirectory() as own:
        settings.update(FERRY_TEST_DEVICE="gpu:0", FERRY_TEST_EMULATED="1", ROCJITSU_RUNTIME_DIR=own)
        command = [launcher, "--config", config, "--", *preload, *job.command]
        try:
            done = subprocess.run(
                command, env=os.environ | settings, capture_output=True, text=True, errors="replace", timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return "unfinished", ""
    if done.returncode == ALL_SKIPPED and job.ids is None and "SKIPPED" in done.stdout:
        return "skipped", ""
    passed = done.returncode == 0 and (job.ids is None or done.stdout.strip() == job.ids.strip())
    return "passed" if passed else "FAILED", f"{done.stdout}{done.stderr}status {done.returncode}"


def check(architecture: str, jobs: list[Job], arguments: argparse.Namespace) -> bool:
    description = small_gpu(arguments.rocjitsu / "share/rocjitsu/configs", architecture)
    if not description:
        print(f"{architecture}: not run, since this rocjitsu describes no such GPU")
        return False
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config, ThreadPoolExecutor(arguments.jobs) as pool:
        print(description, file=config, flush=True)

        def report(job: Job) -> str:
            start = time.monotonic()
            verdict, output = run(job, arguments.rocjitsu / "bin/rocjitsu", Path(config.name), arguments.timeout)
            line = f"{architecture} {verdict:10} {time.monotonic() - start:4.0f} s  {job.name}"
            print(f"{line}\n{output}" if verdict == "FAILED" else line, flush=True)
            return verdict

        verdicts = Counter(pool.map(report, jobs))
    print(f"{architecture}: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items())))
    return verdicts["passed"] > 0 and not verdicts["FAILED"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rocjitsu", type=Path, help="the prefix that it is installed in")
    parser.add_argument("build", type=Path, help="made with FERRY_BUILD_TESTS, as by the preset rocjitsu")
    parser.add_argument("architectures", nargs="+", metavar="ARCH", help="of that build, such as gfx942")
    parser.add_argument("--filter", type=re.compile, default="", metavar="REGEX", help="of the jobs' names")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for each job (300)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="at once")
    arguments = parser.parse_args()
    for needed in (arguments.rocjitsu / "bin/rocjitsu", arguments.build / "tests/ferry-tests-hip"):
        if not needed.is_file():
            parser.error(f"{needed} is missing")
    for architecture in arguments.architectures:
        if not re.fullmatch(r"gfx\d+[0-9a-f]{2}", architecture):
            parser.error(f"{architecture} is not the name of an AMD architecture")
    jobs = [job for job in jobs_of(arguments.build.resolve()) if arguments.filter.search(job.name)]
    results = [check(architecture, jobs, arguments) for architecture in arguments.architectures]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
