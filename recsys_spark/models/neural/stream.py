"""Parquet row groups through Petastorm. It is no longer maintained, so nothing else imports it."""

import io
import warnings
from collections.abc import Generator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any


def row_groups(files: list[Path], seed: int) -> Generator[Any, None, None]:
    """Every row once, shuffled across and within row groups. Close the generator: an open reader can hang."""
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        from petastorm import make_batch_reader

        reader = make_batch_reader(
            [f"file://{file}" for file in files],
            reader_pool_type="dummy",  # workers would hand over their groups in any order
            shuffle_row_groups=True,
            shuffle_rows=True,
            seed=seed % (2**31 - 1) + 1,  # 0 would mean no seed
            num_epochs=1,
        )
    with reader:
        while True:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                group = next(reader, None)
            if group is None:
                return
            yield group
