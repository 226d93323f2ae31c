"""Check the command that drains nodes, and the nodes' kernel logs."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from finishd.checkup.host import first_match, refused
from finishd.checkup.schedulers import is_used
from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.follow.opened import OpenLog
from finishd.follow.pattern import Pattern
from finishd.model.ending import Scheduler
from finishd.model.finding import Finding, error, ok, warning
from finishd.schedulers import SCHEDULERS, make_control
from finishd.schedulers.checkup import account
from finishd_parsers.syslog import is_kernel_line

_SAMPLE_BYTES = 2**20
_HOW = "see 'Kernel logs' in docs/nodes.md"


def check_draining(config: Config) -> Iterator[Finding]:
    if config.nodes.drain is Mode.OFF:
        return
    enforces = config.nodes.drain is Mode.ENFORCE
    if command := config.nodes.drain_command:
        if shutil.which(command[0]):
            yield ok("nodes", f"{command[0]} can be run to drain a node")
        else:
            summary = f"{account()} cannot run {command[0]}"
            remedy = "give the whole path of a program in nodes.drain_command"
            yield (error if enforces else warning)("nodes", summary, remedy)
    elif enforces:
        for each in Scheduler:
            if is_used(each, config) and not make_control(each, config).lists_nodes:
                summary = f"finishd cannot drain the nodes of {SCHEDULERS[each].title} by itself"
                yield warning("nodes", summary, "set nodes.drain_command")


def check_syslog(config: Config) -> Iterator[Finding]:
    for text in config.nodes.syslog:
        pattern = Pattern(text)
        try:
            if (path := pattern.path if pattern.named else first_match(pattern)) is None:
                os.scandir(pattern.root).close()
                yield warning("syslog", f"no file matches {text} yet", "check nodes.syslog")
            else:
                yield _check_file(path, trusted=config.nodes.trust_syslog)
        except PermissionError as problem:
            yield refused(Path(problem.filename or pattern.path))
        except OSError as problem:
            remedy = "correct nodes.syslog, or run on the host that collects it"
            yield error("syslog", f"cannot read {text}: {problem.strerror}", remedy)


def _check_file(path: str, *, trusted: bool) -> Finding:
    with OpenLog(path, follow_symlinks=True) as log:
        lines = log.read(0, _SAMPLE_BYTES).split(b"\n")[:-1]
        mode = log.status().st_mode
    # The further lines of one message are indented.
    of_kernel = [is_kernel_line(line) for line in lines if line[:1].strip()]
    if trusted and mode & stat.S_IWOTH:
        summary = f"every user may write to {path}, so it is not trusted"
        return error("syslog", summary, f"chmod o-w {shlex.quote(path)}")
    if of_kernel and not any(of_kernel):
        summary = f"no line at the start of {path} is the kernel's, in a form that finishd reads"
        return warning("syslog", summary, _HOW)
    if trusted and not all(of_kernel):
        summary = (
            f"{path} is trusted, but has other lines than the kernel's, so users may forge one"
        )
        return warning("syslog", summary, _HOW)
    return ok(
        "syslog", f"{path} can be read" + ("" if trusted else ", and drains no node by itself")
    )
