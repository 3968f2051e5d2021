#!/usr/bin/env python3
"""Judges runs of ferry-bench --node against each other, or against a baseline. docs/node.md gives the rules.

Ends with status 0 for a pass, 1 if a device is slow or missing, a case failed or a file cannot be read, 2 for misuse,
and 3 if the runs are too noisy to judge or the baseline does not fit.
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


def read(parser: argparse.ArgumentParser, paths: list[Path]) -> results.Results:
    files: list[Path] = []
    for path in paths:
        inside = sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")) if path.is_dir() else [path]
        if not inside or not path.exists():
            parser.error(f"{path} holds no .json file" if path.exists() else f"{path} does not exist")
        files += inside
    found = results.read(files)
    if not found.settings and not found.unreadable:
        parser.error(f"none of {', '.join(map(str, paths))} is from a run with --node")
    return found


def judge(
    found: results.Results, groups: list[outliers.Group], baseline: results.Results | None, tolerance: float
) -> int:
    """Prints the lists and the verdict, and gives the exit status."""
    standards = outliers.group(baseline) if baseline else None
    print_typical(found, groups)
    comparison = outliers.compare(groups, standards, tolerance)
    faults = {
        "Unreadable": found.unreadable,
        "Failed": outliers.failed(found, groups + (standards or [])),
        "Missing GPUs": outliers.short_of_gpus(found, baseline or found),
        "Outliers": comparison.slow,
    }
    doubts = {
        "Too noisy to judge": comparison.noisy,
        "Not in the baseline": outliers.unmatched(groups, standards) if standards else [],
    }
    notes = {"Settings that differ": outliers.differences(found, baseline or found)}
    for title, lines in (faults | doubts | notes).items():
        if lines:
            say(f"\n{title}:\n  " + "\n  ".join(lines))
    if any(faults.values()):
        say("\nVerdict: fail.")
        return 1
    if any(doubts.values()):
        say("\nVerdict: none." + (" Measure again when the node is idle." if comparison.noisy else ""))
        return 3
    if comparison.compared:
        say(f"\nVerdict: pass. No outliers among {comparison.compared} figures.")
    else:
        say("\nEvery result is right. To judge the speed, give --baseline, or a second device of the model.")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="a JSON file, or a folder of them")
    parser.add_argument("--baseline", type=Path, metavar="PATH", help="the same of good nodes, to compare with")
    parser.add_argument("--tolerance", type=share, default=0.1, metavar="PERCENT", help="of the typical speed (10)")
    parser.add_argument(
        "--roofline", type=Path, metavar="FILE.svg", help="draw one, with the operators of runs without --node"
    )
    arguments = parser.parse_args()
    if arguments.roofline and arguments.roofline.suffix.lower() != ".svg":
        parser.error(f"the roofline is SVG, and {arguments.roofline} does not end in .svg")
    baseline = read(parser, [arguments.baseline]) if arguments.baseline else None
    if baseline and (baseline.unreadable or not baseline.values):
        parser.error(f"the baseline cannot serve: {(baseline.unreadable or ['it has no verified figure'])[0]}")
    found = read(parser, arguments.paths)
    groups = outliers.group(found)
    status = judge(found, groups, baseline, arguments.tolerance)

    if arguments.roofline:
        try:
            output = OutputFile(arguments.roofline, "a roofline", rb"<svg .*?Measured roofs: ")
            output.write(roofline.draw(roofline.gather(found, groups)))
        except (OSError, ValueError) as error:
            raise SystemExit(f"no roofline: {error}") from None
    return status


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(main())
