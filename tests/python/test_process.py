"""Living in a process: importing, threads, forks, settings and exit."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkeep
from support import run_python
from tensorkeep.numpy import save_file


def test_importing_loads_no_framework_and_starts_no_thread():
    printed = run_python(
        """
        import os, sys, tensorkeep
        print({"numpy", "torch", "ml_dtypes", "safetensors"} & set(sys.modules))
        print(len(os.listdir("/proc/self/task")))
        """
    )
    assert printed.split() == ["set()", "1"]


def test_numpy_use_loads_neither_torch_nor_ml_dtypes():
    printed = run_python(
        """
        import sys, numpy as np
        from tensorkeep.numpy import load, save
        load(save({"a": np.ones(2)}))
        print({"torch", "ml_dtypes"} & set(sys.modules))
        """
    )
    assert printed == "set()"


def test_threads_can_share_one_open_file(framework, backend, path):
    save_file({str(n): np.full((100, 200), n) for n in range(8)}, path)
    file = tensorkeep.safe_open(path, framework.name, backend=backend)

    def read_and_spoil(turn):
        name = str(turn % 8)
        tensor = file.get_tensor(name) if turn % 3 else file.get_slice(name)[10:]
        correct = bool((tensor == turn % 8).all())
        tensor[:] = -1
        return correct

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(read_and_spoil, range(400)))


def test_a_forked_child_can_use_open_files_and_save(backend, path):
    printed = run_python(
        """
        import os, signal, sys, threading, numpy as np, tensorkeep.numpy
        path, array = sys.argv[1], np.arange(1 << 21)
        tensorkeep.numpy.save_file({"a": array}, path)
        file = tensorkeep.safe_open(path, "np", backend=sys.argv[2])
        done = threading.Event()

        def keep_busy():
            while not done.is_set():
                file.get_slice("a")[::-1]

        threading.Thread(target=keep_busy).start()
        for _ in range(5):
            if os.fork() == 0:
                signal.alarm(60)
                tensorkeep.numpy.save_file(file.get_tensors(), path, durable=False)
                loaded = tensorkeep.numpy.load_file(path, backend="pread")
                os._exit(not np.array_equal(loaded["a"], array))
            print(os.wait()[1])
        done.set()
        """,
        path,
        backend,
    )
    assert printed.split() == ["0"] * 5


@pytest.mark.parametrize(
    "call", ["save(large)", "load(many)", "save_file({'a': large['a'][:9]}, path, durable=False)"]
)
def test_the_interpreter_can_exit_while_a_daemon_thread_is_inside_a_call(call, path):
    printed = run_python(
        f"""
        import sys, threading, time, numpy as np
        from tensorkeep.numpy import load, save, save_file
        path, large = sys.argv[1], dict(a=np.ones(1 << 20))
        many = save({{str(n): np.ones(1) for n in range(20000)}})

        def repeat():
            while True:
                {call}

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        sys.slow_exit = SlowExit()
        threading.Thread(target=repeat, daemon=True).start()
        time.sleep(0.1)
        print("done")
        """,
        path,
    )
    assert printed == "done"


def test_the_thread_count_can_be_set_and_restored():
    default = tensorkeep.num_threads()
    try:
        tensorkeep.set_num_threads(default + 1)
        assert tensorkeep.num_threads() == default + 1
        with pytest.raises(ValueError, match="0 or more"):
            tensorkeep.set_num_threads(-1)
    finally:
        tensorkeep.set_num_threads(0)
    assert tensorkeep.num_threads() == default


@pytest.mark.parametrize(("setting", "count"), [("", "1"), ("3", "3")])
def test_the_thread_count_follows_the_affinity_unless_the_environment_sets_it(setting, count):
    printed = run_python(
        f"""
        import os, tensorkeep
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        print(tensorkeep.num_threads())
        """,
        env={"TENSORKEEP_THREADS": setting},
    )
    assert printed == count


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"TENSORKEEP_THREADS": "1"},
        {"TENSORKEEP_THREADS": "7"},
        {"TENSORKEEP_DIRECT_IO": "0"},
        {"TENSORKEEP_HUGE_PAGES": "0"},
    ],
    ids=str,
)
def test_every_setting_saves_and_cold_loads_the_same_values(setting, path):
    printed = run_python(
        """
        import os, sys, numpy as np, safetensors.numpy, tensorkeep.numpy
        path = sys.argv[1]
        tensors = {str(n): np.arange(n, dtype="f4") for n in (1, 1001, 300_007, 5_000_011)}
        tensorkeep.numpy.save_file(tensors, path)
        print(open(path, "rb").read() == safetensors.numpy.save(tensors))
        for dtype in ("float32", "float64"):
            os.posix_fadvise(os.open(path, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
            loaded = tensorkeep.numpy.load_file(path, backend="pread", dtype=dtype)
            print(all(np.array_equal(loaded[name], tensors[name]) for name in tensors))
        """,
        path,
        env=setting,
    )
    assert printed.split() == ["True"] * 3
