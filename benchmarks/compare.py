#!/usr/bin/env python3
"""Times Ferry, through ferry-bench, PyTorch and the kernel libraries that are installed, side by side on a GPU.

docs/performance.md gives the method. Fails if a case of Ferry's does not run or its output is not verified.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from reporting.output_file import OutputFile

ROOT = Path(__file__).resolve().parents[1]
Cases = dict[str, dict[str, Any]]


def find_bench() -> Path:
    """In a bundle, or else in a checkout's build."""
    return ROOT / "bin/ferry-bench" if (ROOT / "COMMIT").exists() else ROOT / "build/bin/ferry-bench"


def provenance() -> dict[str, Any]:
    if (ROOT / "COMMIT").exists():
        commit, *rest = (ROOT / "COMMIT").read_text().split()
        return {"commit": commit, "modified": bool(rest)}

    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True).stdout.strip()

    return {"commit": git("rev-parse", "HEAD") or "unknown", "modified": bool(git("status", "--porcelain"))}


def case_name(benchmark_name: str) -> str:
    return benchmark_name.split("/iterations:")[0]


def run_bench(bench: Path, *arguments: str) -> str:
    try:
        result = subprocess.run([bench, *arguments], capture_output=True, text=True)
    except OSError as error:
        raise SystemExit(f"cannot run {bench}: {error.strerror}") from None
    if result.returncode < 0 or not result.stdout:
        raise SystemExit(result.stderr.strip() or f"{bench} ended with status {result.returncode}")
    return result.stdout


def time_ferry(bench: Path, gpu: int, pattern: re.Pattern[str]) -> tuple[dict[str, Any], Cases]:
    listed = run_bench(bench, "--small", "--device=host", "--benchmark_list_tests").split()
    names = [name for line in listed if pattern.search(name := case_name(line).removeprefix("small/"))]
    if not names:
        raise SystemExit(f"no case matches {pattern.pattern!r}")
    selection = f"--benchmark_filter=^({'|'.join(names)})/iterations"
    report = json.loads(run_bench(bench, f"--device=gpu:{gpu}", selection, "--benchmark_format=json"))
    cases: Cases = {}
    for row in report["benchmarks"]:
        if row.get("error_occurred"):
            case = {"us": None, "verified": False, "error": row["error_message"]}
        else:
            case = {"us": row["real_time"], "verified": row["verified"] == 1, "method": row["label"]}
            case |= {key: row[key] for key in ("floor_us", "GB/s", "TFLOP/s", "spread", "error/bound", "calls")}
        cases[case_name(row["name"])] = case
    return report["context"], cases


def add_peers(cases: Cases, pci_address: str) -> None:
    """Imported late, so that Ferry has the GPU's memory to itself, and its figures need no PyTorch."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    try:
        import torch
        from peers import timing, torch_cases
    except ImportError as error:
        print(f"no peers: {error}", file=sys.stderr)
        return
    for index in range(torch.cuda.device_count()):
        device = torch.cuda.get_device_properties(index)
        if pci_address.startswith(f"{device.pci_domain_id:04x}:{device.pci_bus_id:02x}:{device.pci_device_id:02x}"):
            torch.cuda.set_device(index)
            break
    else:
        print(f"no peers: PyTorch does not see the GPU at {pci_address}", file=sys.stderr)
        return

    torch.manual_seed(0)
    times: dict[object, float] = {}
    for name, case in cases.items():
        if not case["verified"] or not (peer := torch_cases.find(name)):
            continue
        description, make, sizes = peer
        calls = int(case["calls"])
        try:
            if (make, sizes) not in times:
                times[make, sizes] = timing.microseconds(make(2 * calls, *sizes), calls)
            case |= {"peer": description, "peer_us": times[make, sizes]}
        except RuntimeError as error:
            case["peer_error"] = str(error).splitlines()[0]
        torch.cuda.empty_cache()
    add_libraries(cases)


def add_libraries(cases: Cases) -> None:
    import torch
    from peers import library_cases, timing

    for name, case in cases.items():
        if not case["verified"] or not (found := library_cases.find(name)):
            continue
        case["library"], make = found
        try:
            with torch.device("cuda"):
                peer = make(2 * int(case["calls"]))
            peer.check()
            case["library_us"] = timing.microseconds(peer.call, int(case["calls"]))
            del peer
        except (RuntimeError, AssertionError, AttributeError, TypeError) as error:  # the last two, of another version
            case["library_error"] = repr(error)
        torch.cuda.empty_cache()


def print_table(cases: Cases) -> None:
    times = f"{'Ferry us':>10}{'floor':>9}{'PyTorch':>10}{'library':>10}"
    print(f"{'case':42}{times}  Ferry's kernels; PyTorch's; the library")
    for name, case in cases.items():
        if not case["verified"]:
            print(f"{name:42}{case.get('error', 'not verified')}")
            continue
        peers = "".join(f"{case[key]:10.1f}" if key in case else f"{'-':>10}" for key in ("peer_us", "library_us"))
        notes = "; ".join(
            case[key] for key in ("method", "peer", "peer_error", "library", "library_error") if key in case
        )
        print(f"{name:42}{case['us']:10.1f}{case['floor_us']:9.1f}{peers}  {notes}")


def regular_expression(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--filter", type=regular_expression, default="", metavar="REGEX", help="of case names")
    parser.add_argument("--gpu", type=int, default=0, metavar="N", help="OpenMP's number of the GPU (0)")
    parser.add_argument("--bench", type=Path, default=find_bench(), metavar="PROGRAM", help="where ferry-bench is")
    arguments = parser.parse_args()
    try:
        output = arguments.json and OutputFile(arguments.json, "a comparison", rb'\{.*?"ceiling_GB/s".*?"cases": ')
    except OSError as error:
        parser.error(str(error))

    context, cases = time_ferry(arguments.bench, arguments.gpu, arguments.filter)
    ceilings = {key: float(context[key]) for key in ("ceiling_GB/s", "ceiling_TFLOP/s")}
    try:
        add_peers(cases, context["pci_address"])
    finally:
        if output:
            report = {**provenance(), "gpu": context["device"], **ceilings, "cases": cases}
            output.write(json.dumps(report, indent=1).encode() + b"\n")
    print(f"{context['device']}: {ceilings['ceiling_GB/s']:.0f} GB/s, {ceilings['ceiling_TFLOP/s']:.0f} TFLOP/s")
    print_table(cases)
    return 0 if all(case["verified"] for case in cases.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
