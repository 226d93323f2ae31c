import pytest

from finishd.triage.collectives.analysis import analyze, name_ranks, of_earlier_runs
from finishd.triage.collectives.trace import trace_of
from finishd_parsers.flight.dump import parse_dump
from tests.support.dumps import call, pickled, steps, transfer

WAITS, IDLE = [*steps(5), call(6)], steps(5)
PAIRS = {"1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}


def trace(entries, **more):
    return trace_of(parse_dump(pickled(entries, **more)))


def judged(*ranks, hung=False, **more):
    """A rank is its entries, or None if it left no dump."""
    more = {"world": len(ranks), **more}
    traces = {rank: trace(each, **more) for rank, each in enumerate(ranks) if each is not None}
    found = analyze(traces, hung=hung)
    return found.finding, list(found.ranks)


def gloo(last):
    return [call(number, backend="gloo", retired=True) for number in range(1, last + 1)]


def test_a_rank_that_lags_only_because_it_waits_for_another_is_not_named():
    def rank(pair, across, last_pair, last_across):
        calls = [*steps(1, group=pair), *steps(1, group=across)]
        calls += [call(2, group=pair, state=last_pair)] if last_pair else []
        return calls + ([call(2, group=across)] if last_across else [])

    ranks = (
        *(rank("1", "3", "completed", True), rank("1", "4", "completed", True)),
        *(rank("2", "3", "scheduled", False), rank("2", "4", None, False)),
    )
    assert judged(*ranks, groups=PAIRS) == ("missing", [3])
    assert judged(*ranks[:3], None, groups=PAIRS) == ("missing", [3])


def test_a_pipeline_is_followed_to_the_stage_that_sends_nothing():
    waiting = [[transfer(f"recv {rank}<-{rank + 1}", group="1")] for rank in range(2)]
    found = judged(IDLE + waiting[0], None, IDLE + waiting[1], IDLE, groups={"1": [0, 2, 3]})
    assert found == ("missing", [3])


@pytest.mark.parametrize("closer", [{"is_p2p": True, "p2p_seq_id": 1}, {}], ids=["new", "old"])
def test_a_finished_batch_of_sends_is_no_wait(closer):
    batch = [transfer("send 0->1"), call(0, "coalesced", state="completed", **closer)]
    assert judged(batch + IDLE, IDLE) == ("none", [])


def test_numbers_that_batches_have_shifted_show_no_mismatch():
    batch = [call(1, "send 0->1", is_p2p=True), call(1, "coalesced", state="completed")]
    other = [call(1, "broadcast"), call(2)]
    assert judged([*batch, call(2, "broadcast"), call(3)], other, other)[0] == "undecided"


def test_a_device_that_has_not_started_what_the_others_have_is_named():
    started = [*IDLE, call(6, state="started")]
    assert judged(started, WAITS, started, started) == ("missing", [1])


def test_a_device_that_has_not_finished_what_the_others_have_is_named():
    ahead = [*steps(6), call(7)]
    assert judged(ahead, ahead, [*WAITS, call(7)], ahead) == ("missing", [2])


def test_one_rank_that_has_given_up_does_not_put_the_blame_on_all_others():
    assert judged(steps(6), WAITS, WAITS, WAITS) == ("undecided", [])


def test_nobody_is_named_if_all_wait_in_the_same_call():
    assert judged(WAITS, WAITS, WAITS) == ("undecided", [])


def test_a_rank_without_entries_is_late_unless_its_counters_say_otherwise():
    def idle_at(count):
        status = {"last_enqueued_collective": count, "last_completed_collective": count}
        traces = {0: trace([call(6)], world=2), 1: trace([], world=2, statuses={"0": status})}
        return analyze(traces).ranks

    assert [idle_at(5), idle_at(6), idle_at(9000)] == [(1,), (0,), (1,)]


@pytest.mark.parametrize(
    "odd", [call(6, "broadcast"), call(6, size=32), call(6, input_dtypes=["Half"])]
)
def test_the_rank_whose_call_differs_is_named_and_both_in_a_tie(odd):
    assert judged(WAITS, WAITS, [*IDLE, odd], IDLE) == ("mismatch", [2])
    assert judged(WAITS, [*IDLE, odd]) == ("mismatch", [0, 1])


def test_a_mismatch_is_found_under_many_calls_queued_after_it():
    later = [call(number) for number in range(7, 500)]
    odd = [*IDLE, call(6, "barrier"), *later]
    assert judged(odd, WAITS + later, WAITS + later) == ("mismatch", [0])


@pytest.mark.parametrize("name", ["all_to_all", "all_gather", "scatter"])
def test_calls_that_take_uneven_sizes_are_no_mismatch(name):
    assert judged([call(1, name, size=1)], [call(1, name, size=2)], []) == ("missing", [2])


def test_ranks_that_call_two_groups_in_different_orders_are_a_mismatch():
    in_pair = [*IDLE, call(1, group="1")]
    assert judged(in_pair, WAITS, WAITS, WAITS, groups=PAIRS) == ("mismatch", [0, 1])


def test_groups_that_share_a_name_are_kept_apart():
    def rank(name, members):
        return trace([call(1, name, group="1")], groups={"1": members})

    one, other = rank("broadcast", [0, 1]), rank("all_reduce", [2, 3])
    assert analyze({0: one, 1: one, 2: other, 3: other}).finding == "undecided"


def test_calls_from_before_a_group_was_made_again_do_not_count():
    again = [*steps(9), call(10, "broadcast"), call(1, pg_id=1, state="completed")]
    assert judged([*again, call(2, pg_id=1)], again) == ("missing", [1])


def test_a_missing_file_is_blamed_only_if_nothing_else_is_and_few_are_missing():
    assert judged(WAITS, None, WAITS, WAITS) == ("missing", [1])
    assert judged(WAITS, None, IDLE, WAITS) == ("missing", [2])
    assert judged(WAITS, WAITS, None, None) == ("undecided", [])
    assert judged(IDLE, None, IDLE, IDLE) == ("undecided", [])


def test_gloo_does_not_say_whether_its_last_call_finished():
    ranks = gloo(6), None, gloo(6), gloo(6)
    assert judged(*ranks) == ("undecided", [])
    assert judged(*ranks, hung=True) == ("missing", [1])
    assert judged(None, gloo(6), gloo(5), gloo(6)) == ("missing", [2])


def test_a_recorder_that_was_off_is_no_clean_bill():
    assert "TORCH_FR_BUFFER_SIZE" in analyze({0: trace([], world=1)}).summary


def test_the_dump_of_an_earlier_run_is_told_by_its_times():
    old = [call(900, time_created_ns=WAITS[0]["time_created_ns"] - 86400 * 10**9)]
    assert of_earlier_runs({0: trace(WAITS), 1: trace(old), 2: trace([])}) == [1]


def test_sixteen_thousand_ranks_get_a_short_answer():
    waits, idle = trace(WAITS, world=16384), trace(IDLE, world=16384)
    late = range(7, 16384, 100)
    found = analyze({rank: idle if rank in late else waits for rank in range(16384)})
    assert found.ranks == tuple(late)
    assert len(found.summary) < 300


def test_ranks_are_named_in_spans():
    assert [name_ranks([2]), name_ranks([9, 0, 1, 2])] == ["rank 2", "ranks 0-2, 9"]
