"""No verdict changes unnoticed, whether it is right or wrong today."""

import pytest

from tests.verdicts.labels import FOLDER, analysed_anew, read_labels

ACCEPT = "if the change is meant, run: python -m tests.verdicts.accept"


@pytest.mark.parametrize("label", read_labels(), ids=lambda label: label.file)
def test_verdict(label):
    now = analysed_anew(label)
    assert now.today == label.today, ACCEPT
    assert now.known_miss == label.known_miss, ACCEPT
    if label.known_miss:
        pytest.xfail(f"known miss: wrong {', '.join(label.known_miss)}")


def test_every_log_has_one_label():
    logs = sorted(path.name for path in FOLDER.glob("*.log"))
    assert sorted(label.file for label in read_labels()) == logs
