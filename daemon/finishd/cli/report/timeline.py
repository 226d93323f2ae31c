"""`finishd report timeline`."""

from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING

import click

from finishd.cli.filters import parse_zone
from finishd.cli.options import json_option, timezone_option
from finishd.cli.report import output
from finishd.cli.show.progress import showing_progress
from finishd.cli.show.table import print_heading, print_table
from finishd.cli.show.text import printable, terminal_width
from finishd.errors import InputError
from finishd.model.words import counted
from finishd.reports.remarks import Remarks

if TYPE_CHECKING:
    import polars as pl

# Without the full block, which would run into the row above.
_BARS = "▁▂▃▄▅▆▇"
_ROWS_ON_SCREEN = 40


@click.command()
@click.option("--job", required=True, metavar="ID", help="The job's id.")
@click.option(
    "--snapshots",
    type=output.FILE,
    required=True,
    multiple=True,
    metavar="FILE",
    help="GPU samples as CSV, or a folder of files named NODE.csv. May repeat.",
)
@click.option(
    "--input",
    "export",
    type=output.FILE,
    metavar="FILE",
    help="A sacct export, which tells the job's nodes and times. Without it all samples are shown.",
)
@output.node_option
@timezone_option
@click.option(
    "--out",
    "outs",
    type=output.FILE,
    multiple=True,
    metavar="FILE",
    help="Draw to FILE.png or FILE.svg, or write the samples as CSV or FILE.json. May repeat.",
)
@json_option
def timeline(
    job: str,
    snapshots: tuple[Path, ...],
    export: Path | None,
    node: str | None,
    timezone: str | None,
    outs: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Draw one job's GPU utilization over time."""
    pictures = [out for out in outs if out.suffix.lower() in output.PICTURES]
    output.need_extra("polars", *(["matplotlib"] if pictures else []))
    output.check_outputs(outs, [export, *snapshots], pictures=True)
    remarks, zone = Remarks(), parse_zone(timezone)
    samples = _read(job, snapshots, export, node, zone, remarks)
    text = ""
    if as_json or any(map(output.is_json, outs)):
        document = {"job_id": job, "filtered": export is not None, "samples": samples.to_dicts()}
        text = output.json_text(document, remarks)
    for out in outs:
        if out in pictures:
            from finishd.reports.plots.gpus import draw_timeline

            with output.writing(out) as file:
                draw_timeline(samples, printable(job), zone, file, out.suffix[1:].lower())
        elif output.is_json(out):
            output.write_text(out, text + "\n")
        else:
            output.write_frame(out, samples)
    if as_json:
        output.print_json(text)
    elif not output.to_stdout(*outs):
        print_heading(f"GPU utilization of job {job}: {counted(len(samples), 'sample')}")
        _print_chart(samples, zone)
        _print_samples(samples)
        output.print_written(*outs)
    output.print_remarks(remarks)


def _read(
    job: str,
    snapshots: tuple[Path, ...],
    export: Path | None,
    node: str | None,
    zone: tzinfo,
    remarks: Remarks,
) -> "pl.DataFrame":
    from finishd.reports.export import attempts_of, read_export
    from finishd.reports.snapshots import read_snapshots
    from finishd.reports.timeline import ORDER, samples_of

    with showing_progress() as progress:
        samples = read_snapshots(snapshots, remarks, zone=zone, node=node, progress=progress)
        if samples.is_empty():
            raise InputError(f"{', '.join(map(str, snapshots))} holds no GPU samples")
        if export is None:
            remarks.note(
                "Nothing is filtered: these are all the samples, whichever job they belong to. "
                "Give a sacct export with --input to see only the job's nodes and times."
            )
            return samples.sort(ORDER)
        jobs = read_export(
            export,
            remarks,
            needs=["Elapsed", "NodeList"],
            wants=["Partition", "State", "AllocTRES", "Start", "End"],
            zone=zone,
            progress=progress,
        )
        samples = samples_of(attempts_of(jobs, job, export), jobs, samples, remarks)
    if samples.is_empty():
        output.print_remarks(remarks)
        raise InputError(
            f"no sample falls on a node of job {job} while it ran; check the nodes' names, "
            "and name the export's zone with --timezone"
        )
    return samples.sort(ORDER)


def _print_chart(samples: "pl.DataFrame", zone: tzinfo) -> None:
    from finishd.reports.snapshots import is_dated
    from finishd.reports.timeline import mean_utilization, span_s, utilization_grid

    nodes = samples["node"].unique()
    margin = max(len(printable(each)) for each in nodes) + len(str(samples["gpu_index"].max())) + 1
    room = max((terminal_width() or 100) - margin - len("   100%"), 10)
    grid = utilization_grid(samples, room)
    click.echo()
    drawn = 0
    for (gpu, slots), used in zip(grid.items(), mean_utilization(samples), strict=True):
        stretch = room // len(slots)
        drawn = stretch * len(slots)
        mean = "  N/A" if used is None else f"{used:4.0f}%"
        click.echo(f"{printable(gpu):{margin}}  {''.join(_bar(v, stretch) for v in slots)}{mean}")
    first, last = (
        f"{datetime.fromtimestamp(each, zone):%Y-%m-%d %H:%M}" if is_dated(samples) else f"{each} s"
        for each in span_s(samples)
    )
    click.secho(f"{'':{margin}}  {first} {last:>{max(drawn - len(first) - 1, 0)}} mean\n", dim=True)


def _bar(percent: float | None, stretch: int) -> str:
    if percent is None:
        return " " * stretch
    colour = "green" if percent >= 80 else "yellow" if percent >= 20 else "red"
    return click.style(
        _BARS[min(int(percent / 100 * len(_BARS)), len(_BARS) - 1)] * stretch, colour
    )


def _print_samples(samples: "pl.DataFrame") -> None:
    shown = samples.drop("memory_used_mib", "memory_total_mib")
    if terminal_width() and len(shown) > _ROWS_ON_SCREEN:
        click.echo("To list the samples, use --out FILE or pipe this command into a pager.")
        return
    formats = {"utilization_pct": ".0f", "temperature_c": ".1f", "power_w": ".1f"}
    print_table(shown.columns, shown.iter_rows(), formats=formats, shorten=["node"])
