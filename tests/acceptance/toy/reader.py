from datetime import UTC, datetime

from finishd.model.ending import Ending, Scheduler, State, make_attempt_id
from finishd.schedulers.base import Batch, Reader


class ToyReader(Reader):
    def __init__(self, cluster):
        self._cluster = cluster

    def read(self, data, notes, *, written_at, final):
        whole = data if final else data[: data.rfind(b"\n") + 1]
        endings = [self._ending(line) for line in whole.decode().splitlines()]
        return Batch(consumed=len(whole), endings=endings)

    def _ending(self, line):
        _, job_id, user, epoch, word = line.split()
        return Ending(
            attempt_id=make_attempt_id(Scheduler.TOY, self._cluster, job_id, epoch),
            scheduler=Scheduler.TOY,
            cluster=self._cluster,
            job_id=job_id,
            user=user,
            state=State.COMPLETED if word == "done" else State.FAILED,
            ended_at=datetime.fromtimestamp(int(epoch), UTC),
            details={"word": word},
        )
