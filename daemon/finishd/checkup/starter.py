"""The text of a first config."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from finishd.schedulers.checkup import Found

_DEFAULT_PORT = 9787

_BROKER = """\
[amqp]
# Without a broker, messages go to standard output. The file holds one line, such as
# amqp://finishd:password@mq.example.org
# url_file = {url_file}
"""
_TRIAGE = """\
[triage]
# The site's own rules; see docs/writing-rules.md.
# rules_dir = {rules_dir}
"""
_RESTART = """\
[restart]
# dry-run says what it would restart; see `finishd jobs`. enforce restarts jobs that have opted in.
mode = "dry-run"
# opt_in_queues = ["training"]
# Leave a line on each restarted job, which its owner's `finishd why` shows.
# leave_note = true
"""
_WATCH = """\
[watch]
# Report running jobs that stall; see `finishd running`. Only a job's own finishd:stall=, or
# stall = "auto" here, lets one be stopped.
enabled = true
"""
_NODES = """\
[nodes]
# dry-run says which nodes it would drain; see `finishd nodes`. enforce drains them, up to a cap.
drain = "dry-run"
# syslog = ["/var/log/nodes/*/kern.log"]
"""
_WEB = """\
[web]
# `finishd serve` prints a private link. For all users, put it behind your proxy; see docs/web.md.
# url = "https://hpc.example.org/finishd"
# address = "/run/finishd-web/socket"
# proxy_secret_file = {secret_file}
# admins = ["@hpc-admins"]
"""
_NOTIFY = """\
[notify]
# Who is told, at Apprise URLs. Try them with `finishd test-notice`.
# urls = ["mailto://localhost?from=finishd@example.org&to=hpc-admins@example.org"]
# owner_url = "mailto://localhost?from=finishd@example.org&to={user}@example.org"
"""


def starter_config(
    schedulers: Sequence[Found], state_dir: str | None, folder: Path, *, service: bool
) -> str:
    """A `service` serves metrics; a person's own daemon must not need a port.

    `folder` is where the config will be.
    """
    state = f"state_dir = {_string(state_dir)}\n" if state_dir else ""
    port = f"{'' if service else '# '}port = {_DEFAULT_PORT}"
    parts = [
        f"# Written by `finishd init`. Check it with `finishd doctor`.\n{state}",
        *("".join(f"{line}\n" for line in _section(found)) for found in schedulers),
        _BROKER.format(url_file=_string(str(folder / "amqp-url"))),
        _TRIAGE.format(rules_dir=_string(str(folder / "rules"))),
        _RESTART,
        _NODES,
        _WATCH,
        _NOTIFY,
        _WEB.format(secret_file=_string(str(folder / "proxy-secret"))),
        f"[monitoring]\n# /metrics and /healthz, on loopback.\n{port}\n",
    ]
    return "\n".join(parts)


def _section(found: Found) -> Iterator[str]:
    yield f"[{found.scheduler}]"
    for note in found.notes:
        yield "# " + "".join(each if each.isprintable() else " " for each in note)
    if found.log:
        yield f"logs = [{_string(found.log)}]"
    yield from found.config_lines
    if found.cluster:
        yield "# It is part of every message's id, so keep it once the daemon has run."
        yield f"cluster = {_string(found.cluster)}"
    yield f"{'' if found.source else '# '}bin_dir = {_string(found.bin_dir)}"


def _string(text: str) -> str:
    """JSON's escapes are TOML's, which also wants one for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
