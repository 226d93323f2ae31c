"""Bytes as text. charset-normalizer tells the encoding, and is not loaded for plain ASCII."""

import codecs
import functools
import itertools
import math
import re
from collections.abc import Iterator

# Latin-1 takes any bytes, so there is always a match.
_ENCODINGS = ["utf_8", "cp1252", "latin_1"]
_ASCII_THEN_WORD = re.compile(rb"([\x00-\x7f]*+)([A-Za-z\x80-\xff]*+)")
"""A word counts from its first byte that is not ASCII."""


def decode(raw: bytes) -> str:
    """UTF-8 less its byte order mark, or Western text as Windows or Unix saves it. Never fails.

    A log quotes what many people typed, each in their own encoding, so a word is read on its own.
    """
    if raw.isascii():
        return raw.decode()
    parts = _ASCII_THEN_WORD.split(raw)
    words = set(parts[2::3])
    # A call takes 50 microseconds, which is too long for each word of prose or of binary data.
    if len(words) > max(200, len(raw) // 256):
        return _read(raw)
    in_utf_8 = {word: (_recall if len(word) < 100 else _read)(word).encode() for word in words}
    parts[2::3] = map(in_utf_8.__getitem__, parts[2::3])
    return b"".join(parts).decode()


def narrowed(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A file's blocks, fit for `decode` and for the parsers: UTF-16 and UTF-32 become UTF-8."""
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    if first[:1].isascii():
        return blocks
    from charset_normalizer.utils import identify_sig_or_bom

    encoding, _ = identify_sig_or_bom(first)
    if encoding is None or encoding in _ENCODINGS:
        return blocks
    return (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))


def decode_file(raw: bytes) -> str:
    """Like `decode`, for the whole of a file, which may also be UTF-16 or UTF-32."""
    return decode(b"".join(narrowed(iter([raw]))))


def preload() -> None:
    """Import all that decoding may need, before taking the rights of a user who cannot."""
    for encoding in ("utf-8-sig", "utf-16", "utf-32", "latin-1"):
        decode_file("\x81é".encode(encoding))


def _read(raw: bytes) -> str:
    from charset_normalizer import from_bytes

    # Names and figures are no prose, and taken for prose they get exotic code pages. So no sample
    # is weighed, and the first encoding that fits all the bytes wins.
    matches = from_bytes(
        raw,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=0,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    return str(matches.best())


_recall = functools.lru_cache(maxsize=2**14)(_read)
