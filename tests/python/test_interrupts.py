"""Long calls let other threads run, and stop for signals."""

import os

import pytest

from support import GIB, run_python, write_sparse
from system_needs import posix_only

# Each sets up `call`, which moves 2 GiB. Memory that is never written costs nothing.
LONG_CALLS = {
    "save_file": "call = lambda: numpy.save_file(zeros, path)",
    "save": "call = lambda: numpy.save(zeros)",
    "load_file": "call = lambda: numpy.load_file(path, backend='pread')",
    "get_tensor": "call = lambda: safe_open(path, 'np', backend='pread').get_tensor('a')",
    "get_slice": "call = lambda: safe_open(path, 'np').get_slice('a')[::-1]",
    "load": "call = lambda: numpy.load(content)",
    "deserialize": "call = lambda: deserialize(content)",
}

# The signal comes from a Python thread once the call has begun its work, so the GIL must be free.
INTERRUPT = """
import mmap, os, signal, sys, threading, time
import numpy as np
from tensorkeep import deserialize, numpy, safe_open

path = sys.argv[1]
zeros = {"a": np.zeros(2 << 30, "u1")}
with open(path, "rb") as file:
    content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
exec(sys.argv[2])

def work():
    return peak_memory() + int(open("/proc/self/io").read().split()[3])

def interrupt():
    while work() < before + (16 << 20):
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

before = work()
threading.Thread(target=interrupt, daemon=True).start()
try:
    call()
except KeyboardInterrupt:
    print(work() - before)
"""


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_from_another_thread_stops_a_long_call_part_way(name, path):
    write_sparse(path, {"a": (2 * GIB,)})
    old = path.stat()
    moved = run_python(INTERRUPT, path, LONG_CALLS[name], env={"TENSORKEEP_THREADS": "2"})
    assert int(moved) < 2 * GIB * 0.9
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (old.st_ino, old.st_mtime_ns)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("reader", ["none", "idle"])
@posix_only("FIFOs")
def test_ctrl_c_stops_a_save_that_waits_on_a_fifo(reader, path):
    os.mkfifo(path)
    printed = run_python(
        """
        import os, signal, sys, numpy as np, tensorkeep.numpy
        if sys.argv[2] == "idle":
            os.open(sys.argv[1], os.O_RDONLY | os.O_NONBLOCK)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            tensorkeep.numpy.save_file({"a": np.zeros(1 << 22)}, sys.argv[1])
        except KeyboardInterrupt:
            print("stopped")
        """,
        path,
        reader,
    )
    assert printed == "stopped"


def test_signals_whose_handlers_return_disturb_nothing(path):
    printed = run_python(
        """
        import signal, sys, numpy as np, tensorkeep.numpy
        array = np.arange(1 << 24)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        tensorkeep.numpy.save_file({"a": array}, sys.argv[1])
        loaded = tensorkeep.numpy.load_file(sys.argv[1], backend="pread")
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(np.array_equal(loaded["a"], array))
        """,
        path,
    )
    assert printed == "True"
