#!/usr/bin/env python3
"""Runs the doctor, the tests and the benchmarks on this node's GPU, and writes one report to send back.

It goes on past a failure, a crash or a hang, and leaves user and host names out. In a checkout it first builds into
build-report/, for this node's GPUs or FERRY_GPU_ARCHS: with CXX, else with ROCm's amdclang++, else with what
scripts/setup.sh installs. It exits with 1 if a step failed.
"""

import argparse
import contextlib
import errno
import getpass
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
IN_BUNDLE = (HERE.parent / "COMMIT").exists()
ROOT = HERE.parent if IN_BUNDLE else HERE.parents[1]
HEADING = "Ferry hardware report"
MOST_OUTPUT = 200_000  # characters kept of one step
ALL_SKIPPED = 4  # Catch2's status
MOST_SHARDS = 8  # of a program's tests, which share the GPU. Most of their time goes into the reference, on the host.
BENCHMARKS = (
    r"^(a16/moe|linear)/\w+/tokens(1|512)$|^(portable|gemm|attend|multi_head_attention|mla_dense/fp8)/|/graph/batch1$"
)


def private_names() -> list[str]:
    names = {os.environ.get(name, "") for name in ("HOSTNAME", "SLURMD_NODENAME", "USER", "LOGNAME", "SUDO_USER")}
    names.add(socket.gethostname())
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    names |= {name.split(".")[0] for name in names}
    return sorted((name for name in names if name and not name.isdigit()), key=len, reverse=True)


def anonymised(text: str) -> str:
    for folder, stand_in in ((str(ROOT), "FERRY"), (os.environ.get("HOME", ""), "/home/ANON")):
        if len(folder) > 1:
            text = re.sub(re.escape(folder) + r"(?![\w.-])", stand_in, text)
    text = re.sub(r"(/home/|/users/)[^/:\"'\s]+", r"\1ANON", text)
    for name in private_names():
        # Folders such as /scratch/ada2 run a name into other characters; a very short name would match everywhere.
        pattern = re.escape(name) if len(name) > 3 else rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z])"
        text = re.sub(pattern, "ANON", text)
    return text


