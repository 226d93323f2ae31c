"""The `finishd report` group, whose help works without the `reports` extra."""

import io
import sys

import click

from finishd.cli.main import LazyGroup


@click.group(
    cls=LazyGroup,
    targets={
        "sacct": "finishd.cli.report.accounting:sacct",
        "gpu-waste": "finishd.cli.report.accounting:gpu_waste",
        "queue-wait": "finishd.cli.report.accounting:queue_wait",
        "timeline": "finishd.cli.report.timeline:timeline",
        "megatron": "finishd.cli.report.megatron:megatron",
        "condor": "finishd.cli.report.condor:condor",
        "failures": "finishd.cli.report.failures:failures",
        "collectives": "finishd.cli.report.collectives:collectives",
    },
)
@click.version_option(package_name="finishd", message="finishd %(version)s")
def report() -> None:
    """Report on accounting, GPU waste, training speed and what failures cost."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name or a chart that the locale cannot show must not end the report.
        sys.stdout.reconfigure(errors="replace")
