"""`python -m samples.page` serves a made-up cluster. Arguments are passed on to `finishd serve`.

There is no scheduler to follow, so this stands in for the daemon: it holds the state folder, and
lets another job end every few seconds.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from finishd.config.restart import Mode
from finishd.service.monitoring import pulse
from finishd.store import messages
from finishd.store.database import Store
from finishd.store.lock import exclusive
from samples.cluster import Cluster
from samples.troubles import write_state


def beat(folder: Path, since: datetime) -> None:
    mine = pulse.Pulse(
        pid=os.getpid(), started_at=since, workdir="/", restart_mode=Mode.ENFORCE, stall_s=300
    )
    pulse.write(folder, mine)


def keep_going(server: subprocess.Popen[bytes], store: Store, cluster: Cluster) -> None:
    started_at = cluster.now
    while server.poll() is None:
        beat(store.path.parent, started_at)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(4)
        cluster.now = datetime.now(UTC)
        cluster.usual_job(cluster.ago(seconds=0))
        messages.add(store, cluster.in_order())


def main() -> int:
    env = {name: value for name, value in os.environ.items() if not name.startswith("FINISHD_")}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="finishd-samples-") as name:
        folder = Path(name)
        cluster = write_state(folder)
        print("A made-up cluster. Add &as=alice to the link for an owner's view. Ctrl-C ends it.")
        sys.stdout.flush()
        serve = [sys.executable, "-m", "finishd", "serve", f"--config={os.devnull}"]
        command = [*serve, f"--state-dir={folder}", *sys.argv[1:]]
        with (
            exclusive(folder),
            Store(folder) as store,
            subprocess.Popen(command, env=env | {"FINISHD_LOG_LEVEL": "warning"}) as server,
        ):
            try:
                with contextlib.suppress(KeyboardInterrupt):
                    keep_going(server, store, cluster)
            finally:
                server.terminate()
        return server.returncode


if __name__ == "__main__":
    sys.exit(main())
