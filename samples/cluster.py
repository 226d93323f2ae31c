"""A made-up month on a cluster of 64 nodes. The verdicts are the real rules' on made-up logs."""

import functools
import io
import itertools
import random
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from finishd.model import message
from finishd.model.decision import Decision, DecisionKind, Outcome, Result
from finishd.model.ending import Ending, Scheduler, State, attempt_fields, make_attempt_id
from finishd.model.message import Message
from finishd.model.verdict import Action, Cause, JobVerdict, Progress, Verdict
from finishd.triage.logs import Log, Scanner, SchedulerView, analyze
from finishd.triage.rules.load import load_rules

NODES = [f"gpu{number:03}" for number in range(1, 65)]
USERS = {
    "alice": "llama-7b-pretrain",
    "bob": "resnet-sweep",
    "chen": "protein-fold",
    "dara": "whisper-finetune",
    "emeka": "climate-ensemble",
    "farah": "moe-ablation",
    "goran": "diffusion-xl",
    "hana": "md-lipid-bilayer",
}
# How often each comes, and the last line of the log.
FAULTS = {
    "bug": (0.030, "[rank0]: KeyError: 'attention_mask'"),
    "shapes": (0.012, "[rank2]: RuntimeError: mat1 and mat2 shapes cannot be multiplied"),
    "gpu_oom": (0.028, "[rank1]: torch.OutOfMemoryError: CUDA out of memory."),
    "module": (0.015, "ModuleNotFoundError: No module named 'flash_attn'"),
    "missing": (0.010, "FileNotFoundError: [Errno 2] No such file or directory: 'shard-17.tar'"),
    "quota": (0.004, "OSError: [Errno 122] Disk quota exceeded: 'ckpt/model.pt'"),
    "time": (0.012, "*** JOB 1 ON gpu001 CANCELLED AT 2026-03-02T09:00:00 DUE TO TIME LIMIT ***"),
    "odd": (0.005, "solver: giving up after an error in stage 4"),
    "hang": (0.003, "[rank1]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)"),
    "stale": (0.002, "[rank0]: OSError: [Errno 116] Stale file handle: '/scratch/data/index'"),
    "ecc": (0.001, "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered"),
    "fabric": (0.001, "NCCL WARN NET/IB : Got completion from peer 10.0.8.24 with error 12"),
}
_scanner = functools.cache(lambda: Scanner(load_rules()))


@functools.cache
def verdict_on(fault: str) -> Verdict:
    log = Log(io.BytesIO(f"loading the data\n{FAULTS[fault][1]}\n".encode()))
    return analyze(_scanner(), [log], SchedulerView(failed=True)).verdict


