"""Put verdicts to the policy with the history that the store keeps. Runs no command."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec
import structlog

from finishd.config.restart import RestartConfig
from finishd.model.decision import Changes, Decision, DecisionKind
from finishd.model.ending import State, attempt_fields
from finishd.model.live import LiveJob
from finishd.model.restarts import Load, OpenBreaker, PastAttempt
from finishd.model.verdict import JobVerdict, Revision, revision_of
from finishd.model.waiting import Wait
from finishd.policy.answers import Code, Decline, Restart
from finishd.policy.confirm import confirm
from finishd.policy.decide import decide
from finishd.policy.moved import ended_again, is_namesake
from finishd.policy.screen import for_retry, retry_by, screen
from finishd.policy.waves import fails_within_s
from finishd.store import brakes, incidents, past_attempts, waits
from finishd.store.database import Store

log = structlog.get_logger()


class Decider:
    """Each method is safe to repeat for a verdict."""

    def __init__(self, store: Store, policy: RestartConfig) -> None:
        self._store = store
        self.policy = policy

    def screen(self, verdict: JobVerdict, now: datetime) -> Decline | None:
        refusal = screen(verdict, self.policy, now)
        fresh = (now - verdict.ending.ended_at).total_seconds() <= self.policy.max_age_s
        if fresh and verdict.ending.state is State.REQUEUED:
            # LSF does not count its own restarts. The fault is no reason to stop: nobody saw it.
            attempt = msgspec.structs.replace(PastAttempt.of(verdict), fingerprint=None)
            past_attempts.add(self._store, verdict, attempt, None)
        return refusal

    def decide(
        self, verdict: JobVerdict, live: LiveJob | None, same_attempt: bool, now: datetime
    ) -> Restart | Decline:
        """For a verdict that passed `screen`. A restart counts once it is passed to `grant`."""
        if refusal := self.confirm(verdict, live, same_attempt):
            if live and refusal.code is Code.SUPERSEDED and not is_namesake(verdict.ending, live):
                self._remember_missed(verdict, live, now)
            return refusal
        assert live is not None
        past_attempts.forget_namesakes(self._store, verdict, live)
        past = past_attempts.others(self._store, verdict, live)
        load = self.load(verdict, live, now)
        answer = decide(verdict, live, past, load, self.policy, now)
        if answer.code is not Code.ALREADY_DECIDED:
            past_attempts.add(self._store, verdict, PastAttempt.of(verdict, live.restarts), live)
        held = answer.waits_for if isinstance(answer, Restart) else answer.code
        if held is Code.BREAKER_OPEN and load.breaker is None:
            self._open_breaker(verdict, now)
        return answer

    def confirm(
        self, verdict: JobVerdict, live: LiveJob | None, same_attempt: bool
    ) -> Decline | None:
        same = same_attempt and live is not None and not self.saw_rerun(verdict, live)
        policy = for_retry(self.policy) if retry_by(verdict) else self.policy
        return confirm(verdict, live, same, policy)

    def saw_rerun(self, verdict: JobVerdict, live: LiveJob) -> bool:
        """Whether the log has shown a later attempt, where the scheduler does not count them."""
        return live.restarts is None and ended_again(
            verdict.ending, past_attempts.other_endings(self._store, verdict)
        )

    def grant(self, verdict: JobVerdict, live: LiveJob, now: datetime | None) -> None:
        """Without a time it counts towards no cap, as while it waits or if a person asked."""
        past_attempts.set_granted(self._store, verdict, live, now.timestamp() if now else 0)

    def wait_for(self, code: Code, verdict: JobVerdict, live: LiveJob, now: datetime) -> Wait:
        wait = Wait(
            **attempt_fields(msgspec.structs.replace(verdict.ending, user=live.user)),
            code=code.value,
            since=now.timestamp(),
            until=int(now.timestamp() + self.policy.max_wait_s),
            array_id=live.array_id,
            nodes=len(live.nodes) or 1,
        )
        load = Load(incident=incidents.of_attempt(self._store, verdict.attempt_id))
        if (outage := load.outage) is None:
            return wait
        # Also under a pause, so that the outage still holds the job when the pause ends.
        return msgspec.structs.replace(
            wait,
            code=Code.OUTAGE.value,
            incident_id=outage.incident_id,
            tries=incidents.times_hit(self._store, outage.incident_id, verdict.job_id),
            fails_within_s=fails_within_s(verdict.ending, outage),
        )

    def dry_decision(
        self,
        verdict: JobVerdict,
        live: LiveJob,
        restart: Restart,
        now: datetime,
        warnings: Sequence[str] = (),
    ) -> Decision:
        """Count a restart that is not made, so that the brakes work as they would."""
        self.grant(verdict, live, None if restart.waits_for else now)
        if restart.waits_for:
            wait = self.wait_for(restart.waits_for, verdict, live, now)
            waits.save(self._store, msgspec.structs.replace(wait, dry=True))
        return self.decision(
            *(verdict, DecisionKind.WOULD_RESTART, restart.code, restart.reason),
            changes=restart.changes,
            warnings=warnings,
            waits_for=restart.waits_for,
        )

    def decision(
        self,
        verdict: JobVerdict,
        kind: DecisionKind,
        code: str,
        reason: str,
        *,
        changes: Changes | None = None,
        warnings: Sequence[str] = (),
        waits_for: str | None = None,
        revision: Revision | None = None,
    ) -> Decision:
        """`revision` is for a plan's verdict, which has lost it in the store."""
        revision = revision or revision_of(verdict)
        return Decision(
            attempt_id=verdict.attempt_id,
            scheduler=verdict.scheduler,
            cluster=verdict.cluster,
            job_id=verdict.job_id,
            user=verdict.user,
            decision=kind,
            code=str(code),
            reason=reason,
            changes=msgspec.to_builtins(changes) if changes else {},
            warnings=tuple(warnings),
            waits_for=waits_for and str(waits_for),
            incident_id=incidents.id_of_attempt(self._store, verdict.attempt_id),
            revision_id=revision.revision_id if revision else None,
        )

    def load(self, verdict: JobVerdict, live: LiveJob, now: datetime) -> Load:
        breaker = brakes.last_breaker(self._store, verdict.scheduler, verdict.cluster)
        caps_from = now.timestamp() - self.policy.cap_window_s
        storm_from = now.timestamp() - self.policy.breaker_window_s
        if breaker and breaker.until <= now:
            # The restarts that opened it must not open it again.
            storm_from, breaker = max(storm_from, breaker.opened_at.timestamp()), None
        array, user, _ = past_attempts.granted_since(self._store, verdict, live, caps_from)
        *_, cluster = past_attempts.granted_since(self._store, verdict, live, storm_from)
        user_waiting, waiting = waits.crowd(self._store, verdict, live.user, now.timestamp())
        return Load(
            pause=brakes.paused(self._store),
            breaker=breaker,
            array=array if live.array_id else None,
            user=user,
            cluster=cluster,
            incident=incidents.of_attempt(self._store, verdict.attempt_id),
            waiting=waiting,
            user_waiting=user_waiting,
        )

    def _remember_missed(self, verdict: JobVerdict, live: LiveJob, now: datetime) -> None:
        """Somebody else restarted it. A false message cannot add more than the job has had."""
        known = len(past_attempts.others(self._store, verdict, live))
        if verdict.ending.ended_at <= now and (live.restarts is None or known < live.restarts):
            past_attempts.add(self._store, verdict, PastAttempt.of(verdict), live)

    def _open_breaker(self, verdict: JobVerdict, now: datetime) -> None:
        until = now + timedelta(seconds=self.policy.breaker_open_s)
        where = {"scheduler": verdict.scheduler.value, "cluster": verdict.cluster}
        brakes.set_breaker(self._store, OpenBreaker(**where, opened_at=now, until=until))
        log.warning("breaker_opened", **where, until=until.isoformat(timespec="seconds"))
