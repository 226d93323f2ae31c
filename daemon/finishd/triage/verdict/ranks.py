"""The rank that failed first. Where that is in doubt, none is named."""

import re

from finishd.model.verdict import Cause
from finishd.triage.cause.finding import Finding
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.hit import CONTAGIOUS, ERRORS, Hit
from finishd.triage.scan.markers import Marker
from finishd.triage.timeline.exits import Exit

_NUMBER = re.compile(r"\d{1,9}", re.ASCII)
_DEVICE = re.compile(r"(?:\[default|:\d+:\d+ \[)(\d+)\]")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
_TORCHRUN = (Marker.TORCHRUN_FAILED, Marker.TORCHRUN_ROOT, Marker.TORCHRUN_RANK)


def guilty_rank(root: Hit, finding: Finding, exits: list[Exit]) -> int | None:
    alike = [root, *(hit for hit in finding.others if hit.rule is root.rule)]
    if named := {_number(hit.rank) for hit in alike if hit.rank}:
        return named.pop() if len(named) == 1 else None
    if root.cause is Cause.HANG or root.has(Trait.BYSTANDER):
        return None
    if root.role not in (*ERRORS, Role.SYMPTOM, Role.HINT) or root.cause is Cause.COMPLETED:
        return None
    if root.role not in ERRORS and root.cause in CONTAGIOUS:
        return None
    if said_of := [each for each in exits if each.line == root.line]:
        return _rank_of_exit(said_of[0], finding, exits)
    ranks = [_speaking_rank(hit, exits) for hit in alike if not hit.is_mild or hit is root]
    if ranks[0] is not None:
        # What several ranks meet at once is no one rank's fault, but each GPU breaks alone.
        shared = len(set(ranks) - {None}) > 1 and root.cause is not Cause.GPU_HARDWARE
        return None if shared else ranks[0]
    first = first_exit(finding, exits, root.speaker.host)
    device = _DEVICE.search(root.text)
    if first and first.local_rank and device and device[1] != first.local_rank:
        return None
    return _among_others(first, finding, exits)


def first_to_leave(finding: Finding, exits: list[Exit]) -> int | None:
    """For a failure that nothing explains: the rank that the others lost."""
    lost = any(hit.has(Trait.LOST_PEER) for hit in finding.others)
    return _among_others(first_exit(finding, exits, None), finding, exits) if lost else None


def first_exit(finding: Finding, exits: list[Exit], host: str | None) -> Exit | None:
    """The one process that launchers blame, if it did not just wait for another or lose it."""
    if under_torchrun(exits):
        blamed = [each for each in exits if each.marker is Marker.TORCHRUN_ROOT]
    else:
        blamed = [each for each in exits if each.marker is not Marker.LOST_NODE]
    blamed = [each for each in blamed if not _was_told_to_stop(each)]
    witnesses = [hit for hit in finding.others if _is_witness(hit)]
    if not (finding.root and finding.root.cause is Cause.NETWORK):
        innocent = {str(_speaking_rank(hit, exits)) for hit in witnesses}
        blamed = [each for each in blamed if each.ranks not in innocent]
    if host:
        blamed = [each for each in blamed if short(each.node or "") == short(host)]
    if not blamed:
        return None
    # A witness that does not say who it is may be any of them, unless it spoke later.
    first = blamed[0]
    before_all = bool(witnesses) and all(first.line < hit.line for hit in witnesses)
    alone = len({each.ranks for each in blamed}) == 1
    one_node = len({short(each.node or "") for each in blamed}) == 1
    if before_all or alone:
        return first
    return Exit(marker=first.marker, node=first.node, ranks=None) if one_node else None


def under_torchrun(exits: list[Exit]) -> bool:
    return any(each.marker in _TORCHRUN for each in exits)


def lists(ranks: str | None, number: int) -> bool:
    return any(int(low) <= number <= int(high or low) for low, high in _RANGE.findall(ranks or ""))


def short(host: str) -> str:
    return host.partition(".")[0].lower()


def _rank_of_exit(said: Exit, finding: Finding, exits: list[Exit]) -> int | None:
    """The root is a launcher's own line, as when a process was killed."""
    if said.marker is Marker.TORCHRUN_FAILED:
        same = {
            each.ranks
            for each in exits
            if each.ranks
            and (each.task, each.local_rank, each.status)
            == (said.task, said.local_rank, said.status)
        }
        return _number(same.pop()) if len(same) == 1 else None
    if said.marker is Marker.TASK_FAILED and under_torchrun(exits):
        return None
    root = finding.root
    repeated = any(
        root and hit.rule is root.rule and hit.has(Trait.ABOUT_TASKS) for hit in finding.others
    )
    return None if repeated else _among_others(said, finding, exits)


def _among_others(blamed: Exit | None, finding: Finding, exits: list[Exit]) -> int | None:
    """A job of one task has no ranks to tell apart."""
    rank = _number(blamed.ranks) if blamed else None
    if rank != 0 or (blamed and blamed.marker is not Marker.TASK_FAILED):
        return rank
    tasks = {hit.line for hit in finding.others if hit.has(Trait.ABOUT_TASKS)}
    others = tasks - {each.line for each in exits if each.ranks == "0"}
    return rank if others or any(map(_is_witness, finding.others)) else None


def _speaking_rank(hit: Hit, exits: list[Exit]) -> int | None:
    speaker = hit.speaker
    return speaker.task if speaker.rank is None and not under_torchrun(exits) else speaker.rank


def _is_witness(hit: Hit) -> bool:
    return hit.role is Role.SYMPTOM and hit.cause in CONTAGIOUS and not hit.is_mild


def _was_told_to_stop(blamed: Exit) -> bool:
    """Hydra lists every rank, and kills those that had not failed."""
    term = "exit.killed_by_hydra" if blamed.marker is Marker.HYDRA_FAILED else "exit.terminated"
    return blamed.status is not None and TERMS[term].is_in(blamed.status)


def _number(text: str | None) -> int | None:
    return int(text) if text and _NUMBER.fullmatch(text) else None
