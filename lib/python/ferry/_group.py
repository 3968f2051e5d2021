"""Ranks that share a model."""

import ctypes
import weakref
from collections.abc import Callable, Sequence

from . import _abi, _structs


class Group:
    """`all_gather` is collective, and gives every rank's bytes in the order of the ranks. With mpi4py that is
    `Group(comm.rank, comm.size, comm.allgather)`. It is called from other threads, one at a time.

    Sums go by NCCL, RCCL or peer memory where those serve, and otherwise by `all_gather`. Once that has raised an
    exception, the group is of no more use.
    """

    def __init__(self, rank: int, size: int, all_gather: Callable[[bytes], Sequence[bytes]]) -> None:
        def gather(_: object, own: int, count: int, into: int) -> int:
            try:
                parts = all_gather(ctypes.string_at(own, count))
                if (sizes := [len(part) for part in parts]) != [count] * size:
                    raise ValueError(f"all_gather gave parts of {sizes} bytes; expected {size} of {count}")
                ctypes.memmove(into, b"".join(parts), count * size)
            except BaseException as error:
                _abi.thread.cause = error
                return 1
            return 0

        self.rank, self.size, self._handle = rank, size, ctypes.c_void_p()
        numbers = _abi.fitting("rank", rank, 32), _abi.fitting("size", size, 32)
        self._ranks = _structs.Ranks(*numbers, _structs.AllGather(gather))
        _abi.call("group_of_ranks", ctypes.byref(self._ranks), ctypes.byref(self._handle))
        weakref.finalize(self, _abi.library.ferry_group_destroy, self._handle)
