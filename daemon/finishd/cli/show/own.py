"""The table of messages for the jobs' owner, who also wants the error, the remedy and each no."""

from rich.text import Text

from finishd.cli.show.messages import MessageTable
from finishd.cli.show.text import printable
from finishd.model.decision import DecisionKind
from finishd.model.message import DecisionMessage, Message, VerdictMessage
from finishd.model.verdict import Cause
from finishd.policy.answers import Code

# The row above says as much.
_PLAIN_REFUSALS = frozenset(
    {
        *(Code.COMPLETED, Code.CANCELLED, Code.SCHEDULER_RESTARTS),
        *(Code.NOT_RESTARTABLE, Code.CAUSE_UNKNOWN, Code.TOO_OLD),
    }
)
_NO_FAULT = (Cause.COMPLETED, Cause.CANCELLED, Cause.REQUEUED, Cause.PREEMPTED)


class OwnTable(MessageTable):
    def _lines(self, message: Message) -> list[Text]:
        more = []
        match message:
            case VerdictMessage(data=verdict) if verdict.cause not in _NO_FAULT:
                for root in verdict.evidence[:1]:
                    more.append(f"{root.file}:{root.line}: {root.text.strip()}")
                more.append(verdict.advice)
            case DecisionMessage(data=it) if it.decision is DecisionKind.DECLINED:
                if it.code not in _PLAIN_REFUSALS:
                    more.append(f"job {it.job_id} not restarted: {it.reason}")
        return [*super()._lines(message), *(Text(printable(f"{'':12}{each}")) for each in more)]
