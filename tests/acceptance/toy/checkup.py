from finishd.model.finding import ok
from finishd.schedulers.checkup import Checkup


def _discover(found, commands):
    found.take_log(commands.output("toy", "log").decode().strip(), "in the nursery")


def _check(commands, config):
    commands.output("toy", "jobs")
    yield ok("toy", "the toy answers")


CHECKUP = Checkup(programs=("toy",), discover=_discover, check=_check, if_no_answer="wind it up")
