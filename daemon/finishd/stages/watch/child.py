"""A reader process for the watch: it looks at a running job's files as their owner."""

from collections.abc import Callable

import msgspec

from finishd.config.watch import WatchConfig
from finishd.files.child import serve
from finishd.stages.readers import Access
from finishd.stages.watch.look import Looker
from finishd.stages.watch.trail import Target, Trail
from finishd.triage.rules.rule import Rule


class Setup(msgspec.Struct, frozen=True):
    rules: tuple[Rule, ...]
    access: Access
    config: WatchConfig


class Look(msgspec.Struct, frozen=True, gc=False):
    target: Target
    trail: Trail


def _prepare(setup: Setup) -> Callable[[Look], Trail]:
    looker = Looker(setup.rules, setup.access.opener(), setup.config)
    return lambda look: looker.look(look.target, look.trail)


if __name__ == "__main__":
    serve(Setup, Look, _prepare)
