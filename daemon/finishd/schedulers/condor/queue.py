"""Ask the schedd about jobs: its queue, then its history."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import State
from finishd.model.live import LiveJob, Obstacle, Phase
from finishd.schedulers.commands import Commands, chunks
from finishd.schedulers.condor import holds
from finishd.schedulers.jobs import absolute
from finishd_parsers.text import decode
from finishd_parsers.times import from_epoch

_JOB_ID = re.compile(r"([1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})")
_ATTRIBUTES = (
    "ClusterId,ProcId,Owner,JobStatus,QDate,JobCurrentStartDate,EnteredCurrentStatus,Iwd,Out,Err,"
    "AcctGroup,FinishdRestart,NumJobStarts,NumShadowStarts,ShadowBday,"
    "HoldReasonCode,ExitCode,ExitBySignal,LastRemoteHost,RequestMemory,"
    "MemoryProvisioned,DAGManJobId,InteractiveJob,PeriodicRelease,Requirements,FinishdAvoid,"
    "GlobalJobId,FinishdLog,FinishdCheckpoint,LastSuspensionTime,FinishdQuiet"
)
_PHASES = {1: Phase.PENDING, 3: Phase.ENDED, 4: Phase.ENDED, 5: Phase.HELD, 6: Phase.COMPLETING}
_SHADOW_EXIT_S = 10
_CLUSTERS_A_QUERY = 1000
# The history is searched from its end, and a job that has just ended is near it.
_HISTORY_DEPTH = 10_000

Ad = dict[str, Any]


def look_up(commands: Commands, job_ids: Sequence[str]) -> dict[str, LiveJob]:
    wanted = {each for each in job_ids if _JOB_ID.fullmatch(each)}
    ads: dict[str, Ad] = {}
    for constraint, _ in _constraints(wanted):
        ads |= in_queue(commands, constraint)
    for constraint, count in _constraints(wanted - ads.keys()):
        limits = "-match", str(count), "-scanlimit", str(_HISTORY_DEPTH + len(wanted))
        # It fails where no history is kept, which says nothing against the queue's answer.
        done = commands.run("condor_history", *limits, *query(constraint))
        ads = (ads_in(done.stdout) if done.status == 0 else {}) | ads
    return {job_id: live_job(job_id, ad) for job_id, ad in ads.items() if job_id in wanted}


def in_queue(commands: Commands, constraint: str, *more: str) -> dict[str, Ad]:
    """By job id, with what `live_job` needs and `more` attributes."""
    return ads_in(commands.output("condor_q", "-allusers", *query(constraint, *more)))


def query(constraint: str, *more: str) -> tuple[str, ...]:
    return "-json", "-attributes", ",".join((_ATTRIBUTES, *more)), "-constraint", constraint


def _constraints(job_ids: set[str]) -> Iterator[tuple[str, int]]:
    """Expressions that cover the jobs, each with the most jobs that it can match."""
    procs: dict[str, list[int]] = defaultdict(list)
    for job_id in job_ids:
        cluster, proc = job_id.split(".")
        procs[cluster].append(int(proc))
    spans = [(cluster, min(numbers), max(numbers)) for cluster, numbers in procs.items()]
    for chunk in chunks(spans, _CLUSTERS_A_QUERY):
        terms = [
            f"ClusterId=={cluster}&&"
            + (f"ProcId=={first}" if first == last else f"ProcId>={first}&&ProcId<={last}")
            for cluster, first, last in chunk
        ]
        count = sum(last - first + 1 for _, first, last in chunk)
        yield _any_of(terms), min(count, 2**31 - 1)


def _any_of(terms: Sequence[str]) -> str:
    """As a balanced tree: ClassAds give up on an expression that is nested 1,000 deep."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return f"({_any_of(terms[:half])})||({_any_of(terms[half:])})"


def ads_in(output: bytes) -> dict[str, Ad]:
    try:
        ads = msgspec.json.decode(decode(output).strip() or "[]", type=list[Ad])
    except (msgspec.DecodeError, RecursionError) as error:
        raise SchedulerUnavailableError(f"cannot read the schedd's answer: {error}") from None
    # Attribute names are not case-sensitive, and come as the user spelled them.
    ads = [{name.lower(): value for name, value in ad.items()} for ad in ads]
    return {f"{ad.get('clusterid')}.{ad.get('procid')}": ad for ad in ads}


