#!/usr/bin/env python3
"""Turns the JSON of compare.py or sweep.py into a table, in Markdown on standard output, and a plot."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from reporting.output_file import FigureFile
from sweeping import summary

Cases = dict[str, dict[str, Any]]

HEADLINES = {
    "moe/mxfp4/tokens16": "MXFP4 experts, 16 tokens",
    "moe/bf16/tokens16": "bf16 experts, 16 tokens",
    "linear/fp8/tokens1": "FP8 linear, 1 token",
    "linear/bf16/tokens1": "bf16 linear, 1 token",
    "linear/bf16/tokens512": "bf16 linear, 512 tokens",
    "mla_dense/batch32/context8192": "Dense MLA, batch 32",
    "mla_sparse/batch32": "Sparse MLA, batch 32",
    "top_k/batch32/context131072": "Top 2,048 of 131,072",
    "add_rms_norm/tokens8192": "Residual and RMS norm",
    "softmax/f64/rows32768/columns1024": "f64 softmax",
    "gemm/f64/size4096": "f64 gemm, 4,096 cubed",
    "gemm/f32/size4096": "f32 gemm, 4,096 cubed",
    "gemm/bf16/size4096": "bf16 gemm, 4,096 cubed",
    "multi_head_attention/queries1024/keys1024": "Causal attention, 1,024 tokens",
}


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def table(report: dict[str, Any]) -> str:
    lines = [
        "<!-- Written by benchmarks/present.py: do not edit. -->",
        f"# Cases on an {report['gpu']}\n",
        f"In microseconds, by [this method](performance.md#method). "
        f"The ceilings were {report['ceiling_GB/s']:,.0f} GB/s and {report['ceiling_TFLOP/s']:,.0f} TFLOP/s.\n",
        "| Case | Ferry | Roofline | PyTorch | Ferry over PyTorch |\n|---|--:|--:|--:|--:|",
    ]
    in_order = sorted(report["cases"], key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
    for name in in_order:
        case = report["cases"][name]
        ratio = f"{case['us'] / case['peer_us']:.2f}" if "peer_us" in case else ""
        cells = (number(case.get(key)) for key in ("us", "floor_us", "peer_us"))
        lines.append(f"| `{name}` | {' | '.join(cells) if case['verified'] else 'failed | |'} | {ratio} |")
    if rivalled := [name for name in in_order if "library_us" in report["cases"][name]]:
        lines.append("\n| Case | Library | Its time | Ferry over it |\n|---|---|--:|--:|")
    for name in rivalled:
        case = report["cases"][name]
        lines.append(
            f"| `{name}` | {case['library']} | {number(case['library_us'])} | {case['us'] / case['library_us']:.2f} |"
        )
    return "\n".join(lines)


def plot(cases: Cases, gpu: str, file: FigureFile) -> None:
    from matplotlib.figure import Figure

    ratios = sorted(
        (cases[name]["us"] / cases[name]["peer_us"], label)
        for name, label in HEADLINES.items()
        if "peer_us" in cases.get(name, {})
    )
    figure = Figure(figsize=(8, 0.28 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    for place, (ratio, _) in enumerate(ratios):
        axes.barh(place, ratio - 1, left=1, color="#1f77b4" if ratio < 1 else "#d9822b")
        axes.annotate(f" {ratio:.2g} ", (ratio, place), ha="right" if ratio < 1 else "left", va="center")
    axes.set_yticks(range(len(ratios)), [label for _, label in ratios])
    axes.set(xscale="log", xlim=(0.1, 2 * max([1, *(ratio for ratio, _ in ratios)])), ylim=(len(ratios), -1))
    axes.set_xticks([0.1, 0.2, 0.5, 1, 2, 5], ["0.1", "0.2", "0.5", "1", "2", "5"])
    axes.set_xticks([], minor=True)
    axes.set_xlabel(f"Ferry's time over PyTorch's, {gpu}. Under 1 is faster.")
    axes.axvline(1, color="black", linewidth=0.8)
    file.save(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="needs matplotlib")
    arguments = parser.parse_args()
    try:
        report = json.loads(arguments.results.read_bytes())
        swept = "groups" in report
        text = summary.table(report["groups"]) if swept else table(report)
        if arguments.plot:
            draw = summary.plot if swept else plot
            draw(report["groups" if swept else "cases"], report["gpu"], FigureFile(arguments.plot))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{arguments.results}: {error!r}") from None
    print(text)


if __name__ == "__main__":
    main()
