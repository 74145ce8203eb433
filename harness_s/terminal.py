"""Showing text from users and models."""


def printable(text: str) -> str:
    """With control characters spelled out, so that none can steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)
