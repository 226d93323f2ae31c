"""What goes wrong on the sample cluster, so that every screen has something to show."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import asdict, replace

from finishd.model import message
from finishd.model.ending import Scheduler, attempt_fields
from finishd.model.incident import Ended, Incident, IncidentKind, make_incident_id
from finishd.model.node import Grounds, KernelFault, Service, Suspicion
from finishd.model.verdict import Cause, Evidence, JobVerdict
from finishd.model.waiting import Trial, Wait
from finishd.model.watch import StallReport, Standing, Status
from finishd.stages.incidents.blame import blame
from finishd.store import incidents, kernel_faults, messages, nodes, waits, watched
from finishd.store.database import Store
from samples.cluster import NODES, USERS, Cluster

RESTARTED, ARRAY, STALLED = "409001", "409500", "409700"
"""Ids of alice's: a job with three attempts, an array, and a job that hangs now."""

_WHERE = {"scheduler": Scheduler.SLURM, "cluster": "demo"}
_BAD_NODES = {"gpu017": ("ecc", 5), "gpu042": ("fabric", 1.2), "gpu008": ("ecc", 60)}
_FAR_OFF_S = 1e11


def write_state(folder: Path, jobs: int = 5000) -> Cluster:
    cluster = Cluster(datetime.now(UTC))
    cluster.usual_month(jobs)
    _a_long_story(cluster)
    _an_array(cluster)
    outages = [_outage(cluster, minutes=minutes) for minutes in (12 * 24 * 60, 14)]
    bad = {node: _bad_node(cluster, node, *how) for node, how in _BAD_NODES.items()}
    with Store(folder) as store, store.transaction():
        messages.add(store, cluster.in_order())
        _open_outages(store, cluster, outages)
        _suspect_nodes(store, cluster, bad)
        _watch(store, cluster)
    return cluster


def _a_long_story(cluster: Cluster) -> None:
    at = cluster.ago(hours=19)
    _, first = cluster.end("alice", NODES[24:28], at, 7.5, "ecc", job_id=RESTARTED)
    cluster.restart(cluster.restart(first, 4.2, "hang"), 9)


def _an_array(cluster: Cluster) -> None:
    for task in range(40):
        fault = "gpu_oom" if task > 31 else "missing" if task % 9 == 4 else None
        at, ids = (
            cluster.ago(hours=9, minutes=-task),
            {"job_id": f"{ARRAY}_{task}", "array_id": ARRAY},
        )
        if verdict := cluster.end("alice", [NODES[task + 20]], at, 0.4, fault, **ids)[1]:
            cluster.settle(verdict)


def _outage(cluster: Cluster, minutes: int) -> list[JobVerdict]:
    """Some of its victims see only that a file is missing."""
    victims = []
    for number in range(18):
        user, at = list(USERS)[number % 6], cluster.ago(minutes=minutes, seconds=-9 * number)
        fault, hours = "missing" if number % 5 == 1 else "stale", cluster.random.uniform(1, 9)
        victims.append(cluster.end(user, NODES[17 + 2 * number :][:2], at, hours, fault)[1])
        if minutes > 60:
            cluster.restart(victims[-1], 3)
    return victims


def _bad_node(cluster: Cluster, node: str, fault: str, age_h: float) -> list[JobVerdict]:
    victims = []
    for number, user in enumerate(("bob", "alice", "chen", "emeka", "dara", "bob")):
        at = cluster.ago(hours=age_h, minutes=70 - 13 * number)
        victims.append(cluster.end(user, [node], at, 0.2, fault)[1])
        cluster.settle(victims[-1])
    return victims


def _incident(
    store: Store, kind: IncidentKind, victims: list[JobVerdict], summary: str, **fields: object
) -> Incident:
    first = victims[0]
    incident = Incident(
        incident_id=make_incident_id(kind, first.attempt_id),
        kind=kind,
        **_WHERE,
        cause=first.cause,
        summary=summary,
        began_at=first.ending.ended_at,
        opened_at=victims[4].ending.ended_at,
        last_failure_at=first.ending.ended_at,
        **fields,
    )
    ended = [Ended.of(each.ending, each) for each in victims]
    return blame(store, incident, ended, incident.opened_at)


