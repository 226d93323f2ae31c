"""The bytes of a file that a person saved, as text."""

import math

# Latin-1 takes any bytes, so there is always a match.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(raw: bytes) -> str:
    """UTF-8 or UTF-16, less the BOM, or else Western text as Windows saves it. Never fails."""
    if raw.isascii():
        return raw.decode()
    from charset_normalizer import from_bytes

    # Names and figures are no prose, and judged as prose they get exotic code pages. So no sample
    # is judged, and the first encoding that fits all the bytes wins.
    matches = from_bytes(
        raw,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=0,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    return str(matches.best())
