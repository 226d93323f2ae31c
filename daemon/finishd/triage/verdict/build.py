"""Turn what a cycle's log says into its verdict."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from finishd.model.masking import mask_secrets
from finishd.model.verdict import Action, Cause, DecidedBy, Evidence, Verdict
from finishd.triage.cause.choose import find_root
from finishd.triage.cause.fallback import best_hint, find_alarms, reason_of
from finishd.triage.cause.finding import Finding, TraceStep
from finishd.triage.cause.silence import silence_s
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import Hit
from finishd.triage.scan.scanner import Scanner
from finishd.triage.scan.traits import failure_in
from finishd.triage.timeline.builder import Timeline, cancelled_at
from finishd.triage.verdict import fingerprint
from finishd.triage.verdict.ranks import first_to_leave, guilty_rank
from finishd.triage.verdict.suspects import nodes_without_gpu, suspect_nodes

_EVIDENCE_LINES = 4
_EVIDENCE_CHARS = 400
_EXCERPT_HITS = 20
_LAST_WORDS = 15
_READ_THE_END = "Read the end of the log; a rule of the site's own can name this failure."
_OF_A_TIME_LIMIT = (Cause.TIME_LIMIT, Cause.STEP_CANCELLED)


class Cycle(msgspec.Struct, frozen=True, kw_only=True):
    """One run of the job's program, and why it ended."""

    number: int
    verdict: Verdict
    failed: bool = False
    """Whether anything says that it failed. A log may simply not have ended yet."""
    empty: bool = False
    checkpoint_saved: bool = False
    consequences: tuple[str, ...] = ()
    """The rules that matched what followed from the cause."""
    reason: str | None = None
    """What Slurm gave as its reason for cancelling."""
    traits: frozenset[Trait] = frozenset()
    """Those that the root cause's rule gives."""
    without_gpu: tuple[str, ...] | None = None
    """If the program found no GPU: on which nodes, as far as the log says."""
    excerpt: tuple[Evidence, ...] = ()
    """What to show a model. Empty unless the cycle failed and no rule explains it."""
    trace: tuple[TraceStep, ...] = ()
    """What the ranking did. Kept for the last cycle only."""


def build_verdict(
    number: int,
    timeline: Timeline,
    scanner: Scanner,
    *,
    failed: bool | None = None,
    nodes: Sequence[str] = (),
    timed_out_at: datetime | None = None,
) -> Cycle:
    finding = find_root(timeline, failed)
    if hint := best_hint(finding, timeline, scanner, failed):
        rest = [hit for hit in (finding.root, *finding.others) if hit]
        finding.others = [hit for hit in rest if (hit.file, hit.line) != (hint.file, hint.line)]
        finding.root = hint
        finding.note("hint", "the last lines say more", hint)
    root = finding.root
    alarms = (
        [] if root and root.cause is not Cause.STEP_CANCELLED else find_alarms(timeline, scanner)
    )
    if root and any(alarm.file != root.file or alarm.line < root.line for alarm in alarms):
        # A step is also cancelled when a task fails, here for a reason that no rule knows.
        finding.note("veto", "a complaint that no rule knows came first", root)
        finding.others, finding.root, root = [*finding.others, root], None, None
    failure = finding.failed or (failed is None and bool(alarms))
    open_question = root.has(Trait.GUESS) if root else failure
    excerpt = _excerpt(finding, timeline) if open_question else ()
    finding.note("root", root.cause if root else "none", root)
    if root and root.cause is Cause.TIME_LIMIT:
        timed_out_at = cancelled_at(root) or timed_out_at
    stalls = timed_out_at and (root is None or root.cause in _OF_A_TIME_LIMIT)
    if timed_out_at and stalls and (silent_s := silence_s(timeline, timed_out_at)):
        finding.note("silence", f"no step in the {silent_s:.0f} s, so the job hung")
        verdict = _hung(silent_s, root, timeline)
    elif root:
        verdict = _explained(root, finding, timeline, nodes, reason_of(root, scanner))
    else:
        verdict = _unexplained(finding, timeline, alarms, failed=failed, failure=failure)
    resumable = timeline.loaded or (False if timeline.iterated else None)
    verdict = msgspec.structs.replace(
        verdict,
        progress=timeline.progress,
        resumable=False if verdict.cause is Cause.COMPLETED else resumable,
    )
    consequences = [hit.rule.id for hit in _supporting(finding) if root and hit.rule != root.rule]
    return Cycle(
        number=number,
        verdict=verdict,
        failed=verdict.cause not in (Cause.COMPLETED, Cause.UNKNOWN) if root else failure,
        empty=timeline.empty,
        checkpoint_saved=timeline.saved,
        consequences=tuple(consequences[:8]),
        reason=timeline.reason and mask_secrets(timeline.reason),
        traits=frozenset(root.rule.traits if root else ()),
        without_gpu=nodes_without_gpu(finding, timeline.exits, nodes),
        excerpt=excerpt,
        trace=tuple(finding.trace),
    )


def _hung(silent_s: float, ending: Hit | None, timeline: Timeline) -> Verdict:
    assert timeline.last_step
    return Verdict(
        action=Action.RESTART,
        cause=Cause.HANG,
        summary=f"The job hung: no step in the {silent_s / 60:,.0f} min before its time limit.",
        advice="More time would not help. Run it again, and if it hangs at the same step, look for"
        " ranks that wait for each other.",
        decided_by=DecidedBy.RULE,
        evidence=(_masked(timeline.last_step), *([_quote(ending)] if ending else ())),
        fingerprint=fingerprint.of_lines([Cause.HANG]),
    )


