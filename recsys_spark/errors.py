"""Failures that a user can act on. Each ends a command with one message and its own exit status."""


class RecsysError(Exception):
    status = 1


class InputError(RecsysError):
    """Bad input or settings."""

    status = 2


class NotPublished(RecsysError):
    """The run was checked and refused; what was published stays."""

    status = 3
