"""Ask slurmctld about jobs."""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from finishd.errors import SchedulerUnavailableError
from finishd.model.job_words import consent_in, globs_in, is_quiet
from finishd.model.live import LiveJob, Obstacle, Phase
from finishd.schedulers.commands import Commands, chunks
from finishd.schedulers.jobs import absolute, ids_to_ask
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.endings import ENDED
from finishd.schedulers.slurm.output_names import Dialect, Writer, dialect_for, is_plain
from finishd_parsers.hostlist import expand_hostlist
from finishd_parsers.slurm.squeue import parse_squeue, squeue_format
from finishd_parsers.times import from_epoch
from finishd_parsers.units import parse_count, parse_size_bytes, parse_tres

# Slurm's ids are 32 bits wide; it would wrap a longer one round to another job's.
JOB_ID = re.compile(r"([1-9][0-9]{0,9})(?:[_+][0-9]{1,7})?")

_GRES = ("tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task")
_FILES = ("STDOUT", "STDERR")
FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "UserName", "Name"),
    *("State", "Reason", "Requeue", "RestartCnt", "BatchFlag", "Account", "Partition", "Comment"),
    *("SubmitTime", "StartTime", "EndTime", "WorkDir", "STDOUT", "STDERR", "BatchHost"),
    *("NodeList", "ReqNodes", "Feature", "Reservation", "tres-alloc", "MinMemory", "mem-per-tres"),
    *("exit_code", "DerivedEC", "UserID", "QOS", "TimeLimit", *_GRES),
)
_PHASES = {
    **dict.fromkeys(ENDED, Phase.ENDED),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), Phase.COMPLETING),
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_FED", "EXPEDITING"), Phase.PENDING),
    **dict.fromkeys(("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"), Phase.HELD),
}
# For one id squeue fetches that job or array alone; for a list it fetches every job there is.
_MAX_SINGLE_QUERIES = 3
_IDS_A_QUERY = 5000

Row = dict[str, str]


def squeue(commands: Commands, fields: Sequence[str], *filters: str) -> list[Row]:
    marker = secrets.token_hex(8)
    # In the environment, because every user can read a command line.
    env = {"SQUEUE_FORMAT2": squeue_format(fields, marker), "SLURM_TIME_FORMAT": "%s"}
    env["SLURM_BITSTR_LEN"] = "0"  # Or a long list of tasks is cut.
    try:
        return list(parse_squeue(ask_squeue(commands, *filters, env=env), fields, marker))
    except ValueError as error:
        raise SchedulerUnavailableError(f"cannot read squeue: {error}") from None


def ask_squeue(commands: Commands, *args: str, env: dict[str, str] | None = None) -> bytes:
    done = commands.run("squeue", "--all", "--local", "--noheader", *args, env=env)
    if done.status != 0 and "Invalid job id" not in done.stderr:
        raise SchedulerUnavailableError(done.complaint)
    return done.stdout


def hosts(text: str) -> tuple[str, ...]:
    try:
        return expand_hostlist(text)
    except ValueError as error:
        raise SchedulerUnavailableError(f"cannot read Slurm's answer: {error}") from None


def is_job_id(text: str) -> bool:
    return bool((found := JOB_ID.fullmatch(text)) and int(found[1]) < 2**32)


def look_up(commands: SlurmCommands, job_ids: Sequence[str]) -> tuple[dict[str, LiveJob], Dialect]:
    """The jobs, and the dialect of the patterns that name their files."""
    valid = list(filter(is_job_id, job_ids))
    rows = _fetch(commands, valid)
    leaders = {rows[each]["HetJobID"] for each in valid if each in rows} - {""}
    rows |= _fetch(commands, sorted(leaders - rows.keys()))
    return _jobs(commands, rows, valid)


def of_users(commands: SlurmCommands, uids: Iterable[int]) -> list[LiveJob]:
    """All that Slurm still knows, from one query. By number, since 26.05 refuses `nobody`."""
    users = ",".join(map(str, uids))
    rows = squeue(commands, FIELDS, "--states=all", f"--user={users}")
    return list(jobs_of(commands, rows).values())


def jobs_of(commands: SlurmCommands, rows: Iterable[Row]) -> dict[str, LiveJob]:
    """By raw id. The rows have `FIELDS`."""
    by_id = _by_id(rows)
    return _jobs(commands, by_id, dict.fromkeys(row["JobID"] for row in by_id.values()))[0]


