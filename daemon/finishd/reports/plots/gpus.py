"""A job's GPUs over time: each GPU's utilization, then the range of each measure."""

import math
from datetime import datetime, tzinfo
from typing import BinaryIO

import polars as pl
from matplotlib.axes import Axes

from finishd.reports.plots.style import BLUE, drawing
from finishd.reports.snapshots import is_dated
from finishd.reports.timeline import span_s, utilization_grid

_MEASURES = {
    "utilization_pct": "Utilization (%)",
    "temperature_c": "Temperature (°C)",
    "power_w": "Power (W)",
}
_MOST_SLOTS = 600
_MOST_LABELS = 32


def draw_timeline(
    samples: pl.DataFrame, job_id: str, zone: tzinfo, file: BinaryIO, image_format: str
) -> None:
    first, last = span_s(samples)
    origin = first if is_dated(samples) else 0
    unit, unit_s = ("Hours", 3600) if last - origin > 3 * 3600 else ("Minutes", 60)
    grid = utilization_grid(samples, _MOST_SLOTS)
    slots = len(next(iter(grid.values())))
    step_s = max(last - first, 1) / max(slots - 1, 1)
    measures = [name for name in _MEASURES if samples[name].count()]
    heights = [0.5 + 0.16 * min(len(grid), _MOST_LABELS), *[1.3] * len(measures)]
    with drawing(file, image_format, sum(heights) + 1.2) as figure:
        top, *panels = figure.subplots(
            len(heights), sharex=True, height_ratios=heights, squeeze=False
        )[:, 0]
        left, right = first - origin - step_s / 2, last - origin + step_s / 2
        image = top.imshow(
            [[math.nan if each is None else each for each in row] for row in grid.values()],
            extent=(left / unit_s, right / unit_s, len(grid) - 0.5, -0.5),
            aspect="auto",
            interpolation="nearest",
            cmap="RdYlBu",
            vmin=0,
            vmax=100,
        )
        labelled = range(0, len(grid), math.ceil(len(grid) / _MOST_LABELS))
        top.set_yticks(labelled, list(grid)[:: labelled.step], fontsize=8)
        top.set_title(f"Job {job_id}: utilization of each GPU")
        figure.colorbar(image, ax=top, label="%", pad=0.01, aspect=6 * heights[0])
        slot = ((pl.col("timestamp_s") - first) / step_s).round()
        slotted = samples.with_columns(at=(slot * step_s + first - origin) / unit_s)
        for panel, name in zip(panels, measures, strict=True):
            _draw_range(panel, slotted, name, step_s / unit_s)
        if panels:
            panels[0].legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, borderpad=0)
        since = (
            f"{datetime.fromtimestamp(first, zone):%Y-%m-%d %H:%M %Z}" if origin else "its start"
        )
        (top, *panels)[-1].set_xlabel(f"{unit} since {since}")


def _draw_range(panel: Axes, samples: pl.DataFrame, name: str, step: float) -> None:
    value = pl.col(name)
    points = samples.group_by("at").agg(low=value.min(), mean=value.mean(), high=value.max())
    points = points.sort("at")
    # A row without values breaks the line where samples are missing.
    gaps = points.filter(pl.col("at").diff() > 2.5 * step).select(pl.col("at") - step)
    points = pl.concat([points, gaps], how="diagonal").sort("at").fill_null(math.nan)
    at, low, mean, high = (column.to_list() for column in points)
    panel.plot(at, mean, color=BLUE, marker="." if len(at) < 50 else "", label="mean of the GPUs")
    panel.fill_between(at, low, high, color=BLUE, alpha=0.15, lw=0, label="lowest to highest")
    panel.set_ylabel(_MEASURES[name])
    panel.grid(axis="y")
    if name == "utilization_pct":
        panel.set_ylim(-3, 103)
