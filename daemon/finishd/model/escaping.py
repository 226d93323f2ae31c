"""Spell out the characters that drive a terminal, or that reorder or hide the text on it."""

import json
import re

# The joiners U+200C and U+200D are not here: Persian words and emoji are written with them.
_BEYOND_JSON = (
    "\x7f-\x9f\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb"
    "\ud800-\udfff\U000e0000-\U000e007f"
)
_IN_TEXT = re.compile(f"[\x00-\x1f{_BEYOND_JSON}]")
_IN_JSON = re.compile(f"[{_BEYOND_JSON}]")


def escape_text(text: str) -> str:
    """`text` on one line, with such characters as Python would write them."""
    return _IN_TEXT.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_json(document: bytes) -> bytes:
    """The same JSON, with escapes for those of them that JSON allows to stand raw."""
    if document.isascii() and b"\x7f" not in document:
        return document
    return _IN_JSON.sub(lambda match: json.dumps(match[0])[1:-1], document.decode()).encode()
