"""`finishd report megatron`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import msgspec
from msgspec.structs import astuple, replace

from finishd.cli.options import json_option
from finishd.cli.report import output
from finishd.cli.show.progress import showing_progress
from finishd.cli.show.table import print_heading, print_table
from finishd.cli.show.text import printable
from finishd.errors import FinishdError, InputError
from finishd.model.words import counted
from finishd.reports.megatron import tuning
from finishd.reports.megatron.log import Run, find_log, read_run
from finishd.reports.megatron.summary import Summary, WarmUp, summarize, warnings
from finishd.reports.remarks import Progress, Remarks

_HEADER = ("metric_type", "avg", "median", "min", "max", "std")
_TIMER_HEADER = ("checkpoint_type", "min", "max")
_NO_LINES = "No iteration timing lines were found."
_TOML = click.Path(path_type=Path)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=output.FILE, metavar="RUN_DIR_OR_LOG...")
@click.option(
    "--skip",
    type=click.IntRange(0),
    metavar="N",
    help="Leave out the first N records after each start. The default is --skip 20.",
)
@click.option("--last", type=click.IntRange(1), metavar="N", help="Keep only the last N records.")
@click.option(
    "--metric",
    type=click.Choice(tuning.METRICS),
    metavar="NAME",
    help="Print only the mean of iteration-time (ms), tflops-per-gpu or step-time (s).",
)
@click.option(
    "--reward",
    type=click.Choice(list(tuning.REWARDS)),
    help="Print only this function of the metric.",
)
@click.option(
    "--test", type=_TOML, metavar="TOML", help="Print the reward that a CloudAI test asks for."
)
@click.option(
    "--scenario", type=_TOML, metavar="TOML", help="A scenario, whose keys override the test's."
)
@click.option("--test-id", metavar="ID", help="Which of the scenario's tests this run is.")
@click.option(
    "--out",
    "outs",
    type=output.FILE,
    multiple=True,
    metavar="FILE",
    help="Write the CSV here and not in the run's folder, or FILE.json, or plot to FILE.png or "
    "FILE.svg. May repeat.",
)
@click.option("--rules-dir", metavar="DIR", help="Site rules that know more programs' steps.")
@json_option
def megatron(
    paths: tuple[Path, ...],
    skip: int | None,
    last: int | None,
    metric: str | None,
    reward: str | None,
    test: Path | None,
    scenario: Path | None,
    test_id: str | None,
    outs: tuple[Path, ...],
    rules_dir: str | None,
    as_json: bool,
) -> None:
    """Iteration time, TFLOP/s and checkpoint times of Megatron runs.

    Reads each run's stdout.txt, or the log that is named, and writes megatron_run_report.csv
    beside it. Several runs are compared. Of another program it gives the time of a step.
    """
    if skip is not None and last is not None:
        raise click.UsageError("give --skip or --last, not both")
    if test_id is not None and scenario is None:
        raise click.UsageError("--test-id needs --scenario")
    warm_up = WarmUp(rule="last", records=last) if last else WarmUp()
    warm_up = warm_up if skip is None else WarmUp(records=skip)
    goal = None
    if reward or test or scenario:
        goal = tuning.read_goal(test, scenario, test_id)
        goal = replace(
            goal,
            agent_metrics=(metric,) if metric else goal.agent_metrics,
            agent_reward_function=reward or goal.agent_reward_function,
        )
    pictures = [out for out in outs if out.suffix.lower() in output.PICTURES]
    output.need_extra(*(["matplotlib"] if pictures else []))
    logs = [find_log(path) for path in paths]
    output.check_outputs(outs, [*logs, test, scenario], pictures=True)

    remarks = Remarks()
    with showing_progress() as progress:
        runs = [_read(log, remarks, progress, rules_dir) for log in logs]
    summaries = [
        summarize(printable(str(path)), run, warm_up) for path, run in zip(paths, runs, strict=True)
    ]
    for summary, run in zip(summaries, runs, strict=True):
        for text in warnings(summary, run):
            remarks.note(text)
    try:
        tables = [out for out in outs if out not in pictures and not output.is_json(out)]
        written = _write_tables(summaries, logs, tables, remarks)
        empty = [summary.run for summary in summaries if not summary.records]
        if len(empty) == len(summaries):
            raise InputError(f"{', '.join(empty)}: {_NO_LINES}")
        numbers = [_numbers(summary, metric, goal) for summary in summaries]
        documents = [msgspec.to_builtins(s) | n for s, n in zip(summaries, numbers, strict=True)]
        text = output.json_text({"runs": documents}, remarks)
        for out in filter(output.is_json, outs):
            output.write_text(out, text + "\n")
        for out in pictures:
            from finishd.reports.plots.iterations import draw_runs

            with output.writing(out) as file:
                draw_runs(list(zip(runs, summaries, strict=True)), file, out.suffix[1:].lower())
        if as_json:
            output.print_json(text)
        elif metric or goal:
            click.echo("\n".join(repr(each["reward" if goal else "value"]) for each in numbers))
        elif not output.to_stdout(*outs):
            _print_run(summaries[0]) if len(summaries) == 1 else _print_comparison(summaries)
            output.print_written(*written, *(out for out in outs if out not in tables))
        if empty:
            raise InputError(f"{', '.join(empty)}: {_NO_LINES}")
    finally:
        output.print_remarks(remarks)


def _read(log: Path, remarks: Remarks, progress: Progress, rules_dir: str | None) -> Run:
    run = read_run(log, remarks, progress)
    if run.attempts or not log.is_file():
        return run
    from finishd.reports.megatron.steps import read_steps

    site_rules = Path(rules_dir) if rules_dir else None
    return replace(read_steps(log, site_rules, progress), timers=run.timers)


def _numbers(summary: Summary, metric: str | None, goal: tuning.Goal | None) -> dict[str, Any]:
    numbers: dict[str, Any] = {}
    if metric := goal.agent_metrics[0] if goal else metric:
        numbers |= {"metric": metric, "value": tuning.metric_value(summary, metric)}
    if goal:
        function = goal.agent_reward_function
        numbers |= {"reward_function": function, "reward": tuning.reward(summary, goal)}
    return numbers


def _rows(summary: Summary) -> list[tuple[object, ...]]:
    unknown = (None,) * 5
    if summary.iteration_time_ms is None:
        return [(f"error: {_NO_LINES}", *unknown)]
    return [
        ("iteration_time_ms", *astuple(summary.iteration_time_ms)),
        (
            "tflops_per_gpu",
            *(astuple(summary.tflops_per_gpu) if summary.tflops_per_gpu else unknown),
        ),
    ]


def _write_tables(
    summaries: Sequence[Summary], logs: Sequence[Path], tables: Sequence[Path], remarks: Remarks
) -> list[Path]:
    written = list(tables)
    for out in tables:
        if len(summaries) > 1:
            rows = [(*row, summary.run) for summary in summaries for row in _rows(summary)]
            output.write_rows(out, (*_HEADER, "run"), rows)
            continue
        output.write_rows(out, _HEADER, _rows(summaries[0]))
        if out.is_file():
            written += _write_timers(summaries[0], out.parent, remarks)
    folders = Counter(log.parent.resolve() for log in logs)
    for summary, log in zip(summaries, logs, strict=True):
        if tables or not log.is_file():
            continue
        if folders[log.parent.resolve()] > 1:
            remarks.note("Logs that share a folder get no CSV there; name one with --out.")
            continue
        try:
            output.write_rows(
                out := log.with_name("megatron_run_report.csv"), _HEADER, _rows(summary)
            )
            written += [out, *_write_timers(summary, log.parent, remarks)]
        except FinishdError as error:
            # Other people's runs are worth a look too.
            remarks.note(str(error))
    return written


def _write_timers(summary: Summary, folder: Path, remarks: Remarks) -> list[Path]:
    path = folder / "report.csv"
    if not summary.checkpoints:
        return []
    if path.is_file():
        with path.open("rb") as file:
            if not file.read(64).startswith(_TIMER_HEADER[0].encode()):
                remarks.note(f"{path} holds something else, so checkpoint times are not written.")
                return []
    output.write_rows(path, _TIMER_HEADER, map(astuple, summary.checkpoints))
    return [path]


def _print_run(summary: Summary) -> None:
    print_heading(summary.run)
    print_table(_HEADER, _rows(summary), formats=dict.fromkeys(_HEADER, ".2f"))
    how = "warm-up included" if summary.includes_warm_up else summary.warm_up
    click.echo(f"\nOver {summary.records_used:,} of {counted(summary.records, 'record')}, {how}.")
    if summary.restarts:
        click.echo(f"The log shows {counted(summary.restarts, 'restart')}.")
    if (summary.log_interval or 1) > 1:
        click.echo(f"A record is the mean of {summary.log_interval:,} iterations.")
    slowest: dict[str, list[float]] = {}
    for timer in summary.checkpoints:
        slowest.setdefault(timer.kind, []).append(timer.max_ms)
    if slowest:
        click.echo()
        print_table(
            ("checkpoint", "count", "avg_ms", "min_ms", "max_ms"),
            [(kind, len(ms), fmean(ms), min(ms), max(ms)) for kind, ms in slowest.items()],
            formats=dict.fromkeys(("avg_ms", "min_ms", "max_ms"), ".2f"),
        )


def _print_comparison(summaries: Sequence[Summary]) -> None:
    first = summaries[0].iteration_time_ms
    rows = []
    for summary in summaries:
        time, tflops = summary.iteration_time_ms, summary.tflops_per_gpu
        rows.append(
            (
                summary.run,
                *((time.avg, time.median, time.std) if time else (None,) * 3),
                time.avg / first.avg - 1 if time and first and first.avg else None,
                tflops.avg if tflops else None,
                summary.records_used,
                summary.restarts,
            )
        )
    header = ("run", "avg_ms", "median_ms", "std_ms", "vs_first", "tflops_per_gpu")
    print_heading(f"{len(summaries)} runs, {summaries[0].warm_up}")
    print_table(
        (*header, "records_used", "restarts"),
        rows,
        formats=dict.fromkeys(header, ".1f") | {"vs_first": "+.1%"},
        shorten=["run"],
    )
