"""Work grows in step with the input. It is counted, because times are noisy."""

from click.testing import CliRunner

from finishd.cli.jobs import jobs
from finishd.model.decision import DecisionKind
from finishd.model.verdict import Cause
from finishd.reports.failures.nodes import suspect_nodes
from finishd.reports.failures.period import Period
from finishd.reports.remarks import Remarks
from finishd.store import messages
from tests.support.demo_cluster import attempt, decided, save, told


def test_a_jobs_messages_are_read_once_however_many_attempts_it_has(monkeypatch):
    attempts = [attempt(["n1"], "u1", Cause.HANG, job_id=str(n % 2)) for n in range(100)]
    decisions = [decided(verdict, DecisionKind.DECLINED) for _, verdict in attempts[::5]]
    save("state", [*told(attempts), *decisions])
    decode, decoded = messages.decode, []
    monkeypatch.setattr(messages, "decode", lambda body: decoded.append(body) or decode(body))
    options = "--state-dir", "state", "--decision", "declined", "--json"
    assert len(CliRunner().invoke(jobs, options).stdout.splitlines()) == 20
    assert len(decoded) <= 220 + 20


def test_wide_jobs_cost_no_more_for_each_of_their_nodes():
    compared = []

    class Name(str):
        __slots__ = ()
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return str.__eq__(self, other)

    nodes = [Name(f"n{number}") for number in range(300)]
    period = Period()
    for number in range(10):
        suspects = nodes[-1:] * (number % 2)
        period.add_verdict(attempt(nodes, f"u{number}", Cause.NETWORK, suspects=suspects)[1])
    suspect_nodes(period.cases(Remarks()))
    assert len(compared) < 10 * 10 * len(nodes)
