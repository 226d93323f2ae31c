"""Write records and inject faults at the same time, then let all settle and audit it."""

import random
import threading
import time
import traceback
from collections import Counter

from tests.campaign import faults
from tests.campaign.audit import due_messages, harm_done, violations

_MOST_AHEAD = 30_000
"""Beyond so many undelivered records only a trickle is written, so that faults meet fresh work."""
_LEAD = 0.02
"""The share of the records that may be written ahead of a slow fault."""
_BURST = 400
_SPLIT_SHARE = 0.2
_QUIET_S = 60
_GAP_SHOWS_S = 3
_QUEUES_REACH_DISK_S = 6
_CUT_SHORT = "the time limit cut the campaign short; all that it had done by then was checked"


def draw(seed, count):
    """For each lane, its faults in order. Every kind comes once, if `count` allows it."""
    rng, lanes = random.Random(seed), faults.lanes()
    weights = {name: weight for lane in lanes for name, (weight, _) in lane.items()}
    names = rng.sample(list(weights), min(count, len(weights)))
    names += rng.choices(list(weights), list(weights.values()), k=count - len(names))
    rng.shuffle(names)
    return [[(name, lane[name][1]) for name in names if name in lane] for lane in lanes]


class Campaign:
    """Records and faults keep pace with each other, so that both last to the end."""

    def __init__(self, world, seed, records, count, report):
        self.struck = Counter()
        self.due = {}
        self._world, self._seed, self._records, self._report = world, seed, records, report
        self._lanes = draw(seed, count)
        self._begun = [0] * len(self._lanes)
        self._over = [False] * len(self._lanes)

    def run(self):
        """The broken promises."""
        world = self._world
        world.wait_until(world.connected, "finishd to connect to the broker")
        world.wait_until(world.declared, "finishd to declare its queues")
        time.sleep(_QUEUES_REACH_DISK_S)
        threads = [threading.Thread(target=self._guard, args=(self._write,))] + [
            threading.Thread(target=self._guard, args=(self._inject, lane))
            for lane in range(1, len(self._lanes))
        ]
        for thread in threads:
            thread.start()
        try:
            # On this thread, since a hung log needs a signal's handler.
            self._guard(self._inject, 0)
            for thread in threads:
                thread.join()
        except BaseException:
            world.failure = "interrupted"
            for thread in threads:
                thread.join()
            raise
        world.check()
        done = world.written >= self._records and self.struck.total() == sum(map(len, self._lanes))
        return self._settle() + ([] if done else [_CUT_SHORT])

    def _guard(self, work, *args):
        try:
            work(*args)
        except AssertionError as error:
            self._world.failure = self._world.failure or str(error)
        except Exception:  # noqa: BLE001
            self._world.failure = self._world.failure or traceback.format_exc()

    def _inject(self, lane):
        world, drawn = self._world, self._lanes[lane]
        rng = random.Random(f"{self._seed} {lane}")
        for number, (name, fault) in enumerate(drawn):
            due_at = self._records * number / len(drawn)
            world.wait_until(lambda at=due_at: world.written >= at or world.late, "deliveries")
            if world.late:
                break
            self._begun[lane] += 1
            self._report(f"{name} at record {world.written}")
            fault(world, rng)
            self.struck[name] += 1
        self._over[lane] = True

    def _write(self):
        world, rng = self._world, random.Random(f"{self._seed} records")
        while not all(self._over) or (world.written < self._records and not world.late):
            world.check()
            shares = [
                n / len(lane) for n, lane in zip(self._begun, self._lanes, strict=True) if lane
            ]
            wanted = self._records * min(1, min(shares, default=1) + _LEAD) - world.written
            room = _MOST_AHEAD - world.written + len(world.audit.ended_jobs)
            count = int(min(wanted + 1, room, _BURST))
            if count < 5 or world.late:
                count = 5
                time.sleep(0.05)
            site = world.split if rng.random() < _SPLIT_SHARE else world.alone
            log = rng.choice(site.logs)
            if log.lock.acquire(blocking=False):
                site.end_jobs(log, count)
                log.lock.release()
            if site.logs[0].lock.acquire(blocking=False):
                site.rerun_requeued()
                site.logs[0].lock.release()

    def _settle(self):
        world, audit, received = self._world, self._world.audit, self._world.audit.received
        for log in world.logs:
            log.flush()
        self._report("waiting for the last restarts")
        for site in world.sites:
            world.comes_true(site.decided, _QUIET_S)
            site.rerun_requeued()
        self._report("parsing the undisturbed copies")
        for log in world.logs:
            self.due |= due_messages(log) if log.jobs else {}
        missing = set(self.due)
        while missing := {each for each in missing if each not in received}:
            self._report(f"waiting for {len(missing)} messages")
            if not world.comes_true(
                lambda ids=missing: not received.keys().isdisjoint(ids), _QUIET_S
            ):
                break
            time.sleep(0.5)
        world.comes_true(lambda: audit.outcomes.keys() >= set(audit.restarts), 2 * _QUIET_S)
        world.comes_true(lambda: not world.people.untold(), _QUIET_S)
        world.comes_true(lambda: False, _GAP_SHOWS_S)
        for process in world.processes:
            world.wait_until(process.ready, f"{process.name} to start")
            process.stop()
        world.check()
        requeued = [job for site in world.sites for job in site.lsf.requeued()]
        return violations(audit, self.due, requeued) + harm_done(world)
