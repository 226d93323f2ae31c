"""Who owns which job, and what the mail server got for each of them."""

import getpass
import re
import threading

from tests.support.mail import body

ADMINS, EVERYBODY_ELSE = "admins", "alice"


class People:
    """A job that somebody must hear of has an owner of its own. All others are one user's."""

    def __init__(self, mail):
        self.mail = mail
        self.owners = {}
        self.owing = threading.Lock()
        """Held while such a job is made, and while the clock jumps past what finishd keeps."""
        self._read = {}

    def new_owner(self, job_id):
        self.owners[str(job_id)] = user = f"u{job_id}"
        return user

    @staticmethod
    def secret_of(user):
        return f"(the words of {user})"

    def mails(self):
        """The recipient and the text of each."""
        for name in self.mail.names() - self._read.keys():
            mail = self.mail.read(name)
            self._read[name] = (
                mail["X-RcptTo"].partition("@")[0],
                f"{mail['Subject']}\n{body(mail)}",
            )
        return list(self._read.values())

    def untold(self):
        return sorted(set(self.owners.values()) - {to for to, _ in self.mails()})


def misdirected(mails, owners):
    """Each mail that went to a stranger, or that has a word on somebody else's job."""
    # The jobs in a user's own log are those of the file's owner.
    known = {*owners.values(), ADMINS, EVERYBODY_ELSE, getpass.getuser()}
    for to, text in mails:
        jobs = re.findall(r"(?:[Jj]ob|finishd why) '?(\d+)", text)
        named = {owners[job] for job in jobs if job in owners} | set(
            re.findall(r"of (u\d+)\)", text)
        )
        strays = to in owners.values() and any(owners.get(job) != to for job in jobs)
        if to not in known or (to != ADMINS and (named - {to} or strays)):
            yield f"{to}: {text.splitlines()[0]}"
