"""Ask slurmdbd which attempts ended, and put its answer in jobcomp's terms."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import NamedTuple

import msgspec

from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Ending
from finishd.schedulers.base import Notes
from finishd.schedulers.jobs import absolute
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.endings import nodes_in, slurm_ending
from finishd.schedulers.slurm.output_names import Dialect, Writer, dialect_for
from finishd_parsers.framing import clip
from finishd_parsers.slurm.jobcomp import Completion
from finishd_parsers.text import decode
from finishd_parsers.times import from_epoch
from finishd_parsers.units import parse_count

FAILED_NODE_FROM = (23, 2)
FILES_FROM = (24, 5)
_WHOLE_EXIT_CODES_FROM = (25, 11)
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"
_TASK = re.compile(r"([0-9]+)_([0-9]+)")
_COMPONENT = re.compile(r"([0-9]+)\+([0-9]+)")


class Row(NamedTuple):
    """The names are sacct's own. Times are epoch seconds."""

    JobIDRaw: str
    JobID: str
    Cluster: str
    AssocID: str
    User: str
    UID: str
    Account: str
    QOS: str
    Partition: str
    State: str
    ExitCode: str
    DerivedExitCode: str
    Submit: str
    Start: str
    End: str
    TimelimitRaw: str
    AllocCPUS: str
    ReqTRES: str
    NodeList: str
    JobName: str
    WorkDir: str
    FailedNode: str = ""
    StdOut: str = ""
    StdErr: str = ""
    Comment: str = ""
    exit_code_cut: bool = False
    """Whether this sacct prints exit codes from 128 up less 128."""

    @property
    def key(self) -> str:
        """Names the attempt, or a stretch of it that ended in a resize."""
        return f"{self.JobIDRaw}@{self.Submit}{' resized' if self.State == 'RESIZING' else ''}"

    @property
    def job_id(self) -> str:
        """As in an ending."""
        return self.JobID if "_" in self.JobID else self.JobIDRaw

    @property
    def details(self) -> dict[str, str | None]:
        """What only sacct says, and only in newer versions."""
        said = {"failed_node": self.FailedNode, "stdout": self.StdOut, "stderr": self.StdErr}
        return {name: clip(value) for name, value in said.items() if value}

    @property
    def is_placeholder(self) -> bool:
        """The end of a short job can reach slurmdbd seconds before its start does.

        Until then the row is named `allocation`, belongs to root and is no array task.
        """
        return not self.WorkDir and self.UID == "0"

    @property
    def end_time(self) -> int:
        """0 if the row has none."""
        return parse_count(self.End) or 0


def ended_between(
    commands: SlurmCommands, start: int, end: int, uid: int | None = None
) -> list[Row]:
    """The attempts that ended in this span, oldest first. Raises SchedulerUnavailableError."""
    # With states, the span is about the end, and jobs that never became eligible count too.
    span = f"--state={_ENDED_STATES}", f"--starttime={_utc(start)}", f"--endtime={_utc(end)}"
    whose = "--allusers" if uid is None else f"--uid={uid}"
    return sorted(rows_of(commands, whose, *span), key=lambda row: (row.end_time, row.Submit))


def ran_between(commands: SlurmCommands, uids: Iterable[int], start: int, end: int) -> list[Row]:
    """These users' attempts that ran in this span. Raises SchedulerUnavailableError."""
    span = "--state=R", f"--starttime={_utc(start)}", f"--endtime={_utc(end)}"
    return rows_of(commands, f"--uid={','.join(map(str, uids))}", *span)


def failed_since(start: int, uid: int) -> tuple[str, ...]:
    """The filters for this user's attempts that may have failed."""
    states = "--state=BF,DL,F,NF,OOM,PR,RQ,TO"
    return f"--uid={uid}", states, f"--starttime={_utc(start)}", "--endtime=now"


def rows_of(commands: SlurmCommands, *filters: str, comments: bool = False) -> list[Row]:
    """With what this version has to say, and its files' full names instead of patterns."""
    release = commands.release("sacct")
    # A field that sacct does not know fails the whole query.
    fields = [name for name in Row._fields if name not in Row._field_defaults]
    fields += ["FailedNode"] if release >= FAILED_NODE_FROM else []
    fields += ["StdOut", "StdErr"] if release >= FILES_FROM else []
    fields += ["Comment"] if comments else []
    expands = Dialect(release).slurm_expands
    table = sacct(commands, fields, *filters, *(["--expand-patterns"] if expands else []))
    rows = [Row(**cells, exit_code_cut=release < _WHOLE_EXIT_CODES_FROM) for cells in table]
    if release < FILES_FROM:
        return rows
    dialect = None if expands else _dialect(commands, rows, release)
    rows = [
        row._replace(StdOut=_file(row.StdOut, row, dialect), StdErr=_file(row.StdErr, row, dialect))
        for row in rows
    ]
    leaders = {(row.JobID, row.Start): row for row in rows if row.JobID.endswith("+0")}
    return [_with_leaders_files(row, leaders) for row in rows]


