"""What a job wrote after each hit, which shows whether it went on."""

import operator
from collections import Counter, deque
from collections.abc import Iterator, Sequence

import msgspec

from finishd.triage.rules.literals import required_literals
from finishd.triage.rules.rule import Trait
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.chunks import DIGITS
from finishd.triage.scan.hit import DEEP, Hit
from finishd.triage.scan.prefixes import Speaker, speaker_of, without_prefix
from finishd.triage.scan.traits import Severity
from finishd.triage.timeline.progress import Span
from finishd_parsers.joblog.stamps import parse_stamp

FEW_LINES = 3
STRETCH_LINES = 12
"""So much ordinary output parts two errors. A long message or an epilogue is shorter."""
MANY_LINES = 200
LONG_S = 3600
"""Longer than the ranks that survive a crash wait for the dead one."""

_GAP_BYTES = 96 * 1024
_KEPT_BYTES = 1024**2
_MOST_ROWS = 3000
_ROW_CHARS = 200
_HEAD = operator.itemgetter(slice(_ROW_CHARS))
_BOX_ROWS = 40
_BORDER = TERMS["tail.box"]
_OF_A_BORDER = [each.encode() for each in required_literals(_BORDER.pattern)]
_OPENING_BYTES = 1024
_OPENING_LETTERS = 5
_NOBODY = Speaker(None, None, None, None)


class _Gap(msgspec.Struct, frozen=True, gc=False):
    """Text between matched lines. `line` is the number of its last."""

    line: int
    rows: bytes


class Aftermath:
    """Keeps the end of each stretch between matched lines, and reads it only if asked."""

    def __init__(self, opening: bytes | None, long_s: float) -> None:
        self._opening = opening
        self._long_s = long_s
        self._gaps: deque[_Gap] = deque()
        self._size = 0
        self._banners: deque[int] = deque(maxlen=64)

    def text(self, span: Span) -> None:
        chunk, start, end = span
        rows = chunk.rows(max(start, end - _GAP_BYTES), end)
        self._gaps.append(_Gap(chunk.line_at(end - 1), rows))
        self._size += len(rows) + _ROW_CHARS
        while self._size > _KEPT_BYTES:
            self._size -= len(self._gaps.popleft().rows) + _ROW_CHARS

    def banner(self, line: int) -> None:
        self._banners.append(line)

    def annotate(self, hits: Sequence[Hit]) -> None:
        """Fill in what followed each of `hits`, which are in order and know their steps."""
        walk = _Walk(self._opening, self._long_s)
        gaps, later = list(self._gaps), None
        for hit in reversed(hits):
            calm, banners = walk.calm, walk.banners
            while gaps and gaps[-1].line > hit.line:
                walk.read(gaps.pop().rows)
            until = later.line if later else float("inf")
            walk.banners += any(hit.line < line <= until for line in self._banners)
            walk.note_time(hit.text, ordinary=False)
            hit.calm, hit.restarted, hit.long_ago = walk.calm, walk.banners > 0, walk.long_ago
            if later and later.calm >= MANY_LINES:
                hit.calm = later.calm + later.line - hit.line
            parted = hit.calm - (later.calm if later else 0) >= STRETCH_LINES
            parted = parted or walk.banners > banners or hit.steps > (later.steps if later else 0)
            hit.burst = (later.burst if later else 0) + parted
            if walk.calm - calm >= FEW_LINES and _was_only_logged(hit):
                hit.severity = Severity.PLAIN
            later = hit


class _Walk:
    """Reads backwards from the end. Each process is counted alone, and each text once."""

    def __init__(self, opening: bytes | None, long_s: float) -> None:
        self.calm = 0
        self.banners = 0
        self.long_ago = False
        self._opening = opening
        self._long_s = long_s
        self._rows_left = _MOST_ROWS
        self._seen: set[bytes] = set()
        self._ordinary: dict[bytes, bool] = {}
        self._unlabelled: set[bytes] = set()
        self._counts: Counter[object] = Counter()
        self._latest: dict[str, float] = {}

    def read(self, gap: bytes) -> None:
        if self.calm >= MANY_LINES or self._rows_left <= 0:
            return
        opening, known = self._opening, self._ordinary.get
        for row in _last_first(gap):
            shape = row.translate(None, DIGITS).strip()
            if shape == opening:
                self.banners += 1
            ordinary = known(shape)
            if ordinary is False or row in self._seen:
                continue
            self._seen.add(row)
            self._rows_left -= 1
            text = row.decode()
            if ordinary is None:
                ordinary = self._ordinary[shape] = is_ordinary(text)
            if ordinary:
                speaker = _NOBODY if shape in self._unlabelled else speaker_of(text)
                if speaker == _NOBODY:
                    self._unlabelled.add(shape)
                self._counts[speaker] += 1
                self.calm = max(self.calm, self._counts[speaker])
                self.note_time(text, ordinary=True)
            if self.calm >= MANY_LINES or self._rows_left <= 0:
                return

    def note_time(self, text: str, *, ordinary: bool) -> None:
        if not self.long_ago and (ordinary or self._latest) and (stamp := parse_stamp(text)):
            if ordinary:
                self._latest.setdefault(stamp.style, stamp.seconds)
            self.long_ago = self._latest.get(stamp.style, 0) - stamp.seconds >= self._long_s


def is_ordinary(text: str) -> bool:
    """Whether only a job that goes on would write this."""
    bare = without_prefix(text)
    return not (TERMS["tail.filler"].is_in(bare) or TERMS["tail.unquiet"].is_in(bare.lower()))


def opening_of(span: Span) -> bytes | None:
    """The shape of a log's first words, which each run that is appended will repeat."""
    chunk, start, end = span
    for row in chunk.data[start : min(end, start + _OPENING_BYTES)].split(b"\n"):
        shape = row[:_ROW_CHARS].translate(None, DIGITS).strip()
        if sum(map(str.isalpha, shape.decode())) >= _OPENING_LETTERS:
            return shape
    return None


def _last_first(gap: bytes) -> Iterator[bytes]:
    """Its lines, less the rest of a launcher's help text. A progress bar is one line."""
    rows = gap.split(b"\n")
    head = rows[:_BOX_ROWS] if any(each in gap for each in _OF_A_BORDER) else []
    boxed = [n for n, row in enumerate(head) if _BORDER.is_in(row[-_ROW_CHARS:].decode())]
    stripped: Iterator[bytes] = map(
        bytes.rstrip, reversed(rows[boxed[-1] + 1 :] if boxed else rows)
    )
    if b"\r" in gap:
        stripped = (row.rpartition(b"\r")[2] for row in stripped)
    return map(_HEAD, filter(None, stripped))


def _was_only_logged(hit: Hit) -> bool:
    """An exception that ends a program comes with its stack."""
    if not hit.is_fatal or hit.cause in DEEP or not hit.has(Trait.EXCEPTION):
        return False
    if hit.has(Trait.BUG) or hit.has(Trait.UNCAUGHT):
        return False
    rows = [*hit.above.splitlines()[-5:], *hit.below.splitlines()[:4]]
    return not any(TERMS["tail.stack"].is_in(without_prefix(row.decode())) for row in rows)
