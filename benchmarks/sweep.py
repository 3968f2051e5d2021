#!/usr/bin/env python3
"""Times `gemm` and attention beside PyTorch on random shapes. FERRY_LIBRARY chooses the library."""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from reporting.output_file import OutputFile
from sweeping import calls, shapes, summary

Draw = Callable[[random.Random], Iterator[shapes.Product | shapes.Attention]]
WORK: tuple[tuple[str, Draw, tuple[str, ...]], ...] = (
    ("gemm", shapes.products, ("f64", "f32", "bf16")),
    ("small batches", shapes.batches, ("f64", "f32", "bf16")),
    ("attention", shapes.attentions, ("f32", "bf16")),
)
SAMPLES = 5
TOLERANCE = {"f64": 1e-12, "f32": 1e-4, "bf16": 2e-2}  # of the difference, relative and in the 2-norm


def microseconds(call: Callable[[], object], filler: Any) -> float:
    """Of one call and the wait for it, by the wall clock, with the cache emptied first."""
    samples = []
    for _ in range(SAMPLES):
        filler.sum()
        torch.cuda.synchronize()
        start = time.perf_counter()
        if call() is not None:
            torch.cuda.synchronize()
        samples.append(1e6 * (time.perf_counter() - start))
    return statistics.median(samples)


def measure(pair: calls.Pair, kind: str, filler: Any) -> dict[str, Any]:
    torch.cuda.synchronize()
    pair.ferry()
    expected = pair.peer().double()
    error = float((pair.out - expected).norm() / expected.norm())
    return {
        "verified": error <= TOLERANCE[kind],
        "us": microseconds(pair.ferry, filler),
        "peer_us": microseconds(pair.peer, filler),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the shapes and the data (0)")
    parser.add_argument("--shapes", type=int, default=24, metavar="N", help="for each kind of work and type (24)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every case here, for present.py")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    try:
        output = arguments.json and OutputFile(arguments.json, "a sweep", rb'\{.*?"seed".*?"groups": ')
    except OSError as error:
        parser.error(str(error))

    torch.manual_seed(arguments.seed)
    filler = torch.ones(128 << 20, device="cuda")
    context = calls.open_context("gpu:0")
    groups: summary.Groups = {}
    for work, draw, kinds in WORK:
        for kind in kinds:
            groups[f"{work}, {kind}"] = [
                asdict(shape) | measure(calls.make(context, shape, kind, "cuda"), kind, filler)
                for shape in islice(draw(random.Random(arguments.seed)), arguments.shapes)
            ]
    if output:
        report = {"gpu": torch.cuda.get_device_name(), "seed": arguments.seed, "groups": groups}
        output.write(json.dumps(report, indent=1).encode() + b"\n")
    wrong = [f"{name}: {case}" for name, cases in groups.items() for case in cases if not case["verified"]]
    print("\n".join(["Results differ from PyTorch's:", *wrong]) if wrong else summary.table(groups))
    return 1 if wrong else 0


if __name__ == "__main__":
    raise SystemExit(main())
