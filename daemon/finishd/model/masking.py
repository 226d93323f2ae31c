"""The one place that masks secrets in text that is stored, published, shown or sent to a model."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from finishd.model import secret_arguments, secret_forms
from finishd.model.job_words import wishes_in
from finishd.model.secret_forms import MASK, Span

Value = TypeVar("Value")

_FINDERS = (
    secret_forms.private_keys,
    secret_forms.tokens,
    secret_forms.url_passwords,
    secret_arguments.arguments,
    secret_arguments.calls,
    secret_forms.after_phrases,
    secret_forms.named_values,
)
_LONGEST_REMEMBERED = 420
"""Enough for a line of evidence, which is masked when it is quoted and when it leaves."""
_JOINT = re.compile(r"[\s=:,<(]")
"""What stands between a secret and the name that gives it away."""
_FINDERS_IN_A_WORD = (secret_forms.private_keys, secret_forms.tokens)
_SHORTEST_TOKEN = 19
_NO_TEXT = frozenset({type(None), int, bool, float})
_TEXTS = frozenset({str, list, tuple})

# Triage and the restarter find a job and its logs by these fields, on other hosts too.
_IDENTITY = re.compile(
    r"(?:\w+_)?(?:id|nodes)|source|subject|specversion|scheduler|cluster|user|owner|state|rule"
    r"|fingerprint|restart_of"
)
_PATH = re.compile(r"(?:\w+_)?(?:(?:std)?(?:out|err)|output|file|path|log|dir|workdir|iwd|cwd)s?")


def mask_secrets(text: str) -> str:
    """`text` with each credential replaced by `[masked]`, in linear time.

    Masking twice changes nothing.
    """
    return _mask(text) if len(text) > _LONGEST_REMEMBERED else _mask_remembered(text)


def mask_bytes(raw: bytes) -> bytes:
    """The same bytes, but for the secrets among them."""
    return mask_secrets(raw.decode("latin-1")).encode("latin-1")


def masked(value: Value) -> Value:
    """A record, or anything else that JSON can hold, with its free text masked.

    Ids and paths stay as they are. A value without a secret is returned itself, and not a copy.
    """
    result: Any = value
    if isinstance(value, msgspec.Struct):
        names = _text_fields(value.__class__)
        if changes := _changes([(name, getattr(value, name)) for name in names]):
            result = msgspec.structs.replace(value, **changes)
    elif isinstance(value, dict):
        if changes := _changes(value.items()):
            result = value | changes
    elif isinstance(value, str):
        if (text := mask_secrets(value)) != value:
            result = _with_wishes(text, value)
    elif isinstance(value, list | tuple):
        items = [masked(item) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            result = items if isinstance(value, list) else tuple(items)
    return result  # type: ignore[no-any-return]


def _changes(fields: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    changes = {}
    for name, old in fields:
        if (kind := type(old)) in _NO_TEXT:
            continue
        # Every ending passes here, and most of its texts have been seen before.
        if kind is str and len(old) <= _LONGEST_REMEMBERED and _mask_remembered(old) == old:
            continue
        if not (kind in _TEXTS and _is_kept(name, old)) and (new := masked(old)) is not old:
            changes[name] = new
    return changes


def _is_kept(name: object, value: object) -> bool:
    is_path = _PATH.fullmatch(str(name)) and "://" not in str(value)
    return bool(is_path or _IDENTITY.fullmatch(str(name)))


@functools.cache
def _text_fields(record: type[msgspec.Struct]) -> tuple[str, ...]:
    """Leaving out what cannot be free text is what makes an ending cheap to mask."""
    return tuple(
        field.name
        for field in msgspec.structs.fields(record)
        if field.type not in (int | None, float | None)
        and not _IDENTITY.fullmatch(field.name)
        and not field.name.endswith("_at")
    )


def _with_wishes(text: str, original: str) -> str:
    """In `token=abc,finishd:no-restart` the owner's refusal must outlive the token."""
    lost = wishes_in(original) - wishes_in(text)
    return " ".join([text, *sorted(lost)])


def _mask(text: str) -> str:
    if len(text) < _SHORTEST_TOKEN and not _JOINT.search(text):
        return text
    lower = _lower(text)
    has_backtick = "`" in text
    for find in _FINDERS if _JOINT.search(text) else _FINDERS_IN_A_WORD:
        if spans := _either_way(find, text, lower) if has_backtick else find(text, lower):
            text = _replace(text, spans)
            lower = _lower(text)
    return text


_mask_remembered = functools.lru_cache(maxsize=4096)(_mask)


def _either_way(find: Callable[[str, str], list[Span]], text: str, lower: str) -> list[Span]:
    """sacct writes each `"` of a name as a backtick, but a password may hold a real one."""
    quoted = find(text.replace("`", '"'), lower.replace("`", '"'))
    starts = {start for start, _ in quoted}
    literal = []
    for start, end in find(text, lower):
        inside = start + text.startswith("`", start) + 2 * text.startswith("\\`", start)
        literal.append((inside if inside in starts else start, end))
    return quoted + literal


def _lower(text: str) -> str:
    """Of the same length as `text`, which `str.lower` does not promise beyond ASCII."""
    return text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()


def _replace(text: str, spans: list[Span]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])
