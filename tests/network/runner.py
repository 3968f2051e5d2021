"""Runs ONNX models through ferry-onnx, on the device under test."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

PROGRAM = Path(os.environ["FERRY_BIN"]) / "ferry-onnx"
DEVICE = os.environ.get("FERRY_TEST_DEVICE", "host")


class Refused(Exception):
    pass


def ferry_onnx(*arguments):
    """Its standard output. A failure that is no plain error, such as a sanitizer's, is not a refusal."""
    done = subprocess.run(
        [PROGRAM, *arguments, "--device", DEVICE], capture_output=True, text=True, errors="replace", timeout=300
    )
    last = done.stderr.strip().splitlines()[-1:]
    if done.returncode == 1 and last and last[0].startswith("ferry-onnx: "):
        raise Refused(last[0])
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(model, inputs):
    """The outputs of a model or a file, in order."""
    with tempfile.TemporaryDirectory() as folder:
        path = model if isinstance(model, Path) else Path(folder, "model.onnx")
        if path is not model:
            onnx.save(model, path)
        arguments = [path, "--out", Path(folder, "out")]
        for number, (name, array) in enumerate(inputs.items()):
            np.save(Path(folder, f"{number}.npy"), array)
            arguments += ["--input", f"{name}={folder}/{number}.npy"]
        return [np.load(line.rpartition(": ")[0]) for line in ferry_onnx(*arguments).splitlines()]
