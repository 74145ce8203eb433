"""Errors that end a command with one message instead of a traceback."""


class UserError(Exception):
    """A mistake in what the user gave us. The message names the cause."""


class RunError(Exception):
    """A run cannot go on for now. Nothing is lost, and the same command resumes it."""
