"""Whether `finishd serve` would start, and whom it would let in. It may run as another account."""

import grp
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from finishd.config.settings import Config
from finishd.config.web import WebConfig, missing_extra
from finishd.errors import ConfigError
from finishd.files.access import known_account
from finishd.model.finding import Finding, error, ok, warning

_TIMEOUT_S = 5
_ADVISED = 'address = "/run/finishd-web/socket"'


def check_web(config: Config) -> Iterator[Finding]:
    web = config.web
    if web == WebConfig():
        return
    if missing := missing_extra():
        yield error("web", f"the page needs {missing}", "run deploy/install.sh --web")
        return
    if web.proxy_secret_file:
        yield from _check_proxy(web, Path(web.proxy_secret_file))
    elif web.url or web.admins:
        summary = "only the holder of the printed token can open the page or a notice's link"
        yield warning("web", summary, "set web.proxy_secret_file; see docs/web.md")
    place = web.address if web.on_a_path else f"{web.address} port {web.port}"
    if _answers(web):
        yield ok("web", f"the page's server listens on {place}")
    else:
        remedy = "start it: systemctl enable --now finishd-web"
        yield warning("web", f"nothing listens on {place}", remedy)


def _check_proxy(web: WebConfig, file: Path) -> Iterator[Finding]:
    # A bare name is a credential of the server's unit, and its file is closed to the daemon.
    if file.is_absolute() and (os.access(file, os.R_OK) or not os.path.lexists(file)):
        try:
            web.proxy_secret()
        except ConfigError as problem:
            yield error("web", str(problem), "see 'Behind the site's proxy' in docs/web.md")
    if not web.on_a_path:
        summary = "while the server is down, any user can take its port and hear the proxy's secret"
        yield warning("web", summary, f"set {_ADVISED} in [web]")
    for name in web.admins:
        if not _exists(name):
            summary = f"this host does not know {name} of web.admins"
            yield warning("web", summary, "correct it, unless only the proxy knows that user")


def _exists(admin: str) -> bool:
    if not admin.startswith("@"):
        return known_account(admin) is not None
    try:
        grp.getgrnam(admin[1:])
    except (KeyError, ValueError):
        return False
    return True


def _answers(web: WebConfig) -> bool:
    try:
        if not web.on_a_path:
            socket.create_connection((web.address, web.port), _TIMEOUT_S).close()
            return True
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(_TIMEOUT_S)
            probe.connect(web.address)
    except (OSError, UnicodeError):
        return False
    return True
