"""Prometheus metrics, worked out when they are asked for. Imported only if they are served."""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from finishd.errors import StateError
from finishd.model.decision import DecisionKind, Result
from finishd.model.ending import Scheduler, State
from finishd.model.incident import IncidentKind
from finishd.model.verdict import Action
from finishd.model.watch import Status
from finishd.service.monitoring.holdings import Holdings, survey
from finishd.service.monitoring.pulse import Pulse
from finishd.store import census, messages
from finishd.store.database import Store
from finishd.store.watched import Tally

log = structlog.get_logger()

_MESSAGES_A_SURVEY = 25_000
_REST_FACTOR = 100
"""A survey of the store is reused for this many times the processor time that it took."""

# By the first word of a routing key: the metric, and the label that its last word becomes.
_MESSAGES: dict[str, tuple[str, str, Iterable[str]]] = {
    "finished": ("endings", "state", State),
    "verdict": ("verdicts", "action", Action),
    "decision": ("decisions", "decision", DecisionKind),
    "outcome": ("outcomes", "result", Result),
    "revised": ("revisions", "action", Action),
    "incident": ("incidents", "event", ("opened", "closed")),
    "node": ("node_events", "event", ("suspected", "drained", "returned")),
    "stall": ("stalls", "event", ("stalled", "recovered")),
}
_WAITS_FOR = "outage", "paused", "breaker_open", "user_cap", "array_cap"
_COUNTS = {
    "verdicts": ("triaged", "Endings that this process gave a verdict."),
    "logs_unread": ("logs_unread", "Verdicts given without the job's log."),
    "logs_closed": ("logs_closed", "Jobs whose logs were closed to finishd's account."),
    "log_reads": ("log_reads", "Jobs whose logs were read."),
    "log_read_timeouts": ("log_read_timeouts", "Reads of a job's log that hung."),
    "reader_crashes": ("reader_crashes", "Reader processes that died."),
    "llm_calls": ("llm_calls", "Requests to the model."),
    "llm_failures": ("llm_failures", "Questions that the model did not answer."),
    "llm_timeouts": ("llm_timeouts", "Questions that the model did not answer in time."),
    "llm_cache_hits": ("llm_cache_hits", "Questions that an earlier answer served."),
    "notices_sent": ("notices_sent", "Notices that a channel took."),
    "notice_failures": ("notice_failures", "Tries at which a channel did not take a notice."),
}

_Samples = Iterable[tuple[Sequence[str], float]]


class Metrics:
    """`folder` is the state folder, for a process that has one."""

    def __init__(
        self, pulse: Callable[[], Pulse], counts: Callable[[], Counter[str]], folder: Path | None
    ) -> None:
        self._pulse, self._counts, self._folder = pulse, counts, folder
        self._version = metadata.version("finishd")
        self._lock = threading.Lock()
        self._holdings: Holdings | None = None
        self._survey_at = 0.0
        self._stored: Counter[str] = Counter()
        self._counted_seq = 0
        if folder:
            with Store(folder, create=False) as store:
                self._counted_seq = messages.last_seq(store)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        with self._lock:
            if self._folder and time.monotonic() >= self._survey_at:
                self._survey(self._folder)
            return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        pulse = self._pulse()
        about = [((self._version, pulse.restart_mode), 1)]
        yield _gauge("info", "Always 1.", about, "version", "restart_mode")
        yield from _of_process(pulse)
        yield from _of_sources(pulse, self._holdings)
        counts = self._counts()
        for key, (name, text) in _COUNTS.items():
            if key in counts:
                yield CounterMetricFamily(f"finishd_{name}", text, counts[key])
        if self._folder:
            yield _single("store_up", "Whether the store can be read.", self._holdings is not None)
            yield from _of_messages(self._stored)
        if self._holdings:
            yield from _of_store(self._holdings)
            yield from _of_incidents(self._holdings)
            yield from _of_running(self._holdings.running)

    def _survey(self, folder: Path) -> None:
        began_s = time.thread_time()
        try:
            # Each request has a thread of its own, and a shared Store keeps a connection for each.
            with Store(folder, create=False) as store:
                self._holdings = survey(store)
                new, self._counted_seq = census.routing_keys(
                    store, self._counted_seq, _MESSAGES_A_SURVEY
                )
            self._stored.update(new)
        except (sqlite3.Error, StateError, OSError) as error:
            self._holdings = None
            log.warning("store_unavailable", stage="metrics", error=str(error))
        self._survey_at = time.monotonic() + (time.thread_time() - began_s) * _REST_FACTOR


