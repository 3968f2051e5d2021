"""The C headers, the library, the Fortran module and the Python package say the same."""

import ctypes
import re
import subprocess
import sys
import unittest
from pathlib import Path

from programs import ProgramTest

import ferry
from ferry import _abi, _structs

ROOT = Path(__file__).resolve().parents[2]
HEADER, MODULE = ROOT / "lib/include/ferry/ferry.h", ROOT / "lib/fortran/ferry.f90"


def without_comments(text):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)


def functions(text):
    """For each, its parameters' names and whether they are pointers."""
    found = re.findall(r"\b(ferry_\w+) ?\(([^()]*)\);", without_comments(text))
    return {
        name: [(re.findall(r"\w+", p)[-1], "*" in p) for p in ps.split(",") if p not in ("", "void")]
        for name, ps in found
    }


def members(text):
    found = re.findall(r"typedef struct (ferry_\w+) \{(.*?)\}", without_comments(text), flags=re.S)
    return {
        name: re.findall(r"(\w+)(?:\[\d+\]|\)\(.*?\))?[,;]", re.sub(r"\)\(.*?\)", "", body)) for name, body in found
    }


class Bindings(ProgramTest):
    def layouts(self, declarations):
        """Each struct's size and its members' offsets."""
        lines = []
        for name, names in members(HEADER.read_text()).items():
            numbers = [f"sizeof({name})", *(f"offsetof({name}, {member})" for member in names)]
            lines.append(f'printf("{name}{" %zu" * len(numbers)}\\n", {", ".join(numbers)});')
        source = (
            "#include <stddef.h>\n#include <stdio.h>\n" + declarations + "\nint main(void) {" + "".join(lines) + "}"
        )
        subprocess.run(["cc", "-x", "c", "-w", "-", "-o", self.folder / "a"], input=source, text=True, check=True)
        rows = map(str.split, subprocess.check_output(self.folder / "a", text=True).splitlines())
        return {name: list(map(int, numbers)) for name, *numbers in rows}

    def test_the_generated_files_are_current(self):
        result = subprocess.run(
            [sys.executable, ROOT / "scripts/generate_bindings.py", "--check"], capture_output=True, text=True
        )
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_every_operator_is_in_c_and_python(self):
        headers = "".join(path.read_text() for path in (ROOT / "ops/include/ferry").iterdir())
        operators = set(re.findall(r"FERRY_API \S+ (\w+)\(", headers))
        self.assertGreater(len(operators), 35)
        self.assertEqual({f"ferry_{name}" for name in operators} - functions(HEADER.read_text()).keys(), set())
        self.assertEqual(operators - set(ferry.__all__), {"gemm_strided_batched"})
        self.assertEqual([name for name in functions(HEADER.read_text()) if not hasattr(_abi.library, name)], [])

    def test_the_library_loads_beside_an_older_libgomp(self):
        versions = re.findall(
            r"@G?OMP_(\d)\.(\d)", subprocess.check_output(["nm", "-Du", _abi.library._name], text=True)
        )
        self.assertLessEqual(max(versions, default=()), ("4", "5"))

    def test_pythons_structs(self):
        layouts = self.layouts(HEADER.read_text())
        structs = [kind for kind in vars(_structs).values() if hasattr(kind, "_fields_")]
        self.assertGreater(len(structs), 15)
        for kind in structs:
            name = "ferry" + re.sub("([A-Z])", r"_\1", kind.__name__).lower()
            names = [field for field, _ in kind._fields_]
            self.assertEqual(names, members(HEADER.read_text())[name])
            self.assertEqual(
                [ctypes.sizeof(kind), *(getattr(kind, field).offset for field in names)], layouts[name], name
            )

    def test_fortrans_structs_functions_and_constants(self):
        # gfortran cannot print an assumed type.
        (self.folder / "ferry.f90").write_text(MODULE.read_text().replace("type(*)", "real(c_float)"))
        command = ["gfortran", "-std=f2018", "-Wall", "-Werror", "-fsyntax-only", "-fc-prototypes", "ferry.f90"]
        prototypes = subprocess.check_output(command, text=True, cwd=self.folder)
        structs = "".join(re.findall(r"typedef struct ferry_\w+ \{.*?\} \w+;", prototypes, flags=re.S))
        ordered = sorted(
            re.findall(r"typedef.*?\} \w+;", structs, flags=re.S),
            key=lambda s: MODULE.read_text().index(":: " + s.split()[2] + "\n"),
        )
        self.assertEqual(self.layouts("\n".join(ordered)), self.layouts(HEADER.read_text()))

        in_c = HEADER.read_text() + (ROOT / "lib/parallel/include/ferry/ferry_mpi.h").read_text()
        expected = functions(in_c)
        for name in ("ferry_group_create", "ferry_network_shapes", "ferry_network_run"):
            del expected[name]  # each has a form of its own for Fortran
        self.assertEqual(functions(prototypes), expected)
        constants = re.compile(r"(FERRY_\w+) = (\d+)")
        self.assertEqual(constants.findall(MODULE.read_text()), constants.findall(in_c))


if __name__ == "__main__":
    unittest.main()
