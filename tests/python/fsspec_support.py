"""File systems of the kinds that fsspec's packages are, with faults to inject."""

import asyncio
import itertools
import threading

from fsspec.asyn import AsyncFileSystem
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import tensorkeep

_schemes = (f"test{number}" for number in itertools.count())


def added(fs, **options):
    """Serves `fs` under a new scheme, and returns the URL of a folder in it."""
    tensorkeep.add_store(scheme := next(_schemes), fs, **options)
    return f"{scheme}://bucket"


class _Files:
    """Keeps the files in a dict. `hook` gets each call first, and may raise or give its result."""

    cachable = False

    def __init__(self, files=None, **options):
        super().__init__(**options)
        self.files = {} if files is None else files
        self.calls = []
        self.hook = lambda *_: None

    def note(self, *call):
        self.calls.append(call)
        return self.hook(*call)

    def count(self, method):
        return sum(call[0] == method for call in self.calls)

    def describe(self, path):
        if path in self.files:
            data = self.files[path]
            return {"name": path, "type": "file", "size": len(data), "ETag": f"{hash(data):x}"}
        if any(name.startswith(path + "/") for name in list(self.files)):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def entries(self, path):
        if self.describe(path)["type"] == "file":
            return [self.describe(path)]
        below = [name[len(path) + 1 :] for name in list(self.files) if name.startswith(path + "/")]
        return [self.describe(f"{path}/{name}") for name in {each.split("/")[0] for each in below}]


class _Blob(AbstractBufferedFile):
    """Appears when it is closed, also by the collector, and ignores `autocommit`."""

    def _initiate_upload(self):
        self.parts = []

    def _upload_chunk(self, final=False):
        self.fs.note("upload", self.path)
        self.parts.append(self.buffer.getvalue())
        if final:
            self.fs.files[self.path] = b"".join(self.parts)


class Objects(_Files, AsyncFileSystem):
    """An object store: asynchronous, with a copy and no rename."""

    async def _info(self, path, **_):
        self.note("info", path)
        return self.describe(path)

    async def _ls(self, path, detail=True, **_):
        self.note("ls", path)
        return self.entries(path)

    async def _cat_file(self, path, start=None, end=None, **_):
        # A hook may wait, and must not hold up the loop.
        given = await asyncio.to_thread(self.note, "read", path, start, end)
        self.describe(path)
        return self.files[path][start:end] if given is None else given

    async def _cp_file(self, source, target, **_):
        self.note("copy", source, target)
        self.files[target] = self.files[source]

    async def _rm_file(self, path, **_):
        self.note("remove", path)
        self.describe(path)
        del self.files[path]

    def _open(self, path, mode="rb", block_size=None, **_):
        return _Blob(self, path, mode, block_size)


class _InPlace:
    """Empties the file when it is opened, as SFTP and HDFS do."""

    def __init__(self, fs, path):
        self.fs, self.path = fs, path
        fs.files[path] = b""

    def write(self, data):
        self.fs.note("upload", self.path)
        self.fs.files[self.path] += data
        return len(data)

    def close(self):
        self.fs.note("close", self.path)


class ReadOnly(_Files, AbstractFileSystem):
    """One connection, which notices two calls at once."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.busy = threading.Lock()

    def note(self, *call):
        if not self.busy.acquire(blocking=False):
            raise RuntimeError("two threads share the connection")
        try:
            threading.Event().wait(0.0005)
            return super().note(*call)
        finally:
            self.busy.release()

    def info(self, path, **_):
        self.note("info", path)
        return self.describe(path)

    def ls(self, path, detail=True, **_):
        self.note("ls", path)
        return self.entries(path)

    def cat_file(self, path, start=None, end=None, **_):
        given = self.note("read", path, start, end)
        return self.files[path][start:end] if given is None else given


class Connection(ReadOnly):
    def _open(self, path, mode="rb", **_):
        return _InPlace(self, path)

    def mv(self, source, target):
        if not self.note("move", source, target):
            self.files[target] = self.files.pop(source)

    def rm_file(self, path):
        self.note("remove", path)
        self.describe(path)
        del self.files[path]
