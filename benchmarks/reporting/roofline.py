"""Draws a roofline as SVG: the roofs from runs with --node, the operators from runs without."""

import math
import xml.etree.ElementTree as ET
from collections import Counter
from dataclasses import dataclass

from .outliers import Group, figure
from .results import Operator, Results

LEFT, TOP, WIDTH, HEIGHT, LINE = 80, 70, 700, 460, 18
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
SHAPES = ("M-4-4h8v8h-8z", "M0-6l6 6-6 6-6-6z", "M0-6l6 10h-12z", "M0 6l6-10h-12z")


@dataclass
class Roofline:
    model: str
    gigabytes: float
    teraflops: dict[str, float]  # by type
    operators: list[Operator]
    small: bool


@dataclass
class Axis:
    """Whole decades, laid over pixels."""

    low: int
    high: int
    start: float
    length: float

    def __call__(self, value: float) -> float:
        return round(self.start + (math.log10(value) - self.low) / (self.high - self.low) * self.length, 1)

    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1)]


def axis_over(values: list[float], start: float, length: float) -> Axis:
    return Axis(math.floor(math.log10(min(values) / 1.2)), math.ceil(math.log10(max(values) * 1.2)), start, length)


def gather(results: Results, groups: list[Group]) -> Roofline:
    """For the device that the operators ran on, or else the most common. Raises ValueError if runs do not match."""
    names = {run.device for run in results.operator_runs}
    if len(names) > 1:
        raise ValueError(f"the operators ran on several devices: {', '.join(sorted(names))}")
    known_as = {"host": "host", "standin": "stand-in device (no GPU)"}
    devices = [device for device in results.settings if not names or known_as.get(device.kind, device.model) in names]
    if not devices:
        raise ValueError("there is no run with --node" + "".join(f" on the operators' device, {n}" for n in names))
    [(model, _)] = Counter(device.model for device in devices).most_common(1)

    operators = [operator for run in results.operator_runs for operator in run.operators]
    own = [g for g in groups if g.model == model]
    sizes = {operator.name.startswith("small/") for operator in operators} | {g.case.small for g in own}
    if len(sizes) > 1:
        raise ValueError("some runs are at toy sizes and some are not")
    rates = [g.typical for g in own if g.case.name in ("copy", "triad", "dot")]
    teraflops: dict[str, float] = {}
    for g in own:
        if g.case.name.startswith("gemm/"):
            teraflops[g.case.name[5:]] = max(g.typical, teraflops.get(g.case.name[5:], 0))
    if not rates or not teraflops:
        raise ValueError("the roofs need a gemm case, and one of copy, triad and dot")
    # A host thread reads faster from several places at once than from the one or two of those cases.
    rates += [run.ceiling for run in results.operator_runs]
    return Roofline(model, max(rates), teraflops, operators, True in sizes)


