#!/usr/bin/env python3
"""Checks networks of each kind against PyTorch, and times them beside it and, on the host, ONNX Runtime.

Each is exported by both of PyTorch's exporters, and runs at other sizes than it was exported with. Needs torch 2.9 or
later with onnx and onnxscript; onnxruntime for the host's timings; and timm and transformers for --trained.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peers.networks import KINDS, export, trained, unfused_encoders

import ferry

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-7}
# Width, batch, and the factor on the other dynamic sizes.
SIZES = {
    "mlp": [(64, 300, 1), (64, 100_000, 1), (256, 300, 1), (256, 100_000, 1)],
    "mlp-smooth": [(100, 300, 1), (100, 100_000, 1)],
    "cnn": [(48, 7, 5)],
    "cnn-1d": [(48, 500, 4)],
    "unet": [(24, 3, 10)],
    "unet-3d": [(64, 13, 1)],
    "lstm": [(96, 300, 1)],
    "gru": [(96, 300, 1)],
    "encoder": [(128, 300, 1)],
    "graph": [(64, 10_000, 1)],
}


@dataclass
class Case:
    name: str
    model: torch.nn.Module
    example: dict[str, torch.Tensor]
    dynamic: tuple[int, ...]
    inputs: dict[str, torch.Tensor]
    tolerance: float


def cases(dtype: torch.dtype, with_trained: bool) -> Iterator[Case]:
    for name, kind in KINDS.items():
        for width, batch, stretch in SIZES[name]:
            model, inputs = kind.build(width, dtype), kind.inputs(batch, dtype, stretch)
            yield Case(f"{name}/{width}/{batch}", model, kind.inputs(2, dtype), kind.dynamic, inputs, TOLERANCES[dtype])
    for name, model, dynamic, example, inputs in trained() if with_trained else ():
        yield Case(name, model, example, dynamic, inputs, 1e-4)


def seconds(calls: dict[str, Callable[[], object]], wait: Callable[[], None]) -> dict[str, float]:
    """Medians of samples that take turns. Each starts once the others' threads have stopped spinning."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(5):
        for name, call in calls.items():
            time.sleep(0.1)
            call()
            wait()
            count, start = 0, time.perf_counter()
            while count == 0 or time.perf_counter() - start < 0.05:
                call()
                wait()
                count += 1
            samples[name].append((time.perf_counter() - start) / count)
    return {name: statistics.median(times) for name, times in samples.items()}


def in_runtime(path: Path, inputs: dict[str, torch.Tensor]) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    return lambda: session.run(None, arrays)


def measure(case: Case, dynamo: bool, device: torch.device, timed: bool) -> tuple[bool, float]:
    """Prints a row. Gives whether the output is right, and the time over the last peer's."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        export(case.model.cpu(), case.example, case.dynamic, path, dynamo)
        inputs: list[Any] = [tensor.to(device) for tensor in case.inputs.values()]
        model, network = case.model.to(device), ferry.Network(path, ctx=ferry.context_of(inputs[0]))
        calls: dict[str, Callable[[], object]] = {"PyTorch": lambda: model(*inputs)}
        if timed and device.type == "cpu" and inputs[0].dtype != torch.float64:
            calls["ONNX Runtime"] = in_runtime(path, case.inputs)
    with unfused_encoders():
        expected, out = model(*inputs), network(*inputs)
    error, plan = float((out - expected).abs().max() / expected.abs().max()), network.last_plan()
    row = f"{case.name:24} {'dynamo' if dynamo else 'script'}  error {error:.1e}  {plan.steps:3} steps"
    row += f"  scratch/live {plan.scratch_bytes / max(plan.live_bytes, 1):.2f}"
    ratio = 1.0
    if timed:
        times = seconds(
            {"Ferry": lambda: network.run(inputs, [out]), **calls},
            torch.cuda.synchronize if device.type == "cuda" else lambda: None,
        )
        ratio = times["Ferry"] / list(times.values())[-1]
        row += "".join(f"  {name} {1e6 * value:8.0f} us" for name, value in times.items()) + f"  {ratio:.2f}"
    print(row + ("" if error <= case.tolerance else "  WRONG"), flush=True)
    return error <= case.tolerance, ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["host", "gpu"], default="gpu" if torch.cuda.is_available() else "host")
    parser.add_argument("--type", choices=["f32", "f64"], default="f32")
    parser.add_argument("--filter", default="", help="only the cases with this in their names")
    parser.add_argument("--trained", action="store_true", help="add ResNet-18 and all-MiniLM-L6-v2, from the hub")
    parser.add_argument("--check", action="store_true", help="time nothing")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    device, results = torch.device("cuda" if arguments.device == "gpu" else "cpu"), []
    for case in cases(torch.float32 if arguments.type == "f32" else torch.float64, arguments.trained):
        for dynamo in (False, True) if arguments.filter in case.name else ():
            case.model.requires_grad_(False)
            results.append(measure(case, dynamo, device, not arguments.check))
    if not results or not all(right for right, _ in results):
        raise SystemExit("an output is wrong" if results else "no case matches")
    if not arguments.check:
        ratios = [ratio for _, ratio in results]
        mean = statistics.geometric_mean(ratios)
        print(f"time over the last peer's: mean {mean:.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
