"""`finishd replay`."""

from collections import Counter
from collections.abc import Sequence
from datetime import tzinfo
from pathlib import Path

import click
from rich.text import Text

from finishd.cli.options import config_option, json_option, timezone_option
from finishd.cli.show.incidents import awaited, show_incident
from finishd.cli.show.stories import describe_changes, make_console, plain_table, safe
from finishd.cli.show.text import complain, echo_json, without_year
from finishd.config.load import load_config
from finishd.model.decision import DecisionKind
from finishd.model.story import Story
from finishd_parsers.records import Malformed


@click.command(short_help="Say what would have been restarted in old logs, and why.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@config_option
@timezone_option
@click.option(
    "--assume-consent/--no-assume-consent",
    default=True,
    help="Count every job as opted in, since most logs do not say. Default: yes.",
)
@json_option
def replay(
    files: tuple[str, ...],
    config_path: Path | None,
    timezone: str | None,
    assume_consent: bool,
    as_json: bool,
) -> None:
    """Run old scheduler logs through triage and the restart policy. No job is touched.

    A FILE is anything that `finishd parse` reads. Jobs' output files are read where they still
    exist. With --json each line holds the ending, verdict and decision of an attempt that did
    not complete cleanly, with its incident and its revision if it has them.
    """
    from finishd.replay import Replay
    from finishd.schedulers.offline import describe, read_endings
    from finishd.service.logging import set_up_logs

    def on_malformed(name: str, record: Malformed) -> None:
        complain(describe(name, record))

    config = load_config(config_path, {"timezone": timezone})
    set_up_logs("error")
    endings = read_endings(files, zone=config.zone, on_malformed=on_malformed, for_triage=True)
    run = Replay(endings, config, assume_consent=assume_consent)
    stories = run.stories()
    if as_json:
        for story in stories:
            echo_json(story)
        return
    console = make_console()
    for incident in run.incidents:
        show_incident(console, incident, 0, config.zone)
        console.print()
    _show(stories, run.total, config.zone, assume_consent)


def _show(stories: Sequence[Story], total: int, zone: tzinfo, assume_consent: bool) -> None:
    restarts = plain_table()
    for title in ("Ended", "Job", "User", "Cause"):
        restarts.add_column(title, no_wrap=True, max_width=24)
    restarts.add_column("Why", overflow="fold")
    declined: Counter[str] = Counter()
    causes: dict[str, Counter[str]] = {}
    for story in stories:
        ending, verdict, decision = story.ending, story.verdict, story.decision
        assert verdict is not None
        assert decision is not None
        if decision.decision is DecisionKind.DECLINED:
            declined[decision.code] += 1
            causes.setdefault(decision.code, Counter())[verdict.cause] += 1
            continue
        why = safe(verdict.summary)
        if changes := describe_changes(decision, zone):
            why.append(" ").append(safe(f"({changes})", "cyan"))
        if story.revision:
            why.append(safe(f" (revised from {story.revision.previous_cause})", "dim"))
        if decision.waits_for:
            waits_for = awaited(decision.waits_for, decision.incident_id)
            why.append(safe(f" (would wait for {waits_for})", "yellow"))
        ended = Text(without_year(ending.ended_at, zone), style="dim")
        restarts.add_row(ended, safe(ending.job_id, "bold"), safe(ending.user), verdict.cause, why)
    console = make_console()
    if restarts.row_count:
        console.print("Would have restarted", style="bold cyan")
        console.print(restarts, "")
    if declined:
        left = plain_table("Why not")
        left.add_column("Attempts", justify="right")
        left.add_column("Causes")
        for code, count in declined.most_common():
            listed = ", ".join(f"{cause} {n:,}" for cause, n in causes[code].most_common())
            left.add_row(code, f"{count:,}", Text(listed, style="dim"))
        console.print("Would have left alone", style="bold")
        console.print(left, "")
    failed = restarts.row_count + declined.total()
    assumed = ", had every job opted in" if assume_consent else ""
    console.print(
        f"Of {total:,} endings, {failed:,} were not clean. finishd would have restarted "
        f"{restarts.row_count:,}{assumed}."
    )
    if victims := sum(story.incident_id is not None for story in stories):
        revised = sum(story.revision is not None for story in stories)
        console.print(f"Incidents account for {victims:,}, of which {revised:,} were revised.")
