"""The names that rotation gives a log's archives, and the order in which they were written."""

import os
import re
from collections.abc import Collection, Mapping
from itertools import pairwise

import msgspec

from finishd.follow.opened import OpenLog, Signature, signature

_ARCHIVE = re.compile(
    r"""(?P<log>.+?)
    (?: (?: \.(?P<number>\d{1,5})                              # lsb.acct.1
          | [._-](?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d[\dT:_.-]*   # jobcomp.log-20261225
          | [._-](?:19|20)\d\d[-_.]?W?[0-5]\d                  # a month or a week
          | [._-][0-3]\d[-_.]?[0-3]\d[-_.]?20\d\d              # the year last
          | [.-]\d{10}                                         # epoch seconds
        )
        (?P<extension>\.(?!(?:gz|bz2|xz|old|bak)\b)[A-Za-z]\w*)?   # jobcomp.1.log
      | \.(?:old|bak)                                          # EventLog.old
    )?
    (?:\.(?:gz|bz2|xz))?""",
    re.VERBOSE | re.DOTALL,
)
# What grows from record to record: in lsb.acct, in jobcomp, and in two forms of HTCondor's logs.
_STAMP = re.compile(
    rb'^"[A-Z_]+" +"[0-9.]+" +([0-9]+)| EndTime=([0-9T:-]{19})'
    rb"|Global JobLog: .*? sequence=([0-9]+)|^[0-9]{3} \([0-9.]+\) ([0-9-]{10}[ T][0-9:]{8})",
    re.MULTILINE,
)
_COPY_NS = 60 * 10**9
"""Files that were written closer together than this may have got their times from a copy."""


def log_of(name: str, *, infix: bool = True) -> str:
    """The name of the log of which `name` looks like an archive, or else `name` itself.

    With `infix` the number or date may stand before the extension, as logrotate can put it. Users
    name the logs of different jobs that way.
    """
    match = _ARCHIVE.fullmatch(name)
    if not match or not match["extension"]:
        return match["log"] if match else name
    return match["log"] + match["extension"] if infix else name[: match.end("extension")]


def number_of(name: str) -> int | None:
    match = _ARCHIVE.fullmatch(name)
    return int(match["number"]) if match and match["number"] else None


def renumbered(archive: str, number: int) -> str:
    """The name of the uncompressed archive with this number, given that of another."""
    match = _ARCHIVE.fullmatch(archive)
    assert match
    return f"{match['log']}.{number}{match['extension'] or ''}"


class Numbering(msgspec.Struct):
    """Whether the highest number is the oldest archive, as is usual, or the newest."""

    upwards: bool = False
    judged_by: tuple[Signature, ...] = ()

    def oldest_first(
        self, archives: Mapping[str, os.stat_result], *, follow_symlinks: bool
    ) -> list[str]:
        """Numbers are trusted over times, which a copy or a late write changes."""
        numbers = {name: n for name in archives if (n := number_of(name)) is not None}
        by_number = {number: name for name, number in sorted(numbers.items(), reverse=True)}
        if len(by_number) > 1:
            self._judge([by_number[n] for n in sorted(by_number)], archives, follow_symlinks)
        rank = {name: numbers.get(name, 0) * (1 if self.upwards else -1) for name in archives}
        if len(numbers) < len(archives):
            return sorted(archives, key=lambda name: (archives[name].st_mtime_ns, rank[name], name))
        return sorted(archives, key=lambda name: (rank[name], archives[name].st_mtime_ns))

    def newer_than(self, number: int | None, present: Collection[int]) -> range:
        if number is None:
            return range(0)
        return range(number + 1, max(present)) if self.upwards else range(1, number)

    def _judge(
        self, names: list[str], statuses: Mapping[str, os.stat_result], follow_symlinks: bool
    ) -> None:
        """By the first records of the lowest and the highest number, or else by file times."""
        ends = names[0], names[-1]
        if (files := tuple(signature(statuses[name]) for name in ends)) == self.judged_by:
            return
        self.judged_by = files
        low, high = (_first_stamp(name, follow_symlinks) for name in ends)
        if low and high and low[0] == high[0] and low != high:
            self.upwards = low < high
        else:
            times = (statuses[name].st_mtime_ns for name in names)
            self.upwards = all(later - earlier >= _COPY_NS for earlier, later in pairwise(times))


def _first_stamp(path: str, follow_symlinks: bool) -> tuple[int, bytes] | None:
    """Its kind, and a value that sorts among those of that kind."""
    try:
        with OpenLog(path, follow_symlinks=follow_symlinks) as file:
            match = _STAMP.search(file.read(0, 8192))
    except OSError:
        return None
    return (kind, match[kind].zfill(20)) if match and (kind := match.lastindex) else None
