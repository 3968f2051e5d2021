"""Other people's projects, in a folder outside the checkout."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

from programs import CHECKPOINTS, ProgramTest, run

ROOT = Path(__file__).resolve().parents[2]
CALLER, MODEL = ROOT / "tests/packaging/caller.c", CHECKPOINTS / "odd-glm-dsa"
PROMPT = ["--model", MODEL, "--tokens", "1,5,7", "--max-new", "8", "--ignore-eos", "--device", "host"]


@cache
def expected_ids():
    return run("ferry-run", *PROMPT).stdout


def must(*command, env=None, **options):
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)
    assert result.returncode == 0, f"{command} gave {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


class ProjectTest(ProgramTest):
    def build_project(self, languages, text, *options):
        (self.folder / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.25)\nproject(user {languages})\n{text}"
        )
        build = self.folder / "build"
        must("cmake", "-G", "Ninja", "-S", self.folder, "-B", build, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *options)
        must("cmake", "--build", build, "--parallel", "2")
        return build

    def assert_no_flag_leaks(self, build, program):
        entries = json.loads((build / "compile_commands.json").read_text())
        commands = [entry["command"] for entry in entries if entry["file"] == str(CALLER)]
        commands.append(must("ninja", "-C", build, "-t", "commands", "-s", program))
        self.assertGreater(len(commands), 1)
        for command in commands:
            self.assertNotRegex(command, r" -(fopenmp|-offload|foffload|std=)|omptarget")
