from finishd.files.turns import Turns


def test_users_take_turns_even_if_each_batch_gets_through_one_item_only():
    turns = Turns()
    for item in [*(("ann", array % 2, array) for array in range(5)), ("bob", None, 0)]:
        turns.add(*item[:2], item)
    done = []
    while turns:
        first, *rest = turns.take(100, lambda _: True)
        done.append(first)
        for item in reversed(rest):
            turns.put_back(*item[:2], item)
    assert [item[::2] for item in done] == [
        ("ann", 0),
        ("bob", 0),
        *(("ann", n) for n in range(1, 5)),
    ]
