"""How far each source has been read, and what its reader remembers. Paths are given as text."""

from collections.abc import Callable, Iterable

import msgspec

from finishd.follow.mark import Mark
from finishd.store import notes
from finishd.store.database import Store, check_json
from finishd.store.notes import StoredNotes

READER_SCOPES = "reader:"
_MARKS = "marks:"
_MARK = msgspec.json.Decoder(Mark)


def marks(store: Store, log: str) -> dict[str, Mark]:
    stored = StoredNotes(store, _MARKS + log).items()
    return {key: _MARK.decode(check_json(value)) for key, value in stored}


def save_mark(store: Store, log: str, key: str, mark: Mark | None) -> None:
    if mark is None:
        del StoredNotes(store, _MARKS + log)[key]
    else:
        StoredNotes(store, _MARKS + log)[key] = msgspec.json.encode(mark)


def reader_notes(store: Store, source: str, author_uid: int | None = None) -> StoredNotes:
    """What a user's file says of a job must not pass into another's ending under the same path."""
    author = "" if author_uid is None else f"//{author_uid}"
    return StoredNotes(store, f"{READER_SCOPES}{source}{author}")


class SacctCursor(msgspec.Struct, frozen=True):
    """In epoch seconds."""

    newest_end: int
    asked_until: int


def sacct_cursor(store: Store) -> SacctCursor | None:
    note = StoredNotes(store, "sacct").get("cursor")
    return msgspec.json.decode(note, type=SacctCursor) if note else None


def save_sacct_cursor(store: Store, cursor: SacctCursor) -> None:
    StoredNotes(store, "sacct")["cursor"] = msgspec.json.encode(cursor)


def sacct_rows_seen(store: Store) -> StoredNotes:
    """The end time of each row that the next query may give again."""
    return StoredNotes(store, "sacct:seen")


def own_jobs(store: Store, scheduler: str) -> StoredNotes:
    """What the last look at this account's jobs leaves to the next."""
    return StoredNotes(store, f"own-jobs:{scheduler}")


def output_tracks(store: Store) -> StoredNotes:
    """What is known of each followed output file, by its path."""
    return StoredNotes(store, "output")


def reported_from_output(store: Store) -> StoredNotes:
    """By job id, the endings seen in output that the scheduler's records have repeated."""
    return StoredNotes(store, "reported-from-output")


def forget_jobs(
    store: Store, ended_before: float, unfinished_before: float, ended_keys: Iterable[str]
) -> None:
    """`ended_keys` begin the keys of readers' notes on jobs that have ended."""
    reported_from_output(store).forget_before(ended_before)
    for prefix in ended_keys:
        notes.forget_before(store, READER_SCOPES, ended_before, key_prefix=prefix)
    notes.forget_before(store, READER_SCOPES, unfinished_before)


def forget_output_files(store: Store, before: float, is_gone: Callable[[str], bool]) -> None:
    tracks = output_tracks(store)
    gone = list(filter(is_gone, tracks.keys_before(before)))
    with store.transaction():
        for path in gone:
            del tracks[path]


def forget_logs(store: Store, before: float, is_gone: Callable[[str], bool]) -> None:
    for scope in notes.scopes_before(store, _MARKS, before):
        if is_gone(scope.removeprefix(_MARKS)):
            StoredNotes(store, scope).forget_before(before)
