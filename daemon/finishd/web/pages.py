"""From a record to HTML. Every value is masked, has its controls spelled out, and is escaped."""

import secrets
import shlex
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse

from finishd.config.settings import Config
from finishd.model import words
from finishd.model.decision import DecisionKind
from finishd.model.ending import State
from finishd.model.escaping import escape_text
from finishd.model.masking import mask_secrets
from finishd.model.verdict import Cause
from finishd.model.words import counted
from finishd.reports.failures.period import Origin
from finishd.reports.failures.wording import amount
from finishd.web import assets, drawing, phrases
from finishd.web.envelope import POLICY
from finishd.web.identity import Viewer
from finishd.web.params import OF_THE_DOOR, Params
from finishd.web.records import Record
from finishd.web.refusal import Refusal
from finishd.web.report.wire import Made
from finishd.web.screens import API, Screen
from finishd_parsers.hostlist import compress_hostlist


class Links:
    """The addresses on one page. They are escaped already, and so are not masked as text is."""

    def __init__(self, prefix: str, request: Request, viewer: Viewer | None) -> None:
        self._prefix, self._path = prefix, request.scope["path"]
        self._posing = [("as", viewer.user)] if viewer and viewer.posing else []
        given = request.query_params.multi_items()
        self._asked = [(name, it) for name, it in given if it and name not in OF_THE_DOOR]

    def to(self, path: str, name: str | None = None, **query: Any) -> Markup:
        """`name` is that of a job, a node or an incident under `path`."""
        path = path if name is None else f"{path}/{quote(name, safe='')}"
        return self._address(path, [*query.items(), *self._posing])

    def here(self, **changes: Any) -> Markup:
        """This screen with other parameters, from its first page. None takes one away."""
        kept = [each for each in self._asked if each[0] not in (*changes, "cursor")]
        return self._address(quote(self._path), [*kept, *changes.items(), *self._posing])

    def bare(self) -> Markup:
        """This screen with no parameters."""
        return self._address(quote(self._path), [*self._posing])

    def plain(self, path: str) -> Markup:
        """Without the user whom an administrator poses as. A form carries that in a field."""
        return self._address(path, [])

    def json(self, screen: Screen) -> Markup:
        path = quote(self._path) if "{" in screen.api else screen.api
        return self._address(API + path, [*self._asked, *self._posing])

    def asset(self, name: str) -> Markup:
        return escape(self._prefix + assets.address(name))

    def _address(self, path: str, query: list[tuple[str, Any]]) -> Markup:
        text = urlencode([each for each in query if each[1] is not None], doseq=True)
        return escape(f"{self._prefix}/{path.lstrip('/')}{'?' if text else ''}{text}")


class Pages:
    def __init__(self, config: Config) -> None:
        self._prefix, self._zone = config.web.prefix, config.zone
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            auto_reload=False,
            finalize=_printable,
        )
        self._templates.filters |= {
            "amount": amount,
            "counted": counted,
            "cause": lambda cause: phrases.sentence(words.cause_in_words(cause)),
            "colour": phrases.colour,
            "duration": lambda seconds: words.duration(max(int(seconds), 0)),
            "hosts": compress_hostlist,
            "number": "{:,}".format,
            "sentence": phrases.sentence,
            "shell": shlex.quote,
            "spaced": lambda name: name.replace("_", " "),
            "total": lambda counts: sum(counts.values()),
            "with_code": _with_code,
        }
        self._templates.globals |= {"words": words, "phrases": phrases, "drawing": drawing}
        self._templates.globals |= {each.__name__: each for each in _CHOICES}
        for name in self._templates.list_templates():
            self._templates.get_template(name)

    def screen(
        self, request: Request, screen: Screen, viewer: Viewer, asked: Params, record: Record
    ) -> HTMLResponse:
        return self._render(screen.name, request, screen, viewer, asked=asked, it=record)

    def report(
        self, request: Request, screen: Screen, viewer: Viewer, asked: Params, made: Made
    ) -> HTMLResponse:
        nonce = Markup(secrets.token_hex(16))
        parts = {"it": made.record, "html": Markup(made.html), "css": Markup(made.css)}
        response = self._render(
            "report", request, screen, viewer, asked=asked, nonce=nonce, **parts
        )
        response.headers["Content-Security-Policy"] = f"{POLICY} 'nonce-{nonce}'"
        return response

    def refusal(
        self, request: Request, screen: Screen | None, viewer: Viewer | None, refusal: Refusal
    ) -> HTMLResponse:
        response = self._render("refusal", request, screen, viewer, refusal=refusal)
        response.status_code = refusal.status
        return response

    def _render(
        self, name: str, request: Request, screen: Screen | None, viewer: Viewer | None, **more: Any
    ) -> HTMLResponse:
        page = self._templates.get_template(f"{name}.html").render(
            screen=screen,
            viewer=viewer,
            links=Links(self._prefix, request, viewer),
            clock=phrases.Clock(datetime.now(UTC), self._zone),
            **more,
        )
        return HTMLResponse(page)


_CHOICES = (Cause, DecisionKind, Origin, State)


def _printable(value: object) -> object:
    """Markup, which macros return, is a str too and must stay as it is."""
    return escape_text(mask_secrets(value)) if type(value) is str else value


def _with_code(text: str) -> Markup:
    """For finishd's own sentences, which put commands in backticks. Records come masked."""
    parts = escape_text(text).split("`")
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(it) if at % 2 else it for at, it in enumerate(parts))
