from finishd.backoff import Backoff


def test_a_pause_doubles_up_to_its_limit_however_long_the_outage():
    backoff = Backoff(first_s=0.5, longest_s=3)
    assert [backoff.pause_s(n) for n in (0, 1, 2, 3, 4, 10**6)] == [0, 0.5, 1, 2, 3, 3]
