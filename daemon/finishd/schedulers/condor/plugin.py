"""HTCondor, as the rest of finishd sees it."""

from __future__ import annotations

from datetime import tzinfo
from typing import TYPE_CHECKING

from finishd.model.ending import Ending
from finishd.model.fact import Fact
from finishd.model.live import LiveJob
from finishd.schedulers.base import Control, Plugin, Reader, Traits
from finishd.schedulers.condor.settings import CondorConfig

if TYPE_CHECKING:
    from finishd.config.settings import Config
    from finishd.schedulers.checkup import Checkup
    from finishd.schedulers.finder import Finder
    from finishd.schedulers.running import Lister


class Condor(Plugin):
    title = "HTCondor"
    log_title = "an HTCondor event log"
    settings = CondorConfig
    flags = {"logs": "An HTCondor user or global log."}
    users_write_logs = True

    def find_first_record(self, head: bytes) -> int | None:
        from finishd_parsers.condor.log import find_first_event

        return find_first_event(head)

    def reader(self, cluster: str, zone: tzinfo, *, legacy: bool) -> Reader:
        from finishd.schedulers.condor.reader import CondorReader

        return CondorReader(cluster, zone)

    def fact(self, ending: Ending, live: LiveJob | None) -> Fact:
        from finishd.schedulers.condor.facts import condor_fact

        return condor_fact(ending, live)

    def control(self, config: Config) -> Control:
        from finishd.schedulers.condor.control import CondorControl

        return CondorControl(config)

    def lister(self, config: Config) -> Lister:
        from finishd.schedulers.condor.running import CondorLister

        return CondorLister(config)

    def finder(self, config: Config) -> Finder:
        from finishd.schedulers.condor.finder import CondorFinder

        return CondorFinder(config)

    def checkup(self) -> Checkup:
        from finishd.schedulers.condor.checkup import CHECKUP

        return CHECKUP

    def ordinary_author(self, uid: int) -> str | None:
        from finishd.schedulers.condor.authors import ordinary_author

        return ordinary_author(uid)

    def is_one_of_many(self, ending: Ending) -> bool:
        """A lone job is the first of a cluster of its own."""
        return not ending.job_id.endswith(".0")

    def traits(self, ending: Ending) -> Traits:
        return super().traits(ending)._replace(global_job_id=ending.details.get("global_job_id"))


PLUGIN = Condor()
