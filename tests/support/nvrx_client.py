"""Drive NVIDIA's own client through cycles, as ft_launcher does: `... ENDPOINT LOG...`.

It prints what the client made of each log. Of PyTorch the client needs one exception class, so
where that is not installed, a stand-in takes its place.
"""

import importlib.util
import json
import logging
import sys
import time
from unittest.mock import MagicMock

import httpx

if importlib.util.find_spec("torch") is None:
    for name in (
        "",
        ".distributed",
        ".distributed.elastic",
        ".distributed.elastic.multiprocessing",
    ):
        sys.modules[f"torch{name}"] = MagicMock(SignalException=type("Signal", (Exception,), {}))

from nvidia_resiliency_ext.shared_utils.health_check import AttributionService

requests, send = [], httpx.Client.send


def timed(*args, **options):
    began, status = time.monotonic(), None
    try:
        status = (response := send(*args, **options)).status_code
        return response
    finally:
        requests.append({"status": status, "took_s": time.monotonic() - began})


httpx.Client.send = timed
logging.basicConfig(level=logging.INFO)
clients = {log: AttributionService(sys.argv[1], enforce_stop=True) for log in sys.argv[2:]}
for log, client in clients.items():
    client.start_poller()
    client._submit_log(log)
    client.request_terminal_analysis()
while any(each._terminal_pending and not each.stop_requested() for each in clients.values()):
    time.sleep(0.1)
stops = {log: client.stop_requested() for log, client in clients.items()}
print(json.dumps({"stop": stops, "requests": requests}))
