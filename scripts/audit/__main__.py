"""Audits AMD's code objects in the files given."""

import argparse
import re
import sys
from pathlib import Path

from . import report
from .code_objects import read_kernels
from .rules import faults
from .table import TABLE


def main() -> int:
    parser = argparse.ArgumentParser(prog="audit", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--show", default="", help="print only the kernels whose name or target matches")
    arguments = parser.parse_args()
    try:
        shows = re.compile(arguments.show).search
        kernels = [kernel for file in arguments.files for kernel in read_kernels(file)]
    except (OSError, re.error) as error:
        parser.error(str(error))
    kernels.sort(key=lambda kernel: (kernel.name, kernel.gpu.architecture))

    shown = [kernel for kernel in kernels if shows(f"{kernel.name} {kernel.gpu.architecture}")]
    if portable := [kernel for kernel in shown if kernel.portable]:
        print(report.portable(portable))
    tuned = [kernel for kernel in shown if not kernel.portable]
    print(report.tuned(tuned))
    print(report.estimates(tuned, TABLE), flush=True)

    failures = [f"{k.name} on {k.gpu.architecture}: {fault}" for k in kernels for fault in faults(k, TABLE)]
    for gpu in dict.fromkeys(kernel.gpu for kernel in kernels):
        own = [kernel for kernel in kernels if kernel.gpu is gpu and not kernel.portable]
        unused = [entry for entry in TABLE if entry.family in (None, gpu.family) and not any(map(entry.matches, own))]
        failures += [f"{gpu.architecture}: no kernel matches the table's {entry.pattern}" for entry in unused]
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    print(f"The audit {'failed' if failures else 'passed'}.", file=sys.stderr)
    return 1 if failures else 0


sys.exit(main())