class Cluster:
    """`told` gathers the messages, which `in_order` hands out."""

    def __init__(self, now: datetime) -> None:
        self.now, self.random = now, random.Random(4)
        self._ids = itertools.count(410_000)
        self.told: list[Message] = []

    def ago(self, **length: float) -> datetime:
        return (self.now - timedelta(**length)).replace(microsecond=0)

    def in_order(self) -> list[Message]:
        told, self.told = self.told, []
        return sorted(told, key=lambda each: each.time)

    def end(
        self,
        user: str,
        nodes: Sequence[str],
        at: datetime,
        hours: float,
        fault: str | None = None,
        **fields: object,
    ) -> tuple[Ending, JobVerdict | None]:
        job_id = str(fields.pop("job_id", None) or next(self._ids))
        started_at = at - timedelta(seconds=int(hours * 3600))
        ending = Ending(
            attempt_id=make_attempt_id(Scheduler.SLURM, "demo", job_id, str(at)),
            scheduler=Scheduler.SLURM,
            cluster="demo",
            job_id=job_id,
            user=user,
            name=USERS[user],
            queue="large" if len(nodes) > 2 else "batch",
            state={None: State.COMPLETED, "time": State.TIMEOUT}.get(fault, State.FAILED),
            exit_code=0 if fault in (None, "time") else 1,
            submitted_at=started_at - timedelta(minutes=self.random.randrange(5, 50)),
            started_at=started_at,
            ended_at=at,
            elapsed_s=int(hours * 3600),
            nodes=tuple(nodes),
            cpus=32 * len(nodes),
            gpus=4 * len(nodes),
        )
        ending = replace(ending, **fields)
        self.told.append(message.finished_message(ending))
        if fault is None:
            return ending, None
        verdict, file = verdict_on(fault), f"/scratch/{user}/slurm-{job_id}.out"
        line, steps = 40 + int(hours * 900), int(hours * 850)
        evidence = tuple(replace(each, file=file, line=line) for each in verdict.evidence)
        verdict = replace(verdict, evidence=evidence)
        if fault == "time":  # Its line names another job.
            verdict = replace(verdict, evidence=())
        if fault in ("ecc", "fabric"):
            verdict = replace(verdict, suspect_nodes=(nodes[0],))
        if steps > 1000:
            progress = Progress(last_iteration=steps, last_checkpoint=steps // 500 * 500)
            verdict = replace(verdict, progress=progress, resumable=True)
        judged = JobVerdict.of(ending, verdict)
        self.told.append(message.verdict_message(judged, at))
        return ending, judged

    def decide(self, verdict: JobVerdict, code: str, reason: str, **fields: object) -> None:
        kind = DecisionKind.RESTARTED if code == "restartable_cause" else DecisionKind.DECLINED
        made = Decision(**attempt_fields(verdict.ending), decision=kind, code=code, reason=reason)
        self.told.append(message.decision_message(replace(made, **fields), verdict.ending.ended_at))

    def restart(
        self, verdict: JobVerdict, hours: float, fault: str | None = None
    ) -> JobVerdict | None:
        """The rerun, unless it has yet to end."""
        old, avoided = verdict.ending, verdict.suspect_nodes
        reason = f"A rerun can cure {verdict.cause}."
        changes = {"excluded_nodes": avoided} if avoided else {}
        self.decide(verdict, "restartable_cause", reason, changes=changes)
        if (at := old.ended_at + timedelta(seconds=int(hours * 3600) + 900)) > self.now:
            return None
        nodes = sorted(
            self.random.sample([it for it in NODES if it not in avoided], len(old.nodes))
        )
        ending, again = self.end(
            old.user, nodes, at, hours, fault, job_id=old.job_id, submitted_at=old.ended_at
        )
        result = Result.PROGRESSED if hours > 1 else Result.FAILED_AGAIN
        outcome = Outcome(
            **attempt_fields(ending),
            result=result if fault else Result.RECOVERED,
            restart_of=old.attempt_id,
        )
        self.told.append(message.outcome_message(outcome, at))
        return again

    def usual_job(self, at: datetime) -> None:
        chance = self.random
        user = list(USERS)[int(len(USERS) * chance.random() ** 1.4)]
        size = chance.choice([1] * 10 + [2, 2, 4, 8])
        # The first 17 nodes are spared in the last hours, since gpu017 is drained by then.
        first = chance.randrange(17 * (at > self.ago(hours=7)), len(NODES) + 1 - size)
        drawn = (name for name, (odds, _) in FAULTS.items() if chance.random() < odds)
        fault = next(drawn, None)
        hours = min(chance.lognormvariate(0.3, 0.8), 24) / (20 if fault == "module" else 1)
        if verdict := self.end(user, NODES[first : first + size], at, hours, fault)[1]:
            self.settle(verdict)

    def settle(self, verdict: JobVerdict) -> None:
        if verdict.cause is Cause.UNKNOWN:
            self.decide(verdict, "cause_unknown", "The cause is unknown.")
        elif verdict.action is Action.STOP:
            reason = f"Running the job again would not cure its cause, {verdict.cause}."
            self.decide(verdict, "not_restartable", reason)
        elif verdict.user == "hana":
            reason = "Neither the job nor the site has opted it in to restarts."
            self.decide(verdict, "no_consent", reason)
        else:
            self.restart(verdict, self.random.uniform(1, 4))

    def usual_month(self, jobs: int) -> None:
        for age_h in sorted((self.random.uniform(0.2, 720) for _ in range(jobs)), reverse=True):
            self.usual_job(self.ago(hours=age_h))
