"""The ranges that a profiler sees, and the script that draws a trace."""

import json
import os
import subprocess
import unittest
from itertools import accumulate
from pathlib import Path

from programs import CHECKPOINTS, ProgramTest, run

ROOT = Path(__file__).resolve().parents[2]
PLOTTER = ROOT / ".deps/python/bin/python"


class Ranges(ProgramTest):
    def test_operators_open_and_close_roctx_ranges(self):
        arguments = ["--model", CHECKPOINTS / "glm-dsa", "--tokens", "1,2", "--max-new", 2, "--device", "host"]
        result = run("ferry-run", *arguments, env={"LD_PRELOAD": os.environ["FERRY_FAKE_ROCTX"]})
        self.assertEqual(result.returncode, 0, result.stderr)
        calls = [line for line in result.stderr.splitlines() if line.startswith(("push ", "pop"))]
        self.assertLessEqual({"push attend", "push route", "push experts", "push sample"}, set(calls))
        depths = list(accumulate(-1 if call == "pop" else 1 for call in calls))
        self.assertEqual((min(depths), depths[-1]), (0, 0))


@unittest.skipUnless(PLOTTER.exists(), "scripts/setup.sh test installs matplotlib")
class Picture(ProgramTest):
    def draw(self, content, *arguments):
        (self.folder / "trace.json").write_text(json.dumps(content), encoding="utf-8-sig")
        command = [PLOTTER, ROOT / "scripts/plot_trace.py", "trace.json", "step.svg", *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def test_it_names_the_stages_of_one_layer(self):
        stages = ["layer 0: router", "layer 1: o_proj", "layer 1: route"]
        events = [{"cat": "running", "tid": 1, "ts": i, "dur": 1, "args": {"stage": s}} for i, s in enumerate(stages)]
        result = self.draw({"traceEvents": events}, "--layer", "1")
        self.assertEqual(result.returncode, 0, result.stderr)
        picture = (self.folder / "step.svg").read_text()
        self.assertEqual([name in picture for name in ("o_proj", "router")], [True, False])
        self.assert_fails(self.draw({"traceEvents": events}, "--layer", "2"), "no layer 2")

    def test_other_files_are_refused(self):
        self.assert_fails(self.draw([1]), "trace.json", "ferry-run --trace")
        self.assert_fails(self.draw({"traceEvents": []}), "no workgroup runs")


if __name__ == "__main__":
    unittest.main()
