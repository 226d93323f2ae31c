"""Look up HTCondor jobs, and edit and release held ones.

Each action carries a constraint that names the very hold, so the schedd itself makes sure that a
late or second command finds nothing, and that a hold which a person placed meanwhile stays.
"""

import re
import time
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.decision import Changes
from finishd.model.ending import DEFAULT_CLUSTER, Ending, Scheduler, State
from finishd.model.live import LiveJob, Obstacle, Phase
from finishd.schedulers.base import Control, Fitted, RefusedError
from finishd.schedulers.commands import Commands
from finishd.schedulers.condor import holds, queue
from finishd.schedulers.jobs import (
    absolute,
    distinct_files,
    recorded_job,
    same_owner,
)
from finishd_parsers.text import decode

AVOID_S = 900
"""How long a job waits for another machine before it takes a suspect one again."""
_AVOID = (
    "time() > MY.FinishdAvoidUntil || stringListIMember(TARGET.Machine, MY.FinishdAvoid) =!= true"
)
_MACHINE = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_UNREACHABLE = re.compile("connect|locate|find address|timed? ?out", re.IGNORECASE)
# The shadow writes the event and updates the queue one after the other.
_EVENT_TO_QUEUE = timedelta(minutes=2)
_LONGEST_LAG_S = 100


