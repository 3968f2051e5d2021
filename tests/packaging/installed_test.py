"""This build's archive, unpacked and then moved, as callers of every kind use it."""

import os
import re
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path

from mpi_test import mpirun
from projects import CALLER, MODEL, PROMPT, ROOT, ProjectTest, expected_ids, must

BUILD = Path(os.environ["FERRY_BIN"]).parent


class Installed(ProjectTest):
    @classmethod
    def setUpClass(cls):
        top = Path(tempfile.mkdtemp(prefix="ferry-test-"))
        cls.addClassCleanup(shutil.rmtree, top)
        must("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", top)
        must("tar", "-xf", *top.glob("ferry-*.tar.gz"), cwd=top)
        (unpacked,) = (path for path in top.glob("ferry-*") if path.is_dir())
        cls.prefix = unpacked.rename(top / "moved")
        (cls.libraries,) = (path.parents[1] for path in cls.prefix.rglob("pkgconfig/ferry.pc"))

    def pkg_config(self, *arguments):
        return shlex.split(must("pkg-config", *arguments, env={"PKG_CONFIG_PATH": str(self.libraries / "pkgconfig")}))

    def test_installing_gives_the_same_files_and_none_points_to_the_checkout(self):
        must("cmake", "--install", BUILD, "--prefix", self.folder)
        names = sorted(path.relative_to(self.prefix) for path in self.prefix.rglob("*"))
        self.assertEqual(sorted(path.relative_to(self.folder) for path in self.folder.rglob("*")), names)
        for path in filter(Path.is_file, self.prefix.rglob("*")):
            content = path.read_bytes()
            text = must("readelf", "--dynamic", path) if content.startswith(b"\x7fELF") else content.decode()
            self.assertNotIn(str(ROOT), text, path)
        self.assertIn("soname: [libferry_omp.so.1]", must("readelf", "--dynamic", self.libraries / "libferry_omp.so"))

    def test_the_programs_run_and_only_the_plug_in_needs_mpi(self):
        ferry_run = self.prefix / "bin/ferry-run"
        self.assertEqual(must(ferry_run, *PROMPT), expected_ids())
        self.assertIn(str(self.prefix), re.search(r"libferry_hip.*", must("ldd", ferry_run))[0])
        self.assertNotIn("libmpi", must("ldd", ferry_run))
        self.assertEqual(mpirun([2, ferry_run, "--mpi", *PROMPT]).stdout, expected_ids())
        (version,) = self.pkg_config("--modversion", "ferry")
        for name in ("ferry-bench", "ferry-doctor", "ferry-onnx", "ferry-quantize"):
            self.assertEqual(must(self.prefix / "bin" / name, "--version"), f"{name} {version}\n")
        self.assertIn("--baseline", must(self.prefix / "bin/ferry-node-report", "--help"))

    def shell(self, command):
        env = {"PKG_CONFIG_PATH": str(self.libraries / "pkgconfig"), "PATH": f"{self.prefix}/bin:{os.environ['PATH']}"}
        return must("bash", "-c", command, cwd=self.folder, env=env)

    def test_the_tutorials_commands_print_what_it_says(self):
        text = (ROOT / "docs/tutorial.md").read_text()
        (self.folder / "tests").symlink_to(ROOT / "tests")
        for name, source in re.findall(r"Save it as `(\S+)`:\s+```\w+\n(.*?)```", text, flags=re.S):
            (self.folder / name).write_text(source)
        sessions = re.findall(r"```console\n\$ (.*?)\n(.*?)```", text, flags=re.S)
        self.assertEqual(len(sessions), 3)
        for command, output in sessions:
            self.assertEqual(self.shell(command), output)

    def test_the_readmes_calls_give_the_product(self):
        first_screen = (ROOT / "README.md").read_text().partition("scripts/demo.sh")[0]
        snippets = dict(re.findall(r"```(\w+)\n(.*?)```", first_screen, flags=re.S))
        use, statements = snippets["fortran"].split("\n", 1)
        start = f"use iso_c_binding\n{use}\ntype(c_ptr) :: ctx\ninteger :: status\n"
        (self.folder / "a.f90").write_text(f"{start}{statements}print '(i0)', int(minval(y))\nend\n")
        include, statements = snippets["cpp"].split("\n", 1)
        (self.folder / "a.cpp").write_text(
            f'{include}\nint main() {{{statements}__builtin_printf("%g\\n", y.back());}}'
        )
        for build in ("gfortran $(pkg-config --variable=fortran_source ferry) a.f90", "g++ -std=c++20 a.cpp"):
            self.assertEqual(self.shell(build + " $(pkg-config --cflags --libs ferry) && ./a.out"), "512\n")

    def test_a_c_only_project_finds_both_libraries_and_gets_no_flag(self):
        text = "find_package(ferry 0.1 REQUIRED COMPONENTS hip)\nfind_package(Threads REQUIRED)\n"
        for name in ("omp", "hip"):
            text += f'add_executable({name} "{CALLER}")\n'
            text += f"target_link_libraries({name} PRIVATE ferry::{name} Threads::Threads)\n"
        build = self.build_project("C", text, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        for name in ("omp", "hip"):
            self.assert_no_flag_leaks(build, name)
            self.assertEqual(must(build / name, MODEL), expected_ids())
        with self.assertRaisesRegex(AssertionError, "this Ferry has no ferry::fortran"):
            self.build_project("C", "find_package(ferry REQUIRED COMPONENTS fortran)")

    def test_a_project_gets_the_fortran_module_and_mpi(self):
        text = f"""find_package(ferry REQUIRED COMPONENTS fortran mpi)
            find_package(MPI REQUIRED COMPONENTS C)
            add_executable(surrogate "{ROOT}/examples/surrogate.f90")
            target_link_libraries(surrogate PRIVATE ferry::fortran ferry::omp)
            add_executable(teams "{ROOT}/examples/mpi_teams.c")
            target_link_libraries(teams PRIVATE ferry::mpi ferry::omp MPI::MPI_C)"""
        build = self.build_project("C Fortran", text, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.assertIn("the solution differs by", must(build / "surrogate", "host"))
        self.assertEqual(mpirun([1, build / "teams", MODEL, "host"]).stdout, "team 0: " + expected_ids())

    def test_callers_of_each_compiler_with_and_without_their_own_openmp(self):
        flags, program = self.pkg_config("--cflags", "--libs", "ferry"), self.folder / "caller"
        module = self.pkg_config("--variable=fortran_source", "ferry")
        must("gfortran", "-c", *module, cwd=self.folder)
        for openmp in ([], ["-fopenmp"]):
            for compiler in ("gcc", "clang-19"):
                with self.subTest(compiler=compiler, openmp=openmp):
                    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread"]
                    must(compiler, *strict, *openmp, CALLER, *flags, "-o", program)
                    self.assertEqual(must(program, MODEL), expected_ids())
            with self.subTest(compiler="gfortran", openmp=openmp):
                source = [ROOT / "tests/fortran/module_test.f90", "ferry.o", "-fsanitize=leak", "-foffload=disable"]
                must("gfortran", *openmp, *source, *flags, "-o", program, cwd=self.folder)
                for binding in ({}, {"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}):
                    settings = {"LSAN_OPTIONS": "allocator_may_return_null=1", **binding}
                    self.assertEqual(must(program, MODEL, expected_ids(), env=settings), "")

    def test_the_cpp_headers_need_no_flag_and_the_hip_example_links_for_amd(self):
        headers = "".join(
            f"#include <ferry/{path.name}>\n"
            for path in self.prefix.glob("include/ferry/*.h*")
            if "mpi" not in path.name
        )
        must(
            "g++", "-std=c++20", "-fsyntax-only", *self.pkg_config("--cflags", "ferry"), "-x", "c++", "-", input=headers
        )
        rocm = Path(os.environ["FERRY_HIP_INCLUDE"]).parent
        hip = [
            "-x",
            "hip",
            "--offload-arch=gfx942",
            f"--rocm-path={rocm}",
            f"-isystem{rocm}/include",
            f"--rocm-device-lib-path={os.environ['FERRY_ROCM_DEVICE_LIBS']}",
        ]
        flags = [*self.pkg_config("--cflags", "--libs", "ferry-hip"), f"-L{rocm}/lib", "-lamdhip64"]
        must(
            "clang++-19", "-std=c++20", *hip, ROOT / "examples/own_stream.hip", *flags, "-o", self.folder / "own-stream"
        )
        self.assertIn(b"gfx942", (self.folder / "own-stream").read_bytes())


if __name__ == "__main__":
    unittest.main()
