from finishd.config.schedulers import SchedulerConfig
from finishd.model.fact import RUN_AGAIN, Fact, exit_fact
from finishd.model.verdict import Cause
from finishd.schedulers.base import Plugin


class ToyConfig(SchedulerConfig, frozen=True, kw_only=True):
    shelf: str = "top"
    """Where a job goes when it is run again."""


class Toy(Plugin):
    title = "Toy"
    log_title = "a toy log"
    settings = ToyConfig
    flags = {"logs": "The toy's log."}

    def find_first_record(self, head):
        return 0 if head.startswith(b"toy ") else None

    def reader(self, cluster, zone, *, legacy):
        from finishd.schedulers.toy.reader import ToyReader

        return ToyReader(cluster)

    def fact(self, ending, live):
        if ending.details["word"] == "melted":
            return Fact(Cause.NODE_FAILURE, "The toy melted.", RUN_AGAIN)
        return exit_fact(ending)

    def control(self, config):
        from finishd.schedulers.toy.control import ToyControl

        return ToyControl(config.of("toy"))

    def checkup(self):
        from finishd.schedulers.toy.checkup import CHECKUP

        return CHECKUP


PLUGIN = Toy()
