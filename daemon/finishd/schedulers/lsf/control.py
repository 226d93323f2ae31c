"""Look up and requeue LSF jobs. Written from LSF's manuals; it has not met a real LSF."""

import pwd
import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path

from cachetools import TTLCache, cached
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.decision import Changes
from finishd.model.ending import DEFAULT_CLUSTER, Ending, Scheduler, State
from finishd.model.job_words import consent_in, globs_in, is_quiet
from finishd.model.live import LiveJob, Obstacle, Phase, Successor
from finishd.schedulers.base import LISTING_LIFE_S, Children, Control, Fitted, RefusedError
from finishd.schedulers.commands import Commands, chunks
from finishd.schedulers.jobs import distinct_files, ids_to_ask, recorded_job, same_owner
from finishd.schedulers.lsf.dependencies import Listed, Listing
from finishd.schedulers.lsf.files import output_file
from finishd_parsers.lsf.bjobs import parse_bjobs, parse_bjobs_second, parse_bjobs_time
from finishd_parsers.text import decode

# Never 0, which means the caller's latest job.
JOB_ID = re.compile(r"([1-9][0-9]{0,9})(?:\[([1-9][0-9]{0,9})\])?")
FIELDS = (
    "jobid jobindex user stat queue proj_name job_description"
    " submit_time start_time finish_time exit_reason exit_code"
)
_LISTED_FIELDS = "jobid jobindex user job_name stat dependency start_time exit_reason"
# The form of a time that has the year has the seconds too.
WITH_SECONDS = {"LSB_DISPLAY_YEAR": "Y"}
_PHASES = {"DONE": Phase.ENDED, "EXIT": Phase.ENDED, "PEND": Phase.PENDING, "PSUSP": Phase.HELD}
_KILLED_BY_PERSON = re.compile("TERM_(FORCE_)?(OWNER|ADMIN)|TERM_BUCKET_KILL")
_REFUSALS = re.compile(
    "No matching job|not started yet|already (started|finished)|invalid action|ermission denied"
    "|nteractive"
)
_CWD_PATTERN = re.compile("%(JG|E?[JI]|[UPH])")
_HOME_LIFE_S = 60
_IDS_A_QUERY = 2500
_RERUNNABLE, _INTERACTIVE = 0x4000, 0x4000000


