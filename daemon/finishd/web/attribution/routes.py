"""`/logs` and `/healthz`, in the words of nvidia-resiliency-ext 0.7.1."""

import os
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from finishd.web.attribution.service import Attribution, Posted
from finishd.web.refusal import Refusal
from finishd_parsers.joblog.cycles import cycle_in_name

_LONGEST_BODY = 2**14
_LONGEST_PATH = 4096
_LONGEST_WAIT_S = 55
"""The clients that wait give up after 60 s."""
_SOURCE = "finishd"


class _Submission(msgspec.Struct):
    log_path: str
    user: str | None = None
    job_id: str | None = None
    cycle_id: int | None = None
    analysis_intent: Literal["track_only", "progressive", "terminal"] | None = None


class _Question(msgspec.Struct):
    log_path: str
    wait: bool = True


def routes(service: Attribution) -> list[Route]:
    async def submit(request: Request) -> dict[str, Any]:
        asked = msgspec.json.decode(await _body(request), type=_Submission, strict=False)
        path = _path(asked.log_path)
        cycle = cycle_in_name(path) if asked.cycle_id is None else asked.cycle_id
        await service.post(path, cycle, terminal=asked.analysis_intent == "terminal")
        return {
            "submitted": True,
            "normalized_path": path,
            "mode": "single",
            "logs_dir": None,
            "sched_restarts": 0,
            "files_analyzed": 0,
        }

    async def ask(request: Request) -> dict[str, Any]:
        if request.query_params.keys() & {"file", "wl_restart"}:
            advice = "Name one cycle's log in log_path, without file or wl_restart."
            raise Refusal(400, advice, "invalid_parameter")
        asked = msgspec.convert(dict(request.query_params), _Question, strict=False)
        return _told(await service.get(_path(asked.log_path), _LONGEST_WAIT_S * asked.wait))

    async def healthz(_: Request) -> dict[str, Any]:
        return {"status": "ok" if await service.is_well() else "degraded"}

    return [
        Route("/logs", _endpoint(submit), methods=["POST"]),
        Route("/logs", _endpoint(ask)),
        Route("/healthz", _endpoint(healthz)),
    ]


def _endpoint(
    answer: Callable[[Request], Awaitable[dict[str, Any]]],
) -> Callable[[Request], Awaitable[JSONResponse]]:
    async def endpoint(request: Request) -> JSONResponse:
        try:
            return JSONResponse(await answer(request))
        except (msgspec.DecodeError, UnicodeError, RecursionError, ClientDisconnect) as error:
            refusal = Refusal(422, f"The request is malformed: {error}.", "invalid_parameter")
        except Refusal as error:
            refusal = error
        said = {"error_code": refusal.problem.code, "message": refusal.problem.message}
        return JSONResponse(said, refusal.status)

    return endpoint


async def _body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LONGEST_BODY:
            raise Refusal(422, f"The request is over {_LONGEST_BODY} bytes.", "invalid_parameter")
    return body


def _path(text: str) -> str:
    if not text.startswith("/") or "\0" in text or len(text.encode()) > _LONGEST_PATH:
        raise Refusal(400, "log_path must be an absolute path.", "invalid_path")
    return os.path.normpath(f"/{text.lstrip('/')}")


def _told(posted: Posted) -> dict[str, Any]:
    recommendation = {"action": "UNKNOWN", "reason": "", "source": _SOURCE}
    result = {"module": _SOURCE}
    if finding := posted.seen and posted.seen.finding:
        said = f"{finding.cause}: {finding.summary}"
        recommendation |= {"action": finding.action, "reason": said}
        result |= msgspec.to_builtins(finding) | {"result": said}
    return {
        "status": posted.status,
        "recommendation": recommendation,
        "candidate_recommendation": recommendation,
        "result": result,
        "wl_restart": posted.cycle or 0,
        **dict.fromkeys(("wl_restart_count", "fr_dump_path", "fr_analysis", "llm_merged_summary")),
    }
