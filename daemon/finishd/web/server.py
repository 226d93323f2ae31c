"""The process: it listens, and serves until it is told to stop."""

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from finishd.config.settings import Config


def run_server(config: Config) -> None:
    app = Starlette(routes=[Route("/healthz", lambda _: JSONResponse({"status": "ok"}))])
    uvicorn.run(app, host=config.web.address, port=config.web.port)
