"""`finishd report failures`."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path

import click
import msgspec
from msgspec.structs import astuple

from finishd.cli.filters import parse_moment
from finishd.cli.options import config_option, json_option, state_dir_option, timezone_option
from finishd.cli.report import output
from finishd.cli.show.progress import showing_progress
from finishd.cli.show.table import print_heading, print_table
from finishd.cli.show.text import printable, terminal_width
from finishd.config.load import load_config
from finishd.config.settings import Config
from finishd.errors import InputError
from finishd.model.ending import Ending
from finishd.reports.failures import wording
from finishd.reports.failures.compare import changes, in_words
from finishd.reports.failures.costs import Failures, Loss, add_up, previous
from finishd.reports.failures.period import Period
from finishd.reports.remarks import Progress, Remarks
from finishd.store.database import Store
from finishd_parsers.records import Malformed

_HOURS = ("cpu_hours", "gpu_hours")
_FORMATS = {"attempts": ",", **dict.fromkeys(_HOURS, ",.2f")}


@click.command(short_help="What failures cost, and which nodes cause them.")
@click.argument("logs", nargs=-1, metavar="[LOG]...")
@config_option
@state_dir_option
@timezone_option
@click.option("--since", metavar="WHEN", help="From this date or time, or this long ago: 30d, 12h.")
@click.option("--until", metavar="WHEN", help="Up to, and not including, this date or time.")
@click.option("--compare", is_flag=True, help="Also compare with as long a period before --since.")
@click.option(
    "--top",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    metavar="N",
    help="How many users, queues, accounts, faults, incidents and nodes to show; 0 shows all.",
)
@click.option("--html", type=output.FILE, metavar="FILE", help="Write one page with charts.")
@click.option(
    "--out",
    type=output.FILE,
    metavar="FILE",
    help="Write the losses as CSV, or everything if FILE ends in .json.",
)
@json_option
def failures(
    logs: tuple[str, ...],
    config_path: Path | None,
    state_dir: str | None,
    timezone: str | None,
    since: str | None,
    until: str | None,
    compare: bool,
    top: int,
    html: Path | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """What failures cost, which nodes cause them, and whether restarts paid off.

    Reads the daemon's store, or else each LOG, which is anything that `finishd parse` reads. Then
    jobs' output files are read where they still exist, and no model is asked.
    """
    if logs and state_dir:
        raise click.UsageError("give scheduler logs or --state-dir, not both")
    if html and html.is_file() and html.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(
            f"{printable(str(html))} exists and is no page", param_hint="--html"
        )
    if out and out.suffix.lower() == ".html":
        raise click.BadParameter("the page is written with --html", param_hint="--out")
    output.need_extra(*(["jinja2"] if html else []))
    output.check_outputs([html, out], map(Path, logs))
    config = load_config(config_path, {"state_dir": state_dir, "timezone": timezone})
    start, end = (
        parse_moment(since, config.zone, "--since"),
        parse_moment(until, config.zone, "--until"),
    )
    earlier = _period_before(start, end) if compare else None
    period = Period(start, end)
    # Logs may come through a pipe, so both periods are filled in one reading.
    periods = [period, *([Period(*earlier)] if earlier else [])]
    remarks = Remarks()
    with showing_progress() as progress:
        if logs:
            _read_logs(logs, config, periods, remarks, progress)
        else:
            with Store(config.state_path, create=False) as store:
                for each in periods:
                    each.add_store(store, progress)
        progress("Comparing the nodes", 0, None)
        cases = period.cases(remarks)
        report = add_up(cases, period)
        if earlier:
            before = previous(periods[1].cases(Remarks()), *earlier)
            report = msgspec.structs.replace(report, previous=before)
    if not cases:
        output.print_remarks(remarks)
        when = " in this period" if since or until else ""
        raise InputError(f"no job ended{when} in {', '.join(logs) or config.state_path}")
    text = output.json_text(msgspec.to_builtins(report), remarks)
    if html:
        from finishd.reports.failures.page import render_page

        page = render_page(report, cases, remarks, zone=config.zone, top=top, printable=printable)
        output.write_text(html, page)
    if out and output.is_json(out):
        output.write_text(out, text + "\n")
    elif out:
        output.write_rows(out, ("by", "name", "attempts", *_HOURS), _csv_rows(report))
    if as_json:
        output.print_json(text)
    elif not output.to_stdout(html, out):
        _print(report, config.zone, top or None)
        output.print_written(html, out)
    output.print_remarks(remarks)


def _period_before(start: datetime | None, end: datetime | None) -> tuple[datetime, datetime]:
    end = end or datetime.now(UTC)
    if start is None or not 1970 <= start.year <= end.year <= 3000 or start >= end:
        raise click.UsageError("--compare needs a period in the past, as in --since 7d")
    return start - (end - start), start


def _read_logs(
    logs: Sequence[str],
    config: Config,
    periods: Sequence[Period],
    remarks: Remarks,
    progress: Progress,
) -> None:
    from finishd.schedulers.offline import read_endings
    from finishd.service.logging import set_up_logs
    from finishd.stages.incidents.past import Past, scratch_store, slim
    from finishd.stages.triage.pipeline import verdicts_of

    def on_malformed(name: str, record: Malformed) -> None:
        remarks.could_not_read(name, f"byte {record.offset}", record.reason)

    def in_period() -> Iterator[Ending]:
        for count, ending in enumerate(
            read_endings(logs, zone=config.zone, on_malformed=on_malformed, for_triage=True)
        ):
            if count % 1000 == 0:
                progress(f"Read {count:,} endings", count, None)
            if not any(period.add_ending(ending) for period in periods):
                continue
            if ending.needs_verdict:
                yield ending
            else:
                completions.append(slim(ending))

    completions: list[Ending] = []
    set_up_logs("error")
    # Months of old logs would keep a model busy for days.
    llm = msgspec.structs.replace(config.llm, enabled=False)
    verdicts = list(verdicts_of(in_period(), msgspec.structs.replace(config, llm=llm)))
    verdicts.sort(key=lambda verdict: verdict.ending.ended_at)
    with scratch_store() as store:
        past = Past(store, config, completions)
        for count, verdict in enumerate(verdicts):
            if count % 1000 == 0:
                progress("Looking for incidents", count, len(verdicts))
            for each in (verdict, *past.consider(verdict)):
                for period in periods:
                    period.add_verdict(each)
        past.finish()
        periods[0].add_incidents(store)


def _csv_rows(report: Failures) -> Iterator[tuple[object, ...]]:
    for by, losses in _losses(report).items():
        yield from ((by, each.name, *astuple(each.lost)) for each in losses)
    yield from (("fingerprint", f.fingerprint, *astuple(f.lost)) for f in report.fingerprints)
    yield from (("incident", i.incident_id, *astuple(i.lost)) for i in report.incidents)
    yield from (
        ("node", n.node, n.failures, n.cpu_hours, n.gpu_hours) for n in report.suspect_nodes
    )


def _losses(report: Failures) -> dict[str, list[Loss]]:
    losses = {"cause": report.by_cause, "user": report.by_user, "queue": report.by_queue}
    return losses | ({"account": report.by_account} if report.by_account else {})


def _print(report: Failures, zone: tzinfo, top: int | None) -> None:
    print_heading(f"{', '.join(report.clusters)}: {wording.period(report, zone)}")
    _say(wording.headline(report))
    _print_comparison(report, zone, top)
    if not report.lost.attempts:
        return
    for by, losses in _losses(report).items():
        shown = losses if by == "cause" else losses[:top]
        _section(f"Lost by {by}", len(shown), len(losses))
        header = [by, "attempts", *_HOURS]
        header += ["of_all_lost"] if by == "cause" else ["of_their_use", "mostly"]
        rows = []
        for each in shown:
            part, whole = report.measured(each.lost), report.measured(each.used or report.lost)
            share = part / whole if whole and part is not None else None
            name = each.name or "(not recorded)"
            rows.append((name, *astuple(each.lost), share, each.main_cause)[: len(header)])
        formats = _FORMATS | dict.fromkeys(["of_all_lost", "of_their_use"], ".0%")
        print_table(header, rows, formats=formats, shorten=["user", "queue", "account"])
    faults = report.fingerprints[:top]
    _section("The commonest faults", len(faults), len(report.fingerprints))
    print_table(
        ("fingerprint", "attempts", "users", "cause", "summary"),
        [(f.fingerprint, f.lost.attempts, f.users, f.cause, f.summary) for f in faults],
        formats=_FORMATS,
        shorten=["summary"],
    )
    _print_incidents(report, zone, top)
    _print_nodes(report, zone, top)
    _section("Restarts")
    _say(wording.about_restarts(report))
    if report.restarts and report.restarts.declined:
        declined = (f"{code} {count:,}" for code, count in report.restarts.declined.items())
        _say(f"Declined: {', '.join(declined)}.")


def _print_comparison(report: Failures, zone: tzinfo, top: int | None) -> None:
    if not (before := report.previous):
        return
    _section("Against the period before")
    _say(in_words(report, before, zone))
    lists = {
        "cause": (report.by_cause, before.by_cause),
        "account": (report.by_account, before.by_account),
    }
    for by, (now, then) in lists.items():
        if before.first_at and (found := changes(report, now, then)[:top]):
            click.echo()
            header = by, "attempts", "attempts_before", report.measure, "hours_before", "change"
            rows = [(it.name or "(not recorded)", *it[1:], it.difference) for it in found]
            formats = _FORMATS | {
                "attempts_before": ",",
                "hours_before": ",.2f",
                "change": "+z,.2f",
            }
            print_table(header, rows, formats=formats, shorten=["account"])


def _print_incidents(report: Failures, zone: tzinfo, top: int | None) -> None:
    if not (shown := report.incidents[:top]):
        return
    _section("Incidents", len(shown), len(report.incidents))
    _say(wording.about_incidents(report))
    rows = [
        (
            *(each.incident_id, wording.moment(each.began_at, zone), wording.incident_name(each)),
            *(each.cause, each.users, *astuple(each.lost)),
        )
        for each in shown
    ]
    header = "incident", "began", "what", "cause", "users", "attempts", *_HOURS
    print_table(header, rows, formats=_FORMATS, shorten=["what"], spare=["incident", "users"])


def _print_nodes(report: Failures, zone: tzinfo, top: int | None) -> None:
    nodes = report.suspect_nodes[:top]
    _section("Nodes that fail more than their share", len(nodes), len(report.suspect_nodes))
    for node in nodes:
        place = f" of {node.cluster}" if len(report.clusters) > 1 else ""
        click.secho(printable(node.node + place), fg="red", bold=True)
        _say(wording.about_node(node, zone), indent=2)
        for each in node.examples:
            words = (each.evidence or each.summary or str(each.cause)).strip()[:200]
            when = wording.day(each.ended_at, zone)
            _say(f"job {each.job_id}, {each.user or 'unknown user'}, {when}: {words}", indent=4)
    if not nodes:
        _say(wording.no_suspects(report))


def _section(title: str, shown: int = 0, total: int = 0) -> None:
    click.echo()
    print_heading(title if shown == total else f"{title}, the first {shown} of {total:,}")


def _say(text: str, indent: int = 0) -> None:
    text = " " * indent + printable(text)
    if width := terminal_width():
        text = textwrap.fill(
            text, min(width, 100), subsequent_indent=" " * (indent + indent // 4 * 2)
        )
    click.echo(text)
