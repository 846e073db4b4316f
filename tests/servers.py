"""Servers for the tests of remote data: SeaweedFS for S3, and a small one for HTTP."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

UPLOAD = """
import sys, time, fsspec
files, deadline = fsspec.filesystem("s3"), time.monotonic() + 90
while True:
    try:
        files.makedirs("bucket", exist_ok=True)
        files.put(sys.argv[1] + "/", "bucket/data/", recursive=True)
        break
    except Exception:
        if time.monotonic() > deadline:
            raise
        time.sleep(0.5)
"""


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3:
    """A real server, which keeps its data when it is stopped. `prefix` runs it in a network namespace."""

    def __init__(self, folder, address="127.0.0.1", prefix=()):
        if not shutil.which("weed"):
            pytest.skip("SeaweedFS's `weed` is not on the PATH")
        folder.mkdir()
        parts = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(parts, free_ports(len(parts)), strict=True))
        self.prefix, self.process = list(prefix), None
        self.command = ["weed", "server", "-s3", f"-dir={folder}", f"-ip={address}", f"-ip.bind={address}"]
        self.command += ["-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
        self.command += [f"-{name}={port}" for name, port in ports.items()]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{address}:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": "only-for-tests",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "*",
        }

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.prefix + self.command, env=os.environ | self.environment, **quiet)

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def serving(self, shards):
        self.start()
        try:
            command = [*self.prefix, sys.executable, "-c", UPLOAD, shards]
            subprocess.run(command, env=os.environ | self.environment, check=True)
            yield "s3://bucket/data"
        finally:
            self.stop()


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        if self.server.status:
            return self.send_error(self.server.status)
        return super().send_head()

    def do_GET(self):
        wanted, path = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""), self.translate_path(self.path)
        if self.server.status or not (wanted and self.server.ranges and os.path.isfile(path)):
            return super().do_GET()
        with open(path, "rb") as file:
            content = file.read()[int(wanted[1]) : int(wanted[2]) + 1]
        self.server.sent.append(len(content))
        self.send_response(206)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content)


@contextmanager
def http(folder, ranges=True):
    """The server has its `url` and the sizes that it has `sent`. Setting its `status` fails every request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.ranges, server.sent, server.status = ranges, [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
