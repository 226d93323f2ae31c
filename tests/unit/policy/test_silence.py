import pytest

from finishd.policy.silence import Silent, is_over, together


def jobs(count, users, apart_s=10):
    return [Silent(1000 + n * apart_s, f"job{n}", f"user{n % users}") for n in range(count)]


@pytest.mark.parametrize(
    ("silent", "watched", "found"),
    [
        (jobs(4, 3), 10, 4),
        (jobs(3, 3), 3, 0),
        (jobs(7, 1), 10, 0),
        (jobs(8, 1), 10, 8),
        (jobs(20, 5, apart_s=400), 50, 0),
        (jobs(10, 5), 5000, 0),
        (jobs(20, 5), 5000, 20),
    ],
)
def test_jobs_are_silent_together_only_beyond_chance(silent, watched, found):
    assert len(together(silent, watched)) == found


def test_a_few_jobs_that_stay_silent_do_not_keep_the_incident_open():
    assert [is_over(left, 40) for left in (5, 4)] == [False, True]
