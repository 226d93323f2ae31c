"""Where a Slurm job could still run. slurmctld accepts changes that leave it nowhere."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from finishd.model.live import LiveJob
from finishd.schedulers.commands import Commands
from finishd.schedulers.slurm.queue import ask_squeue, hosts
from finishd_parsers.text import decode
from finishd_parsers.units import parse_count

# With a suffix other than these the node does not respond, or is in maintenance.
_USABLE = re.compile(r"(idle|mixed|allocated|blocked|completing|planned|reserved)[-+~#%]?")


class Node(NamedTuple):
    name: str
    usable: bool
    cpus: int
    memory_bytes: int
    gres: str
    features: frozenset[str]


def nodes_open_to(commands: Commands, job: LiveJob) -> dict[str, Node]:
    """The nodes of the job's partition and reservation."""
    listing = commands.output(
        "sinfo", "--all", "--Node", "--noheader", "-o", "%R|%N|%T|%c|%m|%G|%f"
    )
    partitions = (job.queue or "").split(",")
    nodes = {}
    for line in decode(listing).splitlines():
        fields = line.split("|", 6)
        if len(fields) == 7 and fields[0] in partitions:
            _, name, state, cpus, memory_mb, gres, features = fields
            nodes[name] = Node(
                name,
                usable=bool(_USABLE.fullmatch(state)),
                cpus=parse_count(cpus) or 0,
                memory_bytes=(parse_count(memory_mb) or 0) * 2**20,
                gres=re.sub(r"\(.*?\)", "", gres),
                features=frozenset(features.split(",")),
            )
    if reservation := job.details["reservation"]:
        reserved = _reserved(commands, reservation)
        return {name: node for name, node in nodes.items() if name in reserved}
    return nodes


def _reserved(commands: Commands, reservation: str) -> set[str]:
    listing = decode(commands.output("scontrol", "--oneliner", "show", "reservation"))
    found = re.search(rf"^ReservationName={re.escape(reservation)} .*? Nodes=(\S+)", listing, re.M)
    return set(hosts(found[1])) if found else set()


def excluded_nodes(commands: Commands, job: LiveJob) -> tuple[str, ...]:
    """What the job excludes now. Only squeue's short format has this field in every version."""
    listing = decode(ask_squeue(commands, "--states=all", f"--jobs={job.job_id}", "-o", "%i %x"))
    rows = (line.partition(" ") for line in listing.splitlines())
    return hosts(next((nodes for job_id, _, nodes in rows if job_id == job.job_id), ""))


def replaceable(
    job: LiveJob, suspects: Sequence[str], nodes: dict[str, Node], taken: Collection[str]
) -> list[str]:
    """The suspects for each of which there is a spare node that serves the job as well.

    The last allocation was feasible, so the same one with spares put in is too.
    """
    required = hosts(job.details["required_nodes"])
    spares = [node for node in nodes.values() if node.usable and node.name not in taken]
    found = []
    for suspect in suspects:
        if suspect in nodes and suspect not in required:
            spare = next((each for each in spares if _serves(job, each, nodes[suspect])), None)
            if spare:
                spares.remove(spare)
                found.append(suspect)
    return found


def _serves(job: LiveJob, spare: Node, old: Node) -> bool:
    cpus = math.ceil((parse_count(job.details["cpus"]) or 0) / len(job.nodes))
    features = old.features.intersection(re.split(r"[][&|,()*]", job.details["features"]))
    return (
        spare.cpus >= min(old.cpus, cpus or old.cpus)
        and spare.memory_bytes >= (job.memory_bytes or old.memory_bytes)
        and (spare.gres == old.gres or not job.details["gres"])
        and features <= spare.features
    )