def _open_outages(store: Store, cluster: Cluster, outages: list[list[JobVerdict]]) -> None:
    summary = "14 jobs of 6 users failed alike (filesystem) on 28 nodes within 153 s."
    old, new = (
        _incident(store, IncidentKind.OUTAGE, each, summary, likeness="filesystem")
        for each in outages
    )
    because = "No job has failed like that for 153 s, and none waits."
    incidents.close(store, old.incident_id, old.began_at + timedelta(minutes=25), because)
    for verdict in outages[1]:
        since = verdict.ending.ended_at.timestamp()
        held = {"code": "outage", "incident_id": new.incident_id, "since": since}
        waits.save(store, Wait(**attempt_fields(verdict.ending), **held, until=since + 6 * 3600))
    waits.set_trial(store, new.incident_id, Trial(tried_at=cluster.ago(minutes=4).timestamp()))


def _suspect_nodes(store: Store, cluster: Cluster, bad: dict[str, list[JobVerdict]]) -> None:
    for node, victims in bad.items():
        ran = {"gpu017": 5, "gpu042": 7, "gpu008": 9}[node]
        summary = f"5 of {ran} attempts on {node} failed, for 5 users, "
        summary += "which chance does not explain."
        incident = _incident(store, IncidentKind.NODE, victims, summary, nodes=(node,))
        key = incident.incident_id
        held = Suspicion(incident_id=key, **_WHERE, node=node, grounds=Grounds.USERS, witnesses=5)
        drained = replace(
            held,
            service=Service.DRAINED,
            code="drained",
            reason=f"finishd: {incident.cause} seen by 5 users, incident {key}",
            out_at=incident.last_failure_at,
        )
        if node == "gpu042":
            held = replace(held, code="outage", reason="An outage is not over.")
        elif node == "gpu008":
            held = replace(drained, service=Service.RETURNED, returned_at=cluster.ago(hours=3))
            incidents.close(store, key, held.returned_at, "It is back in service.")
        else:
            held = drained
        nodes.save(store, held)
    text = "NVRM: Xid (PCI:0000:3b:00): 48, An uncorrectable double bit error (DBE) was detected"
    about = {"host": "gpu017", "xid": 48, "gpu": "0000:3b:00", "lasting": True, "trusted": True}
    meaning = "a GPU had a double-bit memory error"
    times = (each.ending.ended_at for each in bad["gpu017"][:3])
    kernel_faults.add(
        store, [KernelFault(at=at, meaning=meaning, text=text, **about) for at in times]
    )


def _watch(store: Store, cluster: Cluster) -> None:
    standings = [
        Standing(
            **_WHERE,
            job_id=str(int(STALLED) + number),
            user=list(USERS)[number % len(USERS)],
            status=Status.PROGRESSING,
            reason="It keeps its rhythm.",
            started_at=cluster.ago(hours=7 - number / 2),
            looked_at=cluster.ago(seconds=5),
            nodes=tuple(NODES[44 + number :][: 1 if number else 8]),
            gpus=4 if number else 32,
            step=5200 - 370 * number,
            total_steps=50_000,
            step_s=4.2,
            last_checkpoint=5000 - 400 * number,
            checkpoint_at=cluster.ago(minutes=52),
        )
        for number in range(12)
    ]
    hangs = "No progress for 38 min, where its steps came at most 9 s apart."
    fatal = "The job ran out of GPU memory. No progress for 11 min."
    changes = [
        {"status": Status.STALLED, "reason": hangs, "gpu_hours": 20.3},
        {"status": Status.FAILED, "reason": fatal, "gpu_hours": 0.7},
        {"status": Status.SLOW, "reason": "A step takes 2.4 times as long as before."},
    ]
    standings[:3] = (replace(it, **change) for it, change in zip(standings, changes, strict=False))
    rows = (watched.Row(f"slurm/{it.job_id}/0", it, _FAR_OFF_S, b"{}") for it in standings)
    watched.save(store, rows)
    last_step = "iteration 5200/50000 | elapsed time per iteration (ms): 4216.5 | lm loss: 2.41E+00"
    stall = StallReport(
        **asdict(replace(standings[0], looked_at=cluster.ago(minutes=33))),
        stall_id="5a3f0c9e",
        cause=Cause.HANG,
        summary="The job has stopped making progress, and shows no error.",
        evidence=(Evidence(line=5311, text=last_step, file=f"/scratch/alice/slurm-{STALLED}.out"),),
    )
    messages.add(store, [message.stall_message(message.JobStalled, stall)])
