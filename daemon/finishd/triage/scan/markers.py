"""Lines that are no evidence themselves, but divide a log or tell how to read the evidence."""

from enum import StrEnum, auto

from finishd.triage.rules.vocabulary import TERMS
from finishd_parsers.joblog.cycles import CYCLE_MARKER, RUN_MARKER


class Marker(StrEnum):
    """The vocabulary has the words of each, unless a parser does."""

    CYCLE = auto()
    RUN = auto()
    ATTEMPT = auto()
    JOB_START = auto()
    START = auto()
    LOADED = auto()

    LSF_START = auto()
    LSF_SCRIPT = auto()
    LSF_OUTPUT_FOLLOWS = auto()
    LSF_OUTPUT_ABOVE = auto()
    SLURM_REASON = auto()

    WHILE_HANDLING = auto()
    WRAPPED = auto()
    IGNORED = auto()
    RETRIED = auto()
    TRY_FAILED = auto()

    TASK_FAILED = auto()
    OPEN_MPI_FAILED = auto()
    OPEN_MPI_FIRST = auto()
    HYDRA_FAILED = auto()
    EXIT_STATUS = auto()
    PALS_FAILED = auto()
    TORCHRUN_FAILED = auto()
    TORCHRUN_ROOT = auto()
    TORCHRUN_HOST = auto()
    TORCHRUN_RANK = auto()
    LOST_NODE = auto()

    @property
    def pattern(self) -> str:
        return _OF_PARSERS.get(self) or TERMS[f"marker.{self}"].pattern


_OF_PARSERS = {Marker.CYCLE: CYCLE_MARKER, Marker.RUN: RUN_MARKER}
DIVIDERS = frozenset(
    {
        Marker.CYCLE,
        Marker.RUN,
        Marker.ATTEMPT,
        Marker.LSF_START,
        Marker.LSF_OUTPUT_FOLLOWS,
        Marker.LSF_OUTPUT_ABOVE,
    }
)
EXITS = frozenset(
    {
        Marker.TASK_FAILED,
        Marker.OPEN_MPI_FAILED,
        Marker.OPEN_MPI_FIRST,
        Marker.HYDRA_FAILED,
        Marker.PALS_FAILED,
    }
)
