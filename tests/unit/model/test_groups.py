import pytest

from finishd.model.groups import id_ranges
from finishd.model.job_note import note_in, with_note
from finishd.model.job_words import consent_in, globs_in


@pytest.mark.parametrize(
    ("ids", "said"),
    [
        ("7_10 7_9 7_1 7_2 8", "7_[1-2,9-10], 8"),
        ("7[3] 8[1] 8[2]", "7[3], 8[1-2]"),
        ("23.0 23.1 24.0", "23.[0-1], 24.0"),
        ("7_1 7_3 7_5 7_7 7_9 7_11 7_13 8", "7_[1,3,5,7,9,11,…], …"),
        ("6_[1-50]", "6_[1-50]"),
    ],
)
def test_ids_are_listed_as_ranges(ids, said):
    assert id_ranges(ids.split()) == said


def test_a_note_takes_the_place_of_the_last_and_leaves_the_owners_words():
    comment = with_note(with_note("finishd:restart finishd:log=a/*.txt", "one."), "two.")
    assert comment == "finishd:restart finishd:log=a/*.txt {finishd two.}"
    assert (note_in(comment), consent_in(comment), globs_in(comment, "log")) == (
        "two.",
        True,
        ("a/*.txt",),
    )
