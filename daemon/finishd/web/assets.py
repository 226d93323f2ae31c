"""The style sheet, the script and the icon. They hold no data, and so need no credentials."""

import functools
import hashlib
from importlib import resources

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_TYPES = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}


@functools.cache
def _content(name: str) -> bytes:
    own = (resources.files(__package__) / "static" / name).read_bytes()
    if name != "page.css":
        return own
    # The look is the failures report's, and ours adds to it.
    return (resources.files("finishd.reports.failures") / name).read_bytes() + own


@functools.cache
def address(name: str) -> str:
    """It changes with the content, so a browser may keep what it has fetched."""
    return f"/static/{name}?v={hashlib.sha256(_content(name)).hexdigest()[:10]}"


async def _serve(name: str, _: Request) -> Response:
    kept = {"Cache-Control": "max-age=604800"}
    return Response(_content(name), media_type=_TYPES[name], headers=kept)


def routes() -> list[Route]:
    return [Route(f"/static/{name}", functools.partial(_serve, name)) for name in _TYPES]
