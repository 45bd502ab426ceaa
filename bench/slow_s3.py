"""Serve a folder as an S3 bucket on loopback, with 20 ms of latency and 50 MB/s a connection.

Usage: slow_s3.py FOLDER CONNECTIONS. It serves that many reads at a time, and prints its port.
Uploads are dropped, and signatures are not checked.
"""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

LATENCY, RATE, STEP = 0.02, 50e6, 1 << 20
#: The size of each range that was sent, and its client's port. "/ranges" sums them up.
_sent: list[tuple[int, int]] = []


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


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    slots: threading.Semaphore

    def log_message(self, format: str, *args: object) -> None:
        pass

    def start(self, status: int, size: int, content_range: str = "") -> None:
        time.sleep(LATENCY)
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        self.send_header("ETag", '"0"')
        if content_range:
            self.send_header("Content-Range", content_range)
        self.end_headers()

    def say(self, text: str) -> None:
        self.start(200, len(text))
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        with self.slots:
            self.serve()

    def serve(self) -> None:
        if self.path == "/ranges":
            sizes, ports = zip(*_sent, strict=True)
            total = f"{sum(sizes) / 1e6:,.2f} MB"
            return self.say(f"{total}; ranges: {len(sizes):,}; connections: {len(set(ports))}")
        path = Path(sys.argv[1], Path(urlsplit(self.path).path).name)
        if not path.is_file():
            return self.start(404, 0)
        size = path.stat().st_size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        first, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        content_range = f"bytes {first}-{end - 1}/{size}" if asked else ""
        self.start(206 if asked else 200, end - first, content_range)
        if self.command == "HEAD":
            return None
        _sent.append((end - first, self.client_address[1]))
        began = time.perf_counter()
        with path.open("rb") as file:
            for at in range(first, end, STEP):
                count = min(STEP, end - at)
                time.sleep(max(0, began + (at + count - first) / RATE - time.perf_counter()))
                self.connection.sendfile(file, at, count)
        return None

    do_HEAD = do_GET  # noqa: N815

    def do_PUT(self) -> None:
        time.sleep(len(self.rfile.read(int(self.headers["Content-Length"]))) / RATE)
        result = "CompleteMultipartUploadResult"
        if "uploadId" not in self.path:
            result = "InitiateMultipartUploadResult"
        self.say(f"<{result}><UploadId>0</UploadId></{result}>")

    do_POST = do_PUT  # noqa: N815


if __name__ == "__main__":
    Handler.slots = threading.Semaphore(int(sys.argv[2]))
    ThreadingHTTPServer.request_queue_size = 256
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        os.write(1, f"{server.server_port}\n".encode())
        server.serve_forever()
