"""The native path to GPUs, against the vendors' headers, a fake driver and any real GPU."""

import os
import site
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import tensorkeep
from quantized_support import FIXTURES
from read_ahead_support import layers
from support import MIB, assert_same, run_python
from tensorkeep.torch import _redirect, iterate_weights, load_file, load_model, load_rank, save_file

ROOT = Path(__file__).resolve().parents[2]
INCLUDES = ["-std=c++20", f"-I{ROOT}/src", f"-I{ROOT}/include"]

SIGNATURE_CHECK = r"""
#include <string_view>
#include <type_traits>
#include "devices/driver.hpp"

template <class T> constexpr bool is_word = std::is_integral_v<T> || std::is_enum_v<T>;
// A handle is a pointer to a type of the vendor's, and HIP's device addresses are pointers too.
template <class Ours, class Theirs> constexpr bool passes_as() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_void_v<A>) return std::is_void_v<B> || std::is_class_v<B>;
    else return passes_as<A, B>();
  } else if constexpr (std::is_same_v<Ours, tensorkeep::DeviceAddress>) {
    return std::is_same_v<Ours, Theirs> || std::is_same_v<Theirs, void*>;
  } else {
    return is_word<Ours> && is_word<Theirs> && sizeof(Ours) == sizeof(Theirs);
  }
}
template <class... Ours> struct Parameters {
  template <class Result, class... Theirs> static constexpr bool match(Result (*)(Theirs...)) {
    return passes_as<int, Result>() && (passes_as<Ours, Theirs>() && ...);
  }
};
#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
// If the header maps a name to a newer version, the table must have that one.
#define CHECK(name, ...) static_assert(Parameters<__VA_ARGS__>::match(name), #name);
#define CUDA(member, cuda, hip, ...) CHECK(cuda, __VA_ARGS__) \
  static_assert(std::string_view(#cuda) == EXPANDED(cuda));
#define HIP(member, cuda, hip, ...) CHECK(hip, __VA_ARGS__)
"""


def compiles(header, folder, checks, *flags):
    source = f"#include <{header}>\n{SIGNATURE_CHECK}\n{checks}"
    command = ["g++", *INCLUDES, f"-I{folder}", *flags, "-w", "-fsyntax-only", "-xc++", "-"]
    return subprocess.run(command, input=source, text=True, capture_output=True, check=False)


def folder_with(header, *candidates):
    found = [Path(each) for each in candidates if (Path(each) / header).exists()]
    return found[0] if found else pytest.skip(f"{header} is not installed")


@pytest.mark.slow
def test_the_table_matches_cudas_header():
    packaged = [f"{each}/nvidia/cuda_runtime/include" for each in site.getsitepackages()]
    folder = folder_with("cuda.h", *packaged, "/usr/local/cuda/include")
    constants = """
        static_assert(tensorkeep::event_flags ==
                      (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
        static_assert(tensorkeep::spinning_event_flags == CU_EVENT_DISABLE_TIMING);
        static_assert(tensorkeep::pinned_flags == CU_MEMHOSTALLOC_PORTABLE);
        static_assert(CUDA_SUCCESS == 0 && CUDA_ERROR_OUT_OF_MEMORY == 2);
    """
    done = compiles("cuda.h", folder, "TENSORKEEP_DRIVER_FUNCTIONS(CUDA)" + constants)
    assert done.returncode == 0, done.stderr
    for wrong in ("CUDA(, cuInit, , void*)", "CUDA(, cuCtxPopCurrent, , void**)"):
        assert "static assertion failed" in compiles("cuda.h", folder, wrong).stderr


def test_the_table_matches_hips_header():
    header = "hip/hip_runtime_api.h"
    folder = folder_with(
        header, os.environ.get("ROCM_PATH", "/opt/rocm") + "/include", "/usr/include"
    )
    constants = """
        static_assert(tensorkeep::event_flags == (hipEventBlockingSync | hipEventDisableTiming));
        static_assert(tensorkeep::spinning_event_flags == hipEventDisableTiming);
        static_assert(tensorkeep::pinned_flags == hipHostMallocPortable);
        static_assert(hipSuccess == 0 && hipErrorOutOfMemory == 2);
    """
    flags = "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"
    done = compiles(header, folder, "TENSORKEEP_DRIVER_FUNCTIONS(HIP)" + constants, *flags)
    assert done.returncode == 0, done.stderr


def sample():
    torch.manual_seed(0)
    return {
        "large": torch.randn(9, MIB),
        "narrow": torch.randn(6, 10).to(torch.float8_e4m3fn),
        "odd": torch.arange(7, dtype=torch.uint8),
        "empty": torch.ones(0, 2),
        "scalar": torch.tensor(3),
    }


