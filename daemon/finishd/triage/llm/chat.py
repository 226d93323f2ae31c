"""One question to an OpenAI-compatible server, within a deadline. Imported on first need."""

import asyncio
import email.utils
import math
import re
import time
from collections.abc import Callable, Collection, Mapping
from datetime import UTC
from typing import Any, NamedTuple

import msgspec
import openai

from finishd.backoff import Backoff
from finishd.config.llm import LlmConfig
from finishd.triage.llm.answer import Failure
from finishd.triage.llm.endpoint import Endpoint
from finishd.triage.llm.prompt import RESPONSE_FORMAT

_RETRIES = 2
_FIRST_PAUSE_S = 0.5
_LARGEST_REPLY_BYTES = 2**20
_HEADERS = {"host", "accept", "content-type", "content-length", "user-agent"}
_LENGTH_OPTIONS = ("max_tokens", "max_completion_tokens")
# How vLLM, SGLang, llama.cpp and TGI say that the question and the longest answer do not fit.
_OVER_CONTEXT = re.compile(
    r"(?i)context[ _](?:length|size|window)|max(?:imum)?[ _]model[ _]len|max_new_tokens`? must be"
)


class Reply(NamedTuple):
    text: str
    cut_short: Failure | None = None
    """Why the server ended the text before the model had."""


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class Chat:
    """Remembers which options the server accepts. `may_call` is asked before each request."""

    def __init__(self, endpoint: Endpoint, config: LlmConfig, may_call: Callable[[], bool]) -> None:
        self._endpoint = endpoint
        self._timeout_s = config.timeout_s
        self._may_call = may_call
        self._options: dict[str, Any] = {
            "response_format": RESPONSE_FORMAT,
            "max_tokens": config.max_tokens,
            "temperature": config.temperature,
            "top_p": config.top_p,
        }

    def ask(self, messages: list[dict[str, str]]) -> Reply | Failure:
        # The client's timeouts are for each read, so a server that trickles bytes would never
        # meet them. Only an asynchronous request can be cut off as a whole.
        try:
            return asyncio.run(asyncio.wait_for(self._converse(messages), self._timeout_s))
        except TimeoutError:
            return Failure(f"it did not answer within {self._timeout_s:g} s", timed_out=True)

    async def _converse(self, messages: list[dict[str, str]]) -> Reply | Failure:
        options = self._options
        retries = 0
        async with self._client() as client:
            while self._may_call():
                pause_s = Backoff(_FIRST_PAUSE_S, self._timeout_s).pause_s(retries + 1)
                try:
                    reply = await self._request(client, messages, options)
                except openai.APIStatusError as error:
                    status, complaint = error.status_code, error.response.text
                    if status in (400, 413, 422, 500) and _OVER_CONTEXT.search(complaint):
                        # With no limit of ours, the answer may take what the question leaves.
                        fewer = _without(options, _LENGTH_OPTIONS)
                        if fewer == options:
                            return Failure(
                                "the excerpt does not fit its context (llm.max_excerpt_chars)"
                            )
                        options = fewer
                        continue
                    if (accepted := _without_refused(options, status, complaint)) is not None:
                        options = accepted
                        continue
                    failure = Failure(f"its server answered with HTTP {status}")
                    if status < 500 and status not in (408, 429):
                        return failure
                    pause_s = max(pause_s, _retry_after_s(error.response.headers))
                except openai.APIConnectionError:
                    failure = Failure("its server could not be reached")
                else:
                    self._options = options
                    return reply
                retries += 1
                if retries > _RETRIES or pause_s >= self._timeout_s:
                    return failure
                await asyncio.sleep(pause_s)
        return Failure("this hour's calls are used up (llm.calls_per_hour)")

    def _client(self) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            base_url=self._endpoint.base_url,
            api_key="unused",
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False, event_hooks={"request": [self._set_headers]}
            ),
        )

    async def _set_headers(self, request: Any) -> None:
        """The client adds headers from OPENAI_* variables, which were meant for another server."""
        for name in set(request.headers) - _HEADERS:
            if not name.startswith("x-stainless-"):  # the client reads its own back
                del request.headers[name]
        if self._endpoint.api_key:
            request.headers["authorization"] = f"Bearer {self._endpoint.api_key}"

    async def _request(
        self, client: openai.AsyncOpenAI, messages: Any, options: dict[str, Any]
    ) -> Reply | Failure:
        body = bytearray()
        async with client.chat.completions.with_streaming_response.create(
            model=self._endpoint.model, messages=messages, **options
        ) as response:
            async for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _LARGEST_REPLY_BYTES:
                    return Failure("its reply was too long")
        try:
            choice = msgspec.json.decode(body, type=_Completion).choices[0]
        except (ValueError, IndexError, RecursionError):
            return Failure("its server's reply was not a chat completion")
        content = choice.message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        return Reply(text, _why_cut_short(choice.finish_reason, options))


def _why_cut_short(finish_reason: str | None, options: dict[str, Any]) -> Failure | None:
    if finish_reason == "content_filter":
        return Failure("its server's content filter withheld the answer")
    if finish_reason != "length":
        return None
    if any(name in options for name in _LENGTH_OPTIONS):
        return Failure("its answer was cut off at the length limit (llm.max_tokens)")
    return Failure("its answer was cut off at its server's limit of context length")


def _without(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _without_refused(options: dict[str, Any], status: int, complaint: str) -> dict[str, Any] | None:
    """The options to try next, if the server's complaint may be about one of them."""
    if status not in (400, 422, 500, 501):
        return None
    named = [name for name in options if name in complaint]
    if not named and status != 500 and "response_format" in options:
        named = ["response_format"]
    if not named:
        return None
    fewer = _without(options, named)
    if "max_tokens" in named and "max_completion_tokens" in complaint:
        fewer["max_completion_tokens"] = options["max_tokens"]
    return fewer


def _retry_after_s(headers: Mapping[str, str]) -> float:
    """The header holds seconds or a date. A date is by the server's clock, which may be off."""
    retry_after = headers.get("retry-after", "")
    if (due := _epoch(retry_after)) is not None:
        return due - (_epoch(headers.get("date", "")) or time.time())
    try:
        seconds = float(retry_after)
    except ValueError:
        return 0
    return seconds if math.isfinite(seconds) else 0


def _epoch(http_date: str) -> float | None:
    try:
        moment = email.utils.parsedate_to_datetime(http_date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
