"""`diff`, `inspect --stats`, `hash` and `verify` cost about as many requests as a load."""

import json
import signal
import subprocess
import threading

import numpy as np
import pytest

import tensorkeep
from remote_support import Web, isolate
from support import CLI, MIB, run_cli, run_python
from system_needs import posix_only
from tensorkeep.numpy import save, save_file

FEW, MANY = (2, (2048, 2048)), (512, (128, 128))


@pytest.fixture
def web(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    monkeypatch.delenv("TENSORKEEP_THREADS", raising=False)
    with Web() as server:
        yield server


def weights(count, shape):
    random = np.random.default_rng(0)
    return {
        f"model.layers.{at}.mlp.up_proj.weight": random.standard_normal(shape, "f4").astype("f2")
        for at in range(count)
    }


def stored(folder, tensors):
    save_file(tensors, folder / "m.safetensors", checksum=True)
    return "m.safetensors", []


def column_major(folder, tensors):
    np.savez(folder / "m.npz", **{name: np.asfortranarray(each) for name, each in tensors.items()})
    return "m.npz", []


def quantized(folder, tensors):
    (folder / "floats").mkdir()
    save_file(tensors, folder / "floats" / "model.safetensors")
    (folder / "floats" / "config.json").write_text('{"model_type": "llama"}')
    done = run_cli("convert", folder / "floats", f"{folder}/m/", "--quantize", "fp8-block")
    assert done.returncode == 0, done.stderr
    return "m/", ["--dequantize"]


def cost_of(server, work):
    server.log.clear()
    result = work()
    return result, len(server.log), sum(each.sent for each in server.log)


@pytest.mark.parametrize(
    ("write", "sizes"),
    [(stored, FEW), (stored, MANY), (column_major, FEW), (quantized, FEW), (quantized, MANY)],
)
def test_measuring_costs_what_a_load_does_and_gives_the_local_result(web, tmp_path, write, sizes):
    name, options = write(tmp_path, weights(*sizes))
    web.add_folder("all", tmp_path)
    url, path = f"{web.url}/all/{name}", f"{tmp_path}/{name}"
    _, load_requests, load_bytes = cost_of(web, lambda: tensorkeep.open(url).load(framework="pt"))

    def measure(*arguments, copies=1):
        done, requests, sent = cost_of(web, lambda: run_cli(*arguments))
        assert done.returncode == 0, done.stderr
        assert requests <= copies * (load_requests + 2), arguments
        assert sent <= copies * (load_bytes + MIB), arguments
        return done.stdout

    assert measure("diff", path, url, *options).startswith("equal")
    assert measure("diff", url, url, *options, copies=2).startswith("equal")
    assert ": ok" in measure("verify", url)
    assert measure("hash", url, *options)[:64] == run_cli("hash", path, *options).stdout[:64]
    stats = ("--stats", "--json", *options)
    remote = json.loads(measure("inspect", url, *stats))["tensors"]
    local = json.loads(run_cli("inspect", path, *stats).stdout)["tensors"]
    for found, expected in zip(remote, local, strict=True):
        assert found["stats"].pop("histogram") == expected["stats"].pop("histogram")
        assert found["stats"] == pytest.approx(expected["stats"], rel=1e-12)


def test_a_remote_difference_is_found_beside_a_compressed_remote_file(web, tmp_path):
    tensors = weights(8, (256, 256))
    np.savez_compressed(tmp_path / "a.npz", **tensors)
    tensors[name := list(tensors)[5]][-1, -1] += 1
    save_file(tensors, tmp_path / "b.safetensors")
    web.add_folder("all", tmp_path)
    done = run_cli("diff", f"{web.url}/all/a.npz", f"{web.url}/all/b.safetensors", "--json")
    rows = json.loads(done.stdout)["tensors"]
    assert {row["name"]: row["mismatches"] for row in rows if not row["equal"]} == {name: 1}


def test_a_stream_that_breaks_goes_on_where_it_stopped(web, path):
    save_file(weights(*FEW), path)
    data = web.files["m.safetensors"] = path.read_bytes()
    web.fault = lambda request: request.serve(data, cut=3 * MIB + 1)
    assert tensorkeep.open(f"{web.url}/m.safetensors").hash() == tensorkeep.open(path).hash()


def test_statistics_of_a_tensor_that_is_larger_than_the_memory_take_fixed_memory(web):
    web.files["m.safetensors"] = save({"w": np.tile(np.arange(16, dtype="f8"), 2 * MIB)})
    printed = run_python(
        """
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], check=True)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
        """,
        *[CLI, "inspect", f"{web.url}/m.safetensors", "--stats", "--json"],
    )
    report, peak = printed.rsplit("\n", 1)
    assert json.loads(report)["tensors"][0]["stats"]["histogram"] == [2 * MIB] * 16
    assert int(peak) < 160 * MIB
    assert len(web.log) < 80


@pytest.mark.parametrize("command", [["inspect", "--stats"], ["diff", "{path}"]])
@posix_only("signals")
def test_a_stalled_measurement_can_be_interrupted(web, path, command):
    save_file(weights(*FEW), path)
    web.files["m.safetensors"] = path.read_bytes()
    has_stalled, may_end = threading.Event(), threading.Event()

    def stall(request):
        if request.range[0] > 0:
            has_stalled.set()
            may_end.wait(60)

    web.fault = stall
    arguments = [each.format(path=path) for each in command]
    with subprocess.Popen([CLI, *arguments, f"{web.url}/m.safetensors"]) as process:
        try:
            assert has_stalled.wait(30)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == -signal.SIGINT
        finally:
            may_end.set()
