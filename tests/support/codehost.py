"""A code host with one repository."""

import os
import random
import subprocess
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler

from support.projects import git
from support.server import Loopback

REDIRECTS = {
    "/moved/method/": "/moved/method.git/",
    "/lab/away/": "/lab/method/",
    "/lab/away.git/": "/lab/method/",
}


@contextmanager
def serving_repository(tmp_path):
    """git's own HTTP protocol on loopback, serving lab/method.

    As on GitLab, moved/method redirects to moved/method.git. lab/away redirects to lab/method.
    """
    root = tmp_path / "lab/method"
    root.mkdir(parents=True)
    git(root, "init")
    (root / "old.bin").write_bytes(random.Random(0).randbytes(2**20))
    git(root, "add", ".")
    git(root, "commit", "-m", "Old")
    (root / "old.bin").unlink()
    (root / "LICENSE").write_text("Apache License\n  Version 2.0, January 2004")
    (root / "method.py").write_text("def vote(): ...")
    (root / "data.bin").write_bytes(random.Random(1).randbytes(2**17))
    (root / "link.py").symlink_to(tmp_path / "outside")
    git(root, "add", ".")
    git(root, "commit", "-m", "New")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            for old, new in REDIRECTS.items():
                if path.startswith(old):
                    Loopback.send(self, 301, {"Location": self.path.replace(old, new)}, b"")
                    return
            env = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(tmp_path),
                "GIT_HTTP_EXPORT_ALL": "1",
                "PATH_INFO": path.replace("/moved/method.git/", "/lab/method/"),
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers["Content-Type"] or "",
            }
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            done = subprocess.run(["git", "http-backend"], input=sent, env=env, capture_output=True)
            head, _, body = done.stdout.partition(b"\r\n\r\n")
            headers = dict(line.split(": ") for line in head.decode().split("\r\n"))
            Loopback.send(self, int(headers.pop("Status", "200")[:3]), headers, body)

        do_POST = do_GET

    with closing(Loopback(Handler)) as server:
        yield server.url
