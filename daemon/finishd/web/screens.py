"""Every screen, with its path in the API. The routes and the OpenAPI description come from here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from finishd.web import answers, params, records
from finishd.web.visible import Visible

API = "/api/v1"


class Screen(NamedTuple):
    name: str
    """Also that of its template."""
    page: str
    api: str
    params: type[params.Params]
    record: type[records.Record]
    answer: Callable[[Visible, Any], records.Record] | None
    """None for the report, which another process works out."""
    live: bool = False
    """Whether the page refreshes itself. One with a form or a long list to read does not."""


SCREENS = (
    Screen("now", "/", "/now", params.Params, records.Now, answers.now, live=True),
    Screen(
        "failures",
        "/failures",
        "/failures",
        params.FailuresParams,
        records.FailureGroups,
        answers.failures,
    ),
    Screen("jobs", "/jobs", "/attempts", params.AttemptsParams, records.Attempts, answers.attempts),
    Screen(
        "job",
        "/jobs/{job_id:path}",
        "/jobs/{job_id:path}",
        params.JobParams,
        records.Job,
        answers.job,
        live=True,
    ),
    Screen(
        "running",
        "/running",
        "/running",
        params.RunningParams,
        records.RunningJobs,
        answers.running,
        live=True,
    ),
    Screen(
        "incidents",
        "/incidents",
        "/incidents",
        params.IncidentsParams,
        records.Incidents,
        answers.incidents,
        live=True,
    ),
    Screen(
        "incident",
        "/incidents/{incident_id:path}",
        "/incidents/{incident_id:path}",
        params.IncidentParams,
        records.IncidentHistory,
        answers.incident,
        live=True,
    ),
    Screen("nodes", "/nodes", "/nodes", params.PageParams, records.Nodes, answers.nodes, live=True),
    Screen(
        "node",
        "/nodes/{node:path}",
        "/nodes/{node:path}",
        params.NodeParams,
        records.NodeHistory,
        answers.node,
    ),
    Screen("report", "/report", "/report", params.ReportParams, records.Report, None),
)
