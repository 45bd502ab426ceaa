"""Serve a folder on loopback for the C++ tests: serve.py Web|S3|Hub PREFIX FOLDER.

It prints the server's URL, and ends when that pipe is closed.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parent.parent / "python"))

import remote_support  # noqa: E402

kind, prefix, folder = sys.argv[1:]
with getattr(remote_support, kind)() as server:
    server.is_public = True
    server.add_folder(prefix, Path(folder))
    print(server.url, flush=True)
    # Windows tells of a closed pipe only when it is written to.
    with contextlib.suppress(OSError):
        while os.write(sys.stdout.fileno(), b"\n"):
            time.sleep(0.02)
