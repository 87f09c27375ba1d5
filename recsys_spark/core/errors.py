"""Failures that a user can act on. Each ends a command with one message and its own exit status."""

import os
import re
from urllib.parse import quote, unquote


class RecsysError(Exception):
    status = 1


class InputError(RecsysError):
    """Bad input or settings."""

    status = 2


class NotPublished(RecsysError):
    """The run failed its checks, so the previously published run stays current."""

    status = 3


class NotExported(RecsysError):
    """An export failed. The published run is unaffected, and the export can be run again."""

    status = 4


def innermost(error: BaseException) -> str:
    """A failure inside Spark comes wrapped in stack traces. This is the line that names its cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [line for line in lines if re.match(r"(Caused by: |: )?[\w.]+(Error|Exception): ", line)]
    message = causes[-1].removeprefix("Caused by").lstrip(": ") if causes else " ".join(lines[:1])
    return redact_message(message or type(error).__name__)[:500]


def cause_of(error: BaseException) -> str:
    return (
        redact_message(str(error)) if isinstance(error, RecsysError) else f"{innermost(error)} (--verbose shows more)"
    )


# Azure's user part is the container's name, unless it has a password. A lone `?` in a name is a wildcard.
_USER_PART = re.compile(
    r"(?<=://)(?:[^\s/:@]*:[^\s@\"']*|(?<!abfs://)(?<!abfss://)(?<!wasb://)(?<!wasbs://)[^\s/@\"']+)(?=@)"
)
_QUERY = re.compile(r"(\w:/[^\s?\"']*\?)([^\s\"']*=[^\s\"']*|[\w%~+-]{8,}(?![^\s\"':]))")
_secrets: set[str] = set()


def remember_secrets(uri: str) -> None:
    """Record a URI's secret parts for redaction. Hadoop's messages may quote them separately, or escaped."""
    parts = [*_USER_PART.findall(uri), *(query for _, query in _QUERY.findall(uri))]
    pieces = {piece for part in parts for piece in re.split("[:&=]", part) if len(piece) >= 6}
    _secrets.update(form(piece) for piece in pieces for form in (str, quote, unquote))


def secret_from_environment(name: str) -> str | None:
    """The variable's value, which messages will then mask."""
    if value := os.environ.get(name):
        _secrets.add(value)
    return value


def redact(text: str) -> str:
    """The text with the user part and query string of each URI masked."""
    return _QUERY.sub(r"\1***", _USER_PART.sub("***", text))


def redact_message(text: str) -> str:
    """Like `redact`, but also masks every secret that `remember_secrets` has recorded."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return redact(text)
