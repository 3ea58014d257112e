"""A real S3 server on 127.0.0.1, and a proxy that counts its traffic and can hold it up.

Use them only in a network namespace that has nothing but loopback.
"""

import http.client
import json
import random
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from helpers import ROOT, wait_until
from servers import Server

WEED = ROOT / ".seaweedfs/bin/weed"
_PARTS = "master", "volume", "filer"
KEY, SECRET, BUCKET = "made-up-key-id", "made-up-secret-key", "runs"


def is_cut_off():
    return [name for _, name in socket.if_nameindex() if not _is_dormant(name)] == ["lo"]


def _is_dormant(name):
    """Some kernels give every namespace these tunnels, which are down."""
    return name.startswith(("tunl", "sit", "gre", "erspan", "ip6", "ip_vti"))


def settings_for(url):
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": url,
        "S3_ENDPOINT": url,
        "NO_PROXY": "127.0.0.1",
    }


class SeaweedFS(Server):
    def __init__(self, folder):
        import boto3

        assert is_cut_off()
        super().__init__()
        # It has sockets in /tmp that are named after its ports, and other namespaces share those.
        self.folder, self.port = folder, random.SystemRandom().randrange(10_000, 20_000, 4)
        self.url = f"http://127.0.0.1:{self.port}"
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": "tests", "credentials": keys, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )

    def command(self):
        return [
            *(WEED, "server", f"-dir={self.folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=30"),
            *("-s3", f"-s3.port={self.port}", "-s3.port.iceberg=0"),
            *(f"-{part}.port={self.port + n}" for n, part in enumerate(_PARTS, 1)),
            f"-s3.config={self.folder}/s3.json",
        ]

    def start(self):
        super().start()
        wait_until(self._stores, 120)
        return self

    def _stores(self):
        with suppress(Exception):
            self.client.create_bucket(Bucket=BUCKET)
        with suppress(Exception):
            # In its first 20 seconds it answers a write or two, and holds up the next.
            for _ in range(5):
                key, body = f"ready-{time.monotonic()}", bytes(10_000)
                self.client.put_object(Bucket=BUCKET, Key=key, Body=body, IfNoneMatch="*")
            return True

    def stop(self, kill=True):
        super().stop(kill)
        for port in (self.port + n + grpc for n in range(4) for grpc in (0, 10_000)):
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()

    def objects(self, url):
        """The size of each object below a URL, by its name from there."""
        prefix = url.removeprefix(f"s3://{BUCKET}/") + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        found = (one for page in pages for one in page.get("Contents", []))
        return {one["Key"].removeprefix(prefix): one["Size"] for one in found}

    def read(self, url):
        key = url.removeprefix(f"s3://{BUCKET}/")
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def write(self, url, data):
        self.client.put_object(Bucket=BUCKET, Key=url.removeprefix(f"s3://{BUCKET}/"), Body=data)


class Request(NamedTuple):
    method: str
    """LIST for a GET that lists."""
    path: str
    size: int
    """Of the body that was sent, or else of the one that was received."""


class Gateway(ThreadingHTTPServer):
    """Passes requests on, and lists them. `fault(request)` may wait, or say how one is to fail.

    "refused" is a connection that breaks first, and "answer lost" one that breaks afterwards.
    """

    daemon_threads, request_queue_size = True, 256

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.port = f"http://127.0.0.1:{self.server_address[1]}", server.port
        self.requests, self.fault = [], lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """Clients are killed in the middle of their requests."""

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def sizes(self, method, word=""):
        return [one.size for one in self.requests if one.method == method and word in one.path]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def pass_on(self):
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        method = "LIST" if "list-type" in self.path else self.command
        fault = self.server.fault(request := Request(method, unquote(self.path), length))
        self.close_connection = bool(fault) or len(body) < length
        if fault == "refused" or len(body) < length:
            return
        connection = http.client.HTTPConnection("127.0.0.1", self.server.port)
        connection.request(self.command, self.path, body, dict(self.headers))
        data = (answer := connection.getresponse()).read()
        connection.close()
        self.server.requests.append(request._replace(size=length or len(data)))
        if not fault:
            self.send_response_only(answer.status)
            headers = {"Content-Length": len(data), **dict(answer.getheaders())}
            for name in headers.keys() - {"Transfer-Encoding", "Connection"}:
                self.send_header(name, headers[name])
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = pass_on
