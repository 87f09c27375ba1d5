"""Threads over GIL-free kernels. Work is split by size alone, so results never depend on the number of cores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_state = threading.local()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - Numba multiplies through SciPy's BLAS, which must be loaded to be limited

    return ThreadpoolController()


def _stay_serial() -> None:
    _state.serial = True


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep kernels and BLAS on the calling thread, as a Spark task must."""
    before, _state.serial = getattr(_state, "serial", False), True
    try:
        with _blas().limit(limits=1, user_api="blas"):
            yield
    finally:
        _state.serial = before


def thread_map(work: Callable[[T], R], tasks: Iterable[T]) -> list[R]:
    """`map` on all cores; inside another `thread_map` or `one_thread`, a plain loop."""
    tasks = list(tasks)
    if len(tasks) < 2 or getattr(_state, "serial", False):
        return [work(task) for task in tasks]
    with one_thread():
        pool = ThreadPoolExecutor(CORES, initializer=_stay_serial)
        try:
            return list(pool.map(work, tasks))
        finally:
            pool.shutdown(cancel_futures=True)


def over_rows(kernel: Callable[..., None], indptr: np.ndarray, *args: Any) -> None:
    """Call `kernel(first, last, indptr, *args)` on ranges of CSR rows that hold about equal work."""
    work = indptr + 4 * np.arange(len(indptr))
    pieces = int(np.clip(work[-1] // 20_000, 1, 256))
    edges = np.unique(np.searchsorted(work, np.linspace(work[0], work[-1], pieces + 1)))
    thread_map(lambda span: kernel(span[0], span[1], indptr, *args), pairwise(edges))
