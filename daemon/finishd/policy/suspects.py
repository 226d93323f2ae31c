"""Whether a node fails more than chance explains, over all its attempts or in a span of them.

The live stage and the failures report both ask here. docs/reports.md gives the method in full.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from finishd.model.incident import Ended
from finishd.policy.baseline import (
    DAY_S,
    KINDS,
    MOST_TRIALS_A_BURST,
    Baseline,
    Burst,
    burst_of,
    chance,
    job_of,
    named_node,
)

FALSE_ALARM = 0.05
"""The chance that a report on healthy nodes names any."""
LIVE_FALSE_ALARM = 1e-3
"""For one node in a day, from above. Real GPU servers have a fault on 4 days in 1,000."""
LONGEST_SPAN = 200
"""How many of a node's last attempts the live stage looks at."""

_LEAST_FAILURES = 3
_LEAST_RATIO = 1.5
# A node that has just been returned is some 60 times as likely to fail as another.
_PROBATION_ODDS = 30
# A bad node tends to fail its jobs in one way. Unlike errors of their own mostly meet by chance.
_UNLIKE_ODDS, _ALIKE_SHARE = 30, 0.75
# A span is tested once it is this much likelier, as a logarithm, on a bad node than on a good one.
_LEAST_SCORE = 3
# Of the attempts that would complete elsewhere, the share that a bad node is taken to fail.
_BAD_SHARE = 0.7
# A span is picked for its failures, so one user could time theirs to meet another's mishap.
_WITHOUT_WORST_USER = 100
_LEAST_NAMED_SHARE = 0.1
_SHORT_SHARE = 0.1


class Finding(NamedTuple):
    """`ran` is the span, and `failed` are its failures of the `kind` that stands out."""

    node: str
    kind: str
    ran: Sequence[Ended]
    failed: Sequence[Ended]
    rate: float
    p_value: float


class Record:
    """What a node ran, oldest first, without the victims of incidents."""

    def __init__(self, node: str, ran: Iterable[Ended]) -> None:
        self.node = node
        self.ran = [each for each in ran if not each.victim_of]
        self.against = {
            place: each
            for place, each in enumerate(self.ran)
            if each.cause in KINDS["any"] and may_blame(each, node)
        }
        """The failures that count against the node, by their place in `ran`."""

    def of_witnesses(self, baseline: Baseline) -> "Record":
        """A broken job fails on every run. So each job is heard once, if it fails only here."""
        last = {job_of(each): place for place, each in self.against.items()}
        unheard = {
            place
            for place, each in self.against.items()
            if place != last[job_of(each)] or baseline.follows_the_job(each, self.node)
        }
        return Record(self.node, (each for at, each in enumerate(self.ran) if at not in unheard))

    def worth_testing(self, *, on_probation: bool = False) -> bool:
        failures = self.against.values()
        several = len({each.user for each in failures}) > 1
        return several and len(failures) >= _LEAST_FAILURES - on_probation


def may_blame(attempt: Ended, node: str) -> bool:
    """Of a node that it ran on. A verdict that names some nodes clears the others."""
    named = attempt.suspect_nodes
    return not named or node in named


def ever_bad(record: Record, baseline: Baseline, level: float) -> Finding | None:
    """Over all its attempts, unless a short span of them stands out more."""
    if not (record := record.of_witnesses(baseline)).worth_testing():
        return None
    test = _Test(record, baseline, level, _LEAST_FAILURES)
    whole, span = _surest(map(test.whole, KINDS)), _surest(test.spans(0))
    if whole and span and len(span.ran) > _SHORT_SHARE * len(record.ran):
        return whole
    return _surest((whole, span))


def bad_now(record: Record, baseline: Baseline, *, on_probation: bool = False) -> Finding | None:
    """In a span that reaches its last failure."""
    record = record.of_witnesses(baseline)
    if not record.worth_testing(on_probation=on_probation):
        return None
    level = LIVE_FALSE_ALARM * (_PROBATION_ODDS if on_probation else 1)
    test = _Test(record, baseline, level, _LEAST_FAILURES - on_probation)
    found = filter(None, test.spans(max(record.against)))
    return _surest(it for it in found if not _is_medley(it) or it.p_value <= level / _UNLIKE_ODDS)


def _is_medley(finding: Finding) -> bool:
    ways = Counter((each.cause, each.sign) for each in finding.failed)
    return finding.kind == "any" and max(ways.values()) < _ALIKE_SHARE * len(finding.failed)


def _surest(findings: Iterable[Finding | None]) -> Finding | None:
    return min(filter(None, findings), key=lambda each: each.p_value, default=None)


