"""Flight-recorder dumps, with the fields that PyTorch writes."""

import json
import pickle
import time


def call(
    number, name="all_reduce", *, state="scheduled", group="0", size=64, backend="nccl", **more
):
    """gloo's calls are always `scheduled`, and `retired` once they are over."""
    return {
        "pg_id": int(group),
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "collective_seq_id": number,
        "p2p_seq_id": 0,
        "is_p2p": False,
        "profiling_name": f"{backend}:{name}",
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": state,
        "retired": state == "completed",
        "time_created_ns": time.time_ns(),
        "timeout_ms": 600_000,
        **more,
    }


def transfer(name, **more):
    return call(0, name, **{"is_p2p": True, "p2p_seq_id": 1, **more})


def steps(last, **more):
    return [call(number, state="completed", **more) for number in range(1, last + 1)]


def tree(entries, *, world=4, groups=None, statuses=None):
    members = {"0": range(world), **(groups or {})}
    return {
        "version": "2.10",
        "pg_config": {name: {"ranks": str(list(ranks))} for name, ranks in members.items()},
        "pg_status": statuses or {},
        "entries": [{"record_id": number, **each} for number, each in enumerate(entries)],
    }


def pickled(entries, **more):
    return pickle.dumps(tree(entries, **more), protocol=2)


def as_json(entries, **more):
    return json.dumps(tree(entries, **more)).encode()


def write_run(prefix, *, late=None, odd=None, world=4):
    """All ranks wait in the sixth collective, but `late`, and `odd`, which calls another."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    files = [prefix.with_name(f"{prefix.name}{rank}") for rank in range(world)]
    for rank, file in enumerate(files):
        last = [] if rank == late else [call(6, "broadcast" if rank == odd else "all_reduce")]
        file.write_bytes(pickled([*steps(5), *last], world=world))
    return files
