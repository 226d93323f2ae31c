"""Everything that a campaign starts, and the waiting that all its threads share."""

import itertools
import os
import random
import threading
import time

from finishd.broker.topology import BINDINGS
from tests.campaign.audit import Audit
from tests.campaign.clock import Clock
from tests.campaign.network import Relay
from tests.campaign.people import People
from tests.campaign.site import Site
from tests.support import llm
from tests.support.mail import mail_server
from tests.support.rabbit import private_node

PATIENCE_S = 400
"""For one thing to happen, and for all that is under way at the time limit to end."""
# Erlang's idle threads spin, which on a small machine starves everything else.
_NO_SPINNING = "+sbwt none +sbwtdcpu none +sbwtdio none"


class World:
    """It lasts until `stack` is closed. A broken promise is an AssertionError."""

    def __init__(self, stack, folder, seed, limit_s):
        self.stack = stack
        self.failure = None
        """Set it, and every wait ends."""
        self.expired = 0
        self.room_on_disk = threading.Lock()
        """For a fault that holds a log while it waits for deliveries, and for the full disk."""
        self.steady_clock = threading.Lock()
        self.job_ids = itertools.count(1)
        self._deadline = time.monotonic() + limit_s
        self.clock = Clock(folder / "clock")
        os.environ.setdefault("ERL_FLAGS", _NO_SPINNING)
        self.node = stack.enter_context(private_node())
        self.relay = stack.enter_context(Relay(self.node.port))
        self.model = stack.enter_context(llm.mock_llm(llm.blames_last_line("data")))
        self.people = People(stack.enter_context(mail_server(folder)))
        self.audit = Audit(self.node)
        stack.callback(self.audit.close)
        self.sites = self.alone, self.split = [
            Site(folder / name, self, random.Random(f"{seed} {name}"), split=name == "split")
            for name in ("alone", "split")
        ]
        self.processes = [process for site in self.sites for process in site.processes]
        self.logs = [log for site in self.sites for log in site.logs]

    @property
    def written(self):
        return sum(log.jobs for log in self.logs)

    @property
    def late(self):
        return time.monotonic() > self._deadline

    def connected(self):
        """Each process has started, and has two connections. The restarter has a third."""
        started = all(process.ready() for process in self.processes)
        return started and len(self.relay.connections) > 2 * len(self.processes)

    def declared(self):
        """RabbitMQ 3.10 cannot use a quorum queue that it was declaring when it was killed."""
        queues = (
            f"{site.name}.{queue}"
            for site in self.sites
            for queue in (*BINDINGS, "dead")
            if site is self.split or queue != "triage"
        )
        return all(self.node.depth(queue) is not None for queue in queues)

    def logs_again(self, event, processes=None):
        """A probe that turns true when one of the processes next logs the event."""

        def count():
            return sum(process.events[event] for process in processes or self.processes)

        before = count()
        return lambda: count() > before

    def check(self):
        assert not self.failure, self.failure
        assert time.monotonic() < self._deadline + PATIENCE_S, "the time limit is long over"
        for process in self.processes:
            process.check()

    def comes_true(self, probe, within_s):
        deadline = time.monotonic() + within_s
        while not probe():
            self.check()
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def wait_until(self, probe, what):
        assert self.comes_true(probe, PATIENCE_S), f"waited {PATIENCE_S} s for {what}"
