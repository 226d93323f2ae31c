"""A job that shrank costs what each of its stretches had."""

from tests.support.commands import finishd
from tests.unit.schedulers.test_slurm_versions import stretch


def report(tmp_path, data):
    (tmp_path / "x.log").write_bytes(data)
    done = finishd("report", "failures", "--timezone", "UTC", "x.log", "--out", "-", cwd=tmp_path)
    return done.stdout + done.stderr


def test_the_hours_before_a_resize_count(tmp_path):
    said = report(tmp_path, stretch(0, 10, 32) + stretch(10, 10.1, 24, "FAILED"))
    assert "322.4" in said
    assert "80.8" in said


def test_hours_that_jobcomp_does_not_give_are_noted(tmp_path):
    said = report(tmp_path, stretch(1, 1, 32) + stretch(1, 2, 8, "FAILED"))
    assert "before the first resize" in said
