"""The person behind a command, for the record of what they did."""

import getpass
import os

from finishd.cli.show.text import printable


def who() -> str:
    try:
        return printable(os.environ.get("SUDO_USER") or getpass.getuser())
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
