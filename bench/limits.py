"""What the machine can do for each row: the same bytes moved by a plain loop, with no format."""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import gpu_limits
import plain_model
import slow_s3
from case import CLI, touch_pages
from meter import Meter, files_in

REQUEST = 4 << 20
CORES = len(os.sched_getaffinity(0))
_MADV_POPULATE_READ = 22


def _new_memory(size: int) -> memoryview:
    memory = mmap.mmap(-1, size + -size % REQUEST, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def _each_request(size: int, threads: int, work: Callable[[int], object]) -> None:
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(0, size, REQUEST)))


def _largest_file(meter: Meter) -> tuple[Path, int]:
    file = max(files_in(meter.source), key=lambda each: each.stat().st_size)
    return file, file.stat().st_size


def _read_into(memory: memoryview, file: Path, flags: int = 0) -> None:
    source = os.open(file, os.O_RDONLY | flags)
    threads = 16 if flags else CORES
    _each_request(len(memory), threads, lambda at: os.preadv(source, [memory[at:][:REQUEST]], at))


def read_new(meter: Meter, flags: int = 0, share: float = 1) -> None:
    file, size = _largest_file(meter)
    with meter.timed():
        _read_into(memory := _new_memory(int(size * share)), file, flags)
    del memory


Fill = Callable[[], None]


def _mapped(file: Path) -> tuple[memoryview, Fill]:
    with file.open("rb") as opened:
        memory = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory), lambda: None


def _populated(file: Path, threads: int) -> tuple[memoryview, Fill]:
    memory, _ = _mapped(file)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    madvise = ctypes.CDLL(None).madvise  # unlike `mmap`'s own, it lets other threads run

    def populate(at: int) -> None:
        size = ctypes.c_size_t(min(REQUEST, len(memory) - at))
        madvise(ctypes.c_void_p(address + at), size, _MADV_POPULATE_READ)

    return memory, partial(_each_request, len(memory), threads, populate)


def _read_ahead(file: Path) -> tuple[memoryview, Fill]:
    """FUSE serves 12 of these at once, each of 128 KiB, or twice that for a sequential reader."""
    memory, _ = _mapped(file)
    source, step = os.open(file, os.O_RDONLY), 256 << 10
    os.posix_fadvise(source, 0, 0, os.POSIX_FADV_SEQUENTIAL)

    def ask() -> None:
        for at in range(0, len(memory), step):
            os.posix_fadvise(source, at, step, os.POSIX_FADV_WILLNEED)

    return memory, ask


def _read_directly(file: Path) -> tuple[memoryview, Fill]:
    memory = _new_memory(file.stat().st_size)
    return memory, partial(_read_into, memory, file, os.O_DIRECT)


def make_resident(
    place: Callable[[Path], tuple[memoryview, Fill]], meter: Meter, as_model: bool = False
) -> None:
    """Bring in every page and touch it. Transformers builds a model while the pages arrive."""
    import torch

    model_class = plain_model.llama_class() if as_model else None
    file, _ = _largest_file(meter)
    with meter.timed(), ThreadPoolExecutor(1) as background:
        header = plain_model.read_header(file)  # first, as opening a FUSE file drops its pages
        memory, fill = place(file)
        filled = background.submit(fill)
        content = torch.frombuffer(memory, dtype=torch.uint8)
        tensors = {"all": content}
        if as_model:
            views = dict(plain_model.tensor_views(header, content))
            tensors = plain_model.build(model_class, meter.source, views).state_dict()
        filled.result()
        touch_pages(tensors)


def read_existing(meter: Meter) -> None:
    file, size = _largest_file(meter)
    _read_into(memory := _new_memory(size), file)
    with meter.timed():
        _read_into(memory, file)