def test_python_goes_through_the_driver_where_the_table_covers_the_device(fake_driver, path):
    save_file(sample(), path)
    code = """
        import ctypes, gc, sys, weakref, pytest, safetensors.torch, torch
        fake = ctypes.CDLL(sys.argv[2])
        import tensorkeep.torch as ours
        # The fake device's memory is the host's.
        ours._gpu.stream_for = lambda device: (False, 0, 77)

        def through_the_driver(work):
            fake.fake_reset(b"", 0)
            result = work()
            ours.release_pinned_memory()
            counters = [fake.fake_counter(name) for name in (b"stream", b"held", b"misuses")]
            assert counters == [77, 0, 0], counters
            return result

        loaded = through_the_driver(lambda: ours.load_file(sys.argv[1]))
        assert safetensors.torch.save(loaded) == open(sys.argv[1], "rb").read()
        assert through_the_driver(lambda: ours.save(loaded)) == open(sys.argv[1], "rb").read()
        again = through_the_driver(ours.safe_open(sys.argv[1], "pt").get_tensors)
        assert safetensors.torch.save(again) == open(sys.argv[1], "rb").read()
        arguments = sys.argv[1], {"large": 1}, 1, 2
        share = through_the_driver(lambda: ours.load_rank(*arguments, dtype="float16"))
        assert torch.equal(share["large"], loaded["large"].chunk(2, 1)[1].half())

        taken, empty = [], torch.empty
        def scarce(*arguments, **options):
            if len(taken) == 2:
                raise torch.cuda.OutOfMemoryError("no more")
            taken.append(weakref.ref(tensor := empty(*arguments, **options)))
            return tensor
        torch.empty = scarce
        with pytest.raises(torch.cuda.OutOfMemoryError, match="at tensor") as caught:
            ours.load_file(sys.argv[1])
        assert [each() for each in taken] == [None, None]
    """
    run_python(code, path, fake_driver)


@pytest.fixture
def devices_asked_for(monkeypatch):
    """Makes GPU 3 torch's current device, and notes where tensors go. They stay on the host."""
    asked, real_to, real_empty_like = [], torch.Tensor.to, torch.empty_like

    def note(device):
        index = torch.device(device).index
        asked.append(3 if index is None else index)
        return "cpu"

    monkeypatch.setenv("TENSORKEEP_NATIVE_GPU", "0")
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: real_to(tensor, note(device)))
    monkeypatch.setattr(
        torch, "empty_like", lambda tensor, device: real_empty_like(tensor, device=note(device))
    )
    return asked


def test_cuda_is_the_current_device_except_where_the_reference_takes_the_first(
    devices_asked_for, path
):
    save_file({"weight": torch.ones(2, 2)}, path)
    ours = [
        lambda device: load_rank(path, {"weight": 0}, 0, 2, device=device),
        lambda device: list(iterate_weights(path, device)),
        lambda device: load_model(torch.nn.Linear(2, 2, False, "meta"), path, device=device),
        lambda device: tensorkeep.open(path, "pt", device).load(),
        lambda device: tensorkeep.open(path).load("pt", device),
        lambda device: tensorkeep.open(path, "pt", device)["weight"].load(),
        lambda device: tensorkeep.open(path, "pt", device)["weight"][0],
    ]
    references = [
        lambda device: load_file(path, device),
        lambda device: tensorkeep.safe_open(path, "pt", device).get_tensor("weight"),
        lambda device: tensorkeep.safe_open(path, "pt", device).get_tensors(),
    ]
    for loads, unnamed in (ours, 3), (references, 0):
        for load in loads:
            devices_asked_for.clear()
            for device in "cuda", torch.device("cuda"), "cuda:0", "cuda:1":
                load(device)
            assert devices_asked_for == [unnamed, unnamed, 0, 1]


def test_the_ring_of_an_unnamed_gpu_is_the_current_devices(monkeypatch):
    monkeypatch.setenv("TENSORKEEP_NATIVE_GPU", "1")
    monkeypatch.setattr(tensorkeep._native, "has_driver", lambda _: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda at: SimpleNamespace(cuda_stream=70 + at)
    )
    assert tensorkeep.torch._gpu.stream_for("cuda")[1:] == (3, 73)
    assert tensorkeep.torch._gpu.stream_for("cuda:1")[1:] == (1, 71)


