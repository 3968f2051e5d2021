#!/usr/bin/env python3
"""Times operators beside PyTorch on random shapes. FERRY_LIBRARY chooses the library."""

import argparse
import json
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from reporting.output_file import OutputFile
from sweeping import calls, operators, shapes, summary

Draw = Callable[[random.Random, float], Iterator[shapes.Product | shapes.Attention]]
WORK: tuple[tuple[str, Draw, tuple[str, ...]], ...] = (
    ("gemm", shapes.products, ("f64", "f32", "bf16")),
    ("small batches", shapes.batches, ("f64", "f32", "bf16")),
    ("attention", shapes.attentions, ("f32", "bf16")),
)
SAMPLES = 5
HOST_SCALE = 0.1
TOLERANCE = {"f64": 1e-12, "f32": 1e-4, "bf16": 2e-2}  # of the difference, relative and in the 2-norm


def wait(array: Any) -> None:
    if array.is_cuda:
        torch.cuda.synchronize()


def microseconds(call: Callable[[], object], filler: Any) -> float:
    """Of one call and the wait for it, by the wall clock, with the cache emptied first."""
    filler.sum() if filler.is_cuda else filler.numpy().max()  # NumPy leaves the threads of both sides idle.
    wait(filler)
    start = time.perf_counter()
    if call() is not None:
        wait(filler)
    return 1e6 * (time.perf_counter() - start)


def measure(pair: calls.Pair, kind: str, filler: Any) -> dict[str, Any]:
    wait(filler)
    pair.ferry()
    expected = pair.peer().double()
    error = float((pair.out - expected).norm() / expected.norm())
    samples = [[microseconds(call, filler) for call in (pair.ferry, pair.peer)] for _ in range(SAMPLES)]
    us, peer_us = map(statistics.median, zip(*samples, strict=True))
    return {"verified": error <= TOLERANCE[kind], "us": us, "peer_us": peer_us}


def cases_of(on_host: bool, seed: int) -> Iterator[tuple[str, str, Iterator[tuple[dict[str, Any], calls.Pair]]]]:
    """Each work and type, with its shapes and calls without end."""
    context = calls.open_context("host" if on_host else "gpu:0")

    def products(draw: Draw, kind: str) -> Iterator[tuple[dict[str, Any], calls.Pair]]:
        for shape in draw(random.Random(seed), HOST_SCALE if on_host else 1):
            yield asdict(shape), calls.make(context, shape, kind, "cpu" if on_host else "cuda")

    def others(make: Callable[[operators.Case], calls.Pair], kind: str) -> Iterator[tuple[dict[str, Any], calls.Pair]]:
        rng = random.Random(seed)
        while True:
            case = operators.Case(rng, calls.TYPES[kind][0])
            yield {"arrays": case.arrays}, make(case)

    for work, draw, kinds in WORK:
        yield from ((work, kind, products(draw, kind)) for kind in kinds)
    for work, (make, kinds) in operators.OPERATORS.items() if on_host else ():
        yield from ((work, kind, others(make, kind)) for kind in kinds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "host"), default="gpu", help="the host has more operators (gpu)")
    parser.add_argument("--filter", type=re.compile, default="", metavar="REGEX", help="of names such as 'gemm, f64'")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes and the data (0)")
    parser.add_argument("--shapes", type=int, default=24, metavar="N", help="for each kind of work and type (24)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every case here, for present.py")
    arguments = parser.parse_args()
    on_host = arguments.device == "host"
    if not on_host and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    try:
        output = arguments.json and OutputFile(arguments.json, "a sweep", rb'\{.*?"seed".*?"groups": ')
    except OSError as error:
        parser.error(str(error))

    torch.manual_seed(arguments.seed)
    filler = torch.ones(128 << 20, device="cpu" if on_host else "cuda")
    groups: summary.Groups = {
        f"{work}, {kind}": [shape | measure(pair, kind, filler) for shape, pair in islice(cases, arguments.shapes)]
        for work, kind, cases in cases_of(on_host, arguments.seed)
        if arguments.filter.search(f"{work}, {kind}")
    }
    if output:
        report = {"gpu": "host" if on_host else torch.cuda.get_device_name(), "seed": arguments.seed, "groups": groups}
        output.write(json.dumps(report, indent=1).encode() + b"\n")
    wrong = [f"{name}: {case}" for name, cases in groups.items() for case in cases if not case["verified"]]
    print("\n".join(["Results differ from PyTorch's:", *wrong]) if wrong else summary.table(groups))
    return 1 if wrong else 0


if __name__ == "__main__":
    raise SystemExit(main())
