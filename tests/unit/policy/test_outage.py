"""What is an outage, on clusters of every size, and what is not."""

import itertools
import random

import pytest

from finishd.model.incident import Ended, IncidentKind
from finishd.model.verdict import Cause
from finishd.policy.outage import find_outage, mark_outages
from finishd.policy.recent import MOST_ATTEMPTS, Recent

NOW = 1_800_000_000
_ids = itertools.count()


def ended(user, *nodes, cause=Cause.FILESYSTEM, at=NOW, **fields):
    number = str(next(_ids))
    nodes = tuple(f"n{each}" for each in nodes)
    fields = {"job_id": number, "attempt_id": number, "cause": cause} | fields
    return Ended(user=f"u{user}", nodes=nodes, ended_at=at, **fields)


def cluster(size, *more):
    recent = Recent()
    for each in [*(ended(9, node, cause=None, at=NOW - 7200) for node in range(size)), *more]:
        recent.add(each)
    return recent


def first_recognised(recent, failures):
    """After how many of the failures, if at all."""
    for count, failure in enumerate(failures, 1):
        if find_outage(recent, recent.add(failure)):
            return count
    return None


@pytest.mark.parametrize(("size", "least", "most"), [(3, 4, 5), (400, 4, 8), (10_000, 9, 16)])
def test_a_larger_cluster_needs_more_failures(size, least, most):
    failures = [ended(n % 5, n % size) for n in range(60)]
    assert least <= first_recognised(cluster(size), failures) <= most


@pytest.mark.parametrize("size", [3, 400])
@pytest.mark.parametrize(
    "failures",
    [
        pytest.param(lambda size: [ended(1, n % size) for n in range(500)], id="one user's array"),
        pytest.param(lambda size: [ended(n % 2, n % size) for n in range(99)], id="two users"),
        pytest.param(lambda size: [ended(n % 9, 1) for n in range(99)], id="one node"),
        pytest.param(
            lambda size: [ended(7, 2), *(ended(n % 5, 1) for n in range(99))],
            id="one node and a stray failure",
        ),
        pytest.param(
            lambda size: [ended(n % 9, 0, 1 + n % (size - 1)) for n in range(99)],
            id="wide jobs that share a node",
        ),
        pytest.param(
            lambda size: [ended(n, n % size, cause=Cause.USER_CODE, sign="x") for n in range(99)],
            id="a class with one bug",
        ),
        pytest.param(
            lambda size: [
                ended(n, n % size, cause=Cause.UNKNOWN, wordless=True) for n in range(99)
            ],
            id="jobs without logs",
        ),
        pytest.param(
            lambda size: [ended(n, n % size, at=NOW + 200 * n) for n in range(99)],
            id="failures far apart",
        ),
    ],
)
def test_what_is_no_outage(size, failures):
    assert first_recognised(cluster(size), failures(size)) is None


def test_a_rack_of_broken_gpus_is_no_outage_but_a_bad_driver_everywhere_is():
    def failures(nodes):
        return [ended(n % 7, n % nodes, cause=Cause.GPU_HARDWARE) for n in range(300)]

    assert first_recognised(cluster(400), failures(14)) is None
    assert first_recognised(cluster(400), failures(400)) == 100


def test_everybodys_missing_files_are_an_outage_unless_most_jobs_do_well():
    def failures():
        return [ended(n % 6, n % 40, cause=Cause.DATA, sign="no_such_file") for n in range(30)]

    recent = cluster(40, *failures())
    outage = find_outage(recent, next(reversed(recent)))
    assert (outage.cause, len(outage.victims)) == (Cause.FILESYSTEM, 30)
    well = [ended(n, n % 40, cause=None) for n in range(70)]
    assert first_recognised(cluster(40, *well), failures()) is None


def test_a_month_of_ordinary_noise_on_a_large_cluster_has_one_outage():
    chance, month_s = random.Random(1), 30 * 86400
    noise = [
        ended(chance.randrange(300), chance.randrange(2000), at=NOW + chance.uniform(0, month_s))
        for _ in range(9000)
    ]
    burst = [ended(n % 20, n, at=NOW + month_s / 2 + n) for n in range(100)]
    mark_outages(sorted(noise + burst, key=lambda each: each.ended_at))
    assert all(each.victim_of is IncidentKind.OUTAGE for each in burst)
    marked = [each.ended_at - burst[0].ended_at for each in noise if each.victim_of]
    assert all(-300 <= at <= 900 for at in marked)


def test_what_is_remembered_is_bounded():
    recent = cluster(5, *(ended(1, n) for n in range(MOST_ATTEMPTS + 50)))
    assert len(recent) == recent.size == MOST_ATTEMPTS
    recent.add(ended(1, 7, at=NOW + 2 * 86400))
    assert (len(recent), recent.size, recent.on("n99")) == (1, 1, ())


def test_an_error_that_a_user_had_before_the_outage_stays_that_users():
    typo = {"cause": Cause.ENVIRONMENT, "sign": "no_module", "fingerprint": "torchh"}
    stale = [ended(n % 5, n) for n in range(10)]
    again, of_another = ended(1, 20, **typo), ended(2, 21, **typo)
    recent = cluster(40, ended(1, 20, at=NOW - 600, **typo), *stale, again, of_another)
    victims = find_outage(recent, stale[-1]).victims
    assert (again in victims, of_another in victims) == (False, True)