def _jobs(
    commands: SlurmCommands, rows: dict[str, Row], job_ids: Iterable[str]
) -> tuple[dict[str, LiveJob], Dialect]:
    dialect = _name_files(commands, list({row["JobID"]: row for row in rows.values()}.values()))
    components: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows.values():
        components[row["HetJobID"]][row["JobID"]] = row
    jobs = {}
    for job_id in job_ids:
        if found := rows.get(job_id):
            leader = found["HetJobID"]
            jobs[job_id] = _heterogeneous(found, components[leader]) if leader else _live(found)
    return jobs, dialect


def _name_files(commands: SlurmCommands, rows: list[Row]) -> Dialect:
    """Give each row the full names of its files, as `stdout` and `stderr`."""
    for row in rows:
        # An unset StdErr repeats StdOut on 22.05, and is empty later.
        row["STDERR"] = row["STDERR"] or row["STDOUT"]
    dialect = dialect_for(commands, "squeue", (row[name] for row in rows for name in _FILES))
    hard = [_part_id(row) for row in rows if not is_plain(row["STDOUT"], row["STDERR"])]
    expanded = _fetch(commands, hard, "--expand-patterns") if dialect.slurm_expands else {}
    for row in rows:
        said = expanded.get(row["JobID"])
        # The job may have been requeued between the two queries.
        if said and row["BatchHost"] and said["SubmitTime"] == row["SubmitTime"]:
            files = [absolute(said[name] or said["STDOUT"], row["WorkDir"]) for name in _FILES]
        else:
            files = [dialect.file(row[name], _writer(row)) for name in _FILES]
        row["stdout"], row["stderr"] = (file or "" for file in files)
    return dialect


def _writer(row: Row) -> Writer:
    return Writer(
        *(row["JobID"], row["ArrayJobID"], row["ArrayTaskID"]),
        *(row["UserName"], row["Name"], row["WorkDir"]),
        node=row["BatchHost"] or None,
        restarts=parse_count(row["RestartCnt"]),
    )


def earlier_files(live: LiveJob, node: str | None, dialect: Dialect) -> list[str | None]:
    """The files of the attempt before the present one, whose script ran on `node`."""
    said = live.details
    patterns = said.get("stdout_pattern", ""), said.get("stderr_pattern", "")
    if is_plain(*patterns) or not live.restarts:
        return [live.stdout, live.stderr]
    writer = Writer(
        *(said["raw_job_id"], live.array_id or "", live.job_id.partition("_")[2]),
        *(live.user, said["name"], live.workdir or ""),
        node=node,
        restarts=live.restarts - 1,
    )
    return [dialect.file(pattern, writer) for pattern in patterns]


def _fetch(commands: Commands, job_ids: Sequence[str], *options: str) -> dict[str, Row]:
    """The rows of these jobs and perhaps their siblings, under every id that names each."""
    asked = ids_to_ask(job_ids, lambda each: re.split("[_+]", each)[0])
    rows = []
    for chunk in chunks(asked, 1 if len(asked) <= _MAX_SINGLE_QUERIES else _IDS_A_QUERY):
        rows += squeue(commands, FIELDS, "--states=all", f"--jobs={','.join(chunk)}", *options)
    return _by_id(rows)


def _by_id(rows: Iterable[Row]) -> dict[str, Row]:
    return {
        job_id: row
        for row in rows
        # A row for the tasks that have yet to start is no job that could have ended.
        if not row["ArrayTaskID"] or row["ArrayTaskID"].isdigit()
        for job_id in (row["JobID"], _task_id(row), _part_id(row))
    }


def _task_id(row: Row) -> str:
    """The raw id of an array's last task would name the whole array."""
    return f"{row['ArrayJobID']}_{row['ArrayTaskID']}" if row["ArrayTaskID"] else row["JobID"]


def _part_id(row: Row) -> str:
    """The raw id of a heterogeneous job's leader would name every component."""
    return f"{row['HetJobID']}+{row['HetJobOffset']}" if row["HetJobID"] else _task_id(row)


def _heterogeneous(row: Row, components: dict[str, Row]) -> LiveJob:
    job = _live(row)
    if row["JobID"] != row["HetJobID"]:
        leader = _live(components.get(row["HetJobID"], row))
        return replace(
            job,
            stdout=leader.stdout,
            stderr=leader.stderr,
            obstacle=Obstacle.NOT_LEADER,
            obstacle_reason=None,
            details=job.details | {"stdout_pattern": "", "stderr_pattern": ""},
        )
    parts = tuple(replace(_live(each), job_id=_part_id(each)) for each in components.values())
    lingering = job.phase is Phase.ENDED and any(part.phase is not Phase.ENDED for part in parts)
    return replace(
        job,
        phase=Phase.COMPLETING if lingering else job.phase,
        nodes=tuple(dict.fromkeys(node for part in parts for node in part.nodes)),
        memory_bytes=None,
        components=parts,
    )