class LsfControl(Control):
    """It changes no job: bmod refuses one that has ended, and would replace its requirements."""

    notes_ended_jobs = True

    def __init__(self, config: Config) -> None:
        self._commands = Commands(config.of(Scheduler.LSF))
        self._zone = config.zone
        self._cluster: str | None = None
        self._listing: Listing | None = None

    def available(self) -> bool:
        return self._commands.exist("bjobs")

    def reaches(self, cluster: str) -> bool:
        if cluster == DEFAULT_CLUSTER:
            return True
        self._cluster = self._cluster or cluster_name(self._commands)
        return cluster == self._cluster

    def look_up(self, job_ids: Sequence[str]) -> dict[str, LiveJob]:
        asked = ids_to_ask(filter(JOB_ID.fullmatch, job_ids), lambda each: each.partition("[")[0])
        wanted = set(job_ids)
        jobs = {
            job.job_id: job
            for chunk in chunks(asked, _IDS_A_QUERY)
            for job in self._bjobs(chunk, wanted)
        }
        # An array's bare id is no key here, so it can never reach brequeue.
        return {job_id: jobs[job_id] for job_id in job_ids if job_id in jobs}

    def _bjobs(self, job_ids: Sequence[str], wanted: set[str]) -> list[LiveJob]:
        done = self._commands.run("bjobs", "-a", "-json", "-o", FIELDS, *job_ids, env=WITH_SECONDS)
        try:
            records = (defaultdict(str, record) for record in parse_bjobs(done.stdout))
            return [live_job(record, self._zone) for record in records if _id_of(record) in wanted]
        except ValueError:
            if not done.stdout.strip() and "is not found" in done.stderr:
                return []
            raise SchedulerUnavailableError(done.complaint) from None

    def same_attempt(self, ending: Ending, live: LiveJob) -> bool:
        pairs = [(ending.submitted_at, live.submitted_at), (ending.started_at, live.started_at)]
        if live.phase is Phase.ENDED:
            pairs.append((ending.ended_at, live.ended_at))
        elif live.phase is not Phase.RUNNING:
            return False
        same_minutes = all(self._minute(a) == self._minute(b) for a, b in pairs)
        return same_owner(ending, live) and same_minutes and not _is_quick_rerun(ending, live)

    def _minute(self, moment: datetime | None) -> datetime | None:
        return moment and moment.astimezone(self._zone).replace(second=0, tzinfo=None)

    def as_recorded(self, ending: Ending) -> LiveJob:
        return replace(
            recorded_job(ending),
            first_submitted_at=ending.submitted_at,
            account=str(ending.details.get("project") or "") or None,
            consent=consent_in(str(ending.details.get("job_description"))),
            memory_bytes=None,
            obstacle=_recorded_obstacle(ending),
        )

    def output_files(self, ending: Ending, live: LiveJob | None) -> tuple[Path, ...]:
        if not (job := JOB_ID.fullmatch(ending.job_id)):
            return ()

        # A relative name is under the working directory, also with `bsub -outdir`.
        patterns = {
            **dict.fromkeys(("J", "EJ"), job[1]),
            **dict.fromkeys(("I", "EI"), job[2] or "0"),
            "U": ending.user,
            "P": ending.details.get("project"),
            "H": next(iter(ending.nodes), None),
        }
        folder = _CWD_PATTERN.sub(
            lambda found: str(patterns.get(found[1]) or found[0]), ending.workdir or "."
        )
        if not folder.startswith("/"):
            folder = f"{_home(ending.user) or '.'}/{folder}"
        return distinct_files(
            output_file(ending.details.get("out_file"), "out", folder, job[1], job[2]),
            output_file(ending.details.get("err_file"), "err", folder, job[1], job[2]),
        )

    def restart(self, live: LiveJob, changes: Changes) -> None:
        # With -e only a job that has exited is touched; without, a running one would be killed.
        self._act("brequeue", "-e", live.job_id)

    def stop(self, live: LiveJob, changes: Changes) -> None:
        # With -r only a job that is running is touched.
        self._act("brequeue", "-r", live.job_id)

    def adjust(self, live: LiveJob, changes: Changes) -> Fitted:
        """A job that was stopped cannot be made to wait."""
        return Fitted(Changes() if live.phase is Phase.RUNNING else changes)

    def leave_note(self, live: LiveJob, note: str) -> None:
        self._act("bpost", "-d", f"finishd {note}", live.job_id)

    def _act(self, program: str, *args: str) -> None:
        done = self._commands.run(program, *args)
        if done.status != 0:
            refused = _REFUSALS.search(done.complaint)
            raise (RefusedError if refused else SchedulerUnavailableError)(done.complaint)

    def successors(self, live: LiveJob) -> list[Successor]:
        listing = self._listing
        if not (listing and listing.age_s < LISTING_LIFE_S and listing.shows_end_of(live)):
            listing = self._list_jobs()
        return listing.successors(live)

    def children(self, live: LiveJob) -> Children:
        """LSF keeps testing a pending job's `done()`, so only those that it killed are lost."""
        orphans = (self._listing or self._list_jobs()).orphans(live)
        return Children(stranded=orphans, remedy="LSF has killed them; give brequeue -e for each.")

    def revive(self, live: LiveJob) -> Children:
        return self.children(live)

    def _list_jobs(self) -> Listing:
        done = self._commands.run(
            "bjobs", "-a", "-u", "all", "-json", "-o", _LISTED_FIELDS, env=WITH_SECONDS
        )
        try:
            records = parse_bjobs(done.stdout)
            self._listing = Listing(self._listed(defaultdict(str, each)) for each in records)
        except ValueError:
            raise SchedulerUnavailableError(done.complaint) from None
        return self._listing

    def _listed(self, record: dict[str, str]) -> Listed:
        return Listed(
            job_id=_id_of(record),
            number=int(record["jobid"]),
            element=int(record["jobindex"] or 0),
            user=record["user"],
            name=record["job_name"],
            stat=record["stat"],
            dependency=record["dependency"],
            started_at=parse_bjobs_time(record["start_time"], self._zone, datetime.now(UTC)),
            orphaned=record["exit_reason"].startswith("TERM_ORPHAN_SYSTEM"),
        )


