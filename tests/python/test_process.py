"""Living in a process: importing, threads, forks, settings and exit."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkeep
from support import run_python
from system_needs import linux_platform_only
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


def test_sixteen_threads_can_share_one_open_file(framework, backend, path):
    save_file({str(n): np.full((100, 200), n) for n in range(8)}, path)
    file = tensorkeep.safe_open(path, framework.name, backend=backend)

    def read_and_spoil(turn):
        name = str(turn % 8)
        tensor = file.get_tensor(name) if turn % 3 else file.get_slice(name)[10:]
        correct = bool((tensor == turn % 8).all())
        tensor[:] = -1
        return correct

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(read_and_spoil, range(400)))


@pytest.mark.parametrize("opener", ["mmap", "pread", "open"])
def test_closing_during_reads_ends_them_with_values_or_an_error(opener, path):
    save_file({"a": np.arange(1 << 20)}, path)
    if opener == "open":
        file = tensorkeep.open(path)
    else:
        file = tensorkeep.safe_open(path, "np", backend=opener)
    reading = threading.Barrier(5)

    def read_until_closed():
        for turn in itertools.count():
            part = file["a"][::-1] if opener == "open" else file.get_slice("a")[::-1]
            assert (part[0], part[-1]) == ((1 << 20) - 1, 0)
            if turn == 0:
                reading.wait(60)

    with ThreadPoolExecutor(4) as pool:
        with file:
            readers = [pool.submit(read_until_closed) for _ in range(4)]
            reading.wait(60)
            time.sleep(0.02)
        assert ["closed" in str(each.exception(60)) for each in readers] == [True] * 4


def test_a_data_loaders_workers_can_use_what_their_parent_opened(path):
    printed = run_python(
        """
        import sys, torch, tensorkeep.torch
        rows = torch.arange(64.0).repeat(1 << 15, 1).T
        tensorkeep.torch.save_file({"rows": rows}, sys.argv[1], checksum=True)
        loaded = tensorkeep.torch.load_file(sys.argv[1], backend="pread")["rows"]
        lazy = tensorkeep.open(sys.argv[1], "pt", verify=True)["rows"]

        def total(batch):
            return sum(int(lazy[at][-1] + loaded[at][0]) for at in batch)

        options = {"num_workers": 2, "multiprocessing_context": "fork", "collate_fn": total}
        print(sum(torch.utils.data.DataLoader(range(64), 8, **options)))
        """,
        path,
    )
    assert printed == str(63 * 64)


def test_ten_thousand_opens_leave_nothing_behind(path):
    printed = run_python(
        """
        import os, sys, numpy as np, tensorkeep.numpy
        path = sys.argv[1]
        tensorkeep.numpy.save_file({str(n): np.ones(9000) for n in range(3)}, path, checksum=True)

        def usage_after(cycles):
            for turn in range(cycles):
                with tensorkeep.safe_open(path, "np", verify=turn % 2) as file:
                    file.get_tensor("0"), file.get_tensor("0"), file.get_slice("1")[::2]
                with tensorkeep.open(path) as model:
                    model["2"][:5]
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
            counts = [len(os.listdir(f"/proc/self/{each}")) for each in ("fd", "task")]
            return np.array([*counts, len(open("/proc/self/maps").readlines()), resident])

        before = usage_after(500)
        print(*usage_after(10_000) - before)
        """,
        path,
    )
    descriptors, threads, mappings, memory = map(int, printed.split())
    assert (descriptors, threads) == (0, 0)
    assert mappings < 5
    assert memory < 256 << 10


def test_a_few_shards_stay_open_in_a_busy_process(tmp_path):
    code = """
        import os, resource, sys, torch, tensorkeep.torch
        tensorkeep.torch.save_sharded({name: torch.ones(9) for name in "abc"}, sys.argv[1], 40)
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        others = [os.dup(0) for _ in range(150)]
        model = tensorkeep.open(sys.argv[1])
        os.rename(sys.argv[1], sys.argv[1] + "-old")
        print(sum(each.sum() for each in model.load().values()))
        """
    assert run_python(code, tmp_path / "model") == "27.0"


def test_pread_needs_no_address_space_for_the_rest_of_the_file(tmp_path):
    printed = run_python(
        """
        import json, os, resource, sys, numpy, tensorkeep
        size, count = 16 << 20, 64
        header = json.dumps({
            str(n): {"dtype": "U8", "shape": [size], "data_offsets": [n * size, (n + 1) * size]}
            for n in range(count)
        }).encode()
        with open(sys.argv[1], "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(8 + len(header) + size * count)
        tensorkeep.set_num_threads(1)
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        # Room for the file or for the tensors, and not for both.
        resource.setrlimit(resource.RLIMIT_AS, (used + size * (count + 6),) * 2)
        with tensorkeep.safe_open(sys.argv[1], "np", backend="pread") as file:
            tensors = [file.get_tensor(str(n)) for n in range(12)]
            print(len(tensors), sys.argv[1] in open("/proc/self/maps").read())
        """,
        tmp_path / "large.safetensors",
    )
    assert printed == "12 False"


def test_a_thousand_shards_need_few_descriptors(tmp_path):
    printed = run_python(
        """
        import resource, sys, torch, tensorkeep.torch
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        first, second = sys.argv[1] + "/first", sys.argv[1] + "/second"
        tensors = {str(n): torch.full((1024,), n) for n in range(1000)}
        tensorkeep.torch.save_sharded(tensors, first, 8192, durable=False)
        tensorkeep.convert(first, second, max_shard_size=8192, durable=False)
        model = tensorkeep.open(second, "pt")
        print(len(model.files), all(torch.equal(v, tensors[k]) for k, v in model.load().items()))
        """,
        tmp_path,
    )
    assert printed == "1000 True"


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
@linux_platform_only("affinity masks")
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
            if sys.platform == "linux":
                os.posix_fadvise(os.open(path, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
            loaded = tensorkeep.numpy.load_file(path, backend="pread", dtype=dtype)
            print(all(np.array_equal(loaded[name], tensors[name]) for name in tensors))
        """,
        path,
        env=setting,
    )
    assert printed.split() == ["True"] * 3