class _Test:
    def __init__(self, record: Record, baseline: Baseline, level: float, least: int) -> None:
        self._record, self._node, self._baseline = record, record.node, baseline
        self._level, self._least = level, least

    def whole(self, kind: str) -> Finding | None:
        return self._compare(kind, range(len(self._record.ran)), in_span=False)

    def spans(self, reaching: int) -> Iterator[Finding | None]:
        """Those that end at or after this place."""
        yield self._named(reaching)
        for kind in KINDS:
            for span in self._runs_of_failures(kind):
                if span.stop > reaching:
                    yield self._compare(kind, span, in_span=True)

    def _runs_of_failures(self, kind: str) -> Iterator[range]:
        """The spans that are worth a test, by Page's cumulative sum, in one cheap pass."""
        usual = self._baseline.overall_rate(self._node, kind)
        gain, loss = math.log(1 + _BAD_SHARE * (1 - usual) / usual), -math.log(1 - _BAD_SHARE)
        bursts: Counter[Burst] = Counter()
        score = peak = 0.0
        first = best = last = -1
        for place, failure in self._record.against.items():
            if failure.cause not in KINDS[kind]:
                continue
            score -= loss * (place - last - 1)
            if score <= 0:
                if peak >= _LEAST_SCORE:
                    yield range(first, best + 1)
                score, peak, first = 0, 0, place
                bursts.clear()
            bursts[burst := burst_of(failure)] += 1
            score += gain * (bursts[burst] <= MOST_TRIALS_A_BURST)
            if score >= peak:
                peak, best = score, place
            last = place
        if peak >= _LEAST_SCORE:
            yield range(first, best + 1)
            if best < last and score >= _LEAST_SCORE:
                yield range(first, last + 1)

    def _compare(self, kind: str, span: range, *, in_span: bool) -> Finding | None:
        """With what the same users' jobs, of the same size and queue, did on other nodes."""
        node, baseline, causes = self._node, self._baseline, KINDS[kind]
        against = filter(None, map(self._record.against.get, span))
        failed = [each for each in against if each.cause in causes]
        # Two broken arrays can meet on a node, but they do not both blame its hardware.
        least_users = self._least if in_span and kind != "hardware" else 2
        if len(failed) < self._least or len({each.user for each in failed}) < least_users:
            return None
        if not (compared := baseline.compared(node)):
            return None
        ran = self._record.ran[span.start : span.stop]
        rate_of = baseline.rate_then if in_span else baseline.usual_rate
        lost = Counter(map(burst_of, failed))
        by_user: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
        for burst, size in Counter(map(burst_of, ran)).items():
            trials: float = min(size, MOST_TRIALS_A_BURST)
            sums = by_user[burst[2]]
            sums[0] += trials
            sums[1] += trials * lost[burst] / size
            sums[2] += trials * rate_of(node, kind, burst)
        users = sorted(by_user.values(), key=lambda sums: sums[2] - sums[1])
        trials, failures, expected = map(sum, zip(*users, strict=True))
        # A span can begin at any attempt.
        tries = len(self._record.ran) if in_span else 1
        p_value = tries * chance(trials, failures, expected, compared)
        if p_value > self._level or failures < _LEAST_RATIO * expected:
            return None
        # It must also stand out without the user who suffered most, whose own fault it may be.
        rest = trials - users[0][0], failures - users[0][1], expected - users[0][2]
        most = min(FALSE_ALARM, _WITHOUT_WORST_USER * self._level / tries)
        if chance(*rest, compared) > (most if in_span else FALSE_ALARM):
            return None
        if in_span and rest[1] < 2 - 1e-9:
            return None
        return Finding(node, kind, ran, failed, expected / trials, p_value)

    def _named(self, reaching: int) -> Finding | None:
        """Several users blame the node's GPUs closer together than such faults come by chance."""
        node, baseline, against = self._node, self._baseline, self._record.against
        places = [
            place
            for place, each in against.items()
            if named_node(each) == node and baseline.is_witness(each.user, node)
        ]
        if len({against[place].user for place in places}) < 2:
            return None
        a_second = baseline.gpu_faults_a_second(node)
        longest: tuple[int, float, int, int] | None = None
        for end in (index for index, place in enumerate(places) if place >= reaching):
            last, users, p_value = against[places[end]], set(), math.inf
            for start in range(end, max(end - LONGEST_SPAN, -1), -1):
                first, count = against[places[start]], end - start + 1
                if (span_s := last.ended_at - first.ended_at) > DAY_S:
                    break
                users.add(first.user)
                share = count / (places[end] - places[start] + 1)
                if len(users) < 2 or count < self._least or share < _LEAST_NAMED_SHARE:
                    continue
                # The faults in the period, times the chance that so many users follow one.
                mean, more = a_second * max(span_s, 60), len(users) - 1
                follow = math.exp(min(more * math.log(mean) - math.lgamma(more + 1), 0))
                if (here := a_second * baseline.period_s * follow) <= self._level:
                    p_value = min(p_value, here)
                    longest = max(longest or (0, 0, 0, 0), (count, -p_value, start, end))
        if longest is None:
            return None
        _, p_value, start, end = longest
        ran = self._record.ran[places[start] : places[end] + 1]
        failed = [against[place] for place in places[start : end + 1]]
        expected = a_second * max(failed[-1].ended_at - failed[0].ended_at, 60)
        return Finding(node, "hardware", ran, failed, expected / len(ran), -p_value)