def sacct(commands: SlurmCommands, fields: Sequence[str], *filters: str) -> list[dict[str, str]]:
    # sacct escapes nothing. No name can hold a delimiter that nobody knew before.
    delimiter = f"|{secrets.token_hex(6)}|"
    done = commands.run(
        "sacct",
        *("--allocations", "--duplicates", "--local", "--noconvert"),
        *("--noheader", "--parsable", f"--delimiter={delimiter}"),
        f"--format={','.join(fields)}",
        *filters,
        env={"TZ": "UTC", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"},
    )
    *cells, rest = decode(done.stdout).split(delimiter)
    width = len(fields)
    # Some versions exit with 0 after a query has failed.
    if done.status != 0 or (not cells and "error" in done.stderr):
        raise SchedulerUnavailableError(done.complaint)
    if len(cells) % width or rest.strip():
        raise SchedulerUnavailableError("sacct did not print the columns that it was asked for")
    return [
        dict(zip(fields, [cells[at].strip(), *cells[at + 1 : at + width]], strict=True))
        for at in range(0, len(cells), width)
    ]


def _dialect(commands: SlurmCommands, rows: list[Row], release: tuple[int, int]) -> Dialect:
    try:
        patterns = (name for row in rows for name in (row.StdOut, row.StdErr))
        return dialect_for(commands, "sacct", patterns)
    except SchedulerUnavailableError:
        return Dialect(release)  # Endings do not wait for a controller that is down.


def _file(said: str, row: Row, dialect: Dialect | None) -> str:
    """Without a dialect, sacct has expanded the name."""
    if not said or dialect is None:
        return absolute(said, row.WorkDir) or ""
    array_id, _, task = row.JobID.partition("_")
    # The script runs on the first node, unless `--batch` says otherwise.
    node = next(iter(nodes_in(row.NodeList)), None) if "N" in said else None
    writer = Writer(row.JobIDRaw, array_id, task, row.User, row.JobName, row.WorkDir, node)
    return dialect.file(said, writer) or ""


def _with_leaders_files(row: Row, leaders: dict[tuple[str, str], Row]) -> Row:
    """sacct names files for every component of a heterogeneous job, but only the leader's exist."""
    if not (component := _COMPONENT.fullmatch(row.JobID)):
        return row
    leader = leaders.get((f"{component[1]}+0", row.Start))
    stdout, stderr = (leader.StdOut, leader.StdErr) if leader else ("", "")
    return row._replace(StdOut=stdout, StdErr=stderr)


def _state(row: Row) -> str:
    """A requeue overwrites the state of an attempt that had ended, which jobcomp keeps."""
    state = row.State.partition(" by ")[0]
    if state != "REQUEUED":
        return state
    if row.FailedNode:
        return "NODE_FAIL"
    # Slurm's own SIGTERM and SIGKILL may stand for a time limit, a preemption or the requeue.
    return state if row.ExitCode in ("0:0", "0:15", "0:9") else "FAILED"


def _utc(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))


def row_ending(row: Row, notes: Notes, *, cluster: str, zone: tzinfo) -> Ending | None:
    """None if the row lacks its id or its times. `cluster` is the configured name."""
    job_id, uid = parse_count(row.JobIDRaw), parse_count(row.UID)
    submitted_at, started_at, ended_at = (
        from_epoch(parse_count(text) or 0) for text in (row.Submit, row.Start, row.End)
    )
    if job_id is None or uid is None or submitted_at is None or ended_at is None:
        return None
    task, component = _TASK.fullmatch(row.JobID), _COMPONENT.fullmatch(row.JobID)
    record = Completion(
        job_id=job_id,
        user=row.User,
        uid=uid,
        name=row.JobName,
        state=_state(row),
        partition=row.Partition,
        time_limit=row.TimelimitRaw,
        start_time=row.Start,
        end_time=row.End,
        node_list=row.NodeList,
        proc_count=row.AllocCPUS,
        workdir=row.WorkDir,
        tres=row.ReqTRES,
        account=row.Account,
        qos=row.QOS,
        cluster=row.Cluster,
        submit_time=row.Submit,
        array_job_id=task[1] if task else "",
        array_task_id=task[2] if task else "",
        het_job_id=component[1] if component else "",
        het_job_offset=component[2] if component else "",
        derived_exit_code=row.DerivedExitCode,
        exit_code=row.ExitCode,
    )
    ending = slurm_ending(
        record,
        notes,
        # jobcomp names no cluster for a job without an association, and the ids must agree.
        cluster=row.Cluster if parse_count(row.AssocID) else cluster,
        submitted_at=submitted_at.astimezone(zone),
        started_at=started_at,
        ended_at=ended_at,
    )
    cancelled_by = parse_count(row.State.partition(" by ")[2])
    own = {"seen_in": "sacct", "cancelled_by_uid": cancelled_by, **row.details}
    if row.exit_code_cut and ending.exit_code:
        own["exit_code_cut"] = True
    if row.is_placeholder:
        ending = msgspec.structs.replace(ending, user=None, name=None)
        own["uid"] = None
    # These times are exact, whereas jobcomp's need a guess in a repeated hour.
    return msgspec.structs.replace(ending, submitted_at=submitted_at, details=ending.details | own)
