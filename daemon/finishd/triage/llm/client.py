"""The model behind its limits: a cache, shared calls, a few at once and so many an hour."""

import math
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cachetools import TLRUCache

from finishd.config.llm import LlmConfig
from finishd.model.verdict import Evidence
from finishd.triage.llm import prompt
from finishd.triage.llm.answer import Answer, CannotTell, Failure, Opinion
from finishd.triage.llm.endpoint import find_endpoint

if TYPE_CHECKING:
    from finishd.triage.llm.chat import Chat

_CACHE_SIZE = 4096
_ANSWER_LIFE_S = 24 * 3600
# Long enough that an array's tasks do not each try a broken server.
_FAILURE_LIFE_S = 60
_WORD = re.compile(r"\b[^\W\d]{2,}\b")


@dataclass
class _Question:
    key: str
    lines: list[Evidence]
    asked_at: float
    life_s: float = math.inf
    result: Future[Opinion] = field(default_factory=Future)


class Model:
    """Safe to share between threads. Raises ConfigError if the endpoint or key is unusable.

    `counts` holds `llm_calls` (requests), `llm_failures`, `llm_timeouts` and `llm_cache_hits`.
    It logs nothing, since the program may not be ours: `on_failure` is told why a call failed.
    """

    def __init__(
        self,
        config: LlmConfig,
        clock: Callable[[], float] = time.monotonic,
        on_failure: Callable[[str], None] = lambda _reason: None,
    ) -> None:
        self._on_failure = on_failure
        self.config = config
        self.endpoint = find_endpoint(config)
        self.counts = Counter(llm_calls=0, llm_failures=0, llm_timeouts=0, llm_cache_hits=0)
        self._clock = clock
        self._lock = threading.Lock()
        self._questions: TLRUCache[str, _Question] = TLRUCache(
            _CACHE_SIZE, ttu=lambda _, question, now: now + question.life_s, timer=clock
        )
        self._waiting: deque[_Question] = deque()
        self._callers = 0
        self._call_times: deque[float] = deque()
        self._chat: Chat | None = None

    @property
    def enabled(self) -> bool:
        """Whether an endpoint or a key is configured. If not, nothing is ever sent."""
        return self.endpoint is not None

    def reload(self, config: LlmConfig) -> None:
        """Take on new settings. The calls of the past hour still count."""
        endpoint = find_endpoint(config)
        with self._lock:
            if (endpoint, config) != (self.endpoint, self.config):
                self.endpoint, self.config, self._chat = endpoint, config, None
                self._questions.clear()

    def ask(self, excerpt: Sequence[Evidence], fingerprint: str | None) -> Opinion:
        """The cause that the excerpt shows. Blocks for a bounded time and never raises."""
        return self.submit(excerpt, fingerprint).result()

    def submit(self, excerpt: Sequence[Evidence], fingerprint: str | None) -> Future[Opinion]:
        """`ask` without the wait. Those who ask about one fingerprint share one call."""
        mine: Future[Opinion] = Future()
        if not self.enabled:
            mine.set_result(Failure("no model is configured"))
        elif not any(line.text.strip() for line in excerpt):
            mine.set_result(CannotTell())
        else:
            self._join(excerpt, fingerprint, mine)
        return mine

    def _join(
        self, excerpt: Sequence[Evidence], fingerprint: str | None, mine: Future[Opinion]
    ) -> None:
        key = fingerprint or str(hash(tuple(line.text for line in excerpt)))
        question, asked_by_me = self._question(key, excerpt)

        def adopt(shared: Future[Opinion]) -> None:
            opinion = shared.result()
            if asked_by_me or not isinstance(opinion, Answer):
                mine.set_result(opinion)
            # The answer quotes another job's log, perhaps another user's. It holds for this job
            # only if its log has such a line too, and that line is the evidence.
            elif line := _counterpart(opinion.evidence, excerpt):
                mine.set_result(Answer(cause=opinion.cause, evidence=line))
            elif fingerprint:
                self._join(excerpt, None, mine)
            else:
                mine.set_result(CannotTell())

        question.result.add_done_callback(adopt)

    def _question(self, key: str, excerpt: Sequence[Evidence]) -> tuple[_Question, bool]:
        """The open or cached question for `key`, else a new one; and whether it is new."""
        with self._lock:
            if question := self._questions.get(key):
                self.counts["llm_cache_hits"] += 1
                return question, False
            lines = prompt.lines_to_send(excerpt, self.config.max_excerpt_chars)
            question = self._questions[key] = _Question(key, lines, self._clock())
            self._waiting.append(question)
            if self._callers < self.config.concurrency:
                # A daemon thread, so that a hung model cannot delay the process's exit.
                threading.Thread(target=self._call_while_needed, name="llm", daemon=True).start()
                self._callers += 1
            return question, True

    def _call_while_needed(self) -> None:
        while question := self._next_question():
            try:
                opinion = self._call(question)
            except Exception as error:  # noqa: BLE001
                # Only the type: the text of a client's error may hold the key or the excerpt.
                opinion = Failure(f"the request failed ({type(error).__name__})")
            life_s: float = _ANSWER_LIFE_S
            if isinstance(opinion, Failure):
                life_s = _FAILURE_LIFE_S
                self._on_failure(opinion.reason)
                with self._lock:
                    self.counts.update(llm_failures=1, llm_timeouts=int(opinion.timed_out))
            with self._lock:
                question.lines, question.life_s = [], life_s
                # Storing it again starts its life. After a reload it is no longer wanted.
                if self._questions.get(question.key) is question:
                    self._questions[question.key] = question
            question.result.set_result(opinion)

    def _next_question(self) -> _Question | None:
        with self._lock:
            if self._waiting:
                return self._waiting.popleft()
            self._callers -= 1
            return None

    def _call(self, question: _Question) -> Opinion:
        from finishd.triage.llm.chat import Chat

        with self._lock:
            if self.endpoint is None:
                return Failure("no model is configured")
            if self._clock() - question.asked_at > self.config.max_wait_s:
                return Failure("it was busy with other questions", timed_out=True)
            if not self._has_calls_left():
                return Failure("this hour's calls are used up (llm.calls_per_hour)")
            chat = self._chat = self._chat or Chat(self.endpoint, self.config, self._take_call)
        reply = chat.ask(prompt.messages(question.lines))
        if isinstance(reply, Failure):
            return reply
        opinion = prompt.read_reply(reply.text, question.lines)
        return (reply.cut_short or opinion) if isinstance(opinion, Failure) else opinion

    def _has_calls_left(self) -> bool:
        while self._call_times and self._call_times[0] <= self._clock() - 3600:
            self._call_times.popleft()
        return len(self._call_times) < self.config.calls_per_hour

    def _take_call(self) -> bool:
        with self._lock:
            if allowed := self._has_calls_left():
                self._call_times.append(self._clock())
                self.counts["llm_calls"] += 1
            return allowed


def _counterpart(quoted: Evidence, excerpt: Sequence[Evidence]) -> Evidence | None:
    """The line that says what `quoted` says, whatever its numbers and a name or two."""
    wanted = set(_WORD.findall(quoted.text))

    def likeness(line: Evidence) -> float:
        words = set(_WORD.findall(line.text[: 2 * len(quoted.text)]))
        return len(wanted & words) / (len(wanted | words) or 1)

    best = max(excerpt, key=likeness)
    return next(iter(prompt.lines_to_send([best], 10**6)), None) if likeness(best) >= 0.5 else None
