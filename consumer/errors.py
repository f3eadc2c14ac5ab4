"""Errors that a person can act on. Commands print them as one line, with no traceback."""


class UcbError(Exception):
    """The message names the cause and, where there is one, the fix."""


class InputError(UcbError, ValueError):
    """A setting, file or argument is wrong."""


class StateError(UcbError):
    """What Kafka holds cannot be trusted or understood, so going on could corrupt counts."""
