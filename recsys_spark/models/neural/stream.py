"""Parquet row groups through Petastorm. It is no longer maintained, so nothing else imports it."""

import io
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any


@contextmanager
def _quietly() -> Iterator[None]:
    """Petastorm warns of its own use of pyarrow, and prints to standard output."""
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        yield


def row_groups(files: list[Path], seed: int) -> Generator[Any, None, None]:
    """Every row once, shuffled across and within row groups. Close the generator: an open reader can hang."""
    with _quietly():
        from petastorm import make_batch_reader

        reader = make_batch_reader(
            [f"file://{file}" for file in files],
            reader_pool_type="dummy",  # workers would hand over their groups in any order
            shuffle_row_groups=True,
            shuffle_rows=True,
            seed=seed % (2**31 - 1) + 1,  # 0 would mean no seed
            num_epochs=1,
        )
    try:
        while True:
            with _quietly():
                group = next(reader, None)
            if group is None:
                return
            yield group
    finally:
        with _quietly():
            reader.stop()
            reader.join()
