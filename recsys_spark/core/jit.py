"""Compiling kernels with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` that releases the GIL, and caches the compiled code if there is a folder to write it to."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # the install, NUMBA_CACHE_DIR and the home folder are all read-only
            return numba.njit(nogil=True, **options)(function)

    return compiled
