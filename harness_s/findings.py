"""What `harness-s doctor` has to say of one thing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    text: str
    remedy: str | None = None  # how to mend it; None if nothing is wrong
