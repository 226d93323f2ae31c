"""Slurm, as the rest of finishd sees it."""

from __future__ import annotations

from datetime import tzinfo
from typing import TYPE_CHECKING

from finishd.model.ending import Ending, State
from finishd.model.fact import Fact
from finishd.model.live import LiveJob
from finishd.schedulers.base import Control, Plugin, Reader, Traits
from finishd.schedulers.slurm.settings import SlurmConfig

if TYPE_CHECKING:
    from finishd.config.settings import Config
    from finishd.schedulers.checkup import Checkup
    from finishd.schedulers.finder import Finder
    from finishd.schedulers.running import Lister


class Slurm(Plugin):
    title = "Slurm"
    log_title = "a Slurm jobcomp file"
    settings = SlurmConfig
    flags = {
        "logs": "Slurm's jobcomp file (JobCompLoc).",
        "output": "Slurm jobs' own output, such as 'runs/**/slurm-*.out'.",
    }
    renews_submit_time = True
    notes_on_ended_jobs = ("derived:",)

    def find_first_record(self, head: bytes) -> int | None:
        from finishd_parsers.slurm.jobcomp import find_first_completion

        return find_first_completion(head)

    def reader(self, cluster: str, zone: tzinfo, *, legacy: bool) -> Reader:
        from finishd.schedulers.slurm.reader import JobcompReader

        return JobcompReader(cluster, zone)

    def fact(self, ending: Ending, live: LiveJob | None) -> Fact:
        from finishd.schedulers.slurm.facts import slurm_fact

        return slurm_fact(ending, live)

    def control(self, config: Config) -> Control:
        from finishd.schedulers.slurm.control import SlurmControl

        return SlurmControl(config)

    def lister(self, config: Config) -> Lister:
        from finishd.schedulers.slurm.running import SlurmLister

        return SlurmLister(config)

    def finder(self, config: Config) -> Finder:
        from finishd.schedulers.slurm.finder import SlurmFinder

        return SlurmFinder(config)

    def checkup(self) -> Checkup:
        from finishd.schedulers.slurm.checkup import CHECKUP

        return CHECKUP

    def traits(self, ending: Ending) -> Traits:
        # jobcomp, sacct, squeue and a requeue's second record word a killed job differently.
        code, details = ending.exit_code, ending.details
        plain = code is not None and code < 128 and "seen_in" not in details
        plain = plain and ending.state in (State.COMPLETED, State.FAILED)
        return Traits(details.get("uid"), (code, None) if plain else None, None, None)


PLUGIN = Slurm()
