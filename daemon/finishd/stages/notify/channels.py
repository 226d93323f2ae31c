"""The ways to a person: Apprise's URLs and the site's command. Addresses come from the config."""

import functools
import logging
import time
from abc import ABC, abstractmethod
from typing import Any, cast
from urllib.parse import quote

import msgspec

from finishd.config.notify import NotifyConfig
from finishd.config.schedulers import SchedulerConfig
from finishd.errors import ConfigError, FinishdError, SchedulerUnavailableError
from finishd.files.access import known_account, own_name
from finishd.model.masking import mask_secrets
from finishd.model.notice import ADMINS, Notice
from finishd.policy.telling import fits_an_address
from finishd.schedulers.commands import Commands
from finishd.stages.notify.render import Form, render

OWNERS, COMMAND = "notify.owner_url", "notify.command"

_TIMEOUT_S = 60
_LEVELS = {"recovery": "success", "restart": "warning", "stall": "warning", "test": "info"}


class NotDeliveredError(FinishdError):
    """Its text holds no address and no secret."""


class Channel(ABC):
    @abstractmethod
    def send(self, notice: Notice) -> None:
        """Blocks for a bounded time. Raises NotDeliveredError."""

    def server(self) -> tuple[str, int] | None:
        """The host and port, if it is a mail server."""
        return None


def make_channels(config: NotifyConfig) -> dict[str, Channel]:
    """Each by the name of its setting, which is how the store knows it. Raises ConfigError."""
    urls = {f"notify.urls[{number}]": url for number, url in enumerate(config.urls, 1)}
    urls |= {OWNERS: config.owner_url} if config.owner_url else {}
    channels: dict[str, Channel] = {name: _Url(name, url) for name, url in urls.items()}
    return channels | ({COMMAND: _Command(config.command)} if config.command else {})


def channels_for(recipient: str, names: list[str]) -> list[str]:
    """Where there is no URL for owners, the account that runs finishd is its own administrator."""
    if recipient != ADMINS and not (fits_an_address(recipient) or known_account(recipient)):
        return []
    as_admin = recipient == ADMINS or (recipient == own_name() and OWNERS not in names)
    return [name for name in names if name == COMMAND or (name != OWNERS) == as_admin]


class _Url(Channel):
    def __init__(self, name: str, url: str) -> None:
        self._url = url
        if _service(self._filled("user")) is None:
            raise ConfigError(
                f"{name} is no URL that Apprise understands. It is not shown, since it may hold a "
                "password; docs/notices.md has examples"
            )
        if "{user}" in url and name != OWNERS:
            raise ConfigError(f"{name} is for administrators; move a URL with {{user}} to {OWNERS}")

    def _filled(self, user: str) -> str:
        return self._url.replace("{user}", quote(user, safe=""))

    def server(self) -> tuple[str, int] | None:
        service = _service(self._filled("user"))
        return (service.smtp_host, service.port) if service.protocol == "mailto" else None

    def send(self, notice: Notice) -> None:
        import apprise

        if (service := _service(self._filled(notice.user or own_name()))) is None:
            raise NotDeliveredError("the user's name makes no address")
        form = cast("Form", service.resolve_format().value)
        title, body = render(notice, form, chat=service.protocol != "mailto")
        level = "info" if notice.closing else _LEVELS.get(notice.kind, "failure")
        result = apprise.Apprise(service).notify(body, title, level, body_format=form)
        if not result:
            said = [each.message for each in result.logs()]
            raise NotDeliveredError(
                mask_secrets(said[-1] if said else "it failed")[:300].rstrip(".")
            )


def _service(url: str) -> Any:
    """It is kept, since it remembers how fast its service may be called.

    It does so by the local time, and would sleep for as long as the clock has been set back. So
    there is a new one whenever that time has jumped, as it does when daylight time ends.
    """
    local_s = time.time() + time.localtime().tm_gmtoff
    return _kept_service(url, round(local_s - time.monotonic()))


@functools.lru_cache(maxsize=256)
def _kept_service(url: str, _clock_offset_s: int) -> Any:
    try:
        import apprise
    except ModuleNotFoundError:
        raise ConfigError(
            "notices need Apprise; install finishd with its notify extra: pip install '.[notify]'"
        ) from None
    # Its lines may quote a URL. What matters of them comes back with each result.
    logging.getLogger("apprise").propagate = False
    asset = apprise.AppriseAsset(
        app_id="finishd", app_desc="finishd", app_url="", image_url_mask="", image_url_logo=""
    )
    return apprise.Apprise.instantiate(url, asset=asset)


class _Command(Channel):
    def __init__(self, command: tuple[str, ...]) -> None:
        self._command = command
        self._commands = Commands(SchedulerConfig(command_timeout_s=_TIMEOUT_S))
        if not self._commands.exist(command[0]):
            raise ConfigError(
                f"{COMMAND}: {command[0]} is no program that can be run; give a list, as in "
                '["/usr/local/bin/tell", "--flag"]'
            )

    def send(self, notice: Notice) -> None:
        try:
            done = self._commands.run(*self._command, stdin=msgspec.json.encode(notice) + b"\n")
        except SchedulerUnavailableError as error:
            raise NotDeliveredError(str(error)) from None
        if done.status != 0:
            raise NotDeliveredError(mask_secrets(done.complaint))
