#!/usr/bin/env python3
"""Writes tests/data/networks: a tiny network of each kind from both of PyTorch's exporters, inputs of other sizes than
it was exported with, and PyTorch's output in f64. Needs torch 2.9 or later, onnx and onnxscript."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
from peers.networks import KINDS, export

# A file's name, its type, and whether the newer exporter writes it.
FORMS = (
    ("script", torch.float32, False),
    ("dynamo", torch.float32, True),
    ("script-f64", torch.float64, False),
    ("dynamo-f64", torch.float64, True),
)


def strip_notes(graph: Any) -> None:
    """The exporters note source files and lines."""
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props"), part.ClearField("doc_string")
    for node in graph.node:
        node.ClearField("name")
        for attribute in node.attribute:
            if attribute.HasField("g"):
                strip_notes(attribute.g)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for name, kind in KINDS.items():
        torch.manual_seed(arguments.seed)
        folder, model = arguments.folder / name, kind.build(8 if name == "encoder" else 4, torch.float32)
        folder.mkdir(parents=True)
        for form, dtype, dynamo in FORMS:
            with tempfile.TemporaryDirectory() as scratch:
                export(model.to(dtype), kind.inputs(2, dtype), kind.dynamic, Path(scratch, "model.onnx"), dynamo)
                exported = onnx.load(Path(scratch, "model.onnx"))
            strip_notes(exported.graph)
            onnx.save(
                exported,
                folder / f"{form}.onnx",
                save_as_external_data=form == "dynamo",
                location="dynamo.onnx.data",
                size_threshold=100,
            )
        inputs = kind.inputs(3 if len(kind.shape) > 2 else 7, torch.float32, 2 if name in ("cnn-1d", "unet") else 1)
        for port, tensor in inputs.items():
            np.save(folder / f"{port}.npy", tensor.numpy())
        with torch.no_grad():
            np.save(
                folder / "y.npy", model(*(t.double() if t.is_floating_point() else t for t in inputs.values())).numpy()
            )


if __name__ == "__main__":
    main()
