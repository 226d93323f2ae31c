"""LSF, as the rest of finishd sees it."""

from __future__ import annotations

from datetime import tzinfo
from typing import TYPE_CHECKING

from finishd.model.ending import Ending
from finishd.model.fact import Fact
from finishd.model.live import LiveJob
from finishd.schedulers.base import Control, Plugin, Reader

if TYPE_CHECKING:
    from finishd.config.settings import Config
    from finishd.schedulers.checkup import Checkup
    from finishd.schedulers.finder import Finder
    from finishd.schedulers.running import Lister


class Lsf(Plugin):
    title = "LSF"
    log_title = "an LSF lsb.acct"
    flags = {"logs": "LSF's lsb.acct."}
    repeats_records = False

    def find_first_record(self, head: bytes) -> int | None:
        from finishd_parsers.lsf.acct import find_first_acct_record

        return find_first_acct_record(head)

    def reader(self, cluster: str, zone: tzinfo, *, legacy: bool) -> Reader:
        from finishd.schedulers.lsf.reader import LsfReader

        return LsfReader(cluster, legacy=legacy)

    def fact(self, ending: Ending, live: LiveJob | None) -> Fact:
        from finishd.schedulers.lsf.facts import lsf_fact

        return lsf_fact(ending, live)

    def control(self, config: Config) -> Control:
        from finishd.schedulers.lsf.control import LsfControl

        return LsfControl(config)

    def lister(self, config: Config) -> Lister:
        from finishd.schedulers.lsf.running import LsfLister

        return LsfLister(config)

    def finder(self, config: Config) -> Finder:
        from finishd.schedulers.lsf.finder import LsfFinder

        return LsfFinder(config)

    def checkup(self) -> Checkup:
        from finishd.schedulers.lsf.checkup import CHECKUP

        return CHECKUP


PLUGIN = Lsf()