class CondorControl(Control):
    def __init__(self, config: Config) -> None:
        self._commands = Commands(config.of(Scheduler.CONDOR))
        self._cluster = config.of(Scheduler.CONDOR).cluster or DEFAULT_CLUSTER

    def available(self) -> bool:
        return self._commands.exist("condor_q", "condor_history")

    def reaches(self, cluster: str) -> bool:
        return cluster == self._cluster

    def look_up(self, job_ids: Sequence[str]) -> dict[str, LiveJob]:
        return queue.look_up(self._commands, job_ids)

    def same_attempt(self, ending: Ending, live: LiveJob) -> bool:
        if not same_owner(ending, live):
            return False
        # It names the schedd and the submit time, where two schedds have a job with this id.
        names = ending.details.get("global_job_id"), live.details.get("global_job_id")
        if all(names) and names[0] != names[1]:
            return False
        begun_at = live.started_at or live.submitted_at
        if begun_at is None or begun_at > (ending.started_at or ending.ended_at):
            return False
        if live.ended_at is None:
            return live.phase is not Phase.PENDING
        both_holds = live.phase is Phase.HELD and ending.state is State.HELD
        if both_holds and live.details["hold_code"] != str(ending.details.get("hold_code") or 0):
            return False
        return abs(live.ended_at - ending.ended_at) <= _EVENT_TO_QUEUE

    def still_ending(self, ending: Ending, live: LiveJob) -> bool:
        """HTCondor writes an event before its queue knows of it."""
        if live.phase is not Phase.RUNNING:
            return super().still_ending(ending, live)
        lately = time.time() - ending.ended_at.timestamp() < _LONGEST_LAG_S
        return lately and live.started_at is not None and live.started_at < ending.ended_at

    def as_recorded(self, ending: Ending) -> LiveJob:
        details = ending.details
        in_dag = details.get("dag_node") or details.get("dagman_job_id")
        held = ending.state is State.HELD
        obstacle = holds.obstacle(details.get("hold_code")) if held else None
        return replace(
            recorded_job(ending),
            first_submitted_at=ending.submitted_at,
            obstacle=Obstacle.DAG_NODE if in_dag else obstacle,
        )

    def output_files(self, ending: Ending, live: LiveJob | None) -> tuple[Path, ...]:
        if live is not None:
            return distinct_files(live.stdout, live.stderr)
        names = ending.details.get("out"), ending.details.get("err")
        return distinct_files(*(absolute(name, ending.workdir) for name in names))

    def fit(self, live: LiveJob, wanted: Changes) -> Fitted:
        suspects = tuple(filter(_MACHINE.fullmatch, wanted.excluded_nodes))
        if not suspects:
            return Fitted(replace(wanted, excluded_nodes=()))
        others = f'!stringListIMember(Machine, "{self._avoided(live, suspects)}")'
        done = self._commands.run(
            "condor_status", "-limit", "1", "-af", "Machine", "-constraint", others
        )
        if done.status == 0 and not done.stdout.strip():
            warning = f"{suspects[0]} is not excluded: the job could not start without it."
            return Fitted(replace(wanted, excluded_nodes=()), (warning,))
        return Fitted(replace(wanted, excluded_nodes=suspects))

    def restart(self, live: LiveJob, changes: Changes) -> None:
        cluster, proc = live.job_id.split(".")
        held_at = int(live.ended_at.timestamp()) if live.ended_at else 0
        this_hold = (
            f"ClusterId == {cluster} && ProcId == {proc} && JobStatus == 5"
            f" && EnteredCurrentStatus == {held_at}"
            f" && HoldReasonCode == {live.details['hold_code']}"
            # A short job can be released, run and be held again within one second.
            f" && (NumShadowStarts > {(live.restarts or 0) + 1}) =!= true"
        )
        if edits := self._edits(live, changes):
            self._act("condor_qedit", "-constraint", this_hold, *edits)
        self._act("condor_release", "-reason", "restarted by finishd", "-constraint", this_hold)

    def stop(self, live: LiveJob, changes: Changes) -> None:
        cluster, proc = live.job_id.split(".")
        started_at = int(live.started_at.timestamp()) if live.started_at else 0
        this_run = (
            f"ClusterId == {cluster} && ProcId == {proc} && JobStatus == 2"
            f" && JobCurrentStartDate == {started_at}"
        )
        start_at = changes.not_before.timestamp() if changes.not_before else None
        if edits := self._edits(live, changes, start_at):
            self._act("condor_qedit", "-constraint", this_run, *edits)
        self._act("condor_vacate_job", "-fast", "-constraint", this_run)

    def leave_note(self, live: LiveJob, note: str) -> None:
        quoted = msgspec.json.encode(f"finishd {note}").decode()
        self._act("condor_qedit", live.job_id, "FinishdNote", quoted)

    def reschedule(
        self, live: LiveJob, start_at: float, told: float | None, readmit: Collection[str]
    ) -> bool:
        """By a requirement, so that the job needs no hold."""
        now = self.look_up([live.job_id]).get(live.job_id)
        if now is None or now.phase is not Phase.PENDING or now.user != live.user:
            return False
        cluster, proc = live.job_id.split(".")
        not_begun = (
            f"ClusterId == {cluster} && ProcId == {proc} && JobStatus == 1"
            f" && (NumShadowStarts > {(live.restarts or 0) + 1}) =!= true"
        )
        edits = self._edits(now, Changes(), start_at)
        edits += ["FinishdAvoidUntil", "0"] if readmit else []
        try:
            self._act("condor_qedit", "-constraint", not_begun, *edits)
        except RefusedError:
            return False
        return True

    def _edits(self, live: LiveJob, changes: Changes, start_at: float | None = None) -> list[str]:
        edits, needs = [], []
        if changes.memory_bytes:
            edits += ["RequestMemory", str(changes.memory_bytes // 2**20)]
        if changes.excluded_nodes:
            edits += ["FinishdAvoid", f'"{self._avoided(live, changes.excluded_nodes)}"']
            edits += ["FinishdAvoidUntil", str(int(time.time()) + AVOID_S)]
            needs.append(("FinishdAvoid", _AVOID))
        if start_at is not None:
            edits += ["FinishdNotBefore", str(int(start_at))]
            needs.append(("FinishdNotBefore", "time() >= MY.FinishdNotBefore"))
        requirements = live.details["requirements"]
        if added := [f"({term})" for name, term in needs if name not in requirements]:
            edits += ["Requirements", " && ".join([f"({requirements})", *added])]
        return edits

    @staticmethod
    def _avoided(live: LiveJob, suspects: Sequence[str]) -> str:
        before = filter(_MACHINE.fullmatch, live.details["avoid"].split(","))
        return ",".join(dict.fromkeys([*before, *suspects]))

    def _act(self, program: str, *args: str) -> None:
        done = self._commands.run(program, *args)
        if done.status != 0:
            unreachable = _UNREACHABLE.search(done.stderr + decode(done.stdout))
            raise (SchedulerUnavailableError if unreachable else RefusedError)(done.complaint)