def live_job(job_id: str, ad: Ad) -> LiveJob:
    phase = _phase(ad)
    stopped = phase in (Phase.HELD, Phase.ENDED)
    consent = ad.get("finishdrestart")
    host = text(ad, "lastremotehost").rpartition("@")[2]
    memory_mb = number(ad, "memoryprovisioned") or number(ad, "requestmemory")
    return LiveJob(
        job_id=job_id,
        user=text(ad, "owner"),
        phase=phase,
        suspended=number(ad, "jobstatus") == 7 or bool(number(ad, "lastsuspensiontime")),
        state=_state(ad),
        submitted_at=moment(ad, "qdate"),
        first_submitted_at=moment(ad, "qdate"),
        started_at=moment(ad, "jobcurrentstartdate"),
        ended_at=moment(ad, "enteredcurrentstatus") if stopped else None,
        workdir=text(ad, "iwd") or None,
        stdout=absolute(ad.get("out"), ad.get("iwd")),
        stderr=absolute(ad.get("err"), ad.get("iwd")),
        account=text(ad, "acctgroup") or None,
        array_id=job_id.partition(".")[0],
        consent=consent if isinstance(consent, bool) else None,
        quiet=ad.get("finishdquiet") is True,
        log_globs=tuple(text(ad, "finishdlog").split()),
        checkpoint_globs=tuple(text(ad, "finishdcheckpoint").split()),
        # A job whose input cannot be transferred gets a shadow, but never starts.
        restarts=max(number(ad, "numjobstarts"), number(ad, "numshadowstarts"), 1) - 1,
        nodes=(host,) if host else (),
        memory_bytes=memory_mb * 2**20 or None,
        obstacle=_obstacle(ad),
        details={
            "hold_code": str(number(ad, "holdreasoncode")),
            "requirements": _expression(ad.get("requirements", True)),
            "avoid": text(ad, "finishdavoid"),
            "global_job_id": text(ad, "globaljobid"),
        },
    )


def _state(ad: Ad) -> State | None:
    status = number(ad, "jobstatus")
    if status == 4:
        clean = ad.get("exitcode") == 0 and not ad.get("exitbysignal")
        return State.COMPLETED if clean else State.FAILED
    return {3: State.CANCELLED, 5: State.HELD}.get(status)


def _phase(ad: Ad) -> Phase:
    phase = _PHASES.get(number(ad, "jobstatus"), Phase.RUNNING)
    # The schedd holds the job a second time when it reaps the shadow, which would undo a release.
    just_held = time.time() - number(ad, "enteredcurrentstatus") < _SHADOW_EXIT_S
    return Phase.COMPLETING if phase is Phase.HELD and just_held and "shadowbday" in ad else phase


def _obstacle(ad: Ad) -> Obstacle | None:
    if "dagmanjobid" in ad:
        return Obstacle.DAG_NODE
    if ad.get("interactivejob"):
        return Obstacle.INTERACTIVE
    if number(ad, "jobstatus") != 5:
        return Obstacle.NOT_HELD
    obstacle = holds.obstacle(number(ad, "holdreasoncode"))
    if ad.get("periodicrelease") and obstacle is not Obstacle.HELD_BY_PERSON:
        return Obstacle.SCHEDULER_RESTARTS
    return obstacle


def _expression(value: object) -> str:
    if isinstance(value, str) and value.startswith("/Expr(") and value.endswith(")/"):
        return value[len("/Expr(") : -len(")/")]
    return "true" if value is True else "false"


def number(ad: Ad, name: str) -> int:
    """0 for what is missing, or is an expression."""
    value = ad.get(name)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**40 else 0


def text(ad: Ad, name: str) -> str:
    value = ad.get(name)
    return value if isinstance(value, str) else ""


def moment(ad: Ad, name: str) -> datetime | None:
    return from_epoch(number(ad, name))
