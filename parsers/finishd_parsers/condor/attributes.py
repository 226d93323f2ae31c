"""Events that come as ClassAd attributes: JSON, XML, and the body of a 028."""

import math
import re
from collections.abc import Mapping

import msgspec

from finishd_parsers.condor.event import Code, Event, JobAd
from finishd_parsers.framing import clip

MAX_XML_DEPTH = 32

_XML_TOKEN = re.compile(
    r'<(/?)c>|<a n="([^"<]++)">\s*+<(?:([sir])>([^<]*+)</|b v="([tf])")',
)
_XML_ENTITY = re.compile(r"&(lt|gt|amp|quot|apos);")
_XML_CHARACTERS = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
_ALIAS = re.compile(r"[?&]alias=([^&>\s]+)")
_ADDRESS = re.compile(r"<(?:\[([^\]]+)\]|([^:?>]+))")
_DAG_NODE = re.compile(r'DAG Node: (.+)|DAGNodeName = "([^"\n]*)"')
_BATCH_NAME = re.compile(r'JobBatchName = "([^"\n]*)"')

Attributes = Mapping[str, object]


def json_attributes(text: str) -> Attributes:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(text, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("the event is not valid JSON, or nested too deeply") from None


def xml_attributes(text: str) -> Attributes:
    """The outer ad's plain values. Raises ValueError.

    No XML parser is used: HTCondor writes control characters as they are, which one would refuse,
    and this way no entity is ever defined or fetched.
    """
    attributes: dict[str, object] = {}
    depth = 0
    for closing, name, kind, value, flag in _XML_TOKEN.findall(text):
        if not name:
            if depth == 0 and attributes:
                raise ValueError("several events are on one line")
            depth += -1 if closing else 1
            if depth > MAX_XML_DEPTH:
                raise ValueError(f"the event is nested more than {MAX_XML_DEPTH} deep")
        elif depth == 1 and kind == "s":
            attributes[name] = _XML_ENTITY.sub(lambda match: _XML_CHARACTERS[match[1]], value)
        elif depth == 1:
            attributes[name] = flag == "t" if flag else to_number(value)
    if depth:
        raise ValueError("the event's XML tags do not match")
    return attributes


def to_number(text: str) -> int | None:
    try:
        return _bounded(float(text))
    except ValueError:
        return None


def _bounded(value: object) -> int | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return math.ceil(value) if abs(value) < 2**40 else None


def _text(value: object) -> str | None:
    return clip(value) if isinstance(value, str) else None


def host_name(slot: str | None, address: str | None) -> str | None:
    """The machine of `slot1_2@node7`, else of `<10.0.0.7:9618?alias=node7>`."""
    if slot:
        return clip(slot.rpartition("@")[2])
    if address and (match := _ALIAS.search(address) or _ADDRESS.match(address)):
        return clip(match[match.lastindex or 1])
    return clip(address)


def read_submit_notes(event: Event, notes: str) -> None:
    if match := _DAG_NODE.search(notes):
        event.dag_node = clip((match[1] or match[2] or "").strip())
    if match := _BATCH_NAME.search(notes):
        event.batch_name = clip(match[1])


def event_from_attributes(attributes: Attributes) -> Event:
    """Raises ValueError. Goes by `EventTypeNumber`: a 028 repeats its trigger's `MyType`."""
    get = attributes.get
    code, time = _bounded(get("EventTypeNumber")), _text(get("EventTime"))
    if code is None or time is None:
        raise ValueError("the event has no EventTypeNumber or no EventTime")
    cluster, proc = _bounded(get("Cluster")), _bounded(get("Proc"))
    event = Event(
        code=code,
        cluster=-1 if cluster is None else cluster,
        proc=-1 if proc is None else proc,
        time=time,
    )
    match code:
        case Code.SUBMIT:
            read_submit_notes(event, _text(get("LogNotes")) or "")
            notes = get("StructuredNotes")
            named = notes if isinstance(notes, dict) else attributes
            event.dag_node = _text(named.get("DAGNodeName")) or event.dag_node
            event.batch_name = _text(named.get("JobBatchName")) or event.batch_name
        case Code.EXECUTE:
            event.host = host_name(_text(get("SlotName")), _text(get("ExecuteHost")))
            if isinstance(slot := get("ExecuteProps"), dict):
                _read_resources(event, slot)
        case Code.IMAGE_SIZE:
            event.memory_used_mb = _bounded(get("MemoryUsage"))
        case Code.TERMINATED | Code.EVICTED:
            _read_end_of_run(event, attributes)
        case Code.HELD:
            event.reason = _text(get("HoldReason"))
            # A code of 0 may be left out.
            event.reason_code = _bounded(get("HoldReasonCode", 0))
            event.reason_subcode = _bounded(get("HoldReasonSubCode", 0))
        case Code.SHADOW_EXCEPTION:
            event.reason = _text(get("Message"))
        case Code.ABORTED | Code.RECONNECT_FAILED:
            event.reason = _text(get("Reason"))
        case Code.JOB_AD:
            read_job_ad(event, attributes)
    return event


def _read_end_of_run(event: Event, attributes: Attributes) -> None:
    get = attributes.get
    event.requeued = get("TerminatedAndRequeued") is True
    if event.code == Code.TERMINATED or event.requeued:
        if get("TerminatedNormally") is True:
            event.exit_code = _bounded(get("ReturnValue"))
        else:
            event.signal = _bounded(get("TerminatedBySignal"))
            event.core_dumped = bool(get("CoreFile"))
    event.reason = _text(get("Reason"))
    event.reason_code = _bounded(get("ReasonCode"))
    if event.reason_code is not None:
        event.reason_subcode = _bounded(get("ReasonSubCode", 0))
    _read_resources(event, attributes)


def _read_resources(event: Event, attributes: Attributes) -> None:
    get = attributes.get
    event.cpus = _bounded(get("Cpus", get("RequestCpus")))
    # Sites and users spell GPUs as they like, and ClassAds ignore case.
    any_case = {name.lower(): value for name, value in attributes.items()}.get
    event.gpus = _bounded(any_case("gpus", any_case("requestgpus")))
    event.memory_used_mb = _bounded(get("MemoryUsage"))
    event.memory_requested_mb = _bounded(get("RequestMemory"))
    event.memory_allocated_mb = _bounded(get("Memory"))
    event.disk_requested_kb = _bounded(get("RequestDisk"))


def read_job_ad(event: Event, attributes: Attributes) -> None:
    # Names are as the site spelled them, and ClassAds ignore case.
    get = {name.lower(): value for name, value in attributes.items()}.get
    event.ad = JobAd(
        owner=_text(get("owner")),
        iwd=_text(get("iwd")),
        out=_text(get("out")),
        err=_text(get("err")),
        global_job_id=_text(get("globaljobid")),
        batch_name=_text(get("jobbatchname")),
        dag_node=_text(get("dagnodename")),
        accounting_group=_text(get("acctgroup")),
        dagman_job_id=_bounded(get("dagmanjobid")),
        num_job_starts=_bounded(get("numjobstarts")),
    )
    event.trigger = _bounded(get("triggereventtypenumber"))
    event.memory_requested_mb = _bounded(get("requestmemory"))
    if get("exitbysignal") is True or get("exitcode") is None:
        event.signal = _bounded(get("exitsignal"))
    else:
        event.exit_code = _bounded(get("exitcode"))
