#!/usr/bin/env python3
"""Write RabbitMQ definitions for finishd: its queues, and a user with least rights for each part.

FOLDER gets definitions.json, and a file with each user's URL. Passwords are random, and are kept
when this runs again. Load the result with: rabbitmqctl import_definitions < definitions.json
"""

import argparse
import base64
import hashlib
import json
import os
import re
import secrets
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

BINDINGS = {
    "finished": ["finished.#"],
    "verdicts": ["verdict.#"],
    "decisions": ["decision.#", "outcome.#"],
    "alerts": ["incident.#", "node.#", "revised.#", "stall.#"],
    "triage": ["finished.#"],
}
NOTHING = "^$"


def rights(exchange):
    """For each user: its URL's file, and what it may configure, write, read and publish.

    Binding a queue takes `write` on the queue and `read` on the exchange, and finishd binds before
    it publishes. No user may write to the default exchange, which would reach any queue.
    """
    name = re.escape(exchange)
    ours = rf"^{name}(\.(finished|verdicts|decisions|alerts|triage|dead))?$"

    def service(file, consumes, publishes):
        return file, NOTHING, ours, rf"^{name}(\.({'|'.join(['dead', *consumes])}))?$", publishes

    private = r"^amq\.gen-"
    acts = "decision|outcome|incident|node|revised|stall"
    return {
        "finishd": service("amqp-url", [], rf"^(finished|verdict|{acts})\."),
        "finishd-worker": service("amqp-url-worker", ["triage"], r"^verdict\."),
        "finishd-restarter": service("amqp-url-restarter", ["verdicts"], rf"^({acts})\."),
        "finishd-consumer": (
            *("amqp-url-consumer", NOTHING, NOTHING),
            *(rf"^{name}\.(finished|decisions|alerts)$", NOTHING),
        ),
        "finishd-tail": ("amqp-url-tail", private, private, f"{private}|^{name}$", NOTHING),
    }


def topology(exchange, queues):
    queues = dict.fromkeys([*queues, "alerts"])  # It is bounded, so it needs no consumer.
    dead = f"{exchange}.dead"
    lasting = {"durable": True, "auto_delete": False}
    quorum = {"x-queue-type": "quorum"}
    bound = [(exchange, f"{exchange}.{queue}", key) for queue in queues for key in BINDINGS[queue]]
    arguments = {f"{exchange}.{q}": {**quorum, "x-dead-letter-exchange": dead} for q in queues}
    # By default RabbitMQ 4 deletes a message that was put back 20 times.
    arguments[dead] = {**quorum, "x-delivery-limit": 2**31 - 1}
    arguments[f"{exchange}.alerts"] = {**arguments[dead], "x-max-length": 100_000}
    return {
        "exchanges": [
            {"name": name, "type": kind, "internal": False, "arguments": {}, **lasting}
            for name, kind in ((exchange, "topic"), (dead, "fanout"))
        ],
        "queues": [
            {"name": name, "arguments": each, **lasting} for name, each in arguments.items()
        ],
        "bindings": [
            {
                "source": source,
                "destination": queue,
                "destination_type": "queue",
                "routing_key": key,
                "arguments": {},
            }
            for source, queue, key in [*bound, (dead, dead, "#")]
        ],
    }


def password_hash(password):
    """RabbitMQ's own scheme: four bytes of salt, and the SHA-256 of the salt and the password."""
    salt = os.urandom(4)
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def keep_url(path, user, args):
    """Write the user's URL, and return its password."""
    password = urlsplit(path.read_text().strip()).password if path.exists() else None
    password = password or secrets.token_hex(24)
    scheme = "amqps" if args.tls else "amqp"
    path.write_text(f"{scheme}://{user}:{password}@{args.host}/{quote(args.vhost, safe='')}\n")
    return password


def definitions(args):
    found = topology(args.exchange, args.queues)
    found.update(permissions=[], topic_permissions=[])
    users = []
    for user, (file, configure, write, read, publish) in rights(args.exchange).items():
        users.append(
            {
                "name": user,
                "password_hash": password_hash(keep_url(args.folder / file, user, args)),
                "hashing_algorithm": "rabbit_password_hashing_sha256",
                "tags": [],
            }
        )
        found["permissions"].append(
            {"user": user, "configure": configure, "write": write, "read": read}
        )
        found["topic_permissions"].append(
            {"user": user, "exchange": args.exchange, "write": publish, "read": ".*"}
        )
    in_vhost = {key: [{"vhost": args.vhost, **it} for it in each] for key, each in found.items()}
    return {"vhosts": [{"name": args.vhost}], "users": users, **in_vhost}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--host", default="localhost", help="HOST or HOST:PORT for the URLs")
    parser.add_argument("--tls", action="store_true", help="write amqps:// URLs")
    parser.add_argument("--vhost", default="finishd")
    parser.add_argument("--exchange", default="finishd", help="amqp.exchange")
    parser.add_argument(
        "--queues",
        nargs="+",
        choices=list(BINDINGS),
        default=["finished", "verdicts", "decisions"],
        help="amqp.queues, and triage if there are workers; alerts is always made",
    )
    args = parser.parse_args()
    try:
        # The folder keeps the secrets. Its files stay readable, for a container that mounts one.
        args.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if args.folder.stat().st_mode & 0o077:
            sys.exit(f"others may enter {args.folder}; name a new folder for the passwords")
        os.umask(0o022)
        text = json.dumps(definitions(args), indent=2)
        (args.folder / "definitions.json").write_text(text + "\n")
    except OSError as error:
        sys.exit(f"cannot write {error.filename}: {error.strerror}")
    print(f"Wrote definitions.json and the users' URLs to {args.folder}.")


if __name__ == "__main__":
    main()
