"""The event logs of one user's jobs, as the schedd knows them."""

from typing import NamedTuple

import msgspec

from finishd.schedulers.commands import Commands
from finishd.schedulers.condor.queue import ads_in
from finishd.schedulers.jobs import absolute

_ATTRIBUTES = "-json", "-attributes", "ClusterId,ProcId,Iwd,UserLog,DAGManNodesLog"
_HISTORY_DEPTH = 100_000


class OwnLogs(NamedTuple):
    paths: list[str]
    without: set[str]
    """The clusters whose jobs have no log."""


def logs_changed_since(commands: Commands, user: str, since: int) -> OwnLogs:
    """Of jobs that have changed their status since. Raises SchedulerUnavailableError."""
    own = f"Owner =?= {msgspec.json.encode(user).decode()}"
    changed = f"EnteredCurrentStatus >= {since}"
    # The queue goes first, so that a job which leaves it meanwhile is in the history.
    answers = [commands.output("condor_q", *_ATTRIBUTES, "-constraint", f"{own} && {changed}")]
    limits = "-since", f"EnteredCurrentStatus < {since}", "-scanlimit", str(_HISTORY_DEPTH)
    history = commands.run("condor_history", *_ATTRIBUTES, *limits, "-constraint", own)
    # It fails where no history is kept.
    answers += [history.stdout] if history.status == 0 else []
    paths: dict[str, None] = {}
    without = set()
    for ad in (ad for answer in answers for ad in ads_in(answer).values()):
        if path := absolute(ad.get("userlog") or ad.get("dagmannodeslog"), ad.get("iwd")):
            paths[path] = None
        else:
            without.add(str(ad.get("clusterid")))
    paths.pop("/dev/null", None)
    return OwnLogs(list(paths), without)