@pytest.fixture(params=["framework", "native"])
def gpu(request, monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.delenv("TENSORKEEP_NATIVE_GPU", raising=False)
    if request.param == "framework" or torch.version.hip:
        monkeypatch.setenv("TENSORKEEP_NATIVE_GPU", str(int(request.param == "native")))
    assert (tensorkeep.torch._gpu.stream_for("cuda:0") is not None) == (request.param == "native")
    return "cuda:0"


def on_host(tensors):
    assert all(each.is_cuda for each in tensors.values())
    return {name: each.cpu() for name, each in tensors.items()}


def test_a_gpu_gets_and_gives_the_same_bytes(gpu, path):
    save_file(sample(), path)
    loaded = load_file(path, gpu)
    assert_same(on_host(loaded), sample())
    assert tensorkeep.torch.save(loaded) == path.read_bytes()
    share = load_rank(path, {"large": 1}, 1, 2, device=gpu)
    assert torch.equal(share["large"].cpu(), sample()["large"].chunk(2, 1)[1])


def test_one_tensor_at_a_time_reaches_a_gpu_and_is_ready_on_any_stream(gpu, path):
    tensors = layers() | sample()
    save_file(tensors, path)
    file = tensorkeep.safe_open(path, "pt", gpu)
    loop = ((name, file.get_tensor(name)) for name in file.keys())
    for pairs in loop, file.prefetch(), iterate_weights(path, gpu):
        seen = {}
        for name, tensor in pairs:
            with torch.cuda.stream(torch.cuda.Stream()):
                seen |= on_host({name: tensor})
        assert_same(seen, tensors)
    assert torch.equal(file.get_slice("large")[2:5, ::3].cpu(), tensors["large"][2:5, ::3])


def test_a_loader_that_is_closed_early_leaves_no_device_memory(gpu, path):
    save_file(layers(), path)
    before = torch.cuda.memory_allocated()
    with tensorkeep.safe_open(path, "pt").prefetch(device=gpu) as loader:
        next(iter(loader))
    assert torch.cuda.memory_allocated() == before


def test_copies_wait_for_the_work_on_the_current_stream(gpu, path):
    model = torch.nn.Linear(4096, 4096, bias=False, device=gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        torch.cuda._sleep(500_000_000)
        model.weight.fill_(2)
        save_file(model.state_dict(), path)
        torch.cuda._sleep(500_000_000)
        model.weight.fill_(3)
        load_model(model, path)
        assert model.weight.unique().tolist() == [2]


def test_running_out_of_device_memory_frees_what_was_taken(gpu, path):
    save_file({str(index): torch.ones(16 * MIB) for index in range(8)}, path)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 300 * MIB) / total)
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            load_file(path, gpu)
        assert torch.cuda.memory_allocated() == before
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_views_casts_and_quantized_weights_reach_a_gpu(gpu, path):
    views = {"t": torch.randn(300, 70, device=gpu).T, "part": torch.randn(9, 5, device=gpu)[2:7]}
    save_file(views, path)
    halves = {name: each.cpu().half() for name, each in views.items()}
    assert_same(on_host(load_file(path, 0, dtype="float16")), halves)
    model = tensorkeep.open(FIXTURES / "gptq-act-order", "pt", dequantize=True)
    assert_same(on_host(model.load(device=gpu)), model.load())


def test_a_background_save_has_the_values_of_its_start(gpu, path):
    state = {"weight": torch.ones(32 * MIB, device=gpu), "step": 3}
    pending = tensorkeep.torch.save_state(state, path, blocking=False)
    state["weight"].fill_(2)
    pending.wait()
    assert tensorkeep.torch.load_state(path)["weight"].unique().tolist() == [1]


@pytest.mark.parametrize("write", [_redirect.save, torch.save])
@pytest.mark.parametrize("mmap", [False, True])
def test_the_redirected_torch_load_puts_tensors_where_torch_does(gpu, write, mmap, path):
    weight = torch.randn(4, 3, 2, 2, device=gpu).to(memory_format=torch.channels_last)
    state = {
        "weight": torch.nn.Parameter(weight),
        "row": weight[1],
        "sparse": weight[0, 0].to_sparse(),
        "step": torch.ones(()),
    }
    write(state, ours := path.with_suffix(".ours"))
    torch.save(state, theirs := path.with_suffix(".theirs"))
    places = [None, "cpu", "cuda", {gpu: "cpu", "cpu": gpu}, lambda storage, _: storage.cuda(0)]
    for place in places:
        loaded, expected = _redirect.load(ours, place, mmap=mmap), torch.load(theirs, place)
        torch.testing.assert_close(loaded, expected, rtol=0, atol=0)
        assert loaded["weight"].stride() == weight.stride()
        assert loaded["row"].data_ptr() == loaded["weight"][1].data_ptr()


def test_a_gpus_generator_goes_on_where_it_was(gpu, path):
    generator = torch.Generator(gpu).manual_seed(7)
    torch.rand(3, generator=generator, device=gpu)
    _redirect.save(generator, path)
    drawn = [
        torch.rand(3, generator=each, device=gpu) for each in (_redirect.load(path), generator)
    ]
    assert torch.equal(*drawn)


def test_a_group_of_nccl_loads_and_saves(gpu, path, tmp_path):
    import torch.distributed as dist
    from torch.distributed import checkpoint

    from tensorkeep.torch import dcp

    save_file(sample(), path)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        loaded = load_rank(path, {"large": 1}, device=gpu, group=dist.group.WORLD)
        checkpoint.save(
            loaded, storage_writer=dcp.StorageWriter(tmp_path / "saved"), planner=dcp.SavePlanner()
        )
        again = {name: torch.zeros_like(each) for name, each in loaded.items()}
        checkpoint.load(
            again, storage_reader=dcp.StorageReader(tmp_path / "saved"), planner=dcp.LoadPlanner()
        )
    finally:
        dist.destroy_process_group()
    assert_same(on_host(again), sample())
