"""One thread budget per call, spent on a pool of GIL-free tasks.

Work is cut into tasks that do not depend on the budget, and BLAS runs on one thread
inside them, so results do not depend on it either.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from numbers import Integral
from threading import Lock
from typing import TypeVar

import joblib
from threadpoolctl import LibController, ThreadpoolController, threadpool_limits

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Pool threads start from this default, so nested maps run in line.
_budget: ContextVar[tuple[int, ThreadPoolExecutor | None]] = ContextVar(
    "scx_threads", default=(1, None)
)


def thread_count() -> int:
    return _budget.get()[0]


def _resolve(n_jobs: int | None) -> int:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs={n_jobs!r} is not a number of threads. Pass 1 or more, or None.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    allowed = joblib.cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if cap.isdigit():
        allowed = min(allowed, int(cap))
    return max(1, allowed + 1 + (n_jobs or -1))


@lru_cache(1)
def _blas_libraries(n_modules: int) -> ThreadpoolController:
    """The search takes milliseconds, and only an import can load another library."""
    return ThreadpoolController().select(user_api="blas")


class _SharedBlasLimit:
    """OpenBLAS has one limit for the process. Of calls that overlap, the last to end lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = Lock(), 0
        self._before: list[tuple[LibController, int]] = []
        self._of_each_thread: list[LibController] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        libraries = _blas_libraries(len(sys.modules))
        shared = libraries.select(threading_layer="pthreads").lib_controllers
        with self._lock:
            self._of_each_thread = [one for one in libraries.lib_controllers if one not in shared]
            if not self._holders:
                self._before = [(library, library.num_threads) for library in shared]
                for library in shared:
                    library.set_num_threads(1)
            self._holders += 1
        try:
            with libraries.limit(limits=1):
                yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    for library, count in self._before:
                        library.set_num_threads(count)
                    # threadpoolctl ignores other threads from then on, until a block ends here.
                    with libraries.limit():
                        pass

    def join(self) -> None:
        """MKL, and OpenBLAS on OpenMP, have a limit for each thread, which a new one must set."""
        for library in self._of_each_thread:
            library.set_num_threads(1)


_blas_limit = _SharedBlasLimit()


@contextmanager
def thread_budget(n_jobs: int | None) -> Iterator[None]:
    count = _resolve(n_jobs)
    # One pool serves the whole call: new threads would each start with cold memory.
    with _blas_limit.held(), thread_pool(count) as pool:
        token = _budget.set((count, pool))
        try:
            yield
        finally:
            _budget.reset(token)


def threaded_blas() -> AbstractContextManager[object]:
    """Give the budget to BLAS, for dense algebra too large to cut into tasks."""
    return threadpool_limits(thread_count(), user_api="blas")


@contextmanager
def thread_pool(count: int) -> Iterator[ThreadPoolExecutor]:
    """An error or Ctrl-C cancels the tasks not yet started."""
    pool = ThreadPoolExecutor(count, initializer=_blas_limit.join)
    try:
        yield pool
        # A thread that is ending holds a lock of MKL's, on which a forked child would hang.
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def thread_map(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yield results in order. An error or Ctrl-C cancels the tasks not yet started."""
    items = list(items)
    count, pool = _budget.get()
    if pool is None or count == 1 or len(items) == 1:
        yield from map(function, items)
        return
    # Results wait in memory for their turn, so the tasks may run only a little ahead.
    pending: deque[Future[_Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for task in pending:
            task.cancel()


def blocks(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
