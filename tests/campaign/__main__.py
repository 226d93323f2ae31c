"""python -m tests.campaign --seed N --records N --faults N"""

import argparse
import contextlib
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.campaign.campaign import Campaign
from tests.campaign.disk import enter_private_mounts
from tests.campaign.faults import lanes
from tests.campaign.world import World
from tests.support import labs


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m tests.campaign",
        description="Inject faults into real finishd processes, and check that nothing is lost.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=1, help="decides the faults and their order")
    parser.add_argument("--records", type=int, default=1_000_000, help="the least job endings")
    parser.add_argument(
        "--faults", type=int, default=200, help=f"{sum(map(len, lanes()))} give one of each kind"
    )
    parser.add_argument("--limit-s", type=int, default=3600, help="after this, check and fail")
    parser.add_argument("--keep", type=Path, help="copy finishd's own logs to this folder")
    parser.add_argument("--verbose", action="store_true", help="name each fault as it begins")
    return parser.parse_args()


def summarize(world, campaign):
    def listed(counts):
        return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))

    formats = Counter()
    for log in world.logs:
        formats[log.record.__name__] += log.jobs
    kinds = Counter(each.partition(".")[2] for each in list(world.audit.received))
    requeues = sum(len(site.lsf.requeued()) for site in world.sites)
    disk = "a full tmpfs" if world.alone.disk.mounted else "a file size limit"
    print(f"records   {world.written:,}: {listed(formats)}")
    print(f"faults    {campaign.struck.total()}: {listed(campaign.struck)}")
    print(f"files     {world.expired} archives deleted after reading; the full disk is {disk}")
    print(f"messages  {listed(kinds)}; repeats {world.audit.repeats:,}")
    drained = sum(len(site.drained()) for site in world.sites)
    mails, owners = len(world.people.mails()), len(world.people.owners)
    print(
        f"people    {mails:,} mails, and {owners} owners who had to hear; {drained} nodes drained"
    )
    results = Counter(result for each in list(world.audit.outcomes.values()) for _, result in each)
    print(f"requeues  {requeues}, with the outcomes {listed(results)}")


def keep_logs(folder, target):
    target.mkdir(parents=True, exist_ok=True)
    for log in folder.glob("*/*.log"):
        shutil.copy(log, target)


def main():
    options = parse_arguments()
    enter_private_mounts()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()

    def report(text):
        if options.verbose:
            print(f"{time.monotonic() - began:6.1f} s  {text}", file=sys.stderr)

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(labs.open_folder())
        if options.keep:
            stack.callback(keep_logs, folder, options.keep)
        world = World(stack, folder, options.seed, options.limit_s)
        campaign = Campaign(world, options.seed, options.records, options.faults, report)
        try:
            broken = campaign.run()
        except AssertionError as error:
            broken = [str(error)]
        summarize(world, campaign)
    print(
        f"seed {options.seed}, {time.monotonic() - began:.0f} s: {'FAILED' if broken else 'passed'}"
    )
    if broken:
        again = f"--seed {options.seed} --records {options.records} --faults {options.faults}"
        print(*broken, f"again: python -m tests.campaign {again} --verbose --keep LOGS", sep="\n")
    return bool(broken)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        sys.exit(str(missing))