class Report:
    """The file is written again after each step, so a job that is cancelled still leaves it."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds, self.lock = path, seconds, threading.Lock()
        self.verdicts: list[str] = []
        self.outputs: list[str] = []
        self.failed = False
        if path.is_file():
            with path.open("rb") as earlier:
                if earlier.read(len(HEADING)) not in (b"", HEADING.encode()):
                    raise OSError(errno.EEXIST, "it is not a report, so it is not replaced")
        self.save()

    def save(self, last: str = "unfinished") -> None:
        lines = [f"{HEADING}, format 1", *self.verdicts, last, *self.outputs]
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def execute(self, command: list[str]) -> tuple[int, str, str]:
        """The status, which is negative unless it ran to its end; that in words; and the output."""
        with tempfile.TemporaryFile() as log:
            try:
                child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                return 127, f"cannot start: {error.strerror}", ""
            try:
                status = child.wait(self.seconds)
                words = f"status {status}" if status >= 0 else f"signal {-status}"
            except subprocess.TimeoutExpired:
                status, words = -signal.SIGKILL, f"no end after {self.seconds:g} s"
            finally:
                # With no wait for it, since a process in a GPU's driver may never end.
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
            log.seek(0)
            return status, words, log.read().decode(errors="replace")

    def step(self, name: str, *command: str | Path, good: tuple[int, ...] = (0,)) -> int:
        start = time.monotonic()
        status, words, output = self.execute([str(word) for word in command])
        verdict = f"{'passed' if status in good else f'FAILED, {words}'} ({time.monotonic() - start:.0f} s)"
        output = anonymised(" ".join(map(str, command)) + "\n" + output)
        if len(output) > MOST_OUTPUT:
            output = output[: MOST_OUTPUT // 2] + "\n[...]\n" + output[-MOST_OUTPUT // 2 :]
        with self.lock:
            print(f"{name}: {verdict}", file=sys.stderr, flush=True)
            self.failed |= status not in good
            self.verdicts.append(f"{name}: {verdict}")
            self.outputs.append(f"\n== {name}\n{output}")
            self.save()
        return status


def build(report: Report, folder: Path) -> None:
    find = 'source "$0"; echo ${FERRY_GPU_ARCHS:-$({ amd_archs "" && nvidia_archs; } | sort -u)}'
    found = report.execute(["bash", "-c", find, str(ROOT / "scripts/llvm/gpus.sh")])[2]
    if not (architectures := ";".join(re.findall(r"\b(?:gfx|sm_)\w+", found))):
        report.step("build", "sh", "-c", "echo 'This node shows no GPU; FERRY_GPU_ARCHS can name one.'; exit 1")
        return
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm")) / "bin"
    amdclang = "gfx" in architectures and (shutil.which("amdclang++") or shutil.which("amdclang++", path=rocm))
    if compiler := os.environ.get("CXX") or amdclang:
        toolchain = [f"-DCMAKE_CXX_COMPILER={compiler}", "-DFERRY_BUILD_TESTS=ON"]
    else:
        report.step("setup", ROOT / "scripts/setup.sh", "test")
        toolchain = ["--preset", "bundle"]
    if (
        report.step("configure", "cmake", "-S", ROOT, "-B", folder, *toolchain, f"-DFERRY_GPU_ARCHS={architectures}")
        == 0
    ):
        keep_going = ["-k", "0"] if (folder / "build.ninja").exists() else ["-k"]
        report.step("build", "cmake", "--build", folder, "-j", str(len(os.sched_getaffinity(0))), "--", *keep_going)


def run_tests(report: Report, program: Path, full: bool) -> None:
    count = 1 if full else min(MOST_SHARDS, len(os.sched_getaffinity(0)))  # some long cases need the GPU to themselves
    selection = "*,[.large]" if full else "~[long]~[host]"

    def run_shard(index: int) -> int:
        shard = (f"--shard-count={count}", f"--shard-index={index}")
        return report.step(f"{program.name} {index + 1}/{count}", program, selection, *shard, good=(0, ALL_SKIPPED))

    with ThreadPoolExecutor(count) as pool:
        if min(pool.map(run_shard, range(count))) >= 0:
            return
    # A fault on a GPU ends the process, and with it the tests that were to follow.
    for tag in sorted(set(re.findall(r"\[\w+\]", report.execute([str(program), "--list-tags"])[2]))):
        report.step(f"{program.name} {tag}", program, tag)


def check_node(report: Report, tree: Path, gpu: int, full: bool) -> None:
    sources = HERE if IN_BUNDLE else ROOT / "tests"
    os.environ.update(
        FERRY_TEST_DEVICE=f"gpu:{gpu}", FERRY_BIN=str(tree / "bin"), FERRY_CHECKPOINTS=str(sources / "data")
    )
    flavours = ["omp", "hip"] if (tree / "lib/libferry_hip.so").exists() else ["omp"]
    report.step("doctor", tree / "bin/ferry-doctor", tree / f"lib/libferry_{flavours[-1]}.so", good=(0, 1))
    if "hip" not in flavours:
        report.verdicts.append("tuned kernels: not built")
    for flavour in flavours:
        run_tests(report, tree / f"tests/ferry-tests-{flavour}", full)
        example = tree / ("tests" if IN_BUNDLE else "examples") / f"heat-closure-{flavour}"
        report.step(example.name, example, f"gpu:{gpu}")
    report.step("ferry-run", sys.executable, "-B", sources / ("" if IN_BUNDLE else "tools") / "ferry_run_test.py")
    compare = ROOT / "benchmarks/compare.py"
    report.step(
        "benchmarks",
        sys.executable,
        "-B",
        compare,
        f"--gpu={gpu}",
        f"--filter={'' if full else BENCHMARKS}",
        "--bench",
        tree / "bin/ferry-bench",
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpu", type=int, default=0, metavar="N", help="OpenMP's number of the GPU (0)")
    parser.add_argument("--full", action="store_true", help="every test and benchmark, which takes longer")
    parser.add_argument("--build", type=Path, metavar="DIR", help="use this build, made with FERRY_BUILD_TESTS")
    parser.add_argument("--output", type=Path, default="ferry-report.txt", metavar="FILE", help="(ferry-report.txt)")
    parser.add_argument("--timeout", type=float, default=1800, metavar="SECONDS", help="for each step (1800)")
    arguments = parser.parse_args()
    if arguments.build and not arguments.build.is_dir():
        parser.error(f"{arguments.build} is not a folder")
    if arguments.gpu < 0 or not arguments.timeout > 0:
        parser.error("--gpu must be 0 or more, and --timeout positive")
    try:
        report = Report(arguments.output, arguments.timeout)
    except OSError as error:
        parser.error(f"cannot write {arguments.output}: {error.strerror}")

    commit = ["cat", ROOT / "COMMIT"] if IN_BUNDLE else ["git", "-C", ROOT, "describe", "--always", "--dirty"]
    report.verdicts.append("commit: " + anonymised(" ".join(report.execute([str(w) for w in commit])[2].split())))
    print("Each step is named as it ends.", file=sys.stderr)
    tree = arguments.build.resolve() if arguments.build else ROOT if IN_BUNDLE else ROOT / "build-report"
    if not arguments.build and not IN_BUNDLE:
        build(report, tree)
    check_node(report, tree, arguments.gpu, arguments.full)
    report.save("finished")
    print(f"Wrote {arguments.output}. Look it over, and send it to Ferry's maintainers.", file=sys.stderr)
    return 1 if report.failed else 0


if __name__ == "__main__":
    sys.exit(main())
