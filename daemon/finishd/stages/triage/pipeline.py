"""Endings in, verdicts out, in any order. The daemon, workers and offline commands all use this.

    submit -> Locator (threads) -> Pool (processes) -> Model (threads) -> take

Each step has its own queue, and an ending skips the steps that it does not need.
"""

import itertools
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import tzinfo
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import structlog
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.files.pool import Pool, Task, Unanswered
from finishd.model.ending import Ending, Scheduler
from finishd.model.fact import Fact
from finishd.model.health import Health
from finishd.model.live import LiveJob, Obstacle
from finishd.model.verdict import Action, Cause, DecidedBy, JobVerdict, Verdict
from finishd.schedulers import SCHEDULERS, fact_of
from finishd.stages.readers import Access
from finishd.stages.triage.locate import Located, Locator
from finishd.stages.triage.reach import Reach
from finishd.stages.triage.requests import request_for_output, with_record
from finishd.stages.triage.wire import Request, Setup
from finishd.stages.triage.writers import Writers
from finishd.triage.combine import Reading, combine, needs_model, of_a_shared_log
from finishd.triage.llm import Model, Opinion, with_opinion
from finishd.triage.llm.endpoint import find_endpoint
from finishd.triage.rules.load import load_rules

log = structlog.get_logger()

WINDOW = 4000
"""The `load` that callers should keep to. Look-ups get cheaper with it, and memory grows."""

SHARE = 50
"""More endings of one group than this are a flood, which others need not wait for."""

_READER = "finishd.stages.triage.child"
_RECENT_S = 600
_MOST_AT_MODEL = 10_000
_NOT_UNDERSTOOD = Verdict(
    action=Action.UNKNOWN,
    cause=Cause.UNKNOWN,
    summary="finishd could not make sense of the job's record.",
    advice="See finishd's own log.",
    decided_by=DecidedBy.NONE,
)

Token = TypeVar("Token")


class _Lane(NamedTuple):
    """Looking up an array or a backlog takes seconds, so the odd failure has its own thread."""

    scheduler: Scheduler
    bulk: bool


class _Case(NamedTuple, Generic[Token]):
    token: Token
    ending: Ending
    fact: Fact


class Pipeline(Generic[Token]):
    """Every ending gets exactly one verdict. `wake` is set when there is one to take.

    Raises ConfigError for bad rules or model settings, as does `reload`.
    """

    def __init__(self, config: Config, wake: threading.Event) -> None:
        self._config = config
        self._wake = wake
        self._model = Model(config.llm, on_failure=_log_failure)
        self._readers = Pool(_READER, Reading, _setup(config), config.triage, kept_ready=1)
        if endpoint := self._model.endpoint:
            log.info("llm_in_use", base_url=endpoint.base_url, model=endpoint.model)
        self._locators: dict[_Lane, Locator[Token]] = {}
        self._ready: deque[tuple[Token, JobVerdict]] = deque()
        self._open = 0
        self._at_model: set[Future[Opinion]] = set()
        self._verdicts = Counter(verdicts=0, logs_unread=0, logs_closed=0)
        self._reach = Reach()
        self._writers = Writers()

    @property
    def load(self) -> int:
        """Endings under way. Those that await the model take nobody's turn, up to a point."""
        return self._open - min(len(self._at_model), _MOST_AT_MODEL)

    @property
    def counts(self) -> Counter[str]:
        """`verdicts`, `logs_unread`, `logs_closed`, and the counts of `Model` and `Pool`."""
        return Counter({**self._verdicts, **self._model.counts, **self._readers.counts})

    def health(self) -> Health:
        busy_s = max((each.busy_s for each in list(self._locators.values())), default=0)
        return Health(problem=self._reach.problem(), busy_s=busy_s, counts=self.counts)

    def submit(self, endings: Sequence[tuple[Token, Ending]]) -> None:
        self._open += len(endings)
        sizes = Counter(group_of(ending) for _, ending in endings)
        lanes: dict[_Lane, list[tuple[Token, Ending]]] = defaultdict(list)
        located: list[Located[Token]] = []
        for token, ending in endings:
            if ending.from_output:
                located.append((token, ending, None, request_for_output(ending)))
            else:
                bulk = sizes[group_of(ending)] > SHARE or not is_recent(ending)
                lanes[_Lane(ending.scheduler, bulk)].append((token, ending))
        self._read(located)
        for lane, batch in lanes.items():
            if lane not in self._locators:
                self._locators[lane] = Locator(lane.scheduler, self._config, self._read)
            self._locators[lane].submit(batch)

    def take(self, limit: int) -> list[tuple[Token, JobVerdict]]:
        taken = [self._ready.popleft() for _ in range(min(limit, len(self._ready)))]
        self._open -= len(taken)
        self._verdicts["verdicts"] += len(taken)
        return taken

    def reload(self, config: Config) -> None:
        setup = _setup(config)
        self._model.reload(config.llm)
        self._readers.reload(setup, config.triage)
        self._config = config
        for locator in self._locators.values():
            locator.reload(config)

    def close(self) -> None:
        for locator in self._locators.values():
            locator.close()
        self._readers.close()

    def _read(self, located: list[Located[Token]]) -> None:
        tasks = []
        zone = self._config.zone
        for token, recorded, live, found in located:
            ending = _with_live(recorded, live) if live else recorded
            with self._guarding(token, ending):
                if task := self._task(_Case(token, ending, fact_of(ending, live)), found, zone):
                    tasks.append(task)
        if tasks:
            self._readers.submit(tasks)

    def _task(
        self, case: _Case[Token], found: Request | Reading, zone: tzinfo
    ) -> Task[Reading] | None:
        """None if there is nothing for a reader to do, in which case the verdict is given."""
        _, ending, fact = case
        if not fact.reads_log:
            found = Reading()
        if isinstance(found, Reading) and not fact.reason:
            self._conclude(case, found)
            return None
        request = found if isinstance(found, Request) else Request(files=())
        self._writers.note(ending, request.files)
        request = replace(
            with_record(request, ending, fact, zone),
            before=self._writers.before(ending, request.files),
            wants_excerpt=self._model.enabled and not fact.firm and fact.cause is Cause.UNKNOWN,
        )
        problem = found.problem if isinstance(found, Reading) else None
        on_read = partial(self._on_read, case, request, problem)
        return Task(*group_of(ending), request.files or request.log_globs, request, on_read)

    def _on_read(
        self, case: _Case[Token], asked: Request, problem: str | None, reply: Reading | Unanswered
    ) -> None:
        with self._guarding(case.token, case.ending):
            if isinstance(reply, Unanswered):
                reply = Reading.unread(", ".join(asked.files or asked.log_globs), reply.reason)
            if asked.files:
                self._reach.note(case.ending.user, reply, recent=is_recent(case.ending))
            self._writers.note_read(case.ending, reply.read_to)
            if self._writers.is_shared(case.ending, asked.files):
                reply = of_a_shared_log(reply)
            reading = replace(reply, problem=problem) if problem else reply
            if reading.verdict and needs_model(case.ending, case.fact, reading):
                self._ask_model(case, reading)
            else:
                self._conclude(case, reading)

    def _ask_model(self, case: _Case[Token], reading: Reading) -> None:
        assert reading.verdict is not None
        asked = self._model.submit(reading.excerpt, reading.verdict.fingerprint)
        self._at_model.add(asked)
        asked.add_done_callback(partial(self._on_opinion, case, replace(reading, excerpt=())))
        self._wake.set()

    def _on_opinion(self, case: _Case[Token], reading: Reading, asked: Future[Opinion]) -> None:
        self._at_model.discard(asked)
        assert reading.verdict is not None
        with self._guarding(case.token, case.ending):
            verdict = with_opinion(reading.verdict, asked.result())
            self._conclude(case, replace(reading, verdict=verdict))

    @contextmanager
    def _guarding(self, token: Token, ending: Ending) -> Iterator[None]:
        """An error, as from a time at the edge of the calendar, costs this verdict its cause."""
        try:
            yield
        except Exception:
            log.exception("ending_not_understood", attempt_id=ending.attempt_id)
            self._give(token, ending, _NOT_UNDERSTOOD)

    def _conclude(self, case: _Case[Token], reading: Reading) -> None:
        if reading.problem and reading.verdict is None:
            self._verdicts["logs_unread"] += 1
            self._verdicts["logs_closed"] += reading.closed_to_us
        self._give(case.token, case.ending, combine(case.ending, case.fact, reading))

    def _give(self, token: Token, ending: Ending, verdict: Verdict) -> None:
        self._ready.append((token, JobVerdict.of(ending, verdict)))
        if not self._wake.is_set():
            self._wake.set()


