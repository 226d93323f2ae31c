"""Look up and requeue Slurm jobs.

A job is requeued first and changed afterwards, in the time that Slurm makes it wait anyway
(`cred_expire`, or `requeue_delay`). It is never held, so no crash can leave it held, and there is
never a hold to release that might be a person's.
"""

import math
import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.decision import Changes
from finishd.model.ending import DEFAULT_CLUSTER, Ending
from finishd.model.job_note import with_note
from finishd.model.live import LiveJob, Obstacle, Phase, Successor
from finishd.model.node import NodeState
from finishd.schedulers.base import LISTING_LIFE_S, Children, Control, Fitted, RefusedError
from finishd.schedulers.gateway import Gateway
from finishd.schedulers.jobs import (
    absolute,
    distinct_files,
    recorded_job,
    same_owner,
)
from finishd.schedulers.slurm import placement, queue
from finishd.schedulers.slurm.chains import Chains
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.identity import slurm_attempt_id
from finishd.schedulers.slurm.nodes import drain, list_nodes
from finishd.schedulers.slurm.output_index import OutputIndex
from finishd.schedulers.slurm.output_names import Dialect
from finishd.schedulers.slurm.recall import recall
from finishd.schedulers.slurm.settings import slurm_section
from finishd_parsers.hostlist import compress_hostlist
from finishd_parsers.units import parse_count, parse_size_bytes

# A job's processes can go on writing for KillWait after its end.
_LAST_WORDS = timedelta(minutes=2)
_MB = 2**20
_CLOCKS_APART_S = 120


