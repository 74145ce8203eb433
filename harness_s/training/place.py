"""What a rank is told of its group."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    rank: int
    size: int
    device: str
    address: str  # of its own host
    meeting: tuple[str, int]  # where rank 0 listens
    patience_seconds: float  # for the other ranks, in any one exchange
    listener: int | None = None  # rank 0's socket, already bound there
