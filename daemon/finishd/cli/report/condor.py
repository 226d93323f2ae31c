"""`finishd report condor`."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from pathlib import Path

import click
import msgspec

from finishd.cli.filters import parse_zone
from finishd.cli.options import json_option, timezone_option
from finishd.cli.report import output
from finishd.cli.report.condor_lines import Lines, Summary, summarize
from finishd.cli.show.progress import showing_progress
from finishd.cli.show.text import printable
from finishd.errors import InputError
from finishd.reports.condor import JobCheck, Result, check_log
from finishd.reports.remarks import Remarks
from finishd_parsers.text import decode


class _Findings(msgspec.Struct):
    jobs: list[JobCheck] = []
    invalid_files: list[str] = []
    errors: list[str] = []
    remarks: Remarks = msgspec.field(default_factory=Remarks)


@click.command(short_help="Which jobs in HTCondor logs failed, or ran out of memory.")
@click.argument("logs", metavar="[LOGFILE]...", nargs=-1)
@click.option("-a", "--show-all", is_flag=True, help="Also list the jobs that succeeded.")
@click.option("-t", "--terminated-only", is_flag=True, help="Like -a, but hide unfinished jobs.")
@click.option("-m", "--memory", is_flag=True, help="Compare the memory used with that allocated.")
@click.option("-s", "--sort", "by_date", is_flag=True, help="Order the lines by date.")
@click.option(
    "-i", "--ignore-errors", is_flag=True, help="Exit with 0 even if a file cannot be read."
)
@click.option(
    "--exit-code",
    is_flag=True,
    help="Exit with 1 if a job failed or, with -m, exceeded its memory.",
)
@timezone_option
@click.option("--out", type=output.FILE, metavar="FILE", help="Also write FILE.csv or FILE.json.")
@json_option
def condor(
    logs: tuple[str, ...],
    show_all: bool,
    terminated_only: bool,
    memory: bool,
    by_date: bool,
    ignore_errors: bool,
    exit_code: bool,
    timezone: str | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """List the jobs in HTCondor event logs that failed or have not finished.

    Takes the flags and prints the lines of condor_checklogs.py, for every job in a log. With no
    LOGFILE, names are read from standard input, one a line. JSON and CSV hold all jobs.
    """
    if show_all and terminated_only:
        raise click.UsageError("give -a or -t, not both")
    names = logs or _names_from_stdin()
    output.check_outputs([out], map(Path, names))
    found = _check_all(names, parse_zone(timezone))
    jobs = found.jobs
    if by_date:
        jobs.sort(key=lambda job: job.time.timestamp() if job.time else 0)
    hidden = {Result.UNFINISHED} if terminated_only else set()
    if not (show_all or terminated_only or memory):
        hidden.add(Result.SUCCEEDED)
    listed = [job for job in jobs if job.result not in hidden]
    summary = summarize(jobs, listed, len(found.invalid_files) + len(found.errors))

    _warn(found, listed if memory else ())
    if out and output.is_json(out):
        output.write_text(out, _json(found, summary) + "\n")
    elif out:
        rows = map(msgspec.to_builtins, map(msgspec.structs.astuple, jobs))
        output.write_rows(out, JobCheck.__struct_fields__, rows)
    if as_json:
        output.print_json(_json(found, summary))
    elif not output.to_stdout(out):
        lines = Lines(memory=memory, colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
        jobs_in = Counter(file for file, _ in {(job.file, job.job_id) for job in jobs})
        printed = [lines.job(job, with_id=jobs_in[job.file] > 1) for job in listed]
        click.echo("\n".join([*printed, lines.summary(summary)]))
    went_wrong = summary.failed or (memory and summary.exceeded)
    if (found.errors and not ignore_errors) or (exit_code and went_wrong):
        sys.exit(1)


def _names_from_stdin() -> Sequence[str]:
    if sys.stdin.isatty():
        raise click.UsageError("name the logs, or pipe their names in: ls *.log | finishd ...")
    # These name files, so every byte is kept as it is.
    listing = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    lines = listing.encode(errors="surrogateescape").splitlines()
    return [os.fsdecode(line) for line in lines if line.strip()]


def _check_all(names: Sequence[str], zone: tzinfo) -> _Findings:
    found = _Findings()
    with showing_progress() as progress:
        for done, name in enumerate(names):
            progress("Reading logs", done, len(names))
            label = decode(os.fsencode(name))
            try:
                jobs = check_log(name, label, zone, found.remarks)
            except InputError as error:
                found.errors.append(decode(os.fsencode(str(error))))
                continue
            found.jobs += jobs
            if not jobs:
                found.invalid_files.append(label)
    return found


def _warn(found: _Findings, memory_of: Iterable[JobCheck]) -> None:
    invalid = set(found.invalid_files)
    lines = [f"ERROR:{error}" for error in found.errors]
    lines += (f"WARNING:Invalid log file: {name}" for name in found.invalid_files)
    lines += (f"WARNING:{each}" for each in found.remarks.unread if each.file not in invalid)
    for job in memory_of:
        used_mb, final_mb = job.memory_used_mb, job.memory_final_mb
        if job.result is Result.SUCCEEDED and job.memory_allocated_mb is None:
            lines.append(f"WARNING:Could not match the memory amounts: {job.file}")
        elif final_mb is not None and used_mb != final_mb:
            lines.append(f"WARNING:Max Image size {used_mb} > final memory record: {final_mb} MB")
    for line in lines:
        click.echo(printable(line), err=True)


def _json(found: _Findings, summary: Summary) -> str:
    document = {
        "jobs": found.jobs,
        "summary": summary._asdict(),
        "invalid_files": found.invalid_files,
        "errors": found.errors,
    }
    return output.json_text(document, found.remarks)
