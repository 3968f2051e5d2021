"""The geometric mean and the worst of each group's ratios, as a table and as a plot."""

import statistics
from typing import Any

from reporting.output_file import FigureFile

Groups = dict[str, list[dict[str, Any]]]

SHORT_US = 30  # a case that PyTorch does faster counts by its difference, not its ratio


def ratios(cases: list[dict[str, Any]]) -> list[float]:
    return [case["us"] / case["peer_us"] for case in cases if case["peer_us"] >= SHORT_US]


def table(groups: Groups) -> str:
    lines = [f"| Work | Shapes | Mean | Worst | Most us lost under {SHORT_US} us |", "|---|--:|--:|--:|--:|"]
    for name, cases in groups.items():
        long = ratios(cases)
        short = [case["us"] - case["peer_us"] for case in cases if case["peer_us"] < SHORT_US]
        figures = f"{statistics.geometric_mean(long):.2f} | {max(long):.2f}" if long else " | "
        lines.append(f"| {name} | {len(cases)} | {figures} | {f'{max(short):.0f}' if short else ''} |")
    return "\n".join(lines)


def plot(groups: Groups, gpu: str, file: FigureFile) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.36 * len(groups) + 1), layout="constrained")
    axes = figure.subplots()
    for place, cases in enumerate(groups.values()):
        if long := ratios(cases):
            axes.plot(long, [place] * len(long), "o", color="#1f77b4", alpha=0.4)
            axes.plot(statistics.geometric_mean(long), place, "|", color="#d9822b", markersize=20, markeredgewidth=3)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.set(xscale="log", ylim=(len(groups) - 0.5, -0.5))
    axes.set_xticks([0.1, 0.2, 0.5, 1, 2, 5], ["0.1", "0.2", "0.5", "1", "2", "5"])
    axes.set_xticks([], minor=True)
    axes.set_xlabel(f"Ferry's time over PyTorch's, {gpu}.\nA dot is a shape, and a bar their mean.")
    axes.axvline(1, color="black", linewidth=0.8)
    file.save(figure)
