"""An estimate, from a main loop's instructions, of the share of the roofline that it can sustain.

docs/amd.md states the model and its sources. Times are in cycles, for one trip of every wave on a compute unit.
"""

import math
import re
from dataclasses import dataclass

from .code_objects import Kernel
from .flow import loops, main_loop_indices, usual_path
from .gpus import Gpu
from .instructions import Instruction, Unit

LATENCY = 1e-6  # seconds, of a load while memory is busy: assumed
IN_FLIGHT = 32 << 10  # bytes that a compute unit can have outstanding
L1_RATE = 64  # bytes a cycle and compute unit
QUARTER_RATE = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos|mul_lo|mul_hi|mad_[ui]64)_")


@dataclass(frozen=True)
class Work:
    """A kernel's job at GLM-5's shapes, for each byte that must come from memory."""

    useful_flops: float
    tile_flops: float  # with the padding of tiles
    groups: int  # the most workgroups that its grid, and LDS sized at launch, put on a compute unit
    copied: float = 0  # bytes of activations that go to LDS with it, if a loop within the main loop copies them
    rare_branches: bool = False  # whether the code that the main loop can pass over runs only between work items
    trips: int = 0  # of the loop in a wave's whole life, for dot products. A trip is then all of the kernel


@dataclass(frozen=True)
class Estimate:
    """Shares of the roofline. The first three are ceilings that each ignore the others, and may pass 1."""

    matrix_bound: bool
    issue: float
    lds: float
    in_flight: float
    together: float


def matrix_cycles(instruction: Instruction, gpu: Gpu) -> float:
    """An instruction with half the depth that an architecture can take runs no faster for it."""
    if "f8f6f4" in instruction.name:
        both_narrow = all(any(instruction.has(f"{side}:{n}") for n in (2, 3, 4)) for side in ("cbsz", "blgp"))
        return 4 * instruction.flops / gpu.fp8_rate / (2 if both_narrow else 1)
    shortest = 8 if "_4x4x" in instruction.name else 32 if "_32x32x" in instruction.name else 16
    rate = gpu.fp8_rate if instruction.name.endswith(("fp8", "bf8", "i8")) else gpu.bf16_rate
    return max(shortest, 4 * instruction.flops / rate)


def slots(instruction: Instruction) -> int:
    if instruction.name == "s_nop":
        return int(instruction.operands) + 1
    return 4 if QUARTER_RATE.match(instruction.name) else 1


def issue_cycles(loop: list[Instruction], gpu: Gpu, waves: int) -> float:
    def turns(*units: Unit) -> int:
        return gpu.family.slot * sum(slots(i) for i in loop if i.unit in units)

    matrix = sum(matrix_cycles(i, gpu) for i in loop if i.unit is Unit.MATRIX)
    a_simd = max(matrix, turns(Unit.VECTOR, Unit.MATRIX), turns(Unit.SCALAR), turns(Unit.LDS))
    l1 = sum(gpu.family.wave * max(i.lane_bytes, 4) / L1_RATE for i in loop if i.unit is Unit.MEMORY)
    return max(a_simd * -(-waves // gpu.family.simds), l1 * waves, turns(*Unit))


def lds_cycles(loop: list[Instruction], gpu: Gpu, waves: int) -> float:
    """Free of bank conflicts. A lane takes a whole bank however little it moves, and a write also sends an address."""
    accesses = [i for i in loop if i.unit is Unit.LDS or i.loads_to_lds]
    return (
        waves * gpu.family.wave * sum(max(i.lane_bytes, 4) + 4 * ("write" in i.name) for i in accesses) / gpu.lds_rate
    )


def trip_cycles(loop: list[Instruction], busy: float, latency: float) -> float:
    """A wave's time for a trip, if its instructions take `busy` in all and it stops at each wait for memory."""
    warm, trips = 12, 12
    step, now, start = busy / len(loop), 0.0, 0.0
    events = [(i.unit is Unit.MEMORY, i.vmcnt) for i in loop]
    arrivals: list[float] = []
    for trip in range(warm + trips):
        if trip == warm:
            start = now
        for is_access, allowed in events:
            now += step
            if is_access:
                arrivals.append(now + latency)
            elif allowed is not None and allowed < len(arrivals):
                now = max(now, arrivals[-1 - allowed])
    return (now - start) / trips


def one_trip(code: list[Instruction], work: Work) -> list[Instruction]:
    indices = main_loop_indices(code)
    if work.trips:
        return code[: min(indices)] + [code[i] for i in indices] * work.trips + code[max(indices) + 1 :]
    path = usual_path(code, indices) if indices and work.rare_branches else indices
    wanted = work.copied * sum(code[i].lane_bytes for i in path if code[i].loads and code[i].non_temporal)
    for inner in map(set, loops(code)):
        body = [i for i in path if i in inner]
        if inner < set(indices) and (copied := sum(code[i].lane_bytes for i in body if code[i].loads_to_lds)):
            at = path.index(body[0])
            path = path[:at] + body * (math.ceil(wanted / copied) - 1) + path[at:]
    return [code[i] for i in path]


def estimate(kernel: Kernel, work: Work) -> Estimate | None:
    gpu, loop = kernel.gpu, one_trip(kernel.code, work)
    waves = min(kernel.waves_a_unit, work.groups * kernel.waves_a_group)
    loads = [i for i in loop if i.loads]
    streamed = gpu.family.wave * sum(i.lane_bytes for i in [i for i in loads if i.non_temporal] or loads)
    # A load may have idle lanes and a product may be repeated, so a trip earns the lesser of what each would give.
    earned = streamed if work.trips else min(streamed, sum(i.flops for i in loop) / work.tile_flops)
    if not earned:
        return None

    by_memory = gpu.bandwidth / gpu.compute_units / gpu.hertz
    by_matrix = math.inf if work.trips else gpu.bf16_rate / work.useful_flops
    ideal = waves * earned / min(by_memory, by_matrix)
    latency = LATENCY * gpu.hertz
    issue, lds = issue_cycles(loop, gpu, waves), lds_cycles(loop, gpu, waves)
    queue = waves * earned * (1 + work.copied) / IN_FLIGHT * latency  # idle lanes ask for nothing
    start = 2 * latency * bool(work.trips)  # the wave's arguments, and then its expert
    return Estimate(
        matrix_bound=by_matrix < by_memory,
        issue=ideal / issue,
        lds=ideal / lds if lds else float("inf"),
        in_flight=ideal / max(queue, start + trip_cycles(loop, 0, latency)),
        together=min(1, ideal / max(queue, start + trip_cycles(loop, max(issue, lds), latency))),
    )
