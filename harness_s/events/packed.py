"""A packed blob: its content deflated, less an opening that many blobs share and another blob holds.

Its bytes are `MARK`, a byte that counts the digests that follow (0 or 1), and the raw deflate stream.
"""

import hashlib
import zlib
from collections.abc import Callable

MARK = b"\x89HS"  # begins no JSON, and no safetensors, whose first byte is a multiple of 8
HEADER_BYTES = len(MARK) + 1 + 32
_ALONE, _CONTINUES = MARK + b"\0", MARK + b"\1"
_RAW = -zlib.MAX_WBITS  # the digest makes zlib's own checksum needless


def pack(content: bytes, shared: int = 0) -> list[bytes]:
    """The blob and, after it, the one that holds the content's first `shared` bytes."""
    if not shared:
        return [_ALONE + zlib.compress(content, wbits=_RAW)]
    [opening] = pack(content[:shared])
    deflate = zlib.compressobj(wbits=_RAW, zdict=content[:shared])
    rest = deflate.compress(content[shared:]) + deflate.flush()
    return [_CONTINUES + hashlib.sha256(opening).digest() + rest, opening]


def opening_of(blob: bytes) -> str | None:
    """The digest of the blob that this one continues. The first `HEADER_BYTES` are enough."""
    return blob[len(_CONTINUES) : HEADER_BYTES].hex() if blob.startswith(_CONTINUES) else None


def unpack(blob: bytes, read: Callable[[str], bytes]) -> bytes:
    """A blob that is not packed is its own content. `read` gives another blob's content."""
    if digest := opening_of(blob):
        opening = read(digest)
        return opening + zlib.decompressobj(_RAW, zdict=opening).decompress(blob[HEADER_BYTES:])
    return zlib.decompress(blob[len(_ALONE) :], _RAW) if blob.startswith(_ALONE) else blob
