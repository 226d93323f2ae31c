"""Write the JSON Schemas and the AsyncAPI file of this folder from the message types."""

import json
import typing
from importlib import metadata
from pathlib import Path

import msgspec

from finishd.broker.topology import BINDINGS
from finishd.model.decision import DecisionKind, Result
from finishd.model.ending import Scheduler, State
from finishd.model.message import Message
from finishd.model.verdict import Action

HERE = Path(__file__).parent
# For each kind of message: the last word of its routing key, and when it is sent.
KINDS = {
    "finished": ("state", State, "An attempt of a job has ended."),
    "verdict": ("action", Action, "Why an attempt ended, and whether a rerun can help."),
    "decision": ("decision", DecisionKind, "What the restart policy made of a verdict."),
    "outcome": ("result", Result, "How an attempt that finishd started came to an end."),
    "revised": ("action", Action, "A verdict that an incident, or a person, has changed."),
    "incident": ("event", ["opened", "closed"], "An incident began or ended."),
    "node": ("event", ["suspected", "drained", "returned"], "What became of a bad node."),
    "stall": ("event", ["stalled", "recovered"], "A running job has stalled, or has gone on."),
}
# Left out of a message that they do not apply to.
OPTIONAL = {"array_id", "checkpoint_saved_at", "collectives"}
# A decision that was stored or queued before an upgrade lacks these.
OPTIONAL_IN = {"Decision": {"waits_for", "incident_id", "revision_id"}}


def types_of(kind):
    return [each for each in typing.get_args(Message) if each.kind == kind]


def tag(message_type):
    return message_type.__struct_config__.tag


def title(kind):
    return ", ".join(map(tag, types_of(kind)))


def json_schema(kind):
    """Draft 7, which AsyncAPI embeds. Unknown fields are allowed, since releases add some."""
    types = types_of(kind)
    [root], parts = msgspec.json.schema_components(types[:1], ref_template="#/definitions/{name}")
    for struct, part in parts.items():
        optional = OPTIONAL | OPTIONAL_IN.get(struct, set())
        # A field with a default is still always written, if only as null.
        if "properties" in part:
            part["required"] = [name for name in part["properties"] if name not in optional]
            for field in part["properties"].values():
                field.pop("default", None)
    envelope = parts.pop(root["$ref"].rpartition("/")[2])
    # The types of one kind differ in nothing but their name.
    envelope["properties"]["type"] = {"enum": list(map(tag, types))}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **envelope,
        "title": title(kind),
        "description": KINDS[kind][2],
        "definitions": parts,
    }


def channel(kind):
    last_word, values, summary = KINDS[kind]
    queues = [name for name, keys in BINDINGS.items() if f"{kind}.#" in keys]
    exchange = {"name": "finishd", "type": "topic", "durable": True, "autoDelete": False}
    return {
        "address": f"{kind}.{{scheduler}}.{{{last_word}}}",
        "description": "Kept in " + " and ".join(f"`finishd.{name}`" for name in queues) + ".",
        "parameters": {"scheduler": {"enum": list(Scheduler)}, last_word: {"enum": list(values)}},
        "bindings": {"amqp": {"is": "routingKey", "exchange": exchange}},
        "messages": {
            kind: {
                "name": title(kind),
                "summary": summary,
                "payload": {"$ref": f"./{kind}.schema.json"},
            }
        },
    }


def asyncapi():
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "finishd",
            "version": metadata.version("finishd"),
            "description": "CloudEvents 1.0, delivered at least once: drop an `id` that repeats.",
            "license": {"name": "MIT"},
        },
        "defaultContentType": "application/cloudevents+json",
        "servers": {
            "rabbitmq": {"host": "localhost:5672", "protocol": "amqp", "protocolVersion": "0.9.1"}
        },
        "channels": {kind: channel(kind) for kind in KINDS},
        "operations": {
            f"send_{kind}": {
                "action": "send",
                "channel": {"$ref": f"#/channels/{kind}"},
                "bindings": {"amqp": {"deliveryMode": 2, "mandatory": True}},
            }
            for kind in KINDS
        },
    }


def files():
    """Each file's text, by name."""
    documents = {f"{kind}.schema.json": json_schema(kind) for kind in KINDS}
    documents["asyncapi.json"] = asyncapi()
    return {name: json.dumps(document, indent=2) + "\n" for name, document in documents.items()}


if __name__ == "__main__":
    for name, text in files().items():
        (HERE / name).write_text(text)
