"""Drain one cluster's bad nodes: the intent on disk, then ask the scheduler, act and record."""

import time
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from finishd.config.restart import Mode
from finishd.config.schedulers import SchedulerConfig
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.model.incident import IncidentKind
from finishd.model.message import NodeDrained, NodeReturned, node_message
from finishd.model.node import NodeReport, NodeState, Service, Suspicion
from finishd.policy import drain
from finishd.policy.drain import Code, Refusal, Scene
from finishd.schedulers import make_control
from finishd.schedulers.base import RefusedError
from finishd.schedulers.commands import Commands
from finishd.schedulers.gateway import Gateway
from finishd.store import brakes, incidents, messages, nodes
from finishd.store.database import Store

log = structlog.get_logger()

_RETRY_S = 60

_States = dict[str, NodeState] | None


class Drainer:
    def __init__(self, store: Store, config: Config, scheduler: Scheduler, cluster: str) -> None:
        self._store, self._config = store, config.nodes
        self._where = scheduler, cluster
        self._control = make_control(scheduler, config)
        timeout_s = config.of(scheduler).command_timeout_s
        self._commands = Commands(SchedulerConfig(command_timeout_s=timeout_s))
        self._gateway = Gateway("node_list", "no node is drained", scheduler=scheduler.value)
        self._retry_at: dict[str, float] = {}
        self.problem: str | None = None
        """Why the last command to drain a node failed, for as long as that node is in service."""

    def round(self) -> bool:
        """Gives at most one command, so that a step is short. True if it gave one."""
        entries = self._entries()
        if self._config.drain is Mode.OFF and not any(each.suspicion.is_out for each in entries):
            self._refuse_all(entries, drain.OFF)
            return False
        states = self._look()
        if isinstance(states, Refusal):
            self._refuse_all(entries, states)
            return False
        scene = self._scene(states)
        for entry in entries:
            self._observe(entry, scene)
        scene = self._scene(states)
        waiting = [each for each in self._entries() if not each.suspicion.is_out]
        failed = (Code.REFUSED, Code.SCHEDULER_UNAVAILABLE)
        if not any(each.suspicion.code in failed for each in waiting):
            self.problem = None
        for suspicion, incident in waiting:
            if time.monotonic() < self._retry_at.get(incident.incident_id, 0):
                continue
            if refusal := drain.refuse_drain(suspicion, incident, scene, self._config):
                if self._refuse(suspicion, refusal) and refusal.code is Code.DRY_RUN:
                    scene = self._scene(states)
            else:
                self._drain(suspicion)
                return True
        return False

    def _entries(self) -> list[nodes.Entry]:
        return [each for each in nodes.current(self._store) if each.where == self._where]

    def _look(self) -> _States | Refusal:
        def ask() -> tuple[_States | Refusal]:
            by_site_alone = self._config.drain_command and not self._control.available()
            if by_site_alone or not self._control.lists_nodes:
                return (None,)
            if not self._control.reaches(self._where[1]):
                reason = f"The commands on this host do not reach the cluster {self._where[1]}."
                return (Refusal(Code.OTHER_CLUSTER, reason),)
            return (self._control.nodes(),)

        if answer := self._gateway.ask(ask):
            return answer[0]
        reason = f"The scheduler does not list its nodes: {self._gateway.problem}."
        return Refusal(Code.SCHEDULER_UNAVAILABLE, reason)

    def _scene(self, states: _States) -> Scene:
        entries, now = self._entries(), datetime.now(UTC)
        first = min((each.incident.began_at for each in entries), default=now)
        dry = self._config.drain is Mode.DRY_RUN
        return Scene(
            now=now,
            pause=brakes.paused(self._store),
            outages=[
                each
                for each in incidents.since(self._store, first.timestamp())
                if each.kind is IncidentKind.OUTAGE
                and (each.scheduler, each.cluster) == self._where
            ],
            states=states,
            drained={
                each.node
                for each, _ in entries
                if each.service in (Service.DRAINING, Service.DRAINED)
                or (dry and each.code == Code.DRY_RUN)
            },
        )

    def _observe(self, entry: nodes.Entry, scene: Scene) -> None:
        (old, incident), now = entry, scene.now
        service = drain.service_now(old, incident, scene)
        state = (scene.states or {}).get(old.node)
        new = replace(old, service=service)
        if state and state.out:
            new = replace(new, seen_out=True, out_at=old.out_at or now)
            if service is Service.TAKEN_OUT:
                code, reason = drain.others_reason(state)
                new = replace(new, code=code, reason=reason)
        if service is Service.RETURNED:
            self._returned(new, now)
        elif service is Service.DRAINED and old.service is not Service.DRAINED:
            self._drained(new, drain.drain_reason(new, incident))
        elif new != old:
            nodes.save(self._store, new if new.is_out else replace(new, out_at=None))

    def _drain(self, suspicion: Suspicion) -> None:
        intent = replace(suspicion, service=Service.DRAINING, out_at=datetime.now(UTC))
        nodes.save(self._store, intent)
        # Nothing slow comes between this look and the command, which overwrites any reason.
        states = self._look()
        incident = incidents.find(self._store, suspicion.incident_id)
        if incident is None or incident.closed_at:
            nodes.save(self._store, suspicion)
            return
        refusal = (
            states
            if isinstance(states, Refusal)
            else drain.refuse_drain(intent, incident, self._scene(states), self._config)
        )
        if refusal:
            nodes.save(self._store, replace(suspicion, code=refusal.code, reason=refusal.reason))
            self._retry_at[suspicion.incident_id] = time.monotonic() + 1
            return
        reason = drain.drain_reason(intent, incident)
        try:
            self._command(intent, reason)
        except RefusedError as error:
            self._failed(suspicion, Code.REFUSED, error)
        except SchedulerUnavailableError as error:
            # It may have taken effect, which the next look shows.
            self._failed(intent, Code.SCHEDULER_UNAVAILABLE, error)
        else:
            self._drained(replace(intent, seen_out=not self._config.drain_command), reason)

    def _command(self, suspicion: Suspicion, reason: str) -> None:
        if not (command := self._config.drain_command):
            self._control.drain(suspicion.node, reason)
            return
        about = {
            "FINISHD_INCIDENT": suspicion.incident_id,
            "FINISHD_CLUSTER": suspicion.cluster,
        }
        done = self._commands.run(command[0], *command[1:], suspicion.node, reason, env=about)
        if done.status != 0:
            raise RefusedError(done.complaint)

    def _failed(self, suspicion: Suspicion, code: Code, error: Exception) -> None:
        self._retry_at[suspicion.incident_id] = time.monotonic() + _RETRY_S
        self.problem = f"cannot drain {suspicion.node}: {error}; run `finishd doctor`"
        reason = f"The command to drain it failed: {str(error).rstrip('.')}."
        nodes.save(self._store, replace(suspicion, code=code, reason=reason))
        log.error("drain_failed", node=suspicion.node, code=code.value, reason=reason)

    def _drained(self, suspicion: Suspicion, reason: str) -> None:
        suspicion = replace(suspicion, service=Service.DRAINED, code=Code.DRAINED, reason=reason)
        message = node_message(NodeDrained, NodeReport.of(suspicion, reason), datetime.now(UTC))
        with self._store.transaction():
            nodes.save(self._store, suspicion)
            messages.add(self._store, [message])
        log.warning("node_drained", node=suspicion.node, reason=reason)

    def _returned(self, suspicion: Suspicion, now: datetime) -> None:
        because = f"{suspicion.node} is back in service."
        report = NodeReport.of(suspicion, because)
        with self._store.transaction():
            nodes.save(self._store, replace(suspicion, returned_at=now))
            messages.add(self._store, [node_message(NodeReturned, report, now)])
            incidents.close(self._store, suspicion.incident_id, now, because)
        log.info("node_returned", node=suspicion.node)

    def _refuse_all(self, entries: list[nodes.Entry], refusal: Refusal) -> None:
        for suspicion, incident in entries:
            if not suspicion.is_out:
                self._refuse(suspicion, refusal)
            elif incident.closed_at and refusal.code is Code.OTHER_CLUSTER:
                # No command here will ever show its return, so a person's word has to do.
                self._returned(replace(suspicion, service=Service.RETURNED), datetime.now(UTC))

    def _refuse(self, suspicion: Suspicion, refusal: Refusal) -> bool:
        """Whether that is news."""
        if (suspicion.code, suspicion.reason) == refusal:
            return False
        nodes.save(self._store, replace(suspicion, code=refusal.code, reason=refusal.reason))
        log.info("node_not_drained", node=suspicion.node, code=refusal.code, reason=refusal.reason)
        return True
