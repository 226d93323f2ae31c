"""What a request may ask for. The page keeps all of it in its address."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, TypeVar, get_origin, get_type_hints

import msgspec
from msgspec import Meta
from starlette.datastructures import QueryParams

from finishd.config.load import did_you_mean
from finishd.model.decision import DecisionKind
from finishd.model.ending import Scheduler, State
from finishd.model.verdict import Cause
from finishd.model.watch import Status
from finishd.reports.failures.period import Origin
from finishd.store.faults import Order
from finishd.web.refusal import Refusal
from finishd_parsers.units import parse_length_s

Text = Annotated[str, Meta(max_length=1000)]
When = Annotated[Text, Meta(description="An age such as 12h, or a time such as 2026-03-01T08:00.")]
Cursor = Annotated[Text, Meta(description="The `next` of the page before.")]
Offset = Annotated[int, Meta(ge=0, le=10**9, description="The `next` of the page before.")]
Limit = Annotated[int, Meta(ge=1, le=200, description="The most items on a page.")]
Few = Meta(max_length=32, description="Repeat it to match any of several.")
Search = Meta(description="The id of a job or an array, or else a part of a job's name.")

OF_THE_DOOR = ("token", "as")


class Params(msgspec.Struct, frozen=True, kw_only=True):
    pass


class AttemptsParams(Params, frozen=True, kw_only=True):
    q: Annotated[Text, Search] | None = None
    user: Annotated[tuple[Text, ...], Few] = ()
    scheduler: Annotated[tuple[Scheduler, ...], Few] = ()
    state: Annotated[tuple[State, ...], Few] = ()
    cause: Annotated[tuple[Cause, ...], Few] = ()
    decision: Annotated[tuple[DecisionKind, ...], Few] = ()
    node: Annotated[Text, Meta(description="A node, or a list such as gpu[01-08].")] | None = None
    fingerprint: Text | None = None
    incident: Text | None = None
    failed: Annotated[bool, Meta(description="Leaves out clean completions.")] = False
    since: When | None = None
    until: When | None = None
    cursor: Cursor | None = None
    limit: Limit = 50


class FailuresParams(Params, frozen=True, kw_only=True):
    since: When = "7d"
    until: When | None = None
    origin: Annotated[Origin, Meta(description="Where the cause lies.")] | None = None
    order: Order = "count"
    cursor: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=100, description="The most items on a page.")] = 25


class PageParams(Params, frozen=True, kw_only=True):
    cursor: Offset = 0
    limit: Limit = 50


class RunningParams(PageParams, frozen=True, kw_only=True):
    status: Annotated[tuple[Status, ...], Few] = ()


class IncidentsParams(PageParams, frozen=True, kw_only=True):
    open: Annotated[bool, Meta(description="Leaves out those that are over.")] = False


class JobParams(Params, frozen=True, kw_only=True):
    job_id: Text
    scheduler: Annotated[Scheduler, Meta(description="If several have this id.")] | None = None


class IncidentParams(Params, frozen=True, kw_only=True):
    incident_id: Text


class NodeParams(Params, frozen=True, kw_only=True):
    node: Text


class ReportParams(Params, frozen=True, kw_only=True):
    since: When = "7d"
    until: When | None = None


Kind = TypeVar("Kind", bound=Params)


def parse(kind: type[Kind], query: QueryParams, in_path: Mapping[str, str]) -> Kind:
    """An empty value, as a form sends for an empty field, is none."""
    types = get_type_hints(kind)
    known = [name for name in types if name not in in_path]
    given: dict[str, object] = dict(in_path)
    for name in sorted(query.keys() - OF_THE_DOOR):
        if name not in known:
            hint = did_you_mean(name, known) or f" (known: {', '.join(known) or 'none'})"
            raise Refusal(400, f"There is no parameter {name[:40]!r}{hint}.")
        if values := [each.strip() for each in query.getlist(name) if each.strip()]:
            given[name] = values if get_origin(types[name]) is tuple else values[-1]
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        name = re.split(r"\W", place)[0]
        if choices := _choices(msgspec.inspect.type_info(types[name])):
            problem = f"choose from {', '.join(choices)}"
        raise Refusal(400, f"Bad value for `{name}`: {problem[:1].lower()}{problem[1:]}.") from None


def _choices(kind: msgspec.inspect.Type) -> list[str]:
    match kind:
        case msgspec.inspect.EnumType():
            return [str(each) for each in kind.cls]
        case msgspec.inspect.LiteralType():
            return [str(each) for each in kind.values]
        case (
            msgspec.inspect.Metadata(type=inner)
            | msgspec.inspect.VarTupleType(item_type=inner)
            | msgspec.inspect.UnionType(types=(inner, _))
        ):
            return _choices(inner)
    return []


def period(
    since: str | None, until: str | None, zone: tzinfo
) -> tuple[datetime | None, datetime | None]:
    start, end = _moment("since", since, zone), _moment("until", until, zone)
    if start and end and start >= end:
        raise Refusal(400, "The period is empty: `since` must be earlier than `until`.")
    return start, end


def _moment(name: str, text: str | None, zone: tzinfo) -> datetime | None:
    if text is None:
        return None
    try:
        if (age_s := parse_length_s(text)) is None:
            moment = datetime.fromisoformat(text)
            moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        else:
            moment = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=age_s)
        if 1900 < moment.year < 9000:
            return moment
    except (ValueError, OverflowError):
        pass
    advice = "give an age such as 12h, or a time such as 2026-03-01T08:00"
    raise Refusal(400, f"Bad value for `{name}`: {advice}.")
