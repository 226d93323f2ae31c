"""`finishd report sacct`, `gpu-waste` and `queue-wait`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from finishd.cli.filters import parse_zone
from finishd.cli.options import json_option, timezone_option
from finishd.cli.report import output
from finishd.cli.show.progress import showing_progress
from finishd.cli.show.table import print_heading, print_table
from finishd.model.words import counted
from finishd.reports.remarks import Remarks

if TYPE_CHECKING:
    import polars as pl

_NEEDS = ("Partition", "State", "Elapsed", "AllocTRES")
_COLOURS = {
    "EFFICIENT": "green",
    "MEM_OVERALLOC": "cyan",
    "UNDERUTILIZED": "yellow",
    "IDLE_WASTE": "red",
}


def _percentage(ctx: click.Context, param: click.Parameter, value: float) -> float:
    if not 0 <= value <= 100:
        raise click.BadParameter("give a percentage from 0 to 100")
    return value


_input_option = click.option(
    "--input",
    "export",
    type=output.FILE,
    required=True,
    metavar="FILE",
    help="The output of sacct --parsable2, perhaps gzipped; - is standard input.",
)
_gpu_log_option = click.option(
    "--gpu-log",
    "gpu_logs",
    type=output.FILE,
    multiple=True,
    metavar="FILE",
    help="GPU samples as CSV, or a folder of files named NODE.csv. May repeat.",
)
_idle_option = click.option(
    "--idle-threshold",
    default=20.0,
    show_default=True,
    callback=_percentage,
    metavar="PERCENT",
    help="The utilization below which a GPU is idle.",
)


def _out_option(default: str | None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--out",
        type=output.FILE,
        default=default,
        show_default=True,
        metavar="FILE",
        help="Where to write the table: CSV, or JSON if FILE ends in .json.",
    )


@click.command()
@_input_option
@timezone_option
@_out_option("results/summary.csv")
@json_option
def sacct(export: Path, timezone: str | None, out: Path, as_json: bool) -> None:
    """Jobs, hours and GPU-hours by partition."""
    output.need_extra("polars")
    output.check_outputs([out], [export])
    from finishd.reports import accounting
    from finishd.reports.export import read_export

    remarks = Remarks()
    with showing_progress() as progress:
        jobs = read_export(
            export,
            remarks,
            needs=_NEEDS,
            wants=["NodeList"],
            zone=parse_zone(timezone),
            progress=progress,
        )
        table = accounting.partition_summary(jobs, remarks)
    count = accounting.job_count(jobs)
    if _deliver(table, "partitions", {"jobs": count}, remarks, out, as_json):
        print_heading(f"{counted(count, 'job')} by partition")
        print_table(table.columns, table.rows(), shorten=["partition"], formats=_decimals(table, 4))
        output.print_written(out)
    output.print_remarks(remarks)


@click.command("gpu-waste")
@_input_option
@_gpu_log_option
@output.node_option
@click.option("--job", metavar="ID", help="Assess only this job; the samples are its own.")
@_idle_option
@timezone_option
@click.option(
    "--top",
    type=click.IntRange(0),
    default=50,
    show_default=True,
    metavar="N",
    help="Of more jobs, print the N that wasted most; 0 prints all. The file always has all.",
)
@_out_option("results/gpu_waste.csv")
@json_option
def gpu_waste(
    export: Path,
    gpu_logs: tuple[Path, ...],
    node: str | None,
    job: str | None,
    idle_threshold: float,
    timezone: str | None,
    top: int,
    out: Path,
    as_json: bool,
) -> None:
    """How well each GPU job used its GPUs and its memory."""
    output.need_extra("polars")
    output.check_outputs([out], [export, *gpu_logs])
    from finishd.reports import accounting
    from finishd.reports.export import attempts_of, read_export
    from finishd.reports.snapshots import read_snapshots

    remarks, zone = Remarks(), parse_zone(timezone)
    needs = ["Elapsed", "AllocTRES", *(["NodeList"] if gpu_logs else [])]
    wants = ["JobName", "Partition", "State", "AllocCPUS", "ReqMem", "MaxRSS", "NodeList"]
    wants += ["Start", "End"] if gpu_logs else []
    with showing_progress() as progress:
        jobs = read_export(export, remarks, needs=needs, wants=wants, zone=zone, progress=progress)
        jobs = attempts_of(jobs, job, export) if job else jobs
        totals = accounting.gpu_totals(jobs)
        jobs = accounting.gpu_jobs(jobs, remarks)
        samples = read_snapshots(
            gpu_logs, remarks, zone=zone, node=node, measures=[], progress=progress
        )
        progress("Matching samples to jobs", 0, None)
        table = accounting.gpu_waste(jobs, samples, idle_threshold, remarks)
    if not gpu_logs:
        remarks.note("Without --gpu-log nothing is known of utilization, so no job is assessed.")
    counts = dict(table["verdict"].value_counts().rows())
    totals |= {
        "idle_gpu_hours": accounting.idle_total(table),
        "verdicts": {verdict: counts.get(verdict, 0) for verdict in accounting.VERDICTS},
    }
    if _deliver(table, "jobs", totals, remarks, out, as_json):
        _print_waste(table, totals, top)
        output.print_written(out)
    output.print_remarks(remarks)


def _print_waste(table: "pl.DataFrame", totals: Mapping[str, Any], top: int) -> None:
    heading = counted(totals["gpu_jobs"] or 0, "GPU job")
    if 0 < top < len(table):
        worst = ["idle_gpu_hours", "gpu_hours"]
        table = table.top_k(top, by=worst).sort(worst, descending=True, nulls_last=True)
        heading += f"; the {top} with the most idle, then allocated, GPU-hours"
    table = table.drop("samples", "shared_samples", "matched_by")
    print_heading(heading)
    print_table(
        table.columns,
        table.rows(),
        formats=_decimals(table, 2) | {"avg_util_pct": ".1f", "peak_util_pct": ".1f"},
        shorten=["job_name"],
        spare=["elapsed_h", "peak_util_pct", "idle_gpu_hours", "mem_efficiency", "idle_gpus"],
        colours=_COLOURS,
    )
    idle = totals["idle_gpu_hours"]
    measured = "" if idle is None else f", of which {idle:.2f} measured idle"
    click.echo(f"\nTotal GPU-hours: {_gpu_hours(totals)}{measured}")
    for verdict, count in totals["verdicts"].items():
        click.echo(f"  {click.style(f'{verdict:14}', _COLOURS.get(verdict))}{count:>8}")


@click.command("queue-wait")
@_input_option
@click.option("--all-jobs", is_flag=True, help="Count jobs without GPUs too.")
@_gpu_log_option
@output.node_option
@_idle_option
@timezone_option
@_out_option(None)
@json_option
def queue_wait(
    export: Path,
    all_jobs: bool,
    gpu_logs: tuple[Path, ...],
    node: str | None,
    idle_threshold: float,
    timezone: str | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """How long GPU jobs waited, and what they used, by partition."""
    output.need_extra("polars")
    output.check_outputs([out], [export, *gpu_logs])
    from finishd.reports import accounting
    from finishd.reports.export import read_export
    from finishd.reports.snapshots import read_snapshots

    remarks, zone = Remarks(), parse_zone(timezone)
    needs = [*_NEEDS, *(["NodeList"] if gpu_logs else [])]
    with showing_progress() as progress:
        jobs = read_export(export, remarks, needs=needs, zone=zone, progress=progress)
        totals = accounting.gpu_totals(jobs)
        jobs = jobs if all_jobs else accounting.gpu_jobs(jobs, remarks)
        samples = read_snapshots(
            gpu_logs, remarks, zone=zone, node=node, measures=[], progress=progress
        )
        table = accounting.queue_wait(jobs, samples, idle_threshold, remarks)
    if _deliver(table, "partitions", totals, remarks, out, as_json):
        jobs_seen = counted(accounting.job_count(jobs), "job" if all_jobs else "GPU job")
        print_heading(f"{jobs_seen}, {_gpu_hours(totals)} GPU-hours")
        _print_queues(table if gpu_logs else table.drop("idle_gpu_hours"))
        output.print_written(out)
    output.print_remarks(remarks)


def _print_queues(table: "pl.DataFrame") -> None:
    waits = [name for name in table.columns if name.endswith("_wait_min")]
    formats = _decimals(table, 2) | dict.fromkeys(["avg_gpus_per_job", *waits], ".1f")
    use = table.drop("started_jobs", *waits)
    print_table(use.columns, use.rows(), formats=formats, shorten=["partition"])
    click.echo()
    print_heading("Waits from submission to start")
    waited = table.select("partition", "started_jobs", *waits)
    print_table(waited.columns, waited.rows(), formats=formats, shorten=["partition"])


def _gpu_hours(totals: Mapping[str, Any]) -> str:
    return "N/A" if (hours := totals["total_gpu_hours"]) is None else f"{hours:.2f}"


def _decimals(table: "pl.DataFrame", places: int) -> dict[str, str]:
    return {name: f".{places}f" for name, kind in table.schema.items() if kind.is_float()}


def _deliver(
    table: "pl.DataFrame",
    key: str,
    totals: Mapping[str, Any],
    remarks: Remarks,
    out: Path | None,
    as_json: bool,
) -> bool:
    """Write the file and the JSON. Returns whether standard output is left for the table."""
    as_file = out is not None and output.is_json(out)
    if as_json or as_file:
        text = output.json_text({**totals, key: table.to_dicts()}, remarks)
        if as_json:
            output.print_json(text)
        if out and as_file:
            output.write_text(out, text + "\n")
    if out and not as_file and not (as_json and output.to_stdout(out)):
        output.write_frame(out, table)
    return not as_json and not output.to_stdout(out)
