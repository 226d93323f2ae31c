"""Who is believed when a log names a job's owner.

An HTCondor user log is written with its user's rights, so that user can put anything in it.
"""

import os
import pwd

_FIRST_PERSON_UID = 500
"""Below this are root and services. People start at 1000, or at 500 on older Red Hat sites."""


def ordinary_author(uid: int) -> str | None:
    """The user whose jobs alone a log owned by `uid` may speak of; None if it speaks for all."""
    if uid < _FIRST_PERSON_UID or uid == os.getuid():
        return None
    name = _name_of(uid)
    of_condor = name == "condor" or os.environ.get("CONDOR_IDS", "").startswith(f"{uid}.")
    return None if of_condor else name


def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"#{uid}"  # No account has such a name, so it gets the rights of nobody.
