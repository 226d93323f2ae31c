import pytest

from finishd.model import words
from finishd.model.verdict import Cause
from finishd.policy.answers import Code

REASONS_TO_RESTART = {"restartable_cause", "more_memory", "checkpoint_advanced", "retry", "stalled"}


@pytest.mark.parametrize("code", sorted(set(map(str, Code)) - REASONS_TO_RESTART))
def test_every_refusal_has_words_of_its_own(code):
    assert words.refusal_in_words(code) != code.replace("_", " ")


def test_no_two_causes_have_the_same_words():
    assert len({words.cause_in_words(cause) for cause in Cause}) == len(Cause)