def _with_live(ending: Ending, live: LiveJob) -> Ending:
    """Some records name no owner, and none says whether the owner wants a notice."""
    said = {"quiet": live.quiet, "interactive": live.obstacle is Obstacle.INTERACTIVE}
    if more := {name: True for name, holds in said.items() if holds}:
        ending = replace(ending, details=ending.details | more)
    return ending if ending.user else replace(ending, user=live.user)


def _log_failure(reason: str) -> None:
    log.warning("llm_failed", reason=reason)


def group_of(ending: Ending) -> tuple[str | None, str | None]:
    """Endings that share their turn: one user's array, or all of that user's other jobs."""
    in_array = SCHEDULERS[ending.scheduler].is_one_of_many(ending)
    return ending.user, (ending.array_id or None) if in_array else None


def is_recent(ending: Ending) -> bool:
    return ending.ended_at.timestamp() > time.time() - _RECENT_S


def verdicts_of(endings: Iterable[Ending], config: Config) -> Iterator[JobVerdict]:
    """The daemon's verdicts, in the order of the endings. Clean completions get none.

    It runs the scheduler's queries, reads logs and asks the model if one is configured, and it
    changes nothing. `endings` is read only a window ahead.
    """
    numbered = enumerate(ending for ending in endings if ending.needs_verdict)
    wake = threading.Event()
    pipeline: Pipeline[int] = Pipeline(config, wake)
    verdicts: dict[int, JobVerdict] = {}
    submitted = given = 0
    try:
        while True:
            wake.clear()
            if submitted - given <= WINDOW // 2:
                batch = list(itertools.islice(numbered, WINDOW // 2))
                pipeline.submit(batch)
                submitted += len(batch)
            if given == submitted:
                return
            verdicts.update(pipeline.take(WINDOW))
            if given not in verdicts:
                wake.wait(1)
            while given in verdicts:
                yield verdicts.pop(given)
                given += 1
    finally:
        pipeline.close()


def check_triage(config: Config) -> None:
    """Raises ConfigError if a pipeline could not take on these rules and model settings."""
    _setup(config)
    find_endpoint(config.llm)


def _setup(config: Config) -> Setup:
    return Setup(
        rules=load_rules(config.triage.rules_path),
        access=Access.of(config),
        max_log_bytes=config.triage.max_log_bytes,
    )