def read_through(meter: Meter, passes: int = 1) -> None:
    """Into a buffer that stays in each core's cache."""
    file, size = _largest_file(meter)
    source, own = os.open(file, os.O_RDONLY), threading.local()

    def read(at: int) -> None:
        if not hasattr(own, "buffers"):
            own.buffers = [bytearray(REQUEST // 16)] * 16
        os.preadv(source, own.buffers, at)

    with meter.timed():
        for _ in range(passes):
            _each_request(size, CORES, read)


def read_header(meter: Meter) -> None:
    with meter.timed():
        plain_model.read_header(_largest_file(meter)[0])


def read_small(count: int, meter: Meter) -> None:
    with meter.timed():
        for _ in range(count):
            file = os.open(meter.source, os.O_RDONLY)
            os.read(file, 1 << 14)
            os.close(file)


def read_pieces(count: int, size: int, meter: Meter) -> None:
    file = os.open(meter.source, os.O_RDONLY)
    with meter.timed():
        for at in range(count):
            os.pread(file, size, at * size)


def write_small(count: int, meter: Meter, durable: bool = False) -> None:
    data, temporary = meter.source.read_bytes(), f"{meter.output}.tmp"
    folder = os.open(meter.output.parent, os.O_RDONLY)
    with meter.timed():
        for _ in range(count):
            file = os.open(temporary, os.O_WRONLY | os.O_CREAT, 0o644)
            os.write(file, data)
            if durable:
                os.fsync(file)
            os.close(file)
            os.rename(temporary, meter.output)
            if durable:
                os.fsync(folder)


def write_direct(meter: Meter, share: float = 1) -> None:
    file, size = _largest_file(meter)
    size = int(size * share)
    _read_into(memory := _new_memory(size), file)
    with meter.timed():
        output = os.open(meter.output, os.O_WRONLY | os.O_CREAT | os.O_DIRECT, 0o644)
        os.posix_fallocate(output, 0, len(memory))
        _each_request(size, 8, lambda at: os.pwrite(output, memory[at:][:REQUEST], at))
        os.ftruncate(output, size)
        os.fsync(output)


def copy(meter: Meter) -> None:
    meter.run(["sh", "-c", 'cp "$0" "$1" && sync "$1"', _largest_file(meter)[0], meter.output])


def convert_plainly(meter: Meter) -> None:
    meter.run([CLI, "convert", meter.source, meter.output])


def clear_pages(size: int, meter: Meter) -> None:
    """What the kernel takes to hand out the result's memory."""
    zeros = os.open("/dev/zero", os.O_RDONLY)

    def touch(at: int) -> None:  # through a system call, which lets the other threads run
        os.preadv(zeros, [memory[page:][:1] for page in range(at, at + REQUEST, 1 << 20)], 0)

    with meter.timed():
        memory = _new_memory(size)
        _each_request(size, CORES, touch)


def download(meter: Meter, connections: int = 32, share: float = 1) -> None:
    size = int(meter.source.stat().st_size * share)
    step = -(-size // connections)

    def get(at: int) -> None:
        connection = HTTPConnection(endpoint.removeprefix("http://"))
        wanted = {"Range": f"bytes={at}-{min(at + step, size) - 1}"}
        connection.request("GET", f"/bucket/{meter.source.name}", headers=wanted)
        connection.getresponse().readinto(memory[at:][:step])

    with slow_s3.started(meter.source.parent) as endpoint, meter.timed():
        memory = _new_memory(size)
        with ThreadPoolExecutor(connections) as pool:
            list(pool.map(get, range(0, size, step)))


def start_process(meter: Meter) -> None:
    meter.run(["true"])


def load_libstdcxx(meter: Meter) -> None:
    program = (
        "import ctypes, time; start = time.perf_counter(); ctypes.CDLL('libstdc++.so.6'); "
        "print(time.perf_counter() - start)"
    )
    seconds = float(meter.run([sys.executable, "-c", program]))
    meter.seconds, meter.peak_bytes = seconds, None


_CONVERSIONS = "onnx keras tensorflow flax matlab compressed_matlab"
_direct = partial(read_new, flags=os.O_DIRECT)
# Ways to make every page resident: the rows, as patterns of their keys; a name; and the way.
_PLACES: list[tuple[str, str, Callable[[Path], tuple[memoryview, Fill]]]] = [
    ("{0}-warm fuse-{0}-warm", "mapping", _mapped),
    ("{0}-warm fuse-{0}-warm", "populating a mapping", partial(_populated, threads=CORES)),
    ("{0}-cold", "populating a mapping", partial(_populated, threads=16)),
    ("fuse-{0}-cold", "reading ahead of a mapping", _read_ahead),
    ("{0}-cold fuse-{0}-cold", "direct reads", _read_directly),
]

# The rows that each is a limit of, its name, and what measures it.
_TABLE: list[tuple[str, str, Callable[[Meter], None]]] = [
    ("lazy open-many load-many from-pretrained", "reading the header", read_header),
    (
        "warm cast flax tensorflow load-bin load-state torch-load torch-load-old verify",
        "`pread`",
        read_new,
    ),
    ("load-model dcp-load", "`pread` into used pages", read_existing),
    ("cold ranks iterate", "direct reads", _direct),
    *(
        (keys.format(row), name + more, partial(make_resident, place, as_model=bool(more)))
        for row, more in [("loop", ""), ("pretrained", " and building the model")]
        for keys, name, place in _PLACES
    ),
    ("gpu-warm gpu-shards-warm gpu-pretrained-warm", "pinned copies", gpu_limits.copy_pinned),
    (
        "gpu-cold gpu-shards-cold gpu-pretrained-cold",
        "direct reads and pinned copies",
        gpu_limits.read_and_copy,
    ),
    ("gpu-snapshot", "pinned copies", partial(gpu_limits.copy_pinned, to_host=True)),
    ("rank rank-rows", "direct reads of an eighth", partial(_direct, share=1 / 8)),
    (
        "save save-state torch-save dcp-save checksum convert gpu-save",
        "direct writes",
        write_direct,
    ),
    (" ".join(f"from-{each}" for each in _CONVERSIONS.split()), "direct writes", write_direct),
    # The weights are a third of two ranks' files.
    ("join-zero", "direct writes", partial(write_direct, share=2 / 3)),
    ("convert convert-10x", "`cp` and `sync`", copy),
    ("adapter average drop-layers", "a plain `convert`", convert_plainly),
    ("csv q4_k_m q6_k q8_0 q4_0 perplexity", "reading the input", read_through),
    ("diff", "reading the inputs", partial(read_through, passes=2)),
    ("from-q4_k", "clearing the pages", partial(clear_pages, 512 << 20)),
    ("from-gptq from-nf4", "clearing the pages", partial(clear_pages, 256 << 20)),
    ("inspect-bin plan", "starting a process", start_process),
    ("import", "loading libstdc++", load_libstdcxx),
    ("s3", "32 plain requests", download),
    ("s3-equal", "10 plain requests", partial(download, connections=10)),
    ("s3-convert", "16 plain requests", partial(download, connections=16)),
    ("s3-rank", "32 plain requests", partial(download, share=1 / 8)),
    ("s3-inspect", "one plain request", partial(download, connections=1, share=1 / 30_000)),
    ("small-save", "`write` and `rename`", partial(write_small, 1000)),
    ("small-durable", "those and `fsync`", partial(write_small, 200, durable=True)),
    ("small-load", "`read`", partial(read_small, 1000)),
    ("get-tensor slices", "`pread`", partial(read_pieces, 10_000, 512)),
]


def limits_of(key: str) -> dict[str, Callable[[Meter], None]]:
    return {f"limit: {name}": work for keys, name, work in _TABLE if key in keys.split()}
