"""A real `finishd serve`, and those who ask it."""

import contextlib
import re
import time

import httpx

from finishd.web.identity import SECRET_HEADER, USER_HEADER
from tests.support.commands import running
from tests.support.labs import wait_until

SECRET = "0123456789abcdef0123456789abcdef"
ADMIN = "rosa"


def as_user(name):
    """The headers that the site's proxy adds."""
    return {USER_HEADER: name, SECRET_HEADER: SECRET}


def behind_a_proxy(folder):
    """The settings, as variables."""
    (file := folder / "proxy-secret").write_text(f"{SECRET}\n")
    return {"FINISHD_WEB_PROXY_SECRET_FILE": str(file), "FINISHD_WEB_ADMINS": ADMIN}


class Server:
    def __init__(self, process, client):
        self.process, self.client = process, client
        self.url = str(client.base_url).rstrip("/")

    def get(self, path, user=ADMIN, **options):
        """It waits for a report."""
        options.setdefault("headers", as_user(user) if user else {})
        while (response := self.client.get(path, **options)).status_code == 202:
            time.sleep(0.1)
        return response

    def api(self, path, user=ADMIN, /, **params):
        response = self.get(f"/api/v1{path}", user, **({"params": params} if params else {}))
        assert response.status_code == 200, response.text
        return response.json()

    def every(self, path, user=ADMIN, /, **params):
        """The items of all pages."""
        page = self.api(path, user, **params)
        yield from page["items"]
        while page["next"]:
            page = self.api(path, user, **params | {"cursor": page["next"]})
            yield from page["items"]


@contextlib.contextmanager
def serving(*args, env=None):
    with running("serve", "--port=0", "--timezone=UTC", *args, env=env) as process:
        wait_until(lambda: process.printed() or process.process.poll() is not None, 60)
        address = re.search(r'"listening":"(.*?)"', process.log())[1]
        socket = address.removeprefix("unix:") if address.startswith("unix:") else None
        with httpx.Client(
            base_url="http://localhost" if socket else address,
            transport=httpx.HTTPTransport(uds=socket),
            timeout=60,
            trust_env=False,
        ) as client:
            yield Server(process, client)
