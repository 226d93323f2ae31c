"""What an ending's record says of its cause."""

from finishd.model.ending import Ending, Scheduler
from finishd.model.fact import READ_THE_LOG, Fact
from finishd.model.live import LiveJob
from finishd.model.verdict import Cause
from finishd.schedulers.condor.facts import condor_fact
from finishd.schedulers.lsf.facts import lsf_fact
from finishd.schedulers.slurm.facts import slurm_fact

_FACTS = {Scheduler.SLURM: slurm_fact, Scheduler.LSF: lsf_fact, Scheduler.CONDOR: condor_fact}


def fact_of(ending: Ending, live: LiveJob | None = None) -> Fact:
    """What the record says. `live` is the job as the scheduler has it now, if that is known."""
    if not ending.from_output:
        return _FACTS[ending.scheduler](ending, live)
    return Fact(Cause.UNKNOWN, "The job's output shows that it ended.", READ_THE_LOG, firm=False)
