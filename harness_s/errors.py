"""Errors that end a command with one message instead of a traceback."""


class UserError(Exception):
    """A mistake in what the user gave us. The message names the cause."""


class RunError(Exception):
    """A run cannot go on for now. Nothing is lost, and the same command resumes it."""


def first_line(error: Exception) -> str:
    """Of a library's error or, where SQLAlchemy has wrapped the driver's, of that."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]
