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
# What every transcript spells, as deflate's first dictionary. Stored blobs need these exact bytes.
_PRIMER = (
    b'"}],"actions":[{"call":{"tool":"","arguments":{"":""}},"observation":{"text":"Error: ","error":null,'
    b'"done":true}},"error":"","done":false}},{"call":{"tool":"","done":false}}],"harness_tools":[]}'
    b'{"prompt":"","messages":[{"role":"system","content":""},{"role":"assistant","content":""},'
    b'{"role":"tool","content":""},{"role":"user","content":"'
)


def pack(content: bytes, shared: int = 0) -> list[bytes]:
    """The blob and, after it, the one that holds the content's first `shared` bytes."""
    if not shared:
        return [_ALONE + _deflate(content)]
    [opening] = pack(content[:shared])
    rest = _deflate(content[shared:], after=content[:shared])
    return [_CONTINUES + hashlib.sha256(opening).digest() + rest, opening]


def opening_of(blob: bytes) -> str | None:
    """The digest of the blob that this one continues. The first `HEADER_BYTES` are enough."""
    return blob[len(_CONTINUES) : HEADER_BYTES].hex() if blob.startswith(_CONTINUES) else None


def unpack(blob: bytes, read: Callable[[str], bytes]) -> bytes:
    """A blob that is not packed is its own content. `read` gives another blob's content."""
    if digest := opening_of(blob):
        opening = read(digest)
        return opening + _inflate(blob[HEADER_BYTES:], after=opening)
    return _inflate(blob[len(_ALONE) :]) if blob.startswith(_ALONE) else blob


def _deflate(content: bytes, after: bytes = b"") -> bytes:
    """Little memory makes short blocks, each with a code of its own: good where ids give way to floats."""
    streams = (zlib.compressobj(wbits=_RAW, memLevel=level, zdict=_PRIMER + after) for level in (1, 8))
    return min((stream.compress(content) + stream.flush() for stream in streams), key=len)


def _inflate(data: bytes, after: bytes = b"") -> bytes:
    return zlib.decompressobj(_RAW, zdict=_PRIMER + after).decompress(data)