def add(parent: ET.Element, tag: str, text: str = "", **attributes: object) -> ET.Element:
    element = ET.SubElement(parent, tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    element.text = "".join(filter(str.isprintable, text))
    return element


def family(operator: Operator) -> str:
    return operator.name.removeprefix("small/").removeprefix("portable/").split("/")[0]


def intensity(gigabytes: float, teraflops: float) -> float:
    return 1000 * teraflops / gigabytes


def draw_axes(svg: ET.Element, x: Axis, y: Axis) -> None:
    for tick in x.ticks():
        add(svg, "path", d=f"M{x(tick)} {TOP}v{HEIGHT}", stroke="#ddd")
        add(svg, "text", f"{tick:g}", x=x(tick), y=TOP + HEIGHT + LINE, text_anchor="middle")
    for tick in y.ticks():
        add(svg, "path", d=f"M{LEFT} {y(tick)}h{WIDTH}", stroke="#ddd")
        add(svg, "text", f"{tick:g}", x=LEFT - 6, y=y(tick) + 4, text_anchor="end")
    add(svg, "text", "FLOP a byte", x=LEFT + WIDTH / 2, y=TOP + HEIGHT + 2 * LINE + 4, text_anchor="middle")
    add(svg, "text", "TFLOP/s", transform=f"translate(24 {TOP + HEIGHT / 2}) rotate(-90)", text_anchor="middle")


def draw_roofs(svg: ET.Element, chart: Roofline, x: Axis, y: Axis) -> None:
    foot = max(x.ticks()[0] * chart.gigabytes / 1000, y.ticks()[0])
    label_at = 0.0
    for name, rate in sorted(chart.teraflops.items(), key=lambda roof: -roof[1]):
        slope = f"M{x(intensity(chart.gigabytes, foot))} {y(foot)}L{x(intensity(chart.gigabytes, rate))} {y(rate)}"
        add(svg, "path", d=f"{slope}H{LEFT + WIDTH}", fill="none", stroke="#333", stroke_width=1.5)
        label_at = max(y(rate) + 4, label_at + 13)
        add(svg, "text", f"{name} gemm, {figure(rate)}", x=LEFT + WIDTH + 6, y=label_at)


def draw_points(svg: ET.Element, operators: list[Operator], x: Axis, y: Axis) -> None:
    families = sorted({family(operator) for operator in operators})
    for index, name in enumerate(families):
        shape = SHAPES[(index + index // len(COLOURS)) % len(SHAPES)]
        look = {"d": shape, "fill": COLOURS[index % len(COLOURS)], "stroke": "white", "stroke_width": "0.5"}
        add(svg, "path", transform=f"translate({LEFT + WIDTH + 150} {TOP + index * LINE})", **look)
        add(svg, "text", name, x=LEFT + WIDTH + 162, y=TOP + index * LINE + 4)
        for o in operators:
            if family(o) == name:
                place = f"translate({x(intensity(o.gigabytes, o.teraflops))} {y(o.teraflops)})"
                tip = f"{o.name}: {figure(o.teraflops)} TFLOP/s, {figure(o.gigabytes)} GB/s"
                add(add(svg, "path", transform=place, **look), "title", tip)


def draw_bars(svg: ET.Element, operators: list[Operator], gigabytes: float, top: int) -> None:
    add(svg, "text", "Operators that count no arithmetic, against the bandwidth", x=LEFT, y=top, font_weight="bold")
    for row, operator in enumerate(operators, 1):
        share, line = operator.gigabytes / gigabytes, top + row * LINE
        add(svg, "text", operator.name, x=LEFT, y=line + 4)
        add(svg, "rect", x=LEFT + 300, y=line - 6, width=WIDTH - 300, height=12, fill="#eee")
        add(
            svg, "rect", x=LEFT + 300, y=line - 6, width=round(min(share, 1) * (WIDTH - 300)), height=12, fill="#0072b2"
        )
        add(svg, "text", f"{figure(operator.gigabytes)} GB/s, {share:.0%}", x=LEFT + WIDTH + 6, y=line + 4)


def draw(chart: Roofline) -> bytes:
    points = [operator for operator in chart.operators if operator.teraflops > 0]
    bars = [operator for operator in chart.operators if operator.teraflops == 0]
    places = [(o.gigabytes, o.teraflops) for o in points] + [(chart.gigabytes, t) for t in chart.teraflops.values()]
    places.append((chart.gigabytes, min(chart.teraflops.values()) / 4))  # so that the slope shows
    x = axis_over([intensity(*place) for place in places], LEFT, WIDTH)
    y = axis_over([rate for _, rate in places], TOP + HEIGHT, -HEIGHT)

    below = TOP + HEIGHT + 4 * LINE
    size = {"width": str(LEFT + WIDTH + 290), "height": str(below + LINE * (len(bars) + 1))}
    style = "font-family: 'DejaVu Sans', sans-serif; font-size: 12px"
    svg = ET.Element("svg", size, xmlns="http://www.w3.org/2000/svg", style=style)
    add(svg, "rect", fill="white", **size)
    add(svg, "text", chart.model + (", at toy sizes" if chart.small else ""), x=LEFT, y=28, font_size=17)
    roofs = f"Measured roofs: {figure(chart.gigabytes)} GB/s, and the fastest gemm of each type in TFLOP/s"
    add(svg, "text", roofs, x=LEFT, y=50)
    draw_axes(svg, x, y)
    draw_roofs(svg, chart, x, y)
    draw_points(svg, points, x, y)
    if bars:
        draw_bars(svg, bars, chart.gigabytes, below)
    return ET.tostring(svg, encoding="unicode").encode()
