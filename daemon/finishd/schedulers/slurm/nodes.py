"""List Slurm's nodes with their reasons, and drain one."""

from msgspec.structs import replace

from finishd.model.node import NodeState
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd_parsers.text import decode

_OUT = ("drain", "down", "fail", "inval", "reboot")
_LONGEST_REASON = 300


def list_nodes(commands: SlurmCommands) -> dict[str, NodeState]:
    """sinfo has a line for each partition of a node. The reason, being free text, is last."""
    listing = commands.output("sinfo", "--all", "--Node", "--noheader", "-o", "%N|%R|%T|%u|%E")
    nodes: dict[str, NodeState] = {}
    for line in decode(listing).splitlines():
        if len(fields := line.split("|", 4)) < 5:
            continue
        name, partition, state, author, reason = (each.strip() for each in fields)
        given = reason not in ("", "none")
        node = nodes.get(name) or NodeState(
            state=state,
            out=state.startswith(_OUT),
            reason=reason[:_LONGEST_REASON] if given else None,
            reason_by=author.partition("(")[0] if given and author != "Unknown" else None,
        )
        nodes[name] = replace(node, partitions=(*node.partitions, partition))
    return nodes


def drain(commands: SlurmCommands, node: str, reason: str) -> None:
    """Jobs go on running. Slurm overwrites an earlier reason, so look first."""
    commands.change("update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")