class SlurmControl(Control):
    forgets_soon = True
    lists_nodes = True
    can_signal = True

    def __init__(self, config: Config) -> None:
        section = slurm_section(config)
        self._commands = SlurmCommands(section)
        self._chains = Chains(self._commands)
        self._followed = OutputIndex(section.output)
        self._zone = config.zone
        self._cluster: str | None = None
        self._dialect = Dialect()
        self._last_requeue = "", 0.0
        self._accounting = Gateway(
            "sacct", "failed nodes and the logs of purged jobs may not be found"
        )

    def available(self) -> bool:
        return self._commands.exist("squeue", "scontrol")

    def cluster_name(self) -> str:
        """ClusterName, as the controller has it. Asked once."""
        self._cluster = self._cluster or self._commands.cluster_name()
        return self._cluster

    def reaches(self, cluster: str) -> bool:
        return cluster == DEFAULT_CLUSTER or cluster.lower() == self.cluster_name().lower()

    def nodes(self) -> dict[str, NodeState]:
        return list_nodes(self._commands)

    def drain(self, node: str, reason: str) -> None:
        drain(self._commands, node, reason)

    def look_up(self, job_ids: Sequence[str]) -> dict[str, LiveJob]:
        jobs, dialect = queue.look_up(self._commands, job_ids)
        if dialect != Dialect():
            self._dialect = dialect  # For `output_files`, which may not ask.
        return jobs

    def recall(self, endings: Sequence[Ending]) -> dict[str, Ending]:
        """By attempt id, the endings that slurmdbd knows, with what sacct adds to their details.

        That is `failed_node` from Slurm 23.02, and `stdout` and `stderr` from 24.05. Never raises.
        """
        unknown = [each for each in endings if each.details.get("seen_in") != "sacct"]
        if not unknown or not self._commands.exist("sacct", "scontrol"):
            return {}

        def ask() -> dict[str, Ending]:
            ours = [each for each in unknown if self.reaches(each.cluster)]
            return recall(self._commands, ours, self._zone)

        return self._accounting.ask(ask) or {}

    def same_attempt(self, ending: Ending, live: LiveJob) -> bool:
        if not same_owner(ending, live) or live.submitted_at is None:
            return False
        if ending.submitted_at is not None:
            return self._clock(ending.submitted_at) == self._clock(live.submitted_at)
        # A record that was cut short, or the job's output: all there is to go by is when it ended.
        if live.started_at is None or ending.ended_at < live.started_at:
            return False
        return live.ended_at is None or ending.ended_at <= live.ended_at + _LAST_WORDS

    def _clock(self, moment: datetime) -> datetime:
        """jobcomp cannot tell the two passes of an hour that daylight time repeats apart."""
        return moment.astimezone(self._zone).replace(tzinfo=None)

    def as_recorded(self, ending: Ending) -> LiveJob:
        return replace(
            recorded_job(ending),
            obstacle=Obstacle.NOT_LEADER if ending.details.get("het_job_offset") else None,
        )

    def attempt_id(self, cluster: str, live: LiveJob) -> str | None:
        if live.submitted_at is None:
            return None
        return slurm_attempt_id(cluster, live.job_id, live.submitted_at.astimezone(self._zone))

    def output_files(self, ending: Ending, live: LiveJob | None) -> tuple[Path, ...]:
        if live is not None and self.same_attempt(ending, live):
            return distinct_files(live.stdout, live.stderr)
        recorded = [absolute(ending.details.get(name), None) for name in ("stdout", "stderr")]
        if recorded[0]:
            return distinct_files(*recorded)
        if live is not None:
            node = next(iter(ending.nodes), None)
            return distinct_files(*queue.earlier_files(live, node, self._dialect))
        job_id = str(ending.details.get("het_job_id") or ending.job_id)
        if not queue.JOB_ID.fullmatch(job_id):
            return ()
        return distinct_files(absolute(f"slurm-{job_id.partition('+')[0]}.out", ending.workdir))

    def search_output(self, ending: Ending) -> tuple[str, ...]:
        return () if ending.details.get("stdout") else self._followed.files_of(ending)

    def fit(self, live: LiveJob, wanted: Changes) -> Fitted:
        avoided: list[str] = []
        memory_bytes = None
        taken = set(live.nodes)
        for part in live.components or (live,):
            suspects = [node for node in wanted.excluded_nodes if node in part.nodes]
            if not suspects and not wanted.memory_bytes:
                continue
            nodes = placement.nodes_open_to(self._commands, part)
            if suspects:
                taken.update(placement.excluded_nodes(self._commands, part))
                avoided += placement.replaceable(part, suspects, nodes, taken)
            if wanted.memory_bytes and live.memory_bytes:
                sizes = (nodes[name].memory_bytes for name in part.nodes if name in nodes)
                most = min(wanted.memory_bytes, min(sizes, default=0))
                memory_bytes = most if most > live.memory_bytes else None
        kept = [node for node in wanted.excluded_nodes if node not in avoided]
        return Fitted(
            replace(
                wanted, excluded_nodes=tuple(dict.fromkeys(avoided)), memory_bytes=memory_bytes
            ),
            (f"{compress_hostlist(kept)} is not excluded: the job could not start without it.",)
            if kept
            else (),
        )

    def restart(self, live: LiveJob, changes: Changes) -> None:
        self._commands.change("requeue", live.job_id)
        self._last_requeue = live.job_id, time.monotonic()

    def stop(self, live: LiveJob, changes: Changes) -> None:
        # `Incomplete` leaves a job alone that has ended by itself meanwhile.
        self._commands.change("requeue", "Incomplete", live.job_id)

    def signal(self, live: LiveJob, name: str) -> None:
        """To the steps alone, since a script that does not trap it would die."""
        done = self._commands.run("scancel", f"--signal={name}", live.job_id)
        if done.status != 0:
            raise RefusedError(done.complaint)

    def leave_note(self, live: LiveJob, note: str) -> None:
        """In the comment, since only an administrator of Slurm may write AdminComment."""
        job_id = (live.components or (live,))[0].job_id
        for row in queue.squeue(self._commands, ("Comment",), f"--jobs={job_id}")[:1]:
            comment = with_note(row["Comment"], note)
            self._commands.change("update", f"JobId={job_id}", f"Comment={comment}")

    def adjust(self, live: LiveJob, changes: Changes) -> Fitted:
        if changes == Changes():
            return Fitted(changes)
        job_id, requeued_at = self._last_requeue
        just_requeued = job_id == live.job_id and time.monotonic() - requeued_at < LISTING_LIFE_S
        if not just_requeued and self._pending_rerun(live) is None:
            return Fitted(Changes(), ("The job had started again before it could be changed.",))
        if changes.not_before and changes.not_before.timestamp() <= self._earliest(time.time()):
            changes = replace(changes, not_before=None)
        try:
            for part in live.components or (live,):
                if settings := self._settings(part, changes):
                    self._commands.change("update", f"JobId={part.job_id}", *settings)
        except RefusedError as error:
            return Fitted(Changes(), (f"The job runs again unchanged: {error}.",))
        return Fitted(changes)

    def _pending_rerun(self, live: LiveJob) -> LiveJob | None:
        now = self.look_up([live.job_id]).get(live.job_id)
        if now is None or now.user != live.user or now.restarts != (live.restarts or 0) + 1:
            return None
        # A job that was requeued while it ran is completing until its processes are gone.
        winds_down = now.phase is Phase.COMPLETING and live.phase is Phase.RUNNING
        return now if winds_down or now.phase in (Phase.PENDING, Phase.HELD) else None

    def _earliest(self, requeued_at: float) -> float:
        """A start before Slurm's own would find the job's credential still revoked."""
        return requeued_at + self._commands.requeue_delay_s() + 1

    def _settings(self, job: LiveJob, changes: Changes) -> list[str]:
        settings = []
        if suspects := [node for node in changes.excluded_nodes if node in job.nodes]:
            # The new list replaces the old one.
            merged = {*placement.excluded_nodes(self._commands, job), *suspects}
            settings.append(f"ExcNodeList={compress_hostlist(sorted(merged))}")
        if changes.memory_bytes and job.memory_bytes:
            # squeue does not say whether MinMemory is for a node or a CPU; the allocation does.
            each_bytes = parse_size_bytes(job.details["min_memory"]) or job.memory_bytes
            name = "MinMemoryNode" if each_bytes * 1.1 > job.memory_bytes else "MinMemoryCPU"
            share = 1 if name == "MinMemoryNode" else each_bytes / job.memory_bytes
            settings.append(f"{name}={int(changes.memory_bytes * share) // _MB}")
        if changes.not_before:
            wait_s = math.ceil((changes.not_before - datetime.now(UTC)).total_seconds())
            settings += [f"StartTime=now+{wait_s}"] if wait_s > 0 else []
        return settings

    def reschedule(
        self, live: LiveJob, start_at: float, told: float | None, readmit: Collection[str]
    ) -> bool:
        if (now := self._pending_rerun(live)) is None or now.submitted_at is None:
            return False
        begin = parse_count(now.details["start_forecast"]) or 0
        ours = any(abs(begin - each) <= _CLOCKS_APART_S for each in (told or 0, start_at))
        if told and told > time.time() and begin > time.time() + _CLOCKS_APART_S and not ours:
            return False
        earliest = self._earliest(now.submitted_at.timestamp())
        wait_s = max(math.ceil(max(start_at, earliest) - time.time()), 0)
        try:
            for part in now.components or (now,):
                settings = [f"StartTime=now+{wait_s}"]
                if readmit and (excluded := placement.excluded_nodes(self._commands, part)):
                    kept = [node for node in excluded if node not in readmit]
                    settings.append(f"ExcNodeList={compress_hostlist(kept)}")
                self._commands.change("update", f"JobId={part.job_id}", *settings)
        except RefusedError:
            return False
        return True

    def successors(self, live: LiveJob) -> list[Successor]:
        return self._chains.successors(live)

    def take_back(self, live: LiveJob) -> list[Successor]:
        return self._chains.take_back(live)

    def children(self, live: LiveJob) -> Children:
        return self._chains.children(live)

    def revive(self, live: LiveJob) -> Children:
        return self._chains.revive(live)
