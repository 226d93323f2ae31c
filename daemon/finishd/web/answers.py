"""From a request's parameters to its record. Each docstring describes a path of the API."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from finishd.model.ending import Scheduler
from finishd.model.node import NodeStatus
from finishd.model.verdict import Cause
from finishd.model.watch import Status
from finishd.reports.failures.period import Origin, origin_of
from finishd.store.faults import Among
from finishd.store.query import Query
from finishd.web import params, records
from finishd.web.refusal import Refusal
from finishd.web.visible import Visible
from finishd_parsers.hostlist import expand_hostlist

_FEW = 8
_SOME = 25
_MOST_ATTEMPTS = 50
_MOST_NODES = 256
_TREND_SLOTS = 28
_HOURS = 24
_CLOCK_SKEW = timedelta(minutes=1)
_STUCK = tuple(each for each in Status if each.is_stuck)
_WORST_FIRST = (*_STUCK, Status.SLOW, Status.PROGRESSING, Status.STARTING, Status.UNKNOWN)
_MEANT = (Cause.COMPLETED, Cause.CANCELLED, Cause.PREEMPTED, Cause.REQUEUED)
_MISHAPS = tuple(each for each in Cause if each not in _MEANT)


def now(visible: Visible, _: params.Params) -> records.Now:
    """Is the cluster well, and is finishd?"""
    stuck = params.RunningParams(status=_STUCK, limit=_FEW)
    return records.Now(
        finishd=visible.health(),
        incidents=incidents(visible, params.IncidentsParams(open=True, limit=_SOME)),
        nodes=nodes(visible, params.PageParams(limit=_FEW)) if visible.viewer.is_admin else None,
        stalled=running(visible, stuck),
        waiting=sum(visible.waiting().values()),
        failures=visible.attempts(Query(causes=_MISHAPS), _FEW),
        hours=_hours(visible),
    )


def _hours(visible: Visible) -> list[records.Hour]:
    this_hour = visible.now.astimezone(visible.zone).replace(minute=0, second=0, microsecond=0)
    start = this_hour.timestamp() - (_HOURS - 1) * 3600
    counts = [dict.fromkeys(Origin, 0) for _ in range(_HOURS)]
    among = Among(start, start + _HOURS * 3600, causes=_MISHAPS)
    for hour, cause, count in visible.failures_by_hour(among):
        counts[hour][origin_of(Cause(cause))] += count
    return [
        records.Hour(start=_time(start + hour * 3600), failures=each)
        for hour, each in enumerate(counts)
    ]


def failures(visible: Visible, asked: params.FailuresParams) -> records.FailureGroups:
    """The failures of a period, grouped by fingerprint and cause."""
    until = asked.until or (visible.now + _CLOCK_SKEW).isoformat(timespec="seconds")
    start, end = params.period(asked.since, until, visible.zone)
    assert start
    assert end
    causes = [each for each in Cause if origin_of(each) is asked.origin]
    among = Among(start.timestamp(), end.timestamp(), causes=causes)
    found = visible.groups(among, asked.order, asked.limit + 1, asked.cursor, _TREND_SLOTS)
    items = [
        records.FailureGroup(
            fingerprint=group.fingerprint,
            cause=Cause(group.cause),
            attempts=group.attempts,
            users=more.users,
            cpu_hours=_in_hours(group.cpu_s),
            gpu_hours=_in_hours(group.gpu_s),
            first_at=_time(more.first_at),
            last_at=latest.ending.ended_at,
            trend=more.trend,
            summary=latest.verdict.summary,
            evidence=next(iter(latest.verdict.evidence), None),
            job_id=latest.ending.job_id,
        )
        for group, more, latest in found[: asked.limit]
        if latest.verdict
    ]
    following = _next(asked.cursor, asked.limit, asked.cursor + len(found))
    return records.FailureGroups(items=items, next=following, since=start, until=end)


def attempts(visible: Visible, asked: params.AttemptsParams) -> records.Attempts:
    """Attempts that have ended, each with its newest verdict, decision and outcome."""
    since, until = params.period(asked.since, asked.until, visible.zone)
    jobs = (asked.q,) if asked.q and visible.has_attempts(Query(jobs=(asked.q,))) else ()
    query = Query(
        jobs=jobs,
        name=None if jobs else asked.q,
        users=asked.user,
        schedulers=asked.scheduler,
        states=asked.state,
        causes=asked.cause,
        decisions=asked.decision,
        nodes=_node_names(asked.node) if asked.node else (),
        fingerprints=(asked.fingerprint,) if asked.fingerprint else (),
        incident_id=asked.incident,
        failed=asked.failed,
        since=since,
        until=until,
    )
    return visible.attempts(query, asked.limit, asked.cursor)


def _node_names(text: str) -> tuple[str, ...]:
    try:
        names = expand_hostlist(text) if set(text) & set("[,") else (text,)
    except ValueError:
        names = ()
    if not 0 < len(names) <= _MOST_NODES:
        advice = f"name up to {_MOST_NODES} nodes, as in gpu01 or gpu[01-08]"
        raise Refusal(400, f"Bad value for `node`: {advice}.")
    return names


def job(visible: Visible, asked: params.JobParams) -> records.Job:
    """The story of a job, which may still be running, or the tasks of an array."""
    job_id = asked.job_id
    told, stalls = visible.stories(job_id), visible.stalls(job_id)
    still_running = _worst_first(visible.running(job_id))
    known_to = [
        *(each.standing.scheduler for each in still_running),
        *(each.ending.scheduler for each in reversed(told)),
        *(each.report.scheduler for each in stalls),
        *(it for it in Scheduler if visible.has_attempts(Query(jobs=(job_id,), schedulers=(it,)))),
    ]
    scheduler = asked.scheduler or next(iter(known_to), Scheduler.SLURM)
    told = [each for each in told if each.ending.scheduler is scheduler]
    stalls = [each for each in stalls if each.report.scheduler is scheduler]
    still_running = [each for each in still_running if each.standing.scheduler is scheduler]
    of_tasks = Query(jobs=(job_id,), schedulers=(scheduler,))
    is_one_job = told or stalls or any(it.standing.job_id == job_id for it in still_running)
    tasks = None if is_one_job else visible.attempts(of_tasks, _SOME)
    if tasks and not tasks.items and not still_running:
        raise Refusal(
            404,
            "No such job is known here. It may still be queued or running, or have ended too long "
            "ago. `finishd why JOB` asks the scheduler itself.",
        )
    causes = dict(visible.tally(of_tasks).most_common()) if tasks else {}
    return records.Job(
        job_id=job_id,
        attempts=told[-_MOST_ATTEMPTS:],
        earlier=len(told[:-_MOST_ATTEMPTS]),
        restart_due_at=visible.restart_due_at(told[-1]) if told else None,
        running=still_running[:_SOME],
        stalls=stalls[-_FEW:],
        tasks=tasks,
        causes=causes,
        examples={
            cause: story
            for cause in [each for each in causes if each in _MISHAPS][:_FEW]
            for story in visible.attempts(replace(of_tasks, causes=(cause,)), 1).items
        },
        also_on=sorted(set(known_to) - {scheduler}),
    )


def running(visible: Visible, asked: params.RunningParams) -> records.RunningJobs:
    """The running jobs, as the watch last saw them."""
    found = _worst_first(visible.running(statuses=asked.status))
    return records.RunningJobs(
        items=found[asked.cursor :][: asked.limit],
        next=_next(asked.cursor, asked.limit, len(found)),
        jobs=dict(Counter(each.standing.status for each in found)),
        idle_gpus=sum(it.standing.gpus or 0 for it in found if it.standing.status.is_stuck),
    )


def _worst_first(jobs: list[records.Running]) -> list[records.Running]:
    def rank(each: records.Running) -> tuple[int, int, int, str]:
        it = each.standing
        place = 0 if it.status.is_stuck else _WORST_FIRST.index(it.status)
        return place, -(it.gpus or 0), len(it.job_id), it.job_id

    return sorted(jobs, key=rank)


def incidents(visible: Visible, asked: params.IncidentsParams) -> records.Incidents:
    """Outages, bad nodes and silences. An owner gets those that touched that owner's jobs."""
    found = visible.incidents(asked.limit + 1, asked.cursor, only_open=asked.open)
    following = _next(asked.cursor, asked.limit, asked.cursor + len(found))
    return records.Incidents(items=found[: asked.limit], next=following)


