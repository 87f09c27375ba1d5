"""`status.json` and `export.json`: how the latest attempt ended, for schedulers that cannot see an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from recsys_spark.core.errors import RecsysError, cause_of
from recsys_spark.storage.output import POINTER_VERSION, Output, now

STATES = {0: "done", 1: "failed", 2: "bad input", 3: "not published", 4: "not exported", 130: "interrupted"}


@contextmanager
def recorded(output: Output, command: str, name: str = "status.json") -> Iterator[dict[str, Any]]:
    """Record how an attempt ends; a killed one stays `running`. Keys added to the yielded dict are written too."""
    file = output.root / name
    status: dict[str, Any] = {"format_version": POINTER_VERSION, "command": command, "started_at": now().isoformat()}
    output.claim()
    file.write_json(status | {"state": "running"})
    code, message = 0, None
    try:
        yield status
    except BaseException as error:
        code = error.status if isinstance(error, RecsysError) else 130 if isinstance(error, KeyboardInterrupt) else 1
        message = cause_of(error)
        raise
    finally:
        ending: dict[str, Any] = {
            "state": STATES[code],
            "exit_status": code,
            "message": message,
            "finished_at": now().isoformat(),
        }
        with suppress(Exception):
            ending["published_run_id"] = (published := output.current()) and published.id
        with suppress(Exception if code else ()):  # type: ignore[arg-type]  # a full disk must not hide the first error
            file.write_json(status | ending)
