"""The routes. Each request for the page or the API takes the one way through `Site.respond`."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

import anyio
import msgspec
import structlog
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from finishd.config.settings import Config
from finishd.model.escaping import escape_json
from finishd.web import assets, openapi, params
from finishd.web.attribution import routes as attribution_routes
from finishd.web.attribution.service import Attribution
from finishd.web.desk import Desk
from finishd.web.envelope import Envelope
from finishd.web.identity import Door, Viewer
from finishd.web.pages import Pages
from finishd.web.refusal import Refusal
from finishd.web.report.shelf import Shelf
from finishd.web.screens import API, SCREENS, Screen

log = structlog.get_logger()

Result = TypeVar("Result")

_THREADS = 2
"""More would only fight over the interpreter, and take the processor from the daemon."""
_MOST_WAITING = 200
_CRASHED = "finishd has a fault of its own here. The server's log has the details."


class Site:
    def __init__(self, config: Config, door: Door) -> None:
        self._door, self._prefix = door, config.web.prefix
        self._desk, self._pages, self.shelf = Desk(config), Pages(config), Shelf(config)
        self._threads = anyio.CapacityLimiter(_THREADS)

    async def respond(self, screen: Screen | None, request: Request) -> Response:
        """Without credentials, a path that exists is like one that does not."""
        as_json, viewer = request.scope["path"].startswith("/api/"), None
        try:
            viewer = await anyio.to_thread.run_sync(self._door.viewer, request)
            viewer = viewer.posing_as(request.query_params.get("as"))
            if screen:
                response = await self._screen(screen, request, viewer, as_json)
            elif request.scope["path"] == f"{API}/openapi.json":
                response = _json(openapi.description(self._prefix))
            else:
                hint = f"{API}/openapi.json lists the paths." if as_json else "Check its spelling."
                raise Refusal(404, f"There is nothing at this address. {hint}")
        except Refusal as refusal:
            response = self._refuse(screen, request, viewer, refusal, as_json)
        except Exception:
            log.exception("request_failed", screen=screen and screen.name)
            response = self._refuse(screen, request, viewer, Refusal(500, _CRASHED), as_json)
        if not as_json:
            self._door.remember(request, response)
        return response

    def _refuse(
        self,
        screen: Screen | None,
        request: Request,
        viewer: Viewer | None,
        why: Refusal,
        as_json: bool,
    ) -> Response:
        if as_json:
            response = _json(why.problem, why.status)
        else:
            response = self._pages.refusal(request, screen, viewer, why)
        if why.status == 401 and self._door.token:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def _screen(
        self, screen: Screen, request: Request, viewer: Viewer, as_json: bool
    ) -> Response:
        asked = params.parse(screen.params, request.query_params, request.path_params)
        if isinstance(asked, params.ReportParams):
            made = self.shelf.take(viewer, asked)
            if as_json:
                response = _json(made.record)
            else:
                response = self._pages.report(request, screen, viewer, asked, made)
            if made.record.made_at is None:
                response.status_code, response.headers["Retry-After"] = 202, "1"
            return response

        def work() -> Response:
            record = self._desk.answer(screen, viewer, asked)
            if as_json:
                return _json(record)
            return self._pages.screen(request, screen, viewer, asked, record)

        return await self._in_turn(work)

    async def _in_turn(self, work: Callable[[], Result]) -> Result:
        if self._threads.statistics().tasks_waiting >= _MOST_WAITING:
            raise Refusal(503, "The server has too many requests. Try again in a moment.")
        return await anyio.to_thread.run_sync(work, limiter=self._threads)


def _json(value: object, status: int = 200) -> Response:
    body = escape_json(msgspec.json.encode(value)) + b"\n"
    return Response(body, status, media_type="application/json")


def make_app(
    config: Config, door: Door, attribution: Attribution | None, on_ready: Callable[[], None]
) -> Starlette:
    site = Site(config, door)

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(site.shelf.close)
            if attribution:
                await attribution.start()
                stack.push_async_callback(attribution.close)
            on_ready()
            yield

    routes = [
        *assets.routes(),
        *(attribution_routes.routes(attribution) if attribution else ()),
        *(Route(each.page, partial(site.respond, each)) for each in SCREENS),
        *(Route(API + each.api, partial(site.respond, each)) for each in SCREENS),
        Route("/{anything:path}", partial(site.respond, None)),
    ]
    envelope = Middleware(Envelope, prefix=config.web.prefix)
    return Starlette(routes=routes, middleware=[envelope], lifespan=lifespan)
