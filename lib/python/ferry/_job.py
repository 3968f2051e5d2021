"""Long calls of the library, on a thread of their own, so that the caller's can yield and be interrupted."""

import atexit
import queue
import threading
from collections.abc import Callable, Generator
from typing import Any

from . import _abi, _structs

_END = object()


class Job(threading.Thread):
    """Starts `work(job)` at once. The work hands results to `put`, and ends soon once `cancelled` is set."""

    def __init__(self, work: Callable[["Job"], None]) -> None:
        super().__init__(name="ferry", daemon=True)
        self.cancelled = False
        self._work, self._done = work, threading.Event()
        self._results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.put = self._results.put
        atexit.register(self.cancel)  # which so comes before any decoder is closed
        try:
            self.start()
        except BaseException:
            self.cancelled = True
            atexit.unregister(self.cancel)
            raise

    def run(self) -> None:
        try:
            self._work(self)
            self.put(_abi.Error("the decoder was closed") if self.cancelled else _END)
        except BaseException as error:
            self.put(error)
        finally:
            del self._work
            self._done.set()
            atexit.unregister(self.cancel)

    def results(self) -> Generator[Any, None, None]:
        """Raises what the work raised. However it ends, the work has ended."""
        try:
            while (result := self._results.get()) is not _END:
                if isinstance(result, BaseException):
                    raise result
                yield result
        finally:
            self.cancel()

    def wait(self) -> None:
        self._done.wait()

    def cancel(self) -> None:
        self.cancelled = True
        if threading.current_thread() is not self:  # on which the collector may close a generator
            self.wait()


def _is_cancelled(_: object) -> bool:
    thread = threading.current_thread()
    return isinstance(thread, Job) and thread.cancelled


should_stop = _structs.ShouldStop(_is_cancelled)


def call_interruptibly(function: str, *arguments: Any) -> None:
    """`_abi.call`. Only the main thread is told of signals."""
    if threading.current_thread() is not threading.main_thread():
        return _abi.call(function, *arguments)
    list(Job(lambda _: _abi.call(function, *arguments)).results())