def _explained(
    root: Hit, finding: Finding, timeline: Timeline, nodes: Sequence[str], reason: Evidence | None
) -> Verdict:
    completed = root.cause is Cause.COMPLETED
    quotes = list(
        map(_quote, [root] if completed else [root, *_supporting(finding)][:_EVIDENCE_LINES])
    )
    if reason:
        quotes = [_masked(reason), *(each for each in quotes if each.line != reason.line)]
    return Verdict(
        action=root.cause.action,
        cause=root.cause,
        summary=root.rule.summary or f"The log matches the rule {root.rule.id}.",
        advice=root.rule.advice or ("Nothing to do." if completed else "See the evidence."),
        decided_by=DecidedBy.RULE,
        rule=root.rule.id,
        evidence=tuple(quotes[:_EVIDENCE_LINES]),
        rank=guilty_rank(root, finding, timeline.exits),
        suspect_nodes=suspect_nodes(finding, timeline.exits, nodes),
        fingerprint=fingerprint.of_lines([root.rule.id, reason.text])
        if reason
        else fingerprint.of_hit(root),
    )


def _unexplained(
    finding: Finding,
    timeline: Timeline,
    alarms: list[Evidence],
    *,
    failed: bool | None,
    failure: bool,
) -> Verdict:
    if failed is False:
        return Verdict(
            action=Action.STOP,
            cause=Cause.COMPLETED,
            summary="The job completed, and its log shows no fatal error.",
            advice="Nothing to do.",
            decided_by=DecidedBy.SCHEDULER,
        )
    if timeline.empty and timeline.follows_another:
        summary = "The log's last lines are another job's, or an earlier attempt's."
        advice = "Check where the job writes its output, and give each job a file of its own."
    elif timeline.empty:
        summary, advice = "The log is empty.", "Check where the job writes its output and errors."
    elif finding.conflict:
        summary = "The log shows both a fault of the cluster and one of the job's own."
        advice = "Read the evidence, and run the job again only if the cluster's fault came first."
    elif failure and any(hit.has(Trait.LOST_PEER) for hit in finding.others):
        summary = "A process left without saying why, and the others lost their connections to it."
        advice = "Look for that process's own output, and in its node's log for a kill or a crash."
    elif failure:
        summary = "The job failed for a reason that no rule knows."
        # What a launcher or a workflow says of a failure at least tells where to look.
        pointers = (hit.rule.advice for hit in _supporting(finding) if hit.cause is Cause.UNKNOWN)
        advice = next(filter(None, pointers), _READ_THE_END)
    else:
        summary = "The log shows no error and no sign of finishing."
        advice = "Ask the scheduler whether the job is still running, or how it ended."
    evidence = [*map(_masked, alarms[-2:]), *map(_quote, _supporting(finding))] if failure else []
    # Jobs that only share a launcher's last words do not share a fault.
    last_words = [line.text for line in timeline.tail[-_LAST_WORDS:] + alarms + evidence]
    return Verdict(
        action=Action.UNKNOWN,
        cause=Cause.UNKNOWN,
        summary=summary,
        advice=advice,
        decided_by=DecidedBy.NONE,
        evidence=tuple(evidence[:_EVIDENCE_LINES]),
        rank=first_to_leave(finding, timeline.exits) if failure else None,
        fingerprint=fingerprint.of_lines(last_words) if failure and last_words else None,
    )


def _supporting(finding: Finding) -> list[Hit]:
    """The first line of each other rule."""
    firsts: dict[str, Hit] = {}
    for hit in finding.others:
        if not hit.is_mild and hit.role is not Role.FINISHED:
            firsts.setdefault(hit.rule.id, hit)
    root = finding.root
    return [hit for hit in firsts.values() if root is None or hit.rule is not root.rule]


def _excerpt(finding: Finding, timeline: Timeline) -> tuple[Evidence, ...]:
    lines = [*map(_quote, _supporting(finding)[:_EXCERPT_HITS]), *map(_masked, timeline.tail)]
    unique = {(line.file or "", line.line): line for line in lines}
    return tuple(line for _, line in sorted(unique.items()))


def _quote(hit: Hit) -> Evidence:
    # Masking comes before cutting, which could part a secret from the name that gives it away.
    text = mask_secrets(hit.text)
    at = len(mask_secrets(hit.text[: hit.span[0]])) if len(text) > _EVIDENCE_CHARS else 0
    return Evidence(line=hit.line, text=_cut(text, at - _EVIDENCE_CHARS // 2), file=hit.file)


def _masked(line: Evidence) -> Evidence:
    text = mask_secrets(line.text)
    word = failure_in(text) if len(text) > _EVIDENCE_CHARS else None
    return msgspec.structs.replace(line, text=_cut(text, word.start() - 100 if word else 0))


def _cut(text: str, start: int) -> str:
    start = max(min(start, len(text) - _EVIDENCE_CHARS), 0)
    end = start + _EVIDENCE_CHARS
    return ("…" if start else "") + text[start:end].strip() + ("…" if end < len(text) else "")
