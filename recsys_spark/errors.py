"""Failures that a user can act on. Each ends a command with one message and its own exit status."""

import re


class RecsysError(Exception):
    status = 1


class InputError(RecsysError):
    """Bad input or settings."""

    status = 2


class NotPublished(RecsysError):
    """The run was checked and refused; what was published stays."""

    status = 3


def innermost(error: BaseException) -> str:
    """A failure inside Spark comes wrapped in stack traces. This is the line that names its cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [line for line in lines if re.match(r"(Caused by: |: )?[\w.]+(Error|Exception): ", line)]
    message = causes[-1].removeprefix("Caused by").lstrip(": ") if causes else " ".join(lines[:1])
    return redact(message or type(error).__name__)[:500]


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, RecsysError) else f"{innermost(error)} (--verbose shows more)"


def redact(text: str) -> str:
    """Without the passwords and query strings of any URI in it."""
    text = re.sub(r"(://)[^\s/:@]*:[^\s@\"']*@", r"\1***@", text)
    return re.sub(r"(://[^\s?\"']*)\?[^\s\"']*=[^\s\"']*", r"\1?***", text)
