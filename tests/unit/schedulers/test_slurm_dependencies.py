"""Dependencies as users write them, and the lists that revive a failed job's children."""

import pytest

from finishd.schedulers.slurm.dependencies import terms_in, terms_of_command, terms_of_script
from finishd.schedulers.slurm.listing import Listed, Listing
from finishd.schedulers.slurm.revival import stranded_children
from finishd.schedulers.slurm.submissions import Submission
from finishd.schedulers.slurm.successors import Parent, Search
from tests.support.verdicts import NOW, live

END = int(NOW.timestamp())


def listed(raw_id, state="PENDING", dependency="", family=None, tasks="", name="x"):
    started = None if state == "PENDING" else END - 60
    return Listed(
        *(raw_id, family or raw_id, tasks, "alice", name, "/w", state),
        *(terms_in(dependency), "?" in dependency, False, END - 99, started, started),
        ended=END if state in ("FAILED", "COMPLETED") else None,
    )


def parent(job_id, *jobs):
    """With no more details than a plan of the first release has."""
    return Parent(live(job_id=job_id, ended_at=NOW, details={"name": "x"}), Listing(jobs))


@pytest.mark.parametrize(
    ("line", "terms"),
    [
        ("sbatch -dafterany:1:2_3 a.sh", ["afterany:1", "afterany:2_3"]),
        ("sbatch --depend AFTEROK:1?after:2+5 a.sh", ["afterok:1", "after:2+5"]),
        ("sbatch -Hd 7,singleton a.sh", ["afterany:7", "singleton"]),
        ("sbatch --deadline=now+1 a.sh -d /data", []),
    ],
)
def test_a_command_line_shows_its_dependencies(line, terms):
    assert [term.text for term in terms_of_command(line)] == terms


def test_only_the_lines_that_sbatch_reads_count():
    script = "#!/bin/sh\n##SBATCH -d 1\n\n#SBATCH -d 'singleton' # -d 2\ncat <<X\n#SBATCH -d 3\nX"
    assert [term.text for term in terms_of_script(script)] == ["singleton"]


@pytest.mark.parametrize(
    ("dependency", "renewed"),
    [
        ("afterok:7(failed),after:8+5(unfulfilled)", "afterok:7,after:8+5"),
        ("afterok:7(failed)?afterok:8(unfulfilled)?afterok:1(failed)", "afterok:7?afterok:8"),
        ("afterok:7(failed),afterok:1(failed)", None),
    ],
)
def test_a_child_keeps_its_other_terms_and_never_loses_one_to_a_purge(dependency, renewed):
    jobs = listed("7"), listed("8"), listed("9", dependency=dependency)
    assert stranded_children(parent("7", *jobs), lambda: True) == [("9", renewed)]


ARRAY = (
    listed("7", family="7", tasks="3-5:2"),
    listed("10", "COMPLETED", family="7", tasks="1"),
    listed("11", "FAILED", family="7", tasks="2"),
)


def test_a_child_of_a_whole_array_is_given_the_tasks_that_have_yet_to_complete():
    failed = parent("7_2", *ARRAY, listed("9", dependency="afterok:7_*(unfulfilled)"))
    assert stranded_children(failed, lambda: True) == [("9", "afterok:7_2,afterok:7_3,afterok:7_5")]
    assert stranded_children(failed, lambda: False) == [("9", None)]


@pytest.mark.parametrize(
    ("dependency", "found"), [("afterany:7_*", []), ("afterany:7_2", ["9"]), ("afterok:7_2", [])]
)
def test_a_term_that_slurm_has_yet_to_test_counts_unless_it_will_wait(dependency, found):
    failed = parent("7_2", *ARRAY, listed("9", dependency=dependency, name="y"))
    successors = Search(failed).successors(lambda jobs: [Submission(job.terms) for job in jobs])
    assert [each.job_id for each in successors] == found
