#!/usr/bin/env python3
"""Reads the JSON of ferry-bench --node from many nodes, and names the outliers. docs/node.md gives the rules.

Ends with status 1 if a device is slow or missing, a case failed, or a file cannot be read.
"""

import argparse
import signal
import sys
from dataclasses import replace
from pathlib import Path

from reporting import outliers, results, roofline
from reporting.output_file import OutputFile


def share(text: str) -> float:
    try:
        if 0 <= (percent := float(text.removesuffix("%"))) < 100:
            return percent / 100
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is no percentage below 100")


def say(text: str) -> None:
    print("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text))


def print_typical(found: results.Results, groups: list[outliers.Group]) -> None:
    """Each link is a group of its own. Those are too many to list, so a line stands for all links."""
    for model in sorted({device.model for device in found.settings}):
        devices = [device for device in found.settings if device.model == model]
        say(f"\n{model}; devices: {len(devices)}, nodes: {len({device.host for device in devices})}")
        say(f"{'':50}{'typical':>10}{'worst':>10}")
        lines: dict[results.Case, list[float]] = {}
        for g in (g for g in groups if g.model == model):
            lines.setdefault(replace(g.case, pair=""), []).extend(g.values.values())
        for case, values in lines.items():
            figures = (outliers.figure(pick(case, values)) for pick in (outliers.typical, outliers.worst))
            say(f"  {case!s:48}{''.join(f'{text:>10}' for text in figures)} {case.unit}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="a JSON file, or a folder of them")
    parser.add_argument("--tolerance", type=share, default=0.1, metavar="PERCENT", help="of the typical speed (10)")
    parser.add_argument(
        "--roofline", type=Path, metavar="FILE.svg", help="draw one, with the operators of runs without --node"
    )
    arguments = parser.parse_args()
    if arguments.roofline and arguments.roofline.suffix.lower() != ".svg":
        parser.error(f"the roofline is SVG, and {arguments.roofline} does not end in .svg")
    files: list[Path] = []
    for path in arguments.paths:
        inside = sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")) if path.is_dir() else [path]
        if not inside or not path.exists():
            parser.error(f"{path} holds no .json file" if path.exists() else f"{path} does not exist")
        files += inside

    found = results.read(files)
    if not found.settings and not found.unreadable:
        parser.error("none of the files is from a run with --node")
    groups = outliers.group(found)
    print_typical(found, groups)
    faults = {
        "Unreadable": found.unreadable,
        "Failed": outliers.failed(found, groups),
        "Missing GPUs": outliers.short_of_gpus(found),
        "Outliers": outliers.slow(groups, arguments.tolerance),
    }
    for title, lines in (faults | {"Settings that differ": outliers.differences(found)}).items():
        if lines:
            say(f"\n{title}:\n  " + "\n  ".join(lines))
    if not any(faults.values()):
        compared = any(len(g.values) > 1 for g in groups)
        say("\nNo outliers." if compared else "\nThere is no second device of a model to compare with.")

    if arguments.roofline:
        try:
            output = OutputFile(arguments.roofline, "a roofline", rb"<svg .*?Measured roofs: ")
            output.write(roofline.draw(roofline.gather(found, groups)))
        except (OSError, ValueError) as error:
            raise SystemExit(f"no roofline: {error}") from None
    return 1 if any(faults.values()) else 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(main())
