"""The `[web]` section."""

import importlib.util
import re
from typing import Annotated
from urllib.parse import urlsplit

import msgspec

from finishd.config.secrets import read_secret
from finishd.config.section import Section
from finishd.errors import ConfigError

_PLAIN_PATH = re.compile(r"(?:/[\w~-][\w.~-]*)*/?", re.ASCII)
_SHORTEST_SECRET = 16


class WebConfig(Section, frozen=True, kw_only=True):
    url: str | None = None
    """The page's public address, such as `https://hpc.example.org/finishd`. Notices link to it."""
    address: Annotated[str, msgspec.Meta(min_length=1, max_length=253)] = "127.0.0.1"
    """Where `finishd serve` listens. A path, as `/run/finishd-web/socket`, is a Unix socket."""
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8642
    """With 0 the system picks a free port."""
    proxy_secret_file: str | None = None
    """Holds the secret by which the site's proxy is known. Without it, a token opens the page."""
    admins: tuple[str, ...] = ()
    """Behind a proxy, the users and `@groups` who see everything. Others see their own jobs."""

    def __post_init__(self) -> None:
        if self.url is None:
            return
        parts = urlsplit(self.url)
        plain = parts.hostname and not (parts.query or parts.fragment or "@" in parts.netloc)
        if not (parts.scheme in ("http", "https") and plain and _PLAIN_PATH.fullmatch(parts.path)):
            raise ValueError("url must be a plain address, such as https://hpc.example.org/finishd")
        msgspec.structs.force_setattr(self, "url", self.url.rstrip("/"))

    @property
    def prefix(self) -> str:
        """The path under which the page lives, without a slash at its end."""
        return urlsplit(self.url or "").path

    @property
    def on_a_path(self) -> bool:
        return self.address.startswith("/")

    def proxy_secret(self) -> str | None:
        if self.proxy_secret_file is None:
            return None
        secret = read_secret(self.proxy_secret_file, "web.proxy_secret_file")
        if len(secret) < _SHORTEST_SECRET or not secret.isascii():
            raise ConfigError(
                f"web.proxy_secret_file: the secret must be at least {_SHORTEST_SECRET} ASCII "
                "characters; make one with `openssl rand -hex 32`"
            )
        return secret


def missing_extra() -> str:
    """The server's libraries that are not installed, as a list in words."""
    needed = ("starlette", "uvicorn", "jinja2")
    return ", ".join(each for each in needed if importlib.util.find_spec(each) is None)