def _of_process(pulse: Pulse) -> Iterator[Metric]:
    alive = [([stage.name], stage.alive) for stage in pulse.stages]
    yield _gauge("stage_alive", "0 if a step has lasted for stall_s.", alive, "stage")
    failures = [([stage.name], stage.failures) for stage in pulse.stages]
    yield _gauge("stage_failures", "Steps in a row that failed.", failures, "stage")
    troubled = [([stage.name], bool(stage.problem)) for stage in pulse.stages]
    yield _gauge("stage_problem", "1 if it runs but cannot do its job.", troubled, "stage")
    warned = [([stage.name], bool(stage.warning)) for stage in pulse.stages]
    yield _gauge("stage_warning", "1 if it leaves a part of its job undone.", warned, "stage")
    for state, text in (("up", "takes messages"), ("blocked", "has a memory or disk alarm")):
        links = [([broker.link], broker.state == state) for broker in pulse.brokers]
        yield _gauge(f"broker_{state}", f"Whether the broker {text}.", links, "link")
    yield _single(
        "reload_refused", "Whether the last reload was refused.", bool(pulse.reload_error)
    )


def _of_sources(pulse: Pulse, holdings: Holdings | None) -> Iterator[Metric]:
    # A source that the settings name twice must not give two samples.
    sources = {(each.scheduler.value, each.source): each for each in pulse.sources}.items()
    labels = "scheduler", "source"
    up = [(key, each.partial or not each.problem) for key, each in sources]
    yield _gauge("source_up", "Whether the source can be read.", up, *labels)
    partial = [(key, each.partial) for key, each in sources]
    yield _gauge("source_partial", "Whether some of its files are left out.", partial, *labels)
    files = [(key, each.files) for key, each in sources if each.files is not None]
    yield _gauge("source_files", "Files that the source names.", files, *labels)
    unread = [(key, each.unread_bytes) for key, each in sources if each.unread_bytes is not None]
    yield _gauge("source_unread_bytes", "What is written and not yet read.", unread, *labels)
    polled = any(each.kind == "sacct" for each in pulse.sources)
    if polled and holdings and holdings.sacct_behind_s is not None:
        yield _single("sacct_behind_seconds", "How far sacct lags.", holdings.sacct_behind_s)


def _of_messages(stored: Counter[str]) -> Iterator[Metric]:
    """Every series is there from the start, or `increase` would miss its first event."""
    for kind, (name, label, values) in _MESSAGES.items():
        text = f"{name.replace('_', ' ').capitalize()} stored since the start."
        family = CounterMetricFamily(f"finishd_{name}", text, labels=["scheduler", label])
        for scheduler in Scheduler:
            for value in values:
                family.add_metric([scheduler, value], stored[f"{kind}.{scheduler}.{value}"])
        yield family


def _of_store(holdings: Holdings) -> Iterator[Metric]:
    backlog = holdings.backlog.items()
    counts = [([stage], each.messages) for stage, each in backlog]
    yield _gauge("backlog_messages", "Messages that await a stage.", counts, "stage")
    ages = [([stage], each.oldest_s or 0) for stage, each in backlog]
    yield _gauge("backlog_age_seconds", "How long the oldest has waited.", ages, "stage")
    kept = [([kind], count) for kind, count in holdings.set_aside.items()]
    yield _gauge("set_aside", "Malformed records and gaps in the store.", kept, "kind")
    unsent = sum(each.notices for each in holdings.notices)
    yield _single("notices_waiting", "Notices that await delivery.", unsent)
    yield _single("restarts_paused", "Whether a person has paused restarts.", bool(holdings.pause))
    yield _single("breakers_open", "Clusters whose breaker is open.", len(holdings.open_breakers))
    yield _single("store_bytes", "The size of the store.", holdings.size_bytes)
    yield _single("store_free_bytes", "Free space on its filesystem.", holdings.free_bytes)


def _of_incidents(holdings: Holdings) -> Iterator[Metric]:
    kinds = Counter(each.kind for each in holdings.open_incidents)
    opened = [([kind], kinds[kind]) for kind in IncidentKind]
    yield _gauge("incidents_open", "Incidents that are not over.", opened, "kind")
    bad = [([it.scheduler.value, it.cluster, it.node, it.status], 1) for it in holdings.bad_nodes]
    labels = "scheduler", "cluster", "node", "status"
    yield _gauge("bad_node", "1 for each suspect node, in service or not.", bad, *labels)
    waiting = Counter(dict.fromkeys(_WAITS_FOR, 0))
    for each in holdings.waiting:
        waiting[each.waits_for] += each.jobs
    jobs = [([code], count) for code, count in waiting.items()]
    yield _gauge("jobs_waiting", "Jobs whose restart is held back.", jobs, "waits_for")


def _of_running(running: Tally) -> Iterator[Metric]:
    jobs = [([status], running.jobs.get(status, 0)) for status in Status]
    yield _gauge("jobs_running", "Running jobs that are watched.", jobs, "status")
    yield _single("stalled_gpus", "GPUs that stalled or failed jobs hold.", running.idle_gpus)


def _gauge(name: str, text: str, samples: _Samples, *labels: str) -> Metric:
    family = GaugeMetricFamily(f"finishd_{name}", text, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _single(name: str, text: str, value: float) -> Metric:
    return _gauge(name, text, [((), value)])
