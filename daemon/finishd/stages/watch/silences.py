"""Open and close the incident of many jobs that fall silent together."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from finishd.config.watch import WatchConfig
from finishd.model.incident import Example, Incident, IncidentKind, make_incident_id
from finishd.model.verdict import Cause
from finishd.policy import hang, silence
from finishd.stages.watch.job import Watched
from finishd.stages.watch.standing import moment
from finishd.store import incidents
from finishd.store.database import Store

log = structlog.get_logger()

_SHARED = (Cause.HANG, Cause.FILESYSTEM, Cause.NETWORK, Cause.SERVICE)
_EXAMPLES = 3
_MOST_NODES = 1000


def is_silent(job: Watched, config: WatchConfig) -> bool:
    """A job that failed of a fault of its own is no sign of a common one."""
    trail = job.learnt.trail
    if job.learnt.incident_id and trail.rhythm.problem:
        return True
    return hang.is_overdue(trail.rhythm, config) and (
        trail.verdict is None or trail.verdict.cause in _SHARED
    )


def review(
    store: Store, still_open: Sequence[Incident], silent: Collection[Watched], watched: int
) -> set[str]:
    """For one cluster, in a transaction. Gives the ids of the incidents that are open after it."""
    ids = set()
    for incident in still_open:
        span = incident.began_at.timestamp(), incident.last_failure_at.timestamp()
        free = (job for job in silent if not job.learnt.incident_id)
        if joining := [job for job in free if silence.belongs(_silent(job), *span)]:
            incident = _add(store, incident, joining)
        members = [job for job in silent if job.learnt.incident_id == incident.incident_id]
        if silence.is_over(len(members), incident.failures):
            _close(store, incident, members)
        else:
            ids.add(incident.incident_id)
    by_key = {job.key: job for job in silent if not job.learnt.incident_id}
    if group := silence.together(map(_silent, by_key.values()), watched):
        ids.add(_open(store, [by_key[each.key] for each in group]).incident_id)
    return ids


def _silent(job: Watched) -> silence.Silent:
    rhythm = job.learnt.trail.rhythm
    since = rhythm.silent_since or rhythm.alive_at or job.target.terms.started_at
    return silence.Silent(since, job.key, job.job.live.user)


def _open(store: Store, jobs: Sequence[Watched]) -> Incident:
    first = jobs[0]
    began_at = moment(_silent(first).since)
    incident = Incident(
        incident_id=make_incident_id(IncidentKind.SILENCE, f"{first.key} {began_at}"),
        kind=IncidentKind.SILENCE,
        scheduler=first.scheduler,
        cluster=first.cluster,
        cause=Cause.HANG,
        summary="",
        began_at=began_at,
        opened_at=datetime.now(UTC),
        last_failure_at=began_at,
    )
    incident = _add(store, incident, jobs)
    log.warning("silence_began", incident=incident.incident_id, summary=incident.summary)
    return incident


def _add(store: Store, incident: Incident, jobs: Sequence[Watched]) -> Incident:
    for job in jobs:
        job.learnt.incident_id, job.due_at = incident.incident_id, 0
        job.withdraw(store)
    count = incident.failures + len(jobs)
    users = tuple(sorted({*incident.users, *(job.job.live.user for job in jobs)}))
    nodes = {*incident.nodes, *(node for job in jobs for node in job.job.live.nodes)}
    whose = f"{len(users)} users" if len(users) > 1 else users[0]
    incident = replace(
        incident,
        summary=f"{count} running jobs of {whose} fell silent together, so none is stopped.",
        last_failure_at=max(incident.last_failure_at, *(moment(_silent(j).since) for j in jobs)),
        failures=count,
        nodes=tuple(sorted(nodes)[:_MOST_NODES]),
        users=users,
        examples=(*incident.examples, *map(_example, jobs[:_EXAMPLES]))[:_EXAMPLES],
    )
    incidents.save(store, incident)
    return incident


def _example(job: Watched) -> Example:
    trail = job.learnt.trail
    evidence = trail.verdict.evidence if trail.verdict else ()
    return Example(
        job_id=job.job.live.job_id,
        user=job.job.live.user,
        ended_at=moment(_silent(job).since),
        cause=trail.verdict.cause if trail.verdict else Cause.HANG,
        summary=trail.verdict.summary if trail.verdict else None,
        evidence=evidence[0].text if evidence else None,
    )


def _close(store: Store, incident: Incident, left: Sequence[Watched]) -> None:
    because = f"{incident.failures - len(left)} of its {incident.failures} jobs went on or ended."
    incidents.close(store, incident.incident_id, datetime.now(UTC), because)
    log.info("silence_ended", incident=incident.incident_id, because=because)
    for job in left:
        job.interrupt()
