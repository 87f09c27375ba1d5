"""Streaming Parquet row groups: through Petastorm where it is installed, and otherwise through pyarrow."""

import io
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

RowGroups = Generator[dict[str, np.ndarray], None, None]


@contextmanager
def _quietly() -> Iterator[None]:
    """Petastorm warns of its own use of pyarrow, and prints to standard output."""
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        yield


@cache
def reader() -> str:
    """The library that `row_groups` reads with. Petastorm cannot be imported with a pyarrow later than 14."""
    try:
        with _quietly():
            import petastorm  # noqa: F401
    except (ImportError, AttributeError):
        return "pyarrow"
    return "petastorm"


def row_groups(files: list[Path], seed: int) -> RowGroups:
    """Every row once, shuffled across and within row groups. Close the generator: an open reader can hang."""
    return (_by_petastorm if reader() == "petastorm" else _by_pyarrow)(files, seed)


def _by_pyarrow(files: list[Path], seed: int) -> RowGroups:
    random = np.random.default_rng(seed)
    groups = [(file, at) for file in files for at in range(pq.read_metadata(file).num_row_groups)]
    for file, at in (groups[each] for each in random.permutation(len(groups))):
        with pq.ParquetFile(file) as parquet:
            table = parquet.read_row_group(at)
        order = random.permutation(len(table))
        yield {name: table[name].to_numpy()[order] for name in table.column_names}


def _by_petastorm(files: list[Path], seed: int) -> RowGroups:
    with _quietly():
        from petastorm import make_batch_reader

        groups = make_batch_reader(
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
                group = next(groups, None)
            if group is None:
                return
            yield group._asdict()
    finally:
        with _quietly():
            groups.stop()
            groups.join()
