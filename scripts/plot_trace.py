#!/usr/bin/env python3
"""Draws a file from `ferry-run --trace`: the whole step, and below it one layer. Needs matplotlib."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))
from reporting.output_file import FigureFile

SHADES = ("#1f77b4", "#7fb6dc")  # neighbouring stages take them in turn
WAITING = "#f0a03c"


class Span(NamedTuple):
    begin: float
    end: float
    workgroup: int
    stage: str
    running: bool


def read(path: Path) -> list[Span]:
    spans = [
        Span(e["ts"], e["ts"] + e["dur"], e["tid"] - 1, e["args"]["stage"], e["cat"] == "running")
        for e in json.loads(path.read_bytes())["traceEvents"]
        if e.get("cat") in ("running", "waiting")
    ]
    if not any(span.running for span in spans):
        raise ValueError("no workgroup runs in it")
    return sorted(spans)


def plot(spans: list[Span], layer: int, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    # A stage on a few workgroups runs beside a wide one, and gets no name.
    widths = Counter(span.stage for span in spans if span.running)
    least = max(widths.values()) / 4
    starts: dict[str, float] = {}
    for span in spans:
        if span.running and widths[span.stage] >= least:
            starts.setdefault(span.stage, span.begin)
    shade = {stage: SHADES[i % 2] for i, stage in enumerate(starts)}
    prefix = f"layer {layer}: "
    named = {stage.removeprefix(prefix): start for stage, start in starts.items() if stage.startswith(prefix)}
    if not named:
        raise ValueError(f"the trace has no layer {layer}")

    figure = Figure(figsize=(11, 6), layout="constrained")
    whole, part = figure.subplots(2, height_ratios=(1, 2))
    for axes in (whole, part):
        workgroups, begins, ends = zip(*((span.workgroup, span.begin, span.end) for span in spans), strict=True)
        colours = [shade.get(span.stage, SHADES[0]) if span.running else WAITING for span in spans]
        axes.hlines(workgroups, begins, ends, colors=colours, linewidth=2)
        axes.set(ylabel="workgroup", xlim=(0, max(ends)), ylim=(max(workgroups) + 1, -1))
    end = max(span.end for span in spans if span.stage.startswith(prefix))
    part.set(xlim=(min(named.values()), end), xlabel=f"microseconds, in layer {layer}")
    part.secondary_xaxis("top").set_ticks(list(named.values()), list(named), rotation=90)
    keys = [Patch(color=SHADES[0], label="running"), Patch(color=WAITING, label="waiting")]
    figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False)
    FigureFile(path).save(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("out", type=Path, metavar="OUT", help="a .png, .svg or .pdf file")
    parser.add_argument("--layer", type=int, default=0, help="the part to enlarge (0)")
    arguments = parser.parse_args()
    try:
        spans = read(arguments.file)
    except (KeyError, TypeError, AttributeError):
        sys.exit(f"{parser.prog}: {arguments.file}: expected a file from ferry-run --trace")
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {arguments.file}: {error}")
    try:
        plot(spans, arguments.layer, arguments.out)
    except ImportError:
        sys.exit(f"{parser.prog}: it needs matplotlib: pip install matplotlib")
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
