#!/usr/bin/env python3
"""Writes the C functions of the operators, the Fortran module, Python's structs and operators, and the API reference,
all from the public headers."""

import argparse

from bindings import c, fortran, python, reference
from bindings.headers import ROOT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    check = parser.parse_args().check
    files = {
        ROOT / "lib/c/operators.cpp": c.source(),
        ROOT / "lib/fortran/ferry.f90": fortran.source(),
        python.PACKAGE / "_structs.py": python.structs_source(),
        python.PACKAGE / "_operators.py": python.operators_source(),
        **{ROOT / "docs/api" / name: text for name, text in reference.pages().items()},
    }
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    if check and stale:
        names = ", ".join(str(path.relative_to(ROOT)) for path in stale)
        raise SystemExit(f"out of date: {names}; run scripts/generate_bindings.py")
    for path in stale:
        path.write_text(files[path])


if __name__ == "__main__":
    main()
