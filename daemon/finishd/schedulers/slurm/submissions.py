"""What jobs were submitted with. Once a dependency is met, only this still shows it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache

from finishd.schedulers.gateway import Gateway
from finishd.schedulers.slurm.accounting import sacct
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.dependencies import Term, terms_of_command, terms_of_script
from finishd.schedulers.slurm.listing import Listed
from finishd_parsers.text import decode
from finishd_parsers.units import parse_count

CONTROLLER_SHOWS_LINE_FROM = (26, 5)
_MOST_FROM_SACCT = 5000
_MOST_ASKED_SINGLY = 8
_KEPT = 20_000
_SUBMIT_LINE = re.compile(r"^ *SubmitLine=(.*)", re.MULTILINE | re.DOTALL)


class Submission(NamedTuple):
    terms: tuple[Term, ...] = ()
    """Of its command line and its script, as far as they were read."""
    line_read: bool = False
    waited_for: str | None = None
    """Slurm's last reason for keeping it waiting, other than its turn; `None` spelt out if none."""
    awaited: bool = False
    """Whether slurmdbd, which is some seconds behind, has yet to hear of it."""


class _Record(NamedTuple):
    terms: tuple[Term, ...]
    wrapped: bool
    waited_for: str | None


class Submissions:
    """Asks about a job once, until its times change."""

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._accounting = Gateway("sacct", "jobs that may have a successor are not restarted")
        self._records: LRUCache[object, _Record] = LRUCache(_KEPT)
        self._answers: LRUCache[object, tuple[Term, ...] | None] = LRUCache(_KEPT)
        self._asked: tuple[object, set[str]] = None, set()
        self._database_answers = False

    def of(self, jobs: Sequence[Listed], occasion: object) -> list[Submission]:
        """The likeliest jobs come first, since only a few can be asked about one by one.

        While `occasion` stays the same, slurmdbd is not asked again for what it did not know.
        """
        if self._asked[0] is not occasion:
            self._asked = occasion, set()
        self._ask_database(jobs[:_MOST_FROM_SACCT])
        return [self._of(job, singly=at < _MOST_ASKED_SINGLY) for at, job in enumerate(jobs)]

    def _of(self, job: Listed, *, singly: bool) -> Submission:
        record = self._records.get(_key(job))
        line = record.terms if record else None
        if singly and line is None and self._controller_shows_line():
            line = self._ask_controller(job, "show", "job", job.raw_id)
        script = None
        if singly and not (record and record.wrapped):
            script = self._ask_controller(job, "write", "batch_script", job.raw_id, "-")
        waited_for = record.waited_for if record else None
        return Submission(
            terms=(*(line or ()), *(script or ())),
            line_read=line is not None,
            waited_for=waited_for,
            awaited=self._database_answers and not _is_whole(record, job),
        )

    def _controller_shows_line(self) -> bool:
        return self._commands.release("scontrol") >= CONTROLLER_SHOWS_LINE_FROM

    def _ask_controller(self, job: Listed, *command: str) -> tuple[Term, ...] | None:
        key = command, job.submitted
        if key not in self._answers:
            said = decode(self._commands.run("scontrol", *command).stdout)
            if command[0] == "write":
                self._answers[key] = terms_of_script(said)
            else:
                line = _SUBMIT_LINE.search(said)
                self._answers[key] = terms_of_command(line[1]) if line else None
        return self._answers[key]

    def _ask_database(self, jobs: Sequence[Listed]) -> None:
        unknown = [
            job
            for job in jobs
            if job.raw_id not in self._asked[1] and not _is_whole(self._records.get(_key(job)), job)
        ]
        if not unknown or not (self._commands.exist("sacct") and self._commands.has_database()):
            return
        self._asked[1].update(job.raw_id for job in unknown)
        fields = "JobIDRaw", "Submit", "Eligible", "Reason", "SubmitLine"
        # A task that has just left its array is new to slurmdbd, which knows the array's line.
        job_ids = dict.fromkeys(each for job in unknown for each in (job.raw_id, job.family))
        which = "--allusers", f"--jobs={','.join(job_ids)}"
        table = self._accounting.ask(lambda: sacct(self._commands, fields, *which))
        self._database_answers = table is not None
        rows = {row["JobIDRaw"]: row for row in table or () if row["SubmitLine"]}
        for job in unknown:
            if row := rows.get(job.raw_id) or rows.get(job.family):
                line = row["SubmitLine"]
                current = row["JobIDRaw"] == job.raw_id and job.eligible is not None
                current = current and parse_count(row["Eligible"]) == job.eligible
                self._records[_key(job)] = _Record(
                    terms_of_command(line), " --wrap" in line, row["Reason"] if current else None
                )


def _key(job: Listed) -> object:
    return job.raw_id, job.submitted, job.eligible


def _is_whole(record: _Record | None, job: Listed) -> bool:
    return record is not None and (record.waited_for is not None or job.eligible is None)
