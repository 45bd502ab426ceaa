"""Serve a folder as an S3 bucket on loopback, with 20 ms of latency and 50 MB/s a connection.

Usage: slow_s3.py FOLDER CONNECTIONS. It serves that many reads at a time, and prints its port.
Uploads are dropped, but for those below kept/, which stay in memory. Neither signatures nor
checksums are checked. Each subfolder is also the repository owner/NAME of a Hub, whose addresses
are good only for the range that was resolved.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

LATENCY, RATE, STEP = 0.02, 50e6, 1 << 20
KEPT = "kept/"
#: The size of each range that was sent, and its client's port. "/ranges" sums them up.
_sent: list[tuple[int, int]] = []
_resolved: list[str] = []
#: The parts of each kept file, by their numbers.
_uploading: dict[str, dict[int, bytes]] = defaultdict(dict)
_kept: dict[str, list[bytes]] = {}


@contextlib.contextmanager
def started(folder: Path, connections: int = 1000) -> Iterator[str]:
    """Run the server in a process of its own, and give its URL."""
    command = [sys.executable, __file__, str(folder), str(connections)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def _summary() -> str:
    sizes, ports = [size for size, _ in _sent], {port for _, port in _sent}
    text = f"{sum(sizes) / 1e6:,.2f} MB; ranges: {len(sizes):,}; connections: {len(ports)}"
    if _resolved:
        text += f"; files: {len(set(_resolved))}; resolves: {len(_resolved)}"
    return text


def _size_of(key: str) -> int | None:
    if key in _kept:
        return sum(map(len, _kept[key]))
    file = Path(sys.argv[1], key)
    return file.stat().st_size if file.is_file() else None


def _listing(prefix: str) -> str:
    files = [each.name for each in Path(sys.argv[1]).iterdir() if each.is_file()]
    keys = [key for key in [*files, *_kept] if key.startswith(prefix)]
    folders = {key[: key.index("/", len(prefix)) + 1] for key in keys if "/" in key[len(prefix) :]}
    entries = [f"<CommonPrefixes><Prefix>{each}</Prefix></CommonPrefixes>" for each in folders]
    entries += [
        f'<Contents><Key>{key}</Key><Size>{_size_of(key)}</Size><ETag>"0"</ETag></Contents>'
        for key in keys
        if "/" not in key[len(prefix) :]
    ]
    count = f"<KeyCount>{len(entries)}</KeyCount>"
    return f"<ListBucketResult>{count}{''.join(entries)}</ListBucketResult>"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    slots: threading.Semaphore

    def log_message(self, format: str, *args: object) -> None:
        pass

    @property
    def key(self) -> str:
        return unquote(urlsplit(self.path).path).removeprefix("/bucket").lstrip("/")

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))

    def start(self, status: int, size: int, headers: dict[str, str] | None = None) -> None:
        time.sleep(LATENCY)
        self.send_response(status)
        usual = {"ETag": '"0"', "Last-Modified": self.date_time_string(0)}
        for name, value in {"Content-Length": str(size), **usual, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def say(self, text: str, headers: dict[str, str] | None = None) -> None:
        self.start(200, len(text), headers)
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        with self.slots:
            if self.path == "/ranges":
                self.say(_summary())
            elif "list-type" in self.query:
                self.say(_listing(self.query.get("prefix", "")))
            elif self.path.startswith(("/api/", "/owner/")):
                self.answer_as_hub()
            elif self.query.get("range", "any") not in ("any", self.headers["Range"]):
                self.start(403, 0)
            else:
                self.serve()

    do_HEAD = do_GET  # noqa: N815

    def answer_as_hub(self) -> None:
        _, name, verb, _, *path = self.key.removeprefix("api/models/").split("/")
        if verb == "revision":
            return self.say(json.dumps({"sha": "a" * 40}))
        if verb == "tree":
            files = Path(sys.argv[1], name).iterdir()
            return self.say(json.dumps([{"path": f.name, "size": f.stat().st_size} for f in files]))
        _resolved.append(file := "/".join(path))
        address = f"/bucket/{name}/{file}?range={self.headers.get('Range', 'any')}"
        return self.start(302, 0, {"Location": address})

    def serve(self) -> None:
        if (size := _size_of(self.key)) is None:
            return self.start(404 if self.key else 200, 0)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        first, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        content_range = {"Content-Range": f"bytes {first}-{end - 1}/{size}"} if asked else None
        self.start(206 if asked else 200, end - first, content_range)
        if self.command == "HEAD":
            return None
        _sent.append((end - first, self.client_address[1]))
        began = time.perf_counter()
        for at in range(first, end, STEP):
            count = min(STEP, end - at)
            time.sleep(max(0, began + (at + count - first) / RATE - time.perf_counter()))
            self.send_bytes(at, count)
        return None

    def send_bytes(self, at: int, count: int) -> None:
        if self.key not in _kept:
            with Path(sys.argv[1], self.key).open("rb") as file:
                self.connection.sendfile(file, at, count)
        for part in _kept.get(self.key, []):
            if at < len(part) and at + count > 0:
                self.connection.sendall(memoryview(part)[max(at, 0) : at + count])
            at -= len(part)

    def do_PUT(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(len(body) / RATE)
        if source := self.headers["x-amz-copy-source"]:
            _kept[self.key] = _kept[unquote(source).lstrip("/").removeprefix("bucket/")]
            return self.say("<CopyObjectResult></CopyObjectResult>")
        if self.key.startswith(KEPT) and "partNumber" in self.query:
            _uploading[self.key][int(self.query["partNumber"])] = body
        elif self.key.startswith(KEPT):
            _kept[self.key] = [body]
        return self.say("")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "delete" in self.query:
            for key in re.findall("<Key>(.*?)</Key>", body.decode()):
                _kept.pop(key, None)
            return self.say("<DeleteResult></DeleteResult>")
        if "uploads" in self.query:
            name = "x-amz-checksum-algorithm"
            result = "InitiateMultipartUploadResult"
            echo = {name: self.headers[name]} if name in self.headers else None
            return self.say(f"<{result}><UploadId>0</UploadId></{result}>", echo)
        if self.key.startswith(KEPT):
            _kept[self.key] = [part for _, part in sorted(_uploading.pop(self.key).items())]
        return self.say("<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")

    def do_DELETE(self) -> None:
        _kept.pop(self.key, None)
        self.start(204, 0)


if __name__ == "__main__":
    Handler.slots = threading.Semaphore(int(sys.argv[2]))
    ThreadingHTTPServer.request_queue_size = 256
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        os.write(1, f"{server.server_port}\n".encode())
        server.serve_forever()
