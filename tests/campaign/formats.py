"""One job's records in each format. The job has exactly one ending."""

import json
from datetime import datetime

from tests.campaign.clock import ZONE
from tests.support.records import condor_events, lsf_record, slurm_record

NODES = [f"node{number:03}" for number in range(200)]


def lsf(job_id, end, exit_code):
    return lsf_record(job_id, end=end, exit_code=exit_code, hosts=(NODES[job_id % len(NODES)],))


def jobcomp(job_id, end, exit_code):
    return slurm_record(job_id, end=end, exit_code=exit_code, zone=ZONE)


def condor_text(job_id, end, exit_code):
    hold = (34, 0, "Job has gone over memory limit") if exit_code == 2 else None
    return condor_events(job_id, end=end, exit_code=exit_code, hold=hold, zone=ZONE)


def condor_json(job_id, end, exit_code):
    return "".join(json.dumps(ad, indent=2) + "\n" for ad in _ads(job_id, end, exit_code)).encode()


def condor_xml(job_id, end, exit_code):
    return "".join(
        "<c>\n" + "".join(f'    <a n="{n}">{_xml(v)}</a>\n' for n, v in ad.items()) + "</c>\n"
        for ad in _ads(job_id, end, exit_code)
    ).encode()


def condor_header(sequence, size):
    """The first event of a global log, which HTCondor rewrites in place when it rotates it."""
    text = (
        f"008 (-01.-01.-01) 2030-10-27 00:00:00 Global JobLog: ctime=1919289600 id=0.1.{sequence} "
        f"sequence={sequence} size={size} events=0 offset=0 event_off=0 max_rotation=1000"
    )
    return f"{text:280}\n...\n".encode()


def _ads(job_id, end, exit_code):
    for code, at, fields in (
        (0, end - 660, {"MyType": "SubmitEvent", "SubmitHost": "192.0.2.10"}),
        (1, end - 600, {"MyType": "ExecuteEvent", "SlotName": "slot1_3@node042"}),
        (5, end, {"MyType": "JobTerminatedEvent", "TerminatedNormally": True}),
    ):
        time = datetime.fromtimestamp(at, ZONE).isoformat()[:19]
        status = {"ReturnValue": exit_code} if code == 5 else {}
        named = {"Cluster": job_id, "Proc": 0, "EventTypeNumber": code, "EventTime": time}
        yield named | fields | status


def _xml(value):
    if value is True:
        return '<b v="t"/>'
    return f"<i>{value}</i>" if isinstance(value, int) else f"<s>{value}</s>"
