"""What `literals` finds in each pattern, from the cache where it has been kept."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from finishd.triage.cache import Cache
from finishd.triage.rules import literals
from finishd.triage.rules.literals import Branch

_Kept = dict[str, tuple[msgspec.Raw, msgspec.Raw]]
"""By pattern, its branches and its literals. Few are ever needed, so they stay undecoded."""

_kept: _Kept = {}


def branches_of(pattern: str) -> list[Branch]:
    if kept := _kept.get(pattern):
        return msgspec.msgpack.decode(kept[0], type=list[Branch])
    return literals.branches_of(pattern)


def literals_of(pattern: str) -> list[str]:
    if kept := _kept.get(pattern):
        return msgspec.msgpack.decode(kept[1], type=list[str])
    return literals.required_literals(pattern)


def recall(patterns: Sequence[str], cache: Cache) -> bool:
    """Whether the cache had them."""
    if content := cache.read(_source(patterns)):
        _kept.update(msgspec.msgpack.decode(content, type=_Kept))
    return bool(content)


def keep(patterns: Sequence[str], cache: Cache) -> None:
    studied = {each: (branches_of(each), literals_of(each)) for each in patterns}
    cache.write(_source(patterns), msgspec.msgpack.encode(studied))


def _source(patterns: Sequence[str]) -> bytes:
    code = (Path(each).read_bytes() for each in (literals.__file__, __file__))
    return msgspec.msgpack.encode(["studied", *code, *patterns])