def _live(row: Row) -> LiveJob:
    phase = _PHASES.get(row["State"], Phase.RUNNING)
    if phase is Phase.PENDING and "held" in row["Reason"].lower():
        phase = Phase.HELD
    restarts = parse_count(row["RestartCnt"])
    submitted_at = _time(row["SubmitTime"])
    nodes = hosts(row["NodeList"])
    tres = parse_tres(row["tres-alloc"])
    total_bytes = parse_size_bytes(tres.get("mem", "")) or 0
    each_bytes = parse_size_bytes(row["MinMemory"]) or 0
    resizable = nodes and each_bytes and not row["mem-per-tres"]
    batch = row["BatchFlag"] != "0"
    obstacle = _obstacle(row, phase)
    return LiveJob(
        job_id=_task_id(row),
        user=row["UserName"],
        phase=phase,
        suspended=row["State"] in ("SUSPENDED", "STOPPED"),
        state=ENDED.get(row["State"]),
        step_failed=_status(row["DerivedEC"]) != "0:0",
        submitted_at=submitted_at,
        first_submitted_at=submitted_at if restarts == 0 else None,
        # While a job waits or runs, squeue gives forecasts for these.
        started_at=None if phase in (Phase.PENDING, Phase.HELD) else _time(row["StartTime"]),
        ended_at=_time(row["EndTime"]) if phase in (Phase.ENDED, Phase.COMPLETING) else None,
        workdir=row["WorkDir"] or None,
        stdout=row["stdout"] or None if batch else None,
        stderr=row["stderr"] or None if batch else None,
        account=row["Account"] or None,
        queue=row["Partition"] or None,
        array_id=row["ArrayJobID"] if row["ArrayTaskID"] else None,
        consent=consent_in(row["Comment"]),
        quiet=is_quiet(row["Comment"]),
        log_globs=globs_in(row["Comment"], "log"),
        checkpoint_globs=globs_in(row["Comment"], "checkpoint"),
        restarts=restarts,
        nodes=nodes,
        memory_bytes=total_bytes // len(nodes) or None if resizable else None,
        obstacle=obstacle,
        obstacle_reason=_reason_for(obstacle, _task_id(row), restarts),
        details={
            "start_forecast": row["StartTime"],
            "required_nodes": row["ReqNodes"],
            "features": row["Feature"],
            "reservation": row["Reservation"],
            "gres": "".join(row[field] for field in _GRES),
            "cpus": tres.get("cpu", ""),
            "min_memory": row["MinMemory"],
            "name": row["Name"],
            "tres": row["tres-alloc"],
            "exit_code": _status(row["exit_code"]),
            "derived_exit_code": _status(row["DerivedEC"]),
            "job_state": row["State"],
            "raw_job_id": row["JobID"],
            "het_job_id": row["HetJobID"],
            "het_job_offset": row["HetJobOffset"],
            "uid": row["UserID"],
            "qos": row["QOS"],
            "time_limit": row["TimeLimit"],
            "stdout_pattern": row["STDOUT"],
            "stderr_pattern": row["STDERR"],
        },
    )


def _status(text: str) -> str:
    """As `code:signal`, where 22.05 prints a wait status."""
    status = parse_count(text)
    return text if status is None else f"{status >> 8 & 0xFF}:{status & 0x7F}"


def _obstacle(row: Row, phase: Phase) -> Obstacle | None:
    if phase is Phase.HELD:
        by_person = row["Reason"] in ("JobHeldUser", "JobHeldAdmin")
        return Obstacle.HELD_BY_PERSON if by_person else Obstacle.HELD_BY_SITE
    if row["BatchFlag"] == "0":
        return Obstacle.INTERACTIVE
    return Obstacle.NOT_REQUEUEABLE if row["Requeue"] == "0" else None


def _reason_for(obstacle: Obstacle | None, job_id: str, restarts: int | None) -> str | None:
    if obstacle is Obstacle.NOT_REQUEUEABLE:
        return "Slurm will not requeue the job; submit it with --requeue."
    if obstacle is Obstacle.HELD_BY_PERSON and restarts:
        return "The job was requeued, and a person holds it."
    if obstacle is Obstacle.HELD_BY_SITE and restarts:
        # Slurm gives its own hold after a failure the same reason as a person's `requeuehold`.
        return (
            "The job was requeued and is held, as after --requeue=expedite, RequeueExitHold or "
            "scontrol requeuehold. To run it again, add any suspect nodes to its ExcNodeList and "
            f"give: scontrol release {job_id}"
        )
    return None


def _time(text: str) -> datetime | None:
    return from_epoch(parse_count(text) or 0)
