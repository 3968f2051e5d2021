"""What the programs take of a machine: how many threads, how those wait, and the limits that a job inherits."""

import os
import re
import subprocess
import unittest

from programs import BIN, CHECKPOINTS, ProgramTest

PROCESSORS = len(os.sched_getaffinity(0))
UNSET = {name: value for name, value in os.environ.items() if not re.match("[GK]?O?MP_", name)}


class Threads(ProgramTest):
    def said(self, program, *flags, **env):
        arguments = {
            "ferry-run": ["--model", CHECKPOINTS / "odd-llama", "--tokens", "1", "--max-new", "1"],
            "ferry-quantize": [
                "--model",
                CHECKPOINTS / "glm-dsa",
                "--out",
                self.folder,
                "--experts",
                "mxfp4",
                "--overwrite",
            ],
            "ferry-bench": ["--small", "--benchmark_filter=/embed/"],
        }
        command = [BIN / program, "--device", "host", *arguments[program], *flags]
        return subprocess.run(command, capture_output=True, text=True, env=UNSET | env, check=True).stderr

    def test_the_flag_wins_over_the_variable_up_to_the_processors(self):
        for program in ("ferry-run", "ferry-quantize", "ferry-bench"):
            self.assertIn(", 1 threads", self.said(program, "--threads", "1"))
            self.assertIn(f", {PROCESSORS} threads", self.said(program, "--threads", "9999", OMP_NUM_THREADS="1"))
            self.assertIn(f", {PROCESSORS} threads", self.said(program, OMP_PROC_BIND="true"))

    def test_threads_spin_briefly_unless_the_user_says_otherwise(self):
        def spin(program, **env):
            shown = self.said(program, OMP_DISPLAY_ENV="verbose", **env)
            (gnu, llvm), *_ = re.findall(r"GOMP_SPINCOUNT = '(\d+)|KMP_BLOCKTIME='(\d+)", shown)
            return int(gnu or 0) + 1000 * int(llvm or 0)

        for program in ("ferry-run", "ferry-quantize"):
            self.assertEqual(spin(program), 1000)
            self.assertEqual(spin(program, OMP_WAIT_POLICY="passive"), 0)
            self.assertEqual(spin(program, GOMP_SPINCOUNT="7000", KMP_BLOCKTIME="7"), 7000)


class Limits(unittest.TestCase):
    def test_the_doctor_sees_a_limit_on_address_space(self):
        def report(command):
            return subprocess.run(["bash", "-c", command, BIN / "ferry-doctor"], capture_output=True, text=True).stdout

        if "ulimit -v" in report('"$0"'):
            self.skipTest("this process has such a limit itself")
        self.assertIn("ulimit -v is 8000000", report('ulimit -v 8000000; "$0"'))


if __name__ == "__main__":
    unittest.main()
