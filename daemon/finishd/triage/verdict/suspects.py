"""The nodes to avoid, as far as the log names them."""

import re
from collections.abc import Sequence

from finishd.model.verdict import Cause
from finishd.triage.cause.finding import Finding
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import Hit
from finishd.triage.scan.markers import Marker
from finishd.triage.timeline.exits import Exit
from finishd.triage.verdict.ranks import first_exit, lists, short, under_torchrun
from finishd_parsers.hostlist import expand_hostlist

_FAULTS_OF_NODES = (Cause.GPU_HARDWARE, Cause.NETWORK, Cause.NODE_FAILURE, Cause.FILESYSTEM)
_MAX_SUSPECTS = 32
# When more nodes than this see a network or a filesystem fail, the fault is not theirs.
_MAX_WITNESSES = 2
_SRUN = re.compile(r"srun: error: (?:([\w.-]+): tasks? )?", re.ASCII)
_HOST = re.compile(r"\w[\w.-]{0,252}", re.ASCII)


def suspect_nodes(finding: Finding, exits: list[Exit], nodes: Sequence[str]) -> tuple[str, ...]:
    """`nodes` are those of the attempt's record, if known.

    No other can be a suspect unless srun names it, as it does the nodes of a heterogeneous job's
    other components.
    """
    root = finding.root
    return _nodes_of(root, finding, exits, nodes) if root and root.cause in _FAULTS_OF_NODES else ()


def nodes_without_gpu(
    finding: Finding, exits: list[Exit], nodes: Sequence[str]
) -> tuple[str, ...] | None:
    """Where the program found no GPU, as far as the log says. None if that is not the root."""
    root = finding.root
    return _nodes_of(root, finding, exits, nodes) if root and root.has(Trait.NO_GPU) else None


def _nodes_of(
    root: Hit, finding: Finding, exits: list[Exit], nodes: Sequence[str]
) -> tuple[str, ...]:
    failed = [each.node for each in exits if each.marker is Marker.TASK_FAILED and each.node]
    by_srun = [*failed, *_named_by_srun([root, *finding.others])]
    known = {short(node): node for node in (*by_srun, *nodes)}
    in_components = bool(nodes) and len(known) > len(set(map(short, nodes)))
    if in_components:
        # `srun -l` counts tasks across the components, and srun's own lines within each.
        exits = [each for each in exits if each.marker is not Marker.TASK_FAILED]
    alike = [root, *(h for h in finding.others if h.cause is root.cause and h.role is root.role)]
    names = [name for hit in alike if hit.node for name in _expand(hit.node)]
    if root.cause is Cause.NODE_FAILURE:
        # Whoever reports a lost node is alive.
        names += [name for h in finding.others if h.cause is root.cause for name in _expand(h.node)]
        names += [each.node for each in exits if each.marker is Marker.LOST_NODE and each.node]
    elif not names and root.role is Role.CAUSE:
        names = [host for hit in alike if (host := _host_of(hit, finding, exits))]
        if root.cause is not Cause.GPU_HARDWARE and len(set(names)) > _MAX_WITNESSES:
            return ()
        if not names and (root.speaker.task, root.speaker.rank) == (None, None):
            first = first_exit(finding, exits, None)
            names = [first.node] if first and first.node else []
        if not names and in_components and root.cause is Cause.GPU_HARDWARE:
            names = failed[:1]
    names = [name.rstrip(".") for name in names if _HOST.fullmatch(name) and name != "localhost"]
    if nodes:
        names = [known[short(name)] for name in names if short(name) in known]
    return tuple(dict.fromkeys(names))[:_MAX_SUSPECTS]


def _named_by_srun(hits: list[Hit]) -> list[str]:
    lines = ((hit, found) for hit in hits if (found := _SRUN.search(hit.text)))
    return [name for hit, found in lines for name in _expand(found[1] or hit.node)]


def _host_of(hit: Hit, finding: Finding, exits: list[Exit]) -> str | None:
    speaker = hit.speaker
    if speaker.host:
        return speaker.host
    torchrun = under_torchrun(exits)
    for each in exits:
        if each.marker is Marker.TASK_FAILED:
            number = speaker.rank if speaker.task is None and not torchrun else speaker.task
        else:
            number = speaker.rank
        if number is not None and each.node and lists(each.ranks, number):
            return each.node
    if speaker.task is not None:
        others = (other.speaker for other in finding.others)
        return next((each.host for each in others if each.host and each.task == speaker.task), None)
    return None


def _expand(hostlist: str | None) -> tuple[str, ...]:
    try:
        return expand_hostlist(hostlist or "")[:_MAX_SUSPECTS]
    except ValueError:
        return ()
