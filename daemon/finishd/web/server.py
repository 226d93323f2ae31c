"""The process: it listens, says where, and serves until it is told to stop."""

import contextlib
import logging
import signal
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

import structlog
import uvicorn

from finishd.config.settings import Config
from finishd.config.web import WebConfig
from finishd.errors import FinishdError, StateError
from finishd.service import systemd
from finishd.service.logging import set_up_logs
from finishd.store.database import FILE_NAME
from finishd.web.app import make_app
from finishd.web.attribution.service import Attribution
from finishd.web.identity import Door

log = structlog.get_logger()

_STOP_S = 3


def run_server(config: Config, attribution_root: Path | None, say: Callable[[str], None]) -> None:
    """`say` gets the lines that tell a person where to go."""
    set_up_logs(config.log_level)
    door = Door(config.web)
    attribution = Attribution(attribution_root, config) if attribution_root else None
    if attribution is None:
        _check_store(config.state_path)
    with _listening(config.web) as (listener, here):

        def announce() -> None:
            public = config.web.url or here
            log.info("started", listening=here, state_dir=str(config.state_path))
            if attribution:
                say(f"NVRx's attribution service for {attribution.root} is at {here}")
            if door.token:
                say("Whoever has this link sees every user's jobs. It holds until the next start:")
                local = f"{here}{config.web.prefix}"
                for each in dict.fromkeys([public] if config.web.on_a_path else [local, public]):
                    say(f"  {each}/?token={door.token}")
            else:
                say(f"The page is at {public}/, for those whom the site's proxy lets in.")
            systemd.notify("READY=1")

        settings = uvicorn.Config(
            make_app(config, door, attribution, announce),
            log_config=None,
            access_log=False,  # An address may hold the token.
            server_header=False,
            proxy_headers=False,
            ws="none",
            lifespan="on",
            timeout_graceful_shutdown=_STOP_S,
        )
        logging.getLogger("uvicorn").addHandler(_ToOurLog(logging.ERROR))
        server = uvicorn.Server(settings)
        # uvicorn stops in good order, and then raises the signal again, which would kill us.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])


class _ToOurLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.error("server_error", error=record.getMessage(), exc_info=record.exc_info)


def _check_store(folder: Path) -> None:
    try:
        (folder / FILE_NAME).open("rb").close()
    except (FileNotFoundError, NotADirectoryError):
        raise StateError(
            f"no finishd state in {folder}; name its folder with --state-dir, or start the daemon"
        ) from None
    except OSError as error:
        raise StateError(
            f"cannot read {folder / FILE_NAME}: {error.strerror}; "
            "run this as the daemon's account, or as one in its group"
        ) from None


@contextlib.contextmanager
def _listening(web: WebConfig) -> Iterator[tuple[socket.socket, str]]:
    """The socket, and its address for people."""
    try:
        listener = _on_a_path(Path(web.address)) if web.on_a_path else _on_a_port(web)
    except (OSError, UnicodeError) as error:
        place = web.address if web.on_a_path else f"{web.address} port {web.port}"
        raise FinishdError(
            f"cannot listen on {place}: {getattr(error, 'strerror', None) or error}; "
            "change it with --port or --address"
        ) from None
    with listener:
        if web.on_a_path:
            try:
                yield listener, f"unix:{web.address}"
            finally:
                Path(web.address).unlink(missing_ok=True)
            return
        host, port = listener.getsockname()[:2]
        host = socket.gethostname() if host in ("0.0.0.0", "::") else host
        yield listener, f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _on_a_port(web: WebConfig) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(web.address, web.port, type=socket.SOCK_STREAM)[0]
    both = web.address == "::" and socket.has_dualstack_ipv6()
    listener = socket.create_server(address, family=family, dualstack_ipv6=both)
    # Connections inherit it. Without it each answer on a kept connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _on_a_path(path: Path) -> socket.socket:
    """Anybody may connect, as to a port. But nobody else can take its place and hear the secret."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)):
                path.unlink()  # A server that was killed has left it.
    listener = socket.create_server(str(path), family=socket.AF_UNIX)
    path.chmod(0o666)
    return listener
