"""What a person sees: results on standard output; progress and logs on standard error."""

import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recsys_spark.core.errors import redact_message

log = logging.getLogger("recsys_spark")
_errors = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _errors.print(f"{time.strftime('%H:%M:%S')} {plain(redact_message(self.format(record)))}")


def start(verbose: bool) -> None:
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    if not verbose:  # of PySpark's pandas features, only `toPandas` is used
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")


def is_verbose() -> bool:
    return log.isEnabledFor(logging.DEBUG)


def shows_bars() -> bool:
    return _errors.is_terminal and log.isEnabledFor(logging.INFO)


def plain(text: str) -> str:
    """Replace control characters, so that text from the input cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(Text(plain(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell(value))) for value in row))
    if title:
        print(plain(title))
    Console(width=None if sys.stdout.isatty() else 250).print(table)
    print()


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed or 0:,.0f} {task.fields['unit']}/s")


@cache
def _bars() -> progress.Progress:
    label = progress.TextColumn("{task.description}", markup=False)
    columns = label, progress.BarColumn(), progress.TaskProgressColumn(), _Rate(), progress.TimeRemainingColumn()
    return progress.Progress(*columns, console=_errors, transient=True, redirect_stdout=False)


def no_bar() -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda amount: None)


@contextmanager
def bar(label: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """A progress bar, where there is a terminal. Yields a function that advances it by an amount."""
    if not shows_bars():
        yield lambda amount: None
        return
    bars = _bars()
    task = bars.add_task(label, total=total, unit=unit)
    bars.start()
    try:
        yield lambda amount: bars.advance(task, amount)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@contextmanager
def timed(stage: str, timings: dict[str, float]) -> Iterator[None]:
    """Log a stage, and add its seconds to `timings`."""
    started, before = time.perf_counter(), sum(timings.values())
    yield
    seconds = time.perf_counter() - started - (sum(timings.values()) - before)  # excluding nested stages
    timings[stage] = round(timings.get(stage, 0) + seconds, 2)
    log.info("%s: %.1f s", stage, seconds)


@contextmanager
def native_noise_hidden() -> Iterator[None]:
    """Hide what compiled libraries write straight to standard error as they load."""
    saved = os.dup(2)
    try:
        if not is_verbose():
            with open(os.devnull, "w") as sink:
                os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
