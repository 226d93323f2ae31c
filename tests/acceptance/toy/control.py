from datetime import UTC, datetime

from finishd.model.live import LiveJob, Phase
from finishd.schedulers.base import Control
from finishd.schedulers.commands import Commands


class ToyControl(Control):
    def __init__(self, section):
        self._commands, self._shelf = Commands(section), section.shelf

    def available(self):
        return self._commands.exist("toy")

    def reaches(self, cluster):
        return True

    def look_up(self, job_ids):
        rows = map(str.split, self._commands.output("toy", "jobs").decode().splitlines())
        return {
            job_id: LiveJob(
                job_id=job_id,
                user=user,
                phase=Phase.ENDED,
                ended_at=datetime.fromtimestamp(int(epoch), UTC),
                restarts=0,
                consent=True,
            )
            for _, job_id, user, epoch, _ in rows
            if job_id in job_ids
        }

    def same_attempt(self, ending, live):
        return ending.ended_at == live.ended_at

    def output_files(self, ending, live):
        return ()

    def restart(self, live, changes):
        self._commands.output("toy", "again", live.job_id, self._shelf)
