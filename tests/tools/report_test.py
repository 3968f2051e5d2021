"""tests/hardware/report.py, in a bundle and in a checkout whose programs are small scripts."""

import os
import shutil
import socket
import subprocess
import sys
import unittest
from pathlib import Path

from programs import ProgramTest

ROOT = Path(__file__).resolve().parents[2]
PRIVATE = {"USER": "lovelace", "LOGNAME": "ada", "HOME": "/gpfs/u/al1815", "SLURMD_NODENAME": "nid0042.example.org"}


class Report(ProgramTest):
    def script(self, name, body):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(body if name.endswith(".py") else f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def bundle(self):
        self.script("tests/report.py", (ROOT / "tests/hardware/report.py").read_text())
        for name in ("bin/ferry-doctor", "lib/libferry_hip.so", "tests/heat-closure-omp", "tests/heat-closure-hip"):
            self.script(name, "")
        for flavour in ("omp", "hip"):
            self.script(f"tests/ferry-tests-{flavour}", 'echo "tested on $FERRY_TEST_DEVICE"')
        self.script("tests/ferry_run_test.py", "")
        self.script("benchmarks/compare.py", "print('moe/fp8 12.5')")
        (self.folder / "COMMIT").write_text("abc123\n")

    def report(self, *arguments, script="tests/report.py", **environment):
        command = [sys.executable, self.folder / script, *arguments]
        environment = {**os.environ, **PRIVATE, **environment}
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        file = self.folder / "ferry-report.txt"
        return result, file.read_text() if file.exists() else ""

    def test_a_healthy_node(self):
        self.bundle()
        self.script("bin/ferry-doctor", "echo a warning; exit 1")
        result, text = self.report("--gpu", "3")
        self.assertEqual(result.returncode, 0, result.stderr)
        for part in (
            "format 1\ncommit: abc123\n",
            "ferry-tests-hip 1/",
            "tested on gpu:3",
            "\nfinished\n",
            "12.5",
        ):
            self.assertIn(part, text)

    def test_every_shard_runs_and_only_a_full_report_has_the_long_cases(self):
        self.bundle()
        self.script("tests/ferry-tests-hip", 'echo "$@" >>ran')
        self.report()
        ran = sorted((self.folder / "ran").read_text().splitlines())
        self.assertEqual(ran, [f"~[long]~[host] --shard-count={len(ran)} --shard-index={i}" for i in range(len(ran))])
        self.assertIn("*,[.large] --shard-count=1", self.report("--full")[1])

    def test_it_goes_on_past_a_failure_a_crash_a_hang_and_a_missing_program(self):
        self.bundle()
        self.script("bin/ferry-doctor", r"printf 'no driver \377'; exit 2")
        self.script("tests/heat-closure-omp", "echo started; sleep 600")
        (self.folder / "tests/heat-closure-hip").unlink()
        self.script(
            "tests/ferry-tests-hip", 'case $1 in --*) echo "1 [moe] 2 [norm]";; ?norm?) ;; *) kill -9 $$;; esac'
        )
        result, text = self.report("--timeout", "3")
        self.assertEqual(result.returncode, 1, result.stderr)
        for part in (
            "doctor: FAILED, status 2",
            "heat-closure-omp: FAILED, no end after 3 s",
            "started",
            "heat-closure-hip: FAILED, cannot start",
            "ferry-tests-hip [moe]: FAILED, signal 9",
            "ferry-tests-hip [norm]: passed",
            "benchmarks: passed",
        ):
            self.assertIn(part, text)

    def test_it_holds_no_user_or_host_name(self):
        self.bundle()
        host = socket.gethostname()
        self.script("bin/ferry-doctor", f"echo $USER@nid0042 {host} $HOME/lib /scratch/ada2 /home/babbage/x adapter")
        _, text = self.report()
        self.assertIn("ANON@ANON ANON /home/ANON/lib /scratch/ANON2 /home/ANON/x adapter", text)
        self.assertNotIn(str(self.folder), text)

    def test_in_a_checkout_it_builds_with_rocms_compiler_and_reports_a_failure_to(self):
        self.script("tests/hardware/report.py", (ROOT / "tests/hardware/report.py").read_text())
        shutil.copytree(ROOT / "scripts/llvm", self.folder / "scripts/llvm")
        self.script("fake/amdclang++", "")
        self.script("fake/cmake", 'test "$1" != --build')
        path = f"{self.folder}/fake:{os.environ['PATH']}"
        result, text = self.report(
            script="tests/hardware/report.py", PATH=path, CXX="", FERRY_GPU_ARCHS="gfx90a,gfx950"
        )
        self.assertEqual(result.returncode, 1, result.stderr)
        for part in ("COMPILER=FERRY/fake/amdclang++", "ARCHS=gfx90a;gfx950", "build: FAILED", "\nfinished\n"):
            self.assertIn(part, text)

    def test_bad_arguments_run_nothing(self):
        self.bundle()
        self.assert_fails(self.report("--output", "absent/report.txt")[0], "cannot write absent/report.txt", status=2)
        self.assert_fails(self.report("--build", "absent")[0], "absent is not a folder", status=2)
        self.assert_fails(self.report("--timeout", "0")[0], "--timeout positive", status=2)


if __name__ == "__main__":
    unittest.main()
