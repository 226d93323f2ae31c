"""The sentences that the terminal and the page share."""

from datetime import datetime, tzinfo

from finishd.model.decision import DecisionKind, Result
from finishd.model.incident import IncidentKind
from finishd.model.words import counted
from finishd.reports.failures.costs import NEGLIGIBLE_CPU_HOURS, Failures, Hours, IncidentLoss
from finishd.reports.failures.nodes import SuspectNode
from finishd.reports.failures.period import total
from finishd.reports.remarks import percent
from finishd_parsers.hostlist import compress_hostlist


def amount(hours: float | None) -> str:
    """Hours, with no more digits than matter."""
    if hours is None:
        return "N/A"
    if 0 < hours < 0.005:
        return "<0.01"
    return f"{hours:,.{0 if hours >= 10 or not hours else 1 if hours >= 1 else 2}f}"


def unit(failures: Failures) -> str:
    return "GPU-hours" if failures.in_gpu_hours else "CPU-hours"


def day(moment: datetime, zone: tzinfo) -> str:
    local = moment.astimezone(zone)
    return f"{local.day} {local:%b %Y}"


def period(failures: Failures, zone: tzinfo) -> str:
    ends = [day(each, zone) for each in (failures.first_at, failures.last_at) if each]
    return " to ".join(dict.fromkeys(ends))


def headline(failures: Failures) -> str:
    lost, used = failures.lost, failures.used
    if not lost.attempts:
        return f"Of {counted(used.attempts, 'attempt')}, none failed."
    text = f"{lost.attempts:,} of {counted(used.attempts, 'attempt')} did not complete."
    if hours := failures.weight(lost):
        share = percent(hours, failures.weight(used))
        text += f" They took {amount(hours)} {unit(failures)}, {share} of all that were used."
    return text


def moment(at: datetime, zone: tzinfo) -> str:
    return f"{day(at, zone)} {at.astimezone(zone):%H:%M}"


def incident_name(incident: IncidentLoss) -> str:
    if incident.kind is IncidentKind.NODE:
        return f"node {incident.nodes[0]}"
    return f"outage on {counted(len(incident.nodes), 'node')}"


def about_incidents(failures: Failures) -> str:
    found = failures.incidents
    outages = sum(each.kind is IncidentKind.OUTAGE for each in found)
    counts = (outages, "outage"), (len(found) - outages, "node fault")
    what = " and ".join(counted(count, noun) for count, noun in counts if count)
    text = f"{what} ended {counted(sum(each.lost.attempts for each in found), 'attempt')}."
    if revised := sum(each.revised for each in found):
        text += f" Of these, {revised:,} had another verdict at first, and count under the new one."
    return text


def about_node(node: SuspectNode, zone: tzinfo) -> str:
    how = {"hardware": " through hardware or the network", "cluster": " through the cluster"}
    whose = f", for {counted(len(node.users), 'user')}" if node.users else ""
    odds = "under 1 in a million" if node.p_value < 1e-6 else f"1 in {_rounded(1 / node.p_value):,}"
    when = ""
    if node.since and node.until:
        since, until = (each.astimezone(zone) for each in (node.since, node.until))
        last_day = "" if since.date() == until.date() else f"{day(until, zone)} "
        when = f"From {moment(since, zone)} to {last_day}{until:%H:%M}, "
    text = (
        f"{when}{node.failures:,} of its {counted(node.attempts, 'attempt')} failed"
        f"{how.get(node.counted, '')}{whose}. From similar jobs on other nodes one would expect "
        f"{node.expected_failures:,.1f}. The chance of so many on a healthy node is {odds}."
    )
    if node.together_with:
        text += f" The same attempts ran on {compress_hostlist(node.together_with)}; it may be any."
    return text


def no_suspects(failures: Failures) -> str:
    if not failures.nodes_seen:
        return "The records name no nodes."
    return (
        f"Of {counted(failures.nodes_seen, 'node')}, none fails more than chance explains. "
        "It takes several failures, of more than one user, to tell."
    )


def about_restarts(failures: Failures) -> str:
    if (restarts := failures.restarts) is None:
        return (
            "No decisions on restarts are recorded here. They are in the daemon's store unless "
            "restarts are off; `finishd replay` shows what it would have done."
        )
    made, results = restarts.decisions[DecisionKind.RESTARTED], restarts.results
    sentences = []
    if any(each.attempts for each in results.values()):
        brief = all(
            each.cpu_hours is not None and each.cpu_hours < NEGLIGIBLE_CPU_HOURS
            for each in results.values()
        )
        doubt = "The reruns were too short" if brief else "Too few hours are known"
        paid_off = {
            True: "Restarts paid off.",
            False: "Restarts did not pay off.",
            None: f"{doubt} to tell whether restarts paid off.",
        }
        sentences.append(
            f"{paid_off[restarts.paid_off]} "
            f"Of the {made:,} made, {results[Result.RECOVERED].attempts:,} completed, "
            f"{results[Result.PROGRESSED].attempts:,} got further and "
            f"{results[Result.FAILED_AGAIN].attempts:,} failed again."
        )
        good = _spent(failures, results[Result.RECOVERED], results[Result.PROGRESSED])
        bad = _spent(failures, results[Result.FAILED_AGAIN])
        sentences.append(f"They did {good} of work and wasted {bad}.")
    if restarts.open:
        sentences.append(f"The outcome of {counted(restarts.open, 'restart')} is not known yet.")
    if dry := restarts.decisions[DecisionKind.WOULD_RESTART]:
        sentences.append(f"In dry runs, finishd would have made {counted(dry, 'restart')}.")
    if refused := restarts.decisions[DecisionKind.FAILED]:
        sentences.append(f"{counted(refused, 'restart')} could not be made.")
    return " ".join(sentences) or "No failure called for a restart that the policy allows."


def _spent(failures: Failures, *parts: Hours) -> str:
    """In CPU-hours if the attempts had no GPU."""
    if not (ran := [each for each in parts if each.attempts]):
        return f"0 {unit(failures)}"
    gpu, cpu = total(each.gpu_hours for each in ran), total(each.cpu_hours for each in ran)
    if gpu and (failures.in_gpu_hours or cpu is None):
        return f"{amount(gpu)} GPU-hours"
    if cpu == 0:  # They ran, if for less than the second that a scheduler counts in.
        return "<0.01 CPU-hours"
    return "an unknown number of hours" if cpu is None else f"{amount(cpu)} CPU-hours"


def _rounded(number: float) -> int:
    return int(float(f"{number:.1e}"))
