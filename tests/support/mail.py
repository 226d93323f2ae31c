"""A real SMTP server on loopback, as a process that can be killed, and a webhook."""

import contextlib
import email
import email.policy
import http.server
import json
import socket
import subprocess
import sys
import threading
from pathlib import Path

from tests.support import labs


class MailServer:
    def __init__(self, folder):
        self.port, self._box, self._process = labs.free_port(), Path(folder, "maildir"), None

    def url(self, to="{user}@example.org"):
        return f"mailto://127.0.0.1:{self.port}?from=finishd@example.org&to={to}"

    def start(self):
        listen = "--nosetuid", "--listen", f"127.0.0.1:{self.port}"
        keep = "--class", "aiosmtpd.handlers.Mailbox", self._box
        self._process = subprocess.Popen([sys.executable, "-m", "aiosmtpd", *listen, *keep])
        labs.wait_until(self._answers, what="the mail server")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def mails(self, to=None):
        """Oldest first. `to` is what stands before the @ in the envelope."""
        names = sorted(self.names(), key=lambda file: file.stat().st_mtime_ns)
        found = map(self.read, names)
        return [each for each in found if to is None or each["X-RcptTo"] == f"{to}@example.org"]

    def names(self):
        return set(self._box.glob("new/*"))

    @staticmethod
    def read(name):
        return email.message_from_bytes(name.read_bytes(), policy=email.policy.default)

    def wait_for(self, count, to=None, timeout_s=60):
        labs.wait_until(lambda: len(self.mails(to)) >= count, timeout_s, f"mail {count}")
        return self.mails(to)

    def _answers(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


def body(mail, form="plain"):
    return mail.get_body((form,)).get_content()


@contextlib.contextmanager
def mail_server(folder):
    server = MailServer(folder)
    server.start()
    try:
        yield server
    finally:
        server.kill()


@contextlib.contextmanager
def webhook():
    """Its port, and the list of what is posted to it."""
    posted = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port, posted
        finally:
            server.shutdown()
