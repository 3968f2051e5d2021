"""Checks the cache operations around flags: the atomics, and the loads and stores of device scope.

A release waits for the data's stores, having written L2 back where it is private. An acquire invalidates the caches.
A value that carries its own tag needs neither. It has the system's scope, and is loaded 8 bytes at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .code_objects import Kernel
from .flow import reach, successors
from .gpus import RDNA, Gpu
from .instructions import Instruction


def publishes(instruction: Instruction) -> bool:
    return instruction.atomic or (instruction.stores and instruction.device_scope and not instruction.system_scope)


def loads_tagged(instruction: Instruction) -> bool:
    return instruction.loads and instruction.lane_bytes == 8 and (instruction.device_scope or instruction.system_scope)


def observes(instruction: Instruction) -> bool:
    returns = instruction.has("glc") or instruction.has("sc0") or instruction.has("th:TH_ATOMIC_RETURN")
    return (instruction.atomic and returns) or (
        instruction.loads and instruction.device_scope and not loads_tagged(instruction)
    )


def invalidates(instruction: Instruction) -> bool:
    return instruction.name.startswith(("buffer_wbinvl1", "buffer_gl1_inv")) or (
        instruction.name in ("buffer_inv", "global_inv") and instruction.device_scope
    )


class Stores(NamedTuple):
    """What may stand between the data stored so far and other workgroups."""

    in_l2: bool = False
    unfinished: bool = False
    unfinished_at_barrier: bool = False  # other waves' stores, which no later wait of this wave covers

    def after(self, instruction: Instruction, gpu: Gpu) -> "Stores":
        if instruction.stores and not instruction.device_scope:
            return self._replace(in_l2=gpu.private_l2, unfinished=True)
        if instruction.name == "buffer_wbl2" and instruction.has("sc1"):
            return self._replace(in_l2=False, unfinished=self.unfinished or self.in_l2)
        if instruction.waits_for_own_stores if gpu.family is RDNA else instruction.vmcnt == 0:
            return self._replace(unfinished=False)
        if instruction.is_barrier:
            return self._replace(unfinished_at_barrier=self.unfinished)
        return self


def missing_releases(kernel: Kernel) -> Iterator[str]:
    edges = successors(kernel.code)
    seen, pending = {(0, Stores())}, [(0, Stores())]
    while pending:
        i, stores = pending.pop()
        fresh = {(j, stores.after(kernel.code[i], kernel.gpu)) for j in edges[i]} - seen
        seen |= fresh
        pending += fresh
    for i, stores in sorted(seen):
        if publishes(flag := kernel.code[i]) and any(stores):
            lack = (
                "no buffer_wbl2 sc1"
                if stores.in_l2
                else "no s_waitcnt vmcnt(0)"
                if stores.unfinished
                else "a barrier with no s_waitcnt vmcnt(0) before it"
            )
            yield f"dropped release: {lack} between a store and the {flag.name} at {flag.address:#x}"


def missing_acquires(kernel: Kernel) -> Iterator[str]:
    # One path is enough: workgroups that do not arrive last, and the lanes that do not poll, rightly skip it.
    code, edges = kernel.code, successors(kernel.code)
    for i, flag in enumerate(code):
        if observes(flag):
            before_data = reach(edges, edges[i], lambda j: not code[j].loads or code[j].device_scope)
            if not any(invalidates(code[j]) for j in before_data):
                yield f"dropped acquire: no invalidation between the {flag.name} at {flag.address:#x} and the next load"


def narrow_scopes(kernel: Kernel) -> Iterator[str]:
    """Of a kernel that exchanges tagged values with other GPUs."""
    if not any(map(loads_tagged, kernel.code)):
        yield "narrow scope: no load of 8 bytes goes past the caches"
    if not kernel.gpu.shows_scope:
        return
    wide = [i for i in kernel.code if (i.loads or i.stores) and i.lane_bytes == 8]
    if not any(i.stores and i.system_scope for i in wide):
        yield "narrow scope: no store of 8 bytes has the system's"
    for i in wide:
        if i.device_scope and not i.system_scope:
            yield f"narrow scope: the {i.name} at {i.address:#x} has the device's, not the system's"
