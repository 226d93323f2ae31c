"""Who is asking. Any user of the host can reach the port, so an address proves nothing."""

import grp
import hmac
import secrets
from typing import NamedTuple

from cachetools.func import ttl_cache
from starlette.requests import Request
from starlette.responses import Response

from finishd.config.web import WebConfig
from finishd.files.access import known_account
from finishd.web.refusal import Refusal

USER_HEADER = "X-Remote-User"
SECRET_HEADER = "X-Finishd-Secret"

_GROUP_LIFE_S = 60


class Viewer(NamedTuple):
    name: str | None
    """None for the holder of the token."""
    user: str | None
    """The owner whose jobs alone may be seen. None for an administrator."""
    posing: bool = False
    """An administrator has asked to see what `user` sees."""

    @property
    def is_admin(self) -> bool:
        return self.user is None

    def posing_as(self, user: str | None) -> "Viewer":
        if not user or user == self.user:
            return self
        if not self.is_admin:
            raise Refusal(403, "Only an administrator can see the page as another user.")
        return Viewer(self.name, user, posing=True)


class Door:
    """It knows either the site's proxy or, where there is none, the holder of a token."""

    def __init__(self, config: WebConfig) -> None:
        self._config = config
        of_proxy = config.proxy_secret()
        self._secret = of_proxy or secrets.token_hex(24)
        self.token = None if of_proxy else self._secret

    def viewer(self, request: Request) -> Viewer:
        """Raises Refusal. It may wait for the site's directory, so call it on a thread."""
        return self._holder(request) if self.token else self._vouched_for(request)

    def remember(self, request: Request, response: Response) -> None:
        """A browser that came with the link keeps the token in a cookie."""
        if self.token and self._is_right(request.query_params.get("token")):
            response.set_cookie(
                _cookie_name(request),
                self.token,
                path=self._config.prefix or "/",
                httponly=True,
                secure=(self._config.url or "").startswith("https:"),
            )

    def _holder(self, request: Request) -> Viewer:
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        offered = (
            request.query_params.get("token"),
            bearer.strip() if scheme.lower() in ("bearer", "token") else None,
            request.cookies.get(_cookie_name(request)),
        )
        if any(map(self._is_right, offered)):
            return Viewer(None, None)
        raise Refusal(
            401,
            "Open the link that `finishd serve` printed when it last started. A program sends "
            "that link's token as `Authorization: Bearer TOKEN`.",
        )

    def _vouched_for(self, request: Request) -> Viewer:
        if not self._is_right(request.headers.get(SECRET_HEADER)):
            raise Refusal(401, "This request did not come through the site's proxy. Sign in there.")
        # Of two such headers, one is the client's own.
        names = request.headers.getlist(USER_HEADER)
        # Apache writes `(null)` for a variable that is not set.
        if len(names) != 1 or names[0].strip() in ("", "(null)"):
            raise Refusal(401, f"The site's proxy must name one user in the header {USER_HEADER}.")
        name = names[0].encode("latin-1").decode(errors="replace").strip()
        return Viewer(name, None if self._is_admin(name) else name)

    def _is_right(self, offered: str | None) -> bool:
        return hmac.compare_digest((offered or "").encode(errors="replace"), self._secret.encode())

    def _is_admin(self, name: str) -> bool:
        return any(
            _is_in_group(name, each[1:]) if each.startswith("@") else name == each
            for each in self._config.admins
        )


def _cookie_name(request: Request) -> str:
    """Browsers share a host's cookies among its ports."""
    _, port = request.scope.get("server") or (None, None)
    return f"finishd-{port or 0}"


@ttl_cache(maxsize=4096, ttl=_GROUP_LIFE_S)
def _is_in_group(user: str, group: str) -> bool:
    try:
        gid = grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        return False
    account = known_account(user)
    return account is not None and gid in account.groups
