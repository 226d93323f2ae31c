"""`finishd analyze`."""

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from finishd.cli.options import config_option, rules_dir_option
from finishd.cli.show.analysis import show_one, show_table, show_trace
from finishd.cli.show.progress import BytesRead
from finishd.cli.show.text import complain, echo_json, printable
from finishd.config.load import load_config
from finishd.errors import InputError
from finishd.model.verdict import Action, Cause, Verdict
from finishd.nvrx import LLM_OPTIONS, results_of
from finishd.triage.files import Analyzer
from finishd.triage.logs import Analysis, Limits

_STATUSES = {Action.RESTART: 10, Action.STOP: 11, Action.UNKNOWN: 12}
_GRAVEST_FIRST = (11, 10, 12, 0)


@click.command(short_help="Say why a job ended, and whether it should run again.")
@click.argument("logs", metavar="LOG...", nargs=-1)
@click.option("--log-path", "log_paths", metavar="LOG", multiple=True, help="Another LOG.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line for each log.")
@click.option("--raw-text", is_flag=True, help="Print NVRx's five lines for each cycle.")
@click.option(
    "--exit-code",
    "by_action",
    is_flag=True,
    help="Exit with 0 if the job completed, 10 for restart, 11 for stop and 12 for unknown.",
)
@click.option("--trace", is_flag=True, help="Also show each step by which the cause was chosen.")
@click.option(
    "--is_per_cycle", "--is-per-cycle", "one_cycle", is_flag=True, help="Each log is one cycle."
)
@click.option(
    "--exclude_nvrx_logs/--no-exclude_nvrx_logs",
    "--exclude-nvrx-logs/--no-exclude-nvrx-logs",
    "exclude_nvrx",
    default=True,
    help="Ignore NVRx's own lines. Default: on.",
)
@click.option(
    "--timeout",
    "timeout_s",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Give up reading a log after this long.",
)
@rules_dir_option
@config_option
@click.option("--no-llm", is_flag=True, help="Ask no model, even if one is configured.")
@click.option("-m", "--model", metavar="NAME", help="The model for logs that no rule explains.")
@click.option(
    "-b", "--base_url", "--base-url", metavar="URL", help="Its OpenAI-compatible endpoint."
)
@click.option("-t", "--temperature", type=float, metavar="X", help="For the model. Default: 0.2.")
@click.option(
    "-p", "--top_p", "--top-p", type=float, metavar="X", help="For the model. Default: 0.7."
)
@click.option(
    "--max_tokens",
    "--max-tokens",
    type=int,
    metavar="N",
    help="The model's longest answer. Default: 8192.",
)
@click.option("--emit-stdout", is_flag=True, expose_value=False, help="Ignored; NVRx takes it.")
def analyze(
    logs: tuple[str, ...],
    log_paths: tuple[str, ...],
    as_json: bool,
    raw_text: bool,
    by_action: bool,
    trace: bool,
    one_cycle: bool,
    exclude_nvrx: bool,
    timeout_s: float | None,
    rules_dir: str | None,
    config_path: Path | None,
    no_llm: bool,
    **llm: Any,
) -> None:
    """Say why each job ended, and whether running it again can help.

    A LOG is a job's output, plain or packed, or - for standard input. Rules decide; a model is
    asked only if they cannot and one is configured.

    The exit status is 0 whatever the verdict, and 1 if a log could not be read. With --exit-code
    and several logs, such as a job's output and errors, stop goes before restart, that before
    unknown, and that before completed.
    """
    names = [*logs, *log_paths]
    if not names:
        raise click.UsageError("Name a log, as in: finishd analyze slurm-4104.out")
    if as_json and raw_text:
        raise click.UsageError("Choose --json or --raw-text; the JSON holds raw_text too.")
    if trace and raw_text:
        raise click.UsageError("Choose --trace or --raw-text; with --json there are both.")
    flags = {f"llm.{name}": llm[name] for name in LLM_OPTIONS}
    flags |= {"triage.rules_dir": rules_dir, "llm.enabled": False if no_llm else None}
    analyzer = Analyzer(load_config(config_path, flags))
    table: list[tuple[str, Analysis]] = []
    statuses = set()
    unreadable = False
    bar = BytesRead(names)
    for name in names:
        try:
            with bar.reading(name) as on_read:
                analysis = analyzer.analyze_file(
                    name,
                    limits=Limits(timeout_s=timeout_s),
                    one_cycle=one_cycle,
                    exclude_nvrx=exclude_nvrx,
                    on_read=on_read,
                )
        except InputError as error:
            unreadable = True
            complain(str(error))
            continue
        statuses.add(_status_of(analysis.verdict))
        for note in analysis.notes:
            complain(note)
        if as_json:
            _print_json(name, analysis, trace=trace)
        elif raw_text:
            _print_raw_text(analysis)
        elif trace or len(names) == 1:
            show_one(name, analysis)
            if trace:
                show_trace(analysis.cycles[-1].trace)
        else:
            table.append((name, msgspec.structs.replace(analysis, cycles=analysis.cycles[-1:])))
    if table:
        show_table(table)
    if unreadable:
        sys.exit(1)
    if by_action:
        sys.exit(min(statuses, key=_GRAVEST_FIRST.index))


def _status_of(verdict: Verdict) -> int:
    return 0 if verdict.cause is Cause.COMPLETED else _STATUSES[verdict.action]


def _print_json(name: str, analysis: Analysis, *, trace: bool) -> None:
    results = results_of(analysis)
    line = {
        "log": name,
        "verdict": analysis.verdict,
        "cycles": results.items,
        "recommendation": results.recommendation,
    }
    echo_json(line | {"trace": analysis.cycles[-1].trace} if trace else line)


def _print_raw_text(analysis: Analysis) -> None:
    for result in results_of(analysis):
        click.echo("\n".join(map(printable, result.raw_text.split("\n"))))
