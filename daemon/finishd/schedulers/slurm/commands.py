"""Slurm's commands, and what they say about the site that seldom changes."""

import re

from cachetools import TTLCache, cachedmethod

from finishd.config.schedulers import SchedulerConfig
from finishd.errors import SchedulerUnavailableError
from finishd.schedulers.base import RefusedError
from finishd.schedulers.commands import Commands
from finishd_parsers.text import decode

# Anything else, a timeout above all, leaves open whether the command took effect.
_REFUSALS = re.compile(
    "Job is pending|Invalid job id|presently disabled|Only batch jobs|ermission denied"
    "|Invalid user id|not heterogeneous job leader|no longer pending|already (finished|completing)"
    "|Invalid node name|not available|can not be satisfied|Job violates|specification is invalid"
    "|ependency problem|Circular job dependency"
)
_KEEP_S = 600
"""Slurm is upgraded, and nodes are added, while finishd runs."""


class SlurmCommands(Commands):
    """Each method may raise SchedulerUnavailableError."""

    def __init__(self, config: SchedulerConfig) -> None:
        super().__init__(config)
        self._answers: TTLCache[object, str] = TTLCache(maxsize=16, ttl=_KEEP_S)

    def change(self, *args: str) -> None:
        """Have scontrol change a job. May raise RefusedError."""
        done = self.run("scontrol", *args)
        if done.status != 0:
            refused = _REFUSALS.search(done.complaint)
            raise (RefusedError if refused else SchedulerUnavailableError)(done.complaint)

    def release(self, program: str) -> tuple[int, int]:
        """Such as (24, 11). A site's wrapper that does not say counts as the oldest."""
        found = re.search(r"^slurm\S* (\d+)\.(\d+)", self._kept(program, "--version"), re.M)
        return (int(found[1]), int(found[2])) if found else (0, 0)

    def setting(self, name: str) -> str | None:
        """The first word of one of the controller's settings."""
        found = re.search(rf"^{name}\s*= (\S+)", self._kept("scontrol", "show", "config"), re.M)
        return found[1] if found else None

    def cluster_name(self) -> str:
        if (name := self.setting("ClusterName")) is None:
            raise SchedulerUnavailableError("scontrol show config names no cluster")
        return name

    def requeue_delay_s(self) -> int:
        """How long Slurm keeps a requeued job from starting."""
        config = self._kept("scontrol", "show", "config")
        said = dict(re.findall(r"\b(cred_expire|requeue_delay)=(\d+)", config))
        return int(said.get("requeue_delay") or said.get("cred_expire") or 120)

    def has_database(self) -> bool:
        return self.setting("AccountingStorageType") == "accounting_storage/slurmdbd"

    def host_names(self) -> dict[str, str]:
        """The short host name of each node that has another than its own name."""
        listing = self._kept("sinfo", "--all", "--Node", "--noheader", "-o", "%N %n")
        pairs = re.findall(r"^(\S+) ([A-Za-z][\w-]*)", listing, re.M)
        return {node: host for node, host in pairs if node != host}

    @cachedmethod(lambda self: self._answers, lock=lambda self: self._lock)
    def _kept(self, *command: str) -> str:
        return decode(self.output(*command))