def incident(visible: Visible, asked: params.IncidentParams) -> records.IncidentHistory:
    """An incident, with the attempts that it ended and the running jobs that it has silenced."""
    if (seen := visible.incident(asked.incident_id)) is None:
        raise Refusal(404, "No such incident is known here. It may have ended too long ago.")
    stuck = visible.running(statuses=_STUCK)
    silenced = [each for each in stuck if each.standing.incident_id == seen.incident_id]
    return records.IncidentHistory(
        incident=seen,
        trial=visible.trial(seen),
        attempts=visible.attempts(Query(incident_id=seen.incident_id), _SOME),
        running=_worst_first(silenced)[:_MOST_ATTEMPTS],
    )


def nodes(visible: Visible, asked: params.PageParams) -> records.Nodes:
    """The nodes that are suspect, out of service or on probation. For administrators."""
    found = sorted(visible.nodes(), key=lambda each: list(NodeStatus).index(each.status))
    return records.Nodes(
        items=found[asked.cursor :][: asked.limit],
        next=_next(asked.cursor, asked.limit, len(found)),
        total=len(found),
    )


def node(visible: Visible, asked: params.NodeParams) -> records.NodeHistory:
    """A node's incidents, the faults in its kernel log, and what ran and failed on it."""
    entries, kernel_faults = visible.node(asked.node, _SOME)
    return records.NodeHistory(
        node=asked.node,
        incidents=entries,
        kernel_faults=kernel_faults,
        failures=visible.attempts(Query(nodes=(asked.node,), causes=_MISHAPS), _SOME),
        attempts=visible.attempts(Query(nodes=(asked.node,)), _MOST_ATTEMPTS),
    )


def _next(offset: int, limit: int, known: int) -> str | None:
    return str(offset + limit) if known > offset + limit else None


def _time(epoch_s: float) -> datetime:
    return datetime.fromtimestamp(epoch_s, UTC)


def _in_hours(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds / 3600, 4)