def live_job(record: dict[str, str], zone: tzinfo) -> LiveJob:
    job_id = _id_of(record)
    phase = _PHASES.get(record["stat"], Phase.RUNNING)
    now = datetime.now(UTC)
    submitted_at, started_at, ended_at = (
        parse_bjobs_time(record[field], zone, now)
        for field in ("submit_time", "start_time", "finish_time")
    )
    killed = _KILLED_BY_PERSON.match(record["exit_reason"])
    states = {"DONE": State.COMPLETED, "EXIT": State.CANCELLED if killed else None}
    return LiveJob(
        job_id=job_id,
        user=record["user"],
        phase=phase,
        suspended=record["stat"] in ("USUSP", "SSUSP"),
        state=states.get(record["stat"]),
        submitted_at=submitted_at,
        first_submitted_at=submitted_at,
        started_at=started_at,
        ended_at=ended_at if phase is Phase.ENDED else None,
        account=record["proj_name"] or None,
        queue=record["queue"] or None,
        array_id=record["jobid"] if "[" in job_id else None,
        consent=consent_in(record["job_description"]),
        quiet=is_quiet(record["job_description"]),
        log_globs=globs_in(record["job_description"], "log"),
        checkpoint_globs=globs_in(record["job_description"], "checkpoint"),
        obstacle=Obstacle.HELD_BY_PERSON if phase is Phase.HELD else None,
        details={
            "start_second": parse_bjobs_second(record["start_time"]),
            "end_second": parse_bjobs_second(record["finish_time"]),
            "exit_code": record["exit_code"],
        },
    )


def cluster_name(commands: Commands) -> str:
    if found := re.search(r"My cluster name is (\S+)", decode(commands.output("lsid"))):
        return found[1]
    raise SchedulerUnavailableError("lsid names no cluster")


def _id_of(record: dict[str, str]) -> str:
    in_array = record["jobindex"] not in ("", "0")
    return record["jobid"] + (f"[{record['jobindex']}]" if in_array else "")


def _is_quick_rerun(ending: Ending, live: LiveJob) -> bool:
    """Whether a job that has the minutes of `ending` is at a later attempt all the same."""
    code, second = live.details.get("exit_code", ""), live.details.get("start_second")
    if ending.exit_code and code.isdecimal() and int(code) not in (0, ending.exit_code):
        return True
    if not second or ending.started_at is None:
        return False
    # Not equality: a record that is a second off must not cost a job its restart.
    started_at = ending.started_at + timedelta(seconds=int(second) - ending.started_at.second)
    return started_at > ending.started_at and started_at >= ending.ended_at


def _recorded_obstacle(ending: Ending) -> Obstacle | None:
    options = ending.details.get("options")
    options = options if isinstance(options, int) else 0
    if options & _INTERACTIVE:
        return Obstacle.INTERACTIVE
    # `bsub -Q` takes, for instance, "99 EXCLUDE(100)" or "all ~1".
    values = re.findall(r"~?[0-9]+|all", str(ending.details.get("requeue_exit_values")))
    code = ending.exit_code
    listed = str(code) in values or ("all" in values and f"~{code}" not in values)
    if (code and listed) or (options & _RERUNNABLE and ending.state is State.NODE_FAIL):
        return Obstacle.SCHEDULER_RESTARTS
    return None


@cached(TTLCache(maxsize=4096, ttl=_HOME_LIFE_S), lock=threading.Lock())
def _home(user: str | None) -> str | None:
    try:
        return pwd.getpwnam(user or "").pw_dir
    except (KeyError, ValueError):
        return None
